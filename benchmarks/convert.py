"""Convert a CSV and a Parquet file several times the memory limit, and show the peaks.

    python -m benchmarks.convert FOLDER [--memory-limit 500MB] [--times 3] [--formats csv parquet]

The files are generated in a temporary folder inside FOLDER, one at a time. The Parquet file is one
row group, which is the hardest case. Peaks are the kernel's high-water marks of resident memory,
libraries included, so this needs Linux.
"""

import argparse
import math
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from dask.utils import parse_bytes
from distributed import Client
from pyarrow import csv, parquet

import dfs
from benchmarks.memory import in_fresh_process, peak_bytes
from benchmarks.tables import print_header, print_row

WIDTH, ROWS_REPEATED = 64, 20_000
COLUMNS = (
    *("input", "file, MB", "rows", "limit, MB", "worker peak, MB", "client peak, MB"),
    *("restarts", "values"),
)


def repeated_rows() -> np.ndarray:
    """The files repeat these, since formatting fresh numbers takes longer than converting them."""
    return np.random.default_rng(0).normal(size=(ROWS_REPEATED, WIDTH))


def generate(path: Path, size: int) -> None:
    values = repeated_rows()
    table = pa.table({f"c{column}": values[:, column] for column in range(WIDTH)})
    if path.suffix == ".parquet":
        whole = pa.concat_tables([table] * math.ceil(size / values.nbytes))
        parquet.write_table(
            whole, path, row_group_size=len(whole), compression="none", use_dictionary=False
        )
        return
    csv.write_csv(table, path)
    rows = path.read_bytes().partition(b"\n")[2]
    with path.open("ab") as file:
        while file.tell() < size:
            file.write(rows)


def is_faithful(store: Path) -> bool:
    X, expected = dfs.open_dataset(store).X, repeated_rows()
    runs = (X[start : start + ROWS_REPEATED].compute() for start in range(0, len(X), ROWS_REPEATED))
    return all(np.array_equal(run, expected) for run in runs)


def measure(path: Path, limit: int) -> list[str]:
    """The client, which also runs the scheduler, is a fresh process."""
    cluster = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": limit}
    with Client(**cluster, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        workers = set(client.nthreads())
        n_rows, _ = dfs.convert(path, path.with_suffix(".zarr")).shape
        peaks = limit, max(client.run(peak_bytes).values()), peak_bytes()
        restarts = len(workers - set(client.nthreads()))
    verdict = "all equal" if is_faithful(path.with_suffix(".zarr")) else "DIFFERENT"
    size, *memory = (f"{size / 1e6:,.0f}" for size in (path.stat().st_size, *peaks))
    return [path.suffix[1:], size, f"{n_rows:,}", *memory, str(restarts), verdict]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--memory-limit", type=parse_bytes, default="500MB", help="of each worker")
    parser.add_argument("--times", type=float, default=3, help="a file's size, in memory limits")
    formats = ["csv", "parquet"]
    parser.add_argument("--formats", nargs="+", choices=formats, default=formats)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print_header("Converting generated tables, with two workers", COLUMNS)
    for ending in options.formats:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            path = Path(folder) / f"table.{ending}"
            in_fresh_process(generate, path, int(options.times * options.memory_limit))
            print_row(*in_fresh_process(measure, path, options.memory_limit))


if __name__ == "__main__":
    main()
