"""The task graphs of a job far too large to run here: built by the real code, and then dropped.

The store has no chunks, and blocks that earlier steps would have left on the workers are stand-ins.
Which blocks exchange rows depends on the data, so here every block sends to every other.
"""

import pickle
import time
from argparse import ArgumentDefaultsHelpFormatter, ArgumentParser
from collections.abc import Callable
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

import dask
import numpy as np
import zarr

import dfs
from benchmarks.tables import print_header, print_row
from dfs.blocks.exchange import Layout, Routes, SparseRows
from dfs.blocks.resources import assuming, block_bounds, resources_like
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import lazy
from dfs.graph.graph import GraphOperator
from dfs.graph.samples import find_graph_neighbors
from dfs.graph.search import COMPONENTS
from dfs.io.matrix import Matrix, as_matrix
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.prepare import prepare_data
from dfs.solver.eigen import inner

CHUNK_ROWS = 4_000


class Submitted(Exception):
    """Carries the graph that a step has handed to Dask."""


def refuse(graph: dict[Any, Any], *_: Any, **__: Any) -> None:
    raise Submitted(graph)


def measure(step: Callable[[], Any]) -> tuple[int, int, float]:
    """The tasks and the pickled bytes of a step's graph, and the seconds to build and pickle it."""
    started = time.process_time()
    try:
        with dask.config.set({"scheduler": refuse, "dfs.progress": False}):
            step()
    except Submitted as submitted:
        graph = submitted.args[0]
        size = len(pickle.dumps(graph, protocol=5))
        tasks = sum(not key.startswith("value-") for key in graph)
        return tasks, size, time.process_time() - started
    raise RuntimeError("The step gave Dask nothing to do.")


def as_if_prepared(matrix: Matrix) -> PreparedData:
    """The matrix, with the moments of some generated rows."""
    rows = np.random.default_rng(0).standard_normal((256, matrix.n_features), np.float32)
    data = prepare_data(as_matrix(rows), "zscore")
    return replace(data, matrix=matrix, unscaled=matrix.blocks)


def steps(matrix: Matrix) -> dict[str, Callable[[], Any]]:
    data, bounds = as_if_prepared(matrix), block_bounds(matrix.n_rows, 4 * COMPONENTS)
    count = len(bounds) - 1

    def held() -> RowBlocks:
        return RowBlocks([lazy(None) for _ in range(count)], bounds)

    halos = Routes([dict(enumerate(held().parts)) for _ in range(count)], np.ones((count, count)))
    layout, vectors = Layout(held(), shuffled=True), held()
    graph = GraphOperator(SparseRows(held(), halos, 0, np.dtype("f4")), layout, held(), held())
    return {
        "moments and G": lambda: prepare_data(matrix, "zscore"),
        "projection on principal components": lambda: find_graph_neighbors(data, 15, "auto", 0),
        f"an exchange among {count} blocks": lambda: layout.restore(vectors),
        "a product with the graph": lambda: graph.apply(vectors).persist(),
        "YᵀY": lambda: vectors.reduce(inner, vectors),
        "ZᵀY": lambda: data.cross(vectors),
    }


def main() -> None:
    parser = ArgumentParser(description=__doc__, formatter_class=ArgumentDefaultsHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000_000, help="of float32")
    parser.add_argument("--columns", type=int, default=2_000, help="at most 4,096")
    parser.add_argument("--workers", type=int, default=100, help="the cluster need not exist")
    parser.add_argument("--threads", type=int, default=2, help="of each worker")
    parser.add_argument("--memory-limit", default="16GB", help="of each worker")
    arguments = parser.parse_args()
    cluster = arguments.workers, arguments.threads, arguments.memory_limit

    with TemporaryDirectory(prefix="dfs-benchmark-") as folder, assuming(resources_like(*cluster)):
        shape, chunks = (arguments.rows, arguments.columns), (CHUNK_ROWS, arguments.columns)
        zarr.create_array(folder, shape=shape, chunks=chunks, dtype=np.float32)
        data = dfs.open_dataset(folder, missing_chunks="fill")
        for selector in (dfs.BalancedSpectralSelector, dfs.LaplacianSelector, dfs.MarkovSelector):
            print(selector(50).plan(data), end="\n\n")
        print_header("Task graphs", ("step", "tasks", "pickled, MB", "client's seconds"))
        for name, step in steps(as_matrix(data)).items():
            tasks, size, seconds = measure(step)
            print_row(name, f"{tasks:,}", f"{size / 1e6:.1f}", f"{seconds:.1f}")


if __name__ == "__main__":
    main()
