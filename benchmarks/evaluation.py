"""The client's peak memory in an evaluation with labels of text, at ten times the rows.

    python -m benchmarks.evaluation FOLDER [--rows 2000000 20000000 | --tall]

The Parquet files are generated in a temporary folder inside FOLDER. `--tall` instead takes every
measure on the 16 GB store of `benchmarks.memory`. It needs Linux.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import dfs
from benchmarks.memory import PICKS, SHAPES, in_fresh_process, peak_bytes
from benchmarks.tables import print_header, print_row
from dfs.cli.cluster import local_cluster
from dfs.evaluation import compare
from dfs.kernels.kmeans import nearest_centre

WIDTH, ROWS_A_FILE = 4, 1_000_000


def generate(folder: Path, n_rows: int) -> None:
    """The first column tells two classes apart, with an accuracy of 0.933 at best."""
    for part, start in enumerate(range(0, n_rows, ROWS_A_FILE)):
        random, size = np.random.default_rng(part), min(ROWS_A_FILE, n_rows - start)
        classes = random.integers(2, size=size)
        values = random.standard_normal((size, WIDTH), np.float32)
        values[:, 0] += 3 * classes
        kinds = pd.Categorical.from_codes(classes, ["healthy", "treated"])
        frame = pd.DataFrame(values).add_prefix("c").assign(kind=kinds)
        frame.to_parquet(folder / f"{part}.parquet", row_group_size=2**18)


def measure(folder: Path) -> list[str]:
    with local_cluster(workers=2, memory_limit="1.5GB") as cluster:
        selector = dfs.VarianceSelector()
        curves = compare(folder, selector, "kind", m=1, n_random=1, measures="accuracy")
        peaks = peak_bytes(), max(cluster.run(peak_bytes).values())
    return [*(f"{peak / 1e6:,.0f}" for peak in peaks), f"{curves.accuracy[0]:.3f}"]


def measure_tall(folder: Path) -> None:
    planted = SHAPES["tall"]
    data = dfs.open_dataset(planted.store_in(folder))
    with local_cluster(workers=2, memory_limit="1.5GB") as cluster:
        rows = data.X[:, planted.columns].rechunk({1: -1})
        labels = rows.map_blocks(nearest_centre, planted.means, drop_axis=1, dtype="i4").persist()
        started = time.perf_counter()
        print(compare(data, dfs.SeparationSelector(), labels, m=[5, PICKS]).round(3).to_string())
        peaks = peak_bytes() / 1e6, max(cluster.run(peak_bytes).values()) / 1e6
    seconds = time.perf_counter() - started
    print(f"{seconds:.0f} s; the client peaks at {peaks[0]:.0f} MB, and a worker at {peaks[1]:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--tall", action="store_true")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    if options.tall:
        in_fresh_process(measure_tall, options.folder)
        return
    columns = "rows", "client peak, MB", "worker peak, MB", "accuracy"
    print_header(f"Evaluating {WIDTH} columns on two 1.5 GB workers", columns)
    for n_rows in options.rows:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            in_fresh_process(generate, Path(folder), n_rows)
            print_row(f"{n_rows:,}", *in_fresh_process(measure, Path(folder)))


if __name__ == "__main__":
    main()
