"""The speed-up from a second one-thread worker, against that of two bare sgemm processes."""

from collections.abc import Callable
from functools import partial
from multiprocessing import get_context
from typing import Any

import numpy as np
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_limits

import dfs
from benchmarks.data import add_fashion_argument, load_fashion, temporary_store
from benchmarks.tables import Target, print_header, print_row
from benchmarks.timing import Timed, fastest, speed_parser
from dfs.cli.cluster import local_cluster

TARGET = Target("at least", 0.85)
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


def on_workers(workers: int, jobs: dict[str, Callable[[], Any]], repeats: int) -> dict[str, Timed]:
    with local_cluster(workers):
        return {name: fastest(job, repeats) for name, job in jobs.items()}


def main() -> None:
    parser = speed_parser(__doc__, rows=60_000, repeats=2)
    add_fashion_argument(parser)
    arguments = parser.parse_args()
    X, _ = load_fashion(arguments.fashion, arguments.rows)
    third, selector = X[: len(X) // 3], dfs.BalancedSpectralSelector(50, n_clusters=10)

    with temporary_store(X) as store, temporary_store(third) as short:
        search = partial(dfs.nearest_neighbors, short, 10, "exact")
        jobs: dict[str, Callable[[], Any]] = {
            f"BSFS, {len(X):,} rows": lambda: selector.fit(store).result_,
            f"exact neighbours, {len(third):,} rows": search,
        }
        one, two = (on_workers(workers, jobs, arguments.repeats) for workers in (1, 2))
    bare_one, bare_two = (bare_products(processes, arguments.repeats) for processes in (1, 2))
    ideal = bare_one.seconds / bare_two.seconds

    columns = ("job", "one worker", "two", "speed-up", "share of sgemm's", "target")
    print_header(f"Fashion-MNIST from Zarr, on {CPU_COUNT} cores", columns)
    print_row("bare sgemm", str(bare_one), str(bare_two), f"{ideal:.2f}×", "", "")
    for name in jobs:
        speedup = one[name].seconds / two[name].seconds
        figures = str(one[name]), str(two[name]), f"{speedup:.2f}×", f"{speedup / ideal:.2f}"
        print_row(name, *figures, TARGET.verdict(speedup / ideal))


if __name__ == "__main__":
    main()
