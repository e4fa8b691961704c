"""The correlation matrix of a Zarr store, against Dask's and against bare arithmetic."""

from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import zarr
from threadpoolctl import threadpool_limits

import dfs
from benchmarks.data import CHUNK_ROWS, generated_store
from benchmarks.tables import Target
from benchmarks.timing import (
    fastest,
    print_cost,
    print_speedup,
    speed_parser,
    start_table,
    thread_on_each_core,
)
from dfs.types import Array

COLUMNS = 1_024


def dask_corrcoef(store: Path) -> Array:
    with threadpool_limits(1, "blas"):  # or Dask's threads and BLAS's would fight for the cores
        return da.corrcoef(da.from_zarr(str(store)), rowvar=False).compute()


def read_and_syrk(store: Path) -> Array:
    array = zarr.open_array(store, mode="r")

    def gram(start: int) -> Array:
        chunk = np.asarray(array[start : start + CHUNK_ROWS])
        return chunk.T @ chunk  # NumPy sends this form to syrk

    with thread_on_each_core() as pool:
        return np.asarray(sum(pool.map(gram, range(0, array.shape[0], CHUNK_ROWS))))


def main() -> None:
    arguments = speed_parser(__doc__, rows=100_000).parse_args()
    with generated_store(arguments.rows, COLUMNS) as store:
        ours, peer, bare = (
            fastest(partial(job, store), arguments.repeats)
            for job in (dfs.correlation, dask_corrcoef, read_and_syrk)
        )
    start_table(f"Correlation of {arguments.rows:,} × {COLUMNS:,} float32 from Zarr")
    print_speedup(ours, "dask.array.corrcoef", peer, Target("at least", 3))
    print_cost(ours, "reading plus syrk", bare, Target("at most", 1.3))
    print(f"\nLargest difference from Dask's answer: {np.abs(ours.value - peer.value).max():.1e}")


if __name__ == "__main__":
    main()
