"""A labelled Parquet table of ten million rows, beside a bare read and LightGBM's fit in memory.

FOLDER holds kdd.parquet, as for `real_tables`. Its rows are drawn with replacement, and written in
row groups of Arrow's default size. Peaks are high-water marks of resident memory, on Linux.
"""

import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.parquet as pq
from distributed import Client

import dfs
from benchmarks.data import existing_folder
from benchmarks.memory import in_fresh_process, peak_bytes
from benchmarks.tables import Target, print_header, print_row
from benchmarks.timing import (
    Timed,
    fastest,
    print_cost,
    print_speedup,
    speed_parser,
    start_table,
    worked,
)
from dfs.cli.cluster import local_cluster

GROUP_ROWS = 2**20
LABEL, PICKS, WORKERS, MEMORY = "label", 8, 2, "1.5GB"


def write_table(source: Path, path: Path, n_rows: int) -> None:
    table, random = pq.read_table(source), np.random.default_rng(0)
    with pq.ParquetWriter(path, table.schema) as writer:
        for start in range(0, n_rows, GROUP_ROWS):
            rows = random.integers(len(table), size=min(GROUP_ROWS, n_rows - start))
            writer.write_table(table.take(rows))


def decode(path: Path, group: int) -> int:
    return sum(map(len, pq.ParquetFile(path).iter_batches(row_groups=[group], use_threads=False)))


def read_by_arrow(client: Client, path: Path) -> int:
    groups = range(pq.ParquetFile(path).num_row_groups)
    return sum(client.gather(client.map(partial(decode, path), groups, pure=False)))


def select(path: Path, picks: int | None) -> dfs.Result:
    return dfs.AutoSelector(picks).fit(path, LABEL).result_


def select_by_command(path: Path) -> None:
    with TemporaryDirectory(prefix="dfs-benchmark-") as run:
        command = [sys.executable, "-m", "dfs", "select", str(path), "--labels", LABEL]
        options = [f"-k{PICKS}", "--out", run, f"--workers={WORKERS}", f"--memory-limit={MEMORY}"]
        subprocess.run([*command, *options], check=True, capture_output=True)


def boost(path: Path, rounds: int) -> Timed:
    """Return the time of the fit alone, on a table that is already in memory."""
    import lightgbm

    X = pq.read_table(path).to_pandas(strings_to_categorical=True, self_destruct=True)
    y = X.pop(LABEL).cat.codes
    booster = lightgbm.LGBMClassifier(
        n_estimators=rounds, learning_rate=0.05, reg_lambda=1, n_jobs=WORKERS, verbose=-1
    )
    started = time.perf_counter()
    booster.fit(X, y)
    return Timed(time.perf_counter() - started, peak_bytes())


def main() -> None:
    parser = speed_parser(__doc__, rows=10_000_000, repeats=2)
    parser.add_argument("folder", type=existing_folder, metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=100, help="of LightGBM; 0 leaves it out")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", dfs.SelectionWarning)
    with TemporaryDirectory(prefix="dfs-benchmark-") as folder:
        path, repeats = Path(folder, "table.parquet"), arguments.repeats
        in_fresh_process(write_table, arguments.folder / "kdd.parquet", path, arguments.rows)
        with local_cluster(WORKERS, 1, MEMORY) as client:
            plan = dfs.AutoSelector(PICKS).plan(path, LABEL)
            fit, cpu = worked(client, partial(select, path, PICKS), repeats)
            worker_peak, client_peak = max(client.run(peak_bytes).values()), peak_bytes()
            uncounted = fastest(partial(select, path, None), 1)
            bare = fastest(partial(read_by_arrow, client, path), repeats)
        command = fastest(partial(select_by_command, path), 1)
        passes = plan.to_frame()["passes"].sum()
        start_table(f"{PICKS} picks from {arguments.rows:,} rows, in {passes} passes")
        print_cost(fit, "a bare read by Arrow", bare, Target("at most", 4))
        if arguments.rounds:
            peer = in_fresh_process(boost, path, arguments.rounds)
            name = f"LightGBM, {arguments.rounds} rounds, in {peer.value / 1e9:.1f} GB"
            print_speedup(fit, name, peer, Target("above", 1))
            print_speedup(uncounted, "the same, with the default count", peer, Target("above", 1))
            print_speedup(command, "the same, by `dfs select`", peer, Target("above", 1))
    stages = ", ".join(f"{name} {it:.1f}" for name, it in fit.value.stage_seconds.items())
    print(f"\nA fit took {cpu:.1f} CPU seconds. Its stages: {stages}.")
    print_header("Peaks, in MB", ("", "measured", "planned"))
    print_row("worker", f"{worker_peak / 1e6:.0f}", f"{plan.worker_peak / 1e6:.0f}")
    print_row("client", f"{client_peak / 1e6:.0f}", f"{plan.client_peak / 1e6:.0f}")


if __name__ == "__main__":
    main()
