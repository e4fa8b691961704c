"""Count the tasks of fits far too large to run here, by running them in miniature.

The miniature has the large job's blocks, shards and panels, with a thousandth of the rows in each.
Its edges are longer, so more pairs of blocks exchange rows than would in the large job. The first
pass is counted on the large job's own graph, which is built and then dropped.
"""

import logging
from argparse import ArgumentDefaultsHelpFormatter, ArgumentParser
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from operator import getitem
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import dask
import numpy as np
import zarr

import dfs
from benchmarks.shapes import Planted
from benchmarks.tables import print_header, print_row
from dfs.blocks.resources import Resources, assuming, resources_like
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe
from dfs.cli.values import make_selector
from dfs.dataset.dataset import Dataset
from dfs.graph.search import GRAPH_EFFORT, region_count
from dfs.io.opening import open_floats
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.prepare import prepare_data

CHUNK_ROWS = 4_000
SHRINKING = 1_000
COLUMNS = 256
JOBS = {
    "bsfs": ("bsfs", "approximate"),
    "laplacian": ("laplacian", "approximate"),
    "bsfs-landmarks": ("bsfs", "landmarks"),
    "laplacian-landmarks": ("laplacian", "landmarks"),
}


class Dropped(Exception):
    """Ends a step once its graph is counted."""


class TaskCounter(logging.Handler):
    """A scheduler that counts the tasks of each stage, whose name it takes from the log."""

    def __init__(self) -> None:
        super().__init__()
        self.tasks: Counter[str] = Counter()
        self._stage = "moments"

    def emit(self, record: logging.LogRecord) -> None:
        self._stage = vars(record)["stage"] if record.levelno == logging.DEBUG else "the rest"

    def run(self, graph: dict[Any, Any], keys: Any, **options: Any) -> Any:
        self._count(graph)
        return dask.get(graph, keys, **options)

    def drop(self, graph: dict[Any, Any], *_: Any, **__: Any) -> None:
        self._count(graph)
        raise Dropped

    def _count(self, graph: dict[Any, Any]) -> None:
        self.tasks[self._stage] += sum(not str(key).startswith("value-") for key in graph)


@contextmanager
def in_miniature(large: Dataset, resources: Resources, X: Any) -> Iterator[None]:
    """Inside, a fit takes X to be in the large matrix's blocks, and its rows to be as heavy."""
    with dask.config.set({"scheduler": "synchronous"}):
        data = prepare_data(open_floats(X), "zscore")
    bounds = large.blocks.bounds // SHRINKING
    spans = RowBlocks([], bounds).spans
    blocks = RowBlocks([Recipe(getitem, (X, slice(*span))) for span in spans], bounds)
    stats = replace(data.stats, nbytes_read=len(X) * large.n_features * large.dtype.itemsize)
    prepared: PreparedData = replace(
        data, matrix=replace(data.matrix, blocks=blocks), unscaled=blocks, stats=stats
    )
    regions = region_count(large.n_rows, GRAPH_EFFORT.cell_size)
    sizes = {"dfs.block-size": resources.block_bytes // SHRINKING, "dfs.gather-limit": 0}
    with (
        assuming(replace(resources, memory=resources.memory // SHRINKING)),
        dask.config.set(sizes),
        patch("dfs.estimators.base.admit_job"),
        patch("dfs.estimators.base.prepare_data", return_value=prepared),
        patch("dfs.graph.search.region_count", return_value=regions),
    ):
        yield


def count_tasks(job: str, large: Dataset, resources: Resources) -> tuple[Counter[str], Any]:
    (method, neighbors), counter = JOBS[job], TaskCounter()
    with suppress(Dropped), assuming(resources), dask.config.set({"scheduler": counter.drop}):
        prepare_data(large, "zscore")
    selector = make_selector(method, n_features_to_select=20, neighbors=neighbors)
    X = Planted(large.n_rows // SHRINKING, COLUMNS).dense_rows(large.n_rows // SHRINKING, 0)
    log = logging.getLogger("dfs")
    with (
        in_miniature(large, resources, X),
        dask.config.set({"scheduler": counter.run}),
        patch.object(log, "handlers", [counter]),
    ):
        log.setLevel(logging.DEBUG)
        selector.fit(X)
    return counter.tasks, selector.result_


def main() -> None:
    parser = ArgumentParser(description=__doc__, formatter_class=ArgumentDefaultsHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000_000, help="of float32")
    parser.add_argument("--columns", type=int, default=2_000, help="at most 4,096")
    parser.add_argument("--workers", type=int, default=100, help="the cluster need not exist")
    parser.add_argument("--threads", type=int, default=2, help="of each worker")
    parser.add_argument("--memory-limit", default="16GB", help="of each worker")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    arguments = parser.parse_args()
    resources = resources_like(arguments.workers, arguments.threads, arguments.memory_limit)
    dask.config.set({"dfs.progress": False})

    with TemporaryDirectory(prefix="dfs-benchmark-") as folder:
        shape, chunks = (arguments.rows, arguments.columns), (CHUNK_ROWS, arguments.columns)
        zarr.create_array(folder, shape=shape, chunks=chunks, dtype=np.float32)
        with assuming(resources):
            data = dfs.open_dataset(folder, missing_chunks="fill")
            large = open_floats(data)
            for method, neighbors in (JOBS[job] for job in arguments.jobs):
                selector = make_selector(method, n_features_to_select=20, neighbors=neighbors)
                print(selector.plan(data), end="\n\n")
        title = f"Tasks for {len(large.blocks.parts):,} blocks"
        print_header(title, ("job", "tasks", "by stage", "products with the graph"))
        for job in arguments.jobs:
            tasks, result = count_tasks(job, large, resources)
            stages = ", ".join(f"{stage} {count:,}" for stage, count in tasks.items())
            products = result.diagnostics.get("eigensolver_products", 0)
            print_row(job, f"{tasks.total():,}", stages, str(products))


if __name__ == "__main__":
    main()
