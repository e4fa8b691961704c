"""The speed-up from a second one-thread worker, against that of two bare sgemm processes."""

import time
from collections.abc import Callable
from functools import partial
from multiprocessing import get_context
from typing import Any

import numpy as np
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_limits

import dfs
from benchmarks.data import GROUPS, generated_store
from benchmarks.tables import Target, print_header, print_row
from benchmarks.timing import Timed, fastest, speed_parser, worked
from dfs.cli.cluster import local_cluster

TARGET = Target("at least", 0.85)
EXACT_ROWS = 20_000
PRODUCTS, SIDE = 16, 2_000


def sgemm(side: int) -> None:
    square = np.ones((side, side), np.float32)
    with threadpool_limits(1, "blas"):
        np.matmul(square, square)


def bare_products(processes: int, repeats: int) -> Timed:
    with get_context("spawn").Pool(processes) as pool:
        job = partial(pool.map, sgemm, [SIDE] * PRODUCTS, chunksize=1)
        job()  # waits for the processes to start
        return fastest(job, repeats)


def on_workers(
    workers: int, jobs: dict[str, Callable[[], Any]], repeats: int
) -> dict[str, tuple[Timed, float]]:
    """Each job's time, and the mean number of cores that all its processes keep busy."""
    found = {}
    with local_cluster(workers) as client:
        for name, job in jobs.items():
            started = time.perf_counter()
            timed, cpu = worked(client, job, repeats)
            found[name] = timed, cpu * repeats / (time.perf_counter() - started)
    return found


def main() -> None:
    arguments = speed_parser(__doc__, rows=1_000_000, repeats=2).parse_args()
    selector = dfs.BalancedSpectralSelector(50, n_clusters=GROUPS)

    with generated_store(arguments.rows, 256) as store, generated_store(EXACT_ROWS, 784) as short:
        search = partial(dfs.nearest_neighbors, short, 10, "exact")
        jobs: dict[str, Callable[[], Any]] = {
            f"BSFS, {arguments.rows:,} × 256": lambda: selector.fit(store).result_,
            f"exact neighbours, {EXACT_ROWS:,} × 784": search,
        }
        one, two = (on_workers(workers, jobs, arguments.repeats) for workers in (1, 2))
    bare_one, bare_two = (bare_products(processes, arguments.repeats) for processes in (1, 2))
    ideal = bare_one.seconds / bare_two.seconds

    columns = ("job", "one worker", "two", "busy cores", "speed-up", "share of sgemm's", "target")
    print_header(f"Generated stores, on {CPU_COUNT} cores", columns)
    print_row("bare sgemm", str(bare_one), str(bare_two), "", f"{ideal:.2f}×", "", "")
    for name in jobs:
        (alone, busy_alone), (both, busy_both) = one[name], two[name]
        speedup, busy = alone.seconds / both.seconds, f"{busy_alone:.2f}, {busy_both:.2f}"
        figures = str(alone), str(both), busy, f"{speedup:.2f}×", f"{speedup / ideal:.2f}"
        print_row(name, *figures, TARGET.verdict(speedup / ideal))


if __name__ == "__main__":
    main()
