"""The cost of building a graph, and of keeping it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from dfs.blocks.exchange import SQUARE
from dfs.blocks.settings import gather_limit
from dfs.graph.adjacency import Adjacency
from dfs.graph.neighbors import FOR_A_GRAPH, is_exact, searched_width
from dfs.graph.samples import SampleGraphOptions
from dfs.kernels.cells import CELL_SIZE
from dfs.kernels.search import TILE
from dfs.plan.passes import (
    COPIES_OF_A_BLOCK,
    components_cost,
    summing_pass,
)
from dfs.plan.shape import Cost, Shape

COPIES_WHILE_MIRRORED = 3
"""The directed edges, their transpose and the union of both, against the finished graph."""


@dataclass(frozen=True)
class GraphSize:
    n_nodes: int
    nbytes: float
    itemsize: int
    cost: Cost | None = None
    """Of building it. A graph that the user gave has none."""

    @classmethod
    def of(cls, graph: Adjacency) -> GraphSize:
        return cls(graph.n_nodes, graph.weights.nbytes, graph.weights.dtype.itemsize)

    @classmethod
    def of_neighbors(cls, n_nodes: int, k: int, itemsize: int, search: Cost) -> GraphSize:
        nbytes = n_nodes * (2 * k * (itemsize + 4) + 28)
        gathering = COPIES_WHILE_MIRRORED * nbytes * (nbytes < gather_limit())
        mirroring = Cost(search.stage, held=COPIES_WHILE_MIRRORED * nbytes, client=gathering)
        return cls(n_nodes, nbytes, itemsize, search.then(mirroring))

    def with_later(self, *stages: Cost) -> list[Cost]:
        """The graph's own stage, and those during which it stays in memory."""
        gathered = self.nbytes < gather_limit()
        place = {"client": self.nbytes} if gathered else {"held": self.nbytes}
        return [*filter(None, [self.cost]), *(stage.beside(**place) for stage in stages)]


def sample_graph_size(shape: Shape, options: SampleGraphOptions) -> GraphSize:
    """The edges within a radius cannot be foreseen. They are checked on a sample, later."""
    k = options.neighbor_count(max(shape.n, 2), shape.is_sparse)
    if not options.needs_gram(shape.n):
        search = _exact_search(shape, k)
        return GraphSize.of_neighbors(shape.n, k, 8, search)
    width = searched_width(shape.d)
    projection = summing_pass(shape, "graph", 8 * shape.d * width)
    search = cell_search_cost(shape, shape.n, width, k, shape.rows_in_block_of(4 * width))
    if width < shape.d:
        projection = components_cost(shape, "graph").then(projection)
    return GraphSize.of_neighbors(shape.n, k, 4, projection.then(search))


def neighbors_cost(shape: Shape, k: int, search: str) -> Cost:
    """An approximate search in the space of X itself keeps whole rows in its cells."""
    if is_exact(search, shape.n):
        return _exact_search(shape, k)
    cells = cell_search_cost(shape, shape.n, shape.row_bytes / 4, k, shape.block_rows)
    return components_cost(shape, "graph").then(replace(cells, passes=3))


def panels_cost(shape: Shape, stage: str) -> Cost:
    """One pass cuts X into panels of columns, which go to disk unless the workers have room."""
    room = shape.resources.room
    scratch = shape.nbytes * (shape.nbytes > room)
    task = COPIES_OF_A_BLOCK * shape.block_bytes
    return Cost(stage, 1, task, held=1.75 * min(shape.nbytes, room), scratch=scratch)


def _exact_search(shape: Shape, k: int) -> Cost:
    workers = shape.resources.workers
    fits = shape.nbytes <= shape.resources.room / workers
    alive = shape.nbytes if fits else min(shape.nbytes, 2 * SQUARE * shape.block_bytes)
    task = COPIES_OF_A_BLOCK * shape.block_bytes + 2 * _sieve_bytes(shape.block_rows, k)
    passes = 1 if fits else math.ceil(shape.n_blocks / SQUARE)
    return Cost("graph", passes, task, held=min(workers, SQUARE) * alive)


def cell_search_cost(shape: Shape, n: int, width: float, k: int, shard_rows: float) -> Cost:
    """The points are there twice while they are sorted into cells, and again while they visit."""
    point = 4 * width + 17
    held = n * (2 * point + 4 * FOR_A_GRAPH.most_probes + 8 * k)
    task = 4 * shard_rows * point + _sieve_bytes(shard_rows, k)
    return Cost("graph", task=task, held=held, client=3 * point * n / CELL_SIZE)


def _sieve_bytes(rows: float, k: int) -> float:
    return 24 * min(rows**2, TILE**2) + 40 * k * rows
