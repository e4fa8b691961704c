"""The memory and the passes of the stages that methods share, known without reading any data."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from dfs.blocks.exchange import SQUARE, hub_size
from dfs.blocks.resources import Resources, gather_limit, solving_limit
from dfs.dataset.dataset import Dataset, typed_features
from dfs.graph.embedding import LIVE_ITERATES
from dfs.graph.features import SAMPLED_COLUMNS, SPARE_CANDIDATES, FeatureGraphOptions
from dfs.graph.graph import AnyGraph
from dfs.graph.landmarks import (
    SAMPLED_ROWS,
    LandmarkGraph,
    holds_points,
    is_gathered,
    landmark_count,
    most_block_rows,
)
from dfs.graph.samples import (
    SampleGraphOptions,
    exact_search_run,
    is_exact,
    searched_width,
    searches_components,
)
from dfs.graph.search import (
    COLUMNS_EFFORT,
    COMPONENTS,
    GRAPH_EFFORT,
    LEAST_ROW_BYTES,
    NEIGHBORS_EFFORT,
    SearchEffort,
)
from dfs.graph.similarities import FROM_GRAM, STRIPE_VALUES, fits_each_worker, tile_side
from dfs.io.arrays import ASSUMED_SPARSE_ROW_BYTES
from dfs.kernels.moments import MOST_FLOAT64_VALUES
from dfs.kernels.neighbors import TILE
from dfs.kernels.similarity import BINS
from dfs.preprocessing.data import WIDEST_HELD_GRAM
from dfs.preprocessing.gram import SKETCH_PASSES, SKETCH_SPARE, STRIPE_ROWS, gathered_tile_columns
from dfs.preprocessing.prepare import ranked_row_count, sample_row_count, screened_row_count
from dfs.selection.held_out import STRIPE_VALUES as HELD_OUT_STRIPE
from dfs.selection.scores import MOST_GREEDY_PICKS, ready_row_count
from dfs.selection.summary import LARGEST_FLOAT64_POOL, POOL, anchor_count, candidate_count

SPARSE_VALUE_BYTES = 12

COPIES_OF_A_BLOCK = 4
"""The stored chunks, the decoded block, its scaled copy, and a piece cut from that."""
MOST_POOLED_BYTES = 2**28
NUMBERS_A_COLUMN = 24

TOUCHED_BLOCKS = 4
"""A block's edges are taken to touch as many rows as so many blocks have."""


COPIES_WHILE_MIRRORED = 3
"""The directed edges, their transpose and the union of both, against the finished graph."""


NOT_PRODUCTS = ("manhattan", "mutual_info")
WORKING_TILES = {"pearson": 2, "cosine": 2}
"""The other similarities are not finished in place, and take 4."""


@dataclass(frozen=True)
class Shape:
    n: int
    d: int
    row_bytes: float
    """In memory. It is a guess for a sparse Dask array, whose values cannot be counted."""
    itemsize: int
    is_sparse: bool
    block_rows: int
    in_process: bool
    """Whether X is one plain block, which never meets Dask."""
    resources: Resources
    n_batches: int = 0
    is_table: bool = False

    @classmethod
    def of(cls, dataset: Dataset, resources: Resources) -> Shape:
        n, d, itemsize = dataset.n_rows, dataset.n_features, dataset.dtype.itemsize
        row_bytes = float(d * itemsize)
        if dataset.is_sparse:
            itemsize, row_bytes = 8, min(SPARSE_VALUE_BYTES * d, ASSUMED_SPARSE_ROW_BYTES)
        if dataset.nnz is not None:
            row_bytes = 4 + SPARSE_VALUE_BYTES * dataset.nnz / n
        rows, in_process = int(np.diff(dataset.blocks.bounds).max()), not dataset.blocks.is_lazy
        shape = cls(n, d, row_bytes, itemsize, dataset.is_sparse, rows, in_process, resources)
        return replace(shape, is_table=bool(typed_features(dataset)))

    @property
    def nbytes(self) -> float:
        return self.n * self.row_bytes

    @property
    def block_bytes(self) -> float:
        return self.block_rows * self.row_bytes

    @property
    def reading_bytes(self) -> float:
        """What a task that reads a table has in Arrow's columns, and its pool has not returned."""
        return self.is_table * (self.block_bytes + min(6 * self.block_bytes, MOST_POOLED_BYTES))

    @property
    def n_blocks(self) -> int:
        return -(-self.n // self.block_rows)

    @property
    def touched_rows(self) -> float:
        """The rows that the edges of one block of a graph lead to."""
        return min(self.n, TOUCHED_BLOCKS * self.rows_in_block_of(256))

    @property
    def hub_size(self) -> int:
        """How many of a graph's blocks send their pieces through one task."""
        return hub_size(math.ceil(self.n / self.rows_in_block_of(LEAST_ROW_BYTES)))

    def rows_in_block_of(self, row_bytes: float) -> float:
        """Return the rows in a block of an array that the job makes, with `row_bytes` a row."""
        return (
            self.n if self.in_process else min(self.n / 4, self.resources.block_bytes / row_bytes)
        )

    def with_rows(self, n: int) -> Shape:
        return replace(self, n=n, block_rows=min(n, self.block_rows))

    def with_resources(self, **changes: int) -> Shape:
        return replace(self, resources=replace(self.resources, **changes))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Cost:
    """One stage at its peak. Sizes are in bytes."""

    stage: str
    passes: int = 0
    """Over X. Where `each_round`, that many in every round of a solver."""
    task: float = 0
    """What one running task needs. It cannot be spilled."""
    held: float = 0
    """Over all workers together. They spill what they have no room for."""
    client: float = 0
    scratch: float = 0
    """On disk."""
    each_round: bool = False
    checkpoint: float = 0
    """What the stage leaves in a work directory."""

    def then(self, other: Cost) -> Cost:
        """Return the cost of this stage followed by a second step."""
        peaks = {
            name: max(getattr(self, name), getattr(other, name))
            for name in ("task", "held", "client", "scratch", "checkpoint")
        }
        return Cost(self.stage, self.passes + other.passes, each_round=self.each_round, **peaks)

    def plus(self, held: float = 0, client: float = 0) -> Cost:
        """Return the cost of the same stage while something else stays in memory."""
        return replace(self, held=self.held + held, client=self.client + client)


def holds_gram(shape: Shape) -> bool:
    return shape.d <= WIDEST_HELD_GRAM


def stats_bytes(shape: Shape) -> float:
    """Return the size of the first pass's statistics, which the client keeps to the end."""
    gram = 8 * shape.d**2 * holds_gram(shape)
    by_column = 8 * (NUMBERS_A_COLUMN + shape.n_batches) * shape.d
    return (
        gram
        + by_column
        + (sample_row_count(shape.d) + min(screened_row_count(shape.d), shape.n)) * shape.row_bytes
    )


def summing_pass(shape: Shape, stage: str, result: float, passes: int = 1) -> Cost:
    """Return the cost of a pass in which each task sums a `result`, and a few wait to merge."""
    waiting = min(shape.n_blocks, 5 * shape.resources.slots)
    task = COPIES_OF_A_BLOCK * shape.block_bytes + 3 * result
    return Cost(stage, passes, task, held=waiting * result, client=2 * result)


def difference_bytes(n_values: float) -> float:
    """Return the size of the difference between the halves that goes with so many values of G."""
    return n_values * (4 if n_values > MOST_FLOAT64_VALUES else 8)


def halved_pass(shape: Shape, stage: str, result: float, half: float) -> Cost:
    """Return the cost of a `summing_pass` whose result has a part for each half of the rows.

    Most tasks see the rows of one half only. A merge holds its inputs and its sum.
    """
    cost = summing_pass(shape, stage, result)
    waiting = min(shape.n_blocks, 2 * shape.resources.slots)
    return replace(cost, task=cost.task + 3 * half).plus(held=waiting * half, client=2 * half)


def moments_cost(shape: Shape) -> Cost:
    size, gram = stats_bytes(shape), 8 * shape.d**2 * holds_gram(shape)
    return replace(halved_pass(shape, "moments", size, gram), checkpoint=size + gram)


def cross_cost(shape: Shape, stage: str, count: int) -> Cost:
    """Return the cost of multiplying Zᵀ by `count` vectors, which stay in memory meanwhile."""
    return summing_pass(shape, stage, 8 * shape.d * count).plus(held=16 * shape.n * count)


def preparation_cost(shape: Shape, scale: str) -> Cost:
    """Return the cost of preparing clean data. Ranks take one more pass, for their sample."""
    if scale != "rank":
        return moments_cost(shape)
    sample = min(ranked_row_count(shape.d), shape.n) * shape.row_bytes
    sampling = summing_pass(shape, "moments", sample).plus(client=4 * sample)
    ranking = moments_cost(shape)
    return sampling.then(replace(ranking, task=ranking.task + 4 * shape.block_bytes))


def components_cost(shape: Shape, stage: str) -> Cost:
    if holds_gram(shape):
        return Cost(stage, client=8 * shape.d**2)
    sketch = 8 * shape.d * (COMPONENTS + SKETCH_SPARE)
    return summing_pass(shape, stage, sketch, SKETCH_PASSES).plus(client=2 * sketch)


def gram_among_cost(shape: Shape, stage: str, columns: int, itemsize: int) -> Cost:
    if holds_gram(shape):
        return Cost(stage, client=(8 + itemsize) * columns**2)
    runs = math.ceil(columns / gathered_tile_columns(shape.resources, shape.itemsize))
    narrow = shape.nbytes * columns / shape.d
    kept = runs > 1 and narrow <= shape.resources.room / 2
    passes = 1 if kept else runs * (runs + 1) // 2
    cost = summing_pass(shape, stage, shape.itemsize * (columns / runs) ** 2, passes)
    stripes = 4 * 8 * STRIPE_ROWS * columns / runs
    return replace(cost, client=itemsize * columns**2 + stripes).plus(held=narrow * kept)


def selection_cost(shape: Shape, selection: str, count: int) -> Cost:
    if selection == "top":
        return Cost("selection")
    pool = min(shape.d, POOL)
    cost = gram_among_cost(shape, "selection", pool, 8 if pool <= LARGEST_FLOAT64_POOL else 4)
    rows = min(count, MOST_GREEDY_PICKS) + ready_row_count(count)
    return cost.plus(client=8 * pool * rows)


def covariance_cost(shape: Shape, stage: str, candidates: int, anchors: int) -> Cost:
    values = candidates**2 + shape.d * anchors * (candidates < shape.d)
    size = shape.itemsize * values
    return halved_pass(shape, stage, size, size).plus(client=2 * 8 * values)


def diagnostics_cost(shape: Shape, count: int, with_gram: bool) -> Cost:
    """Return the cost of the summary and the explanation. X is read only if G is not held."""
    candidates = candidate_count(shape.d, count)
    tested = min(count, candidates)
    explaining = 8 * (2 * candidates * tested + 6 * tested**2)
    explaining += 8 * 8 * min(HELD_OUT_STRIPE, shape.d * tested)
    if with_gram and holds_gram(shape):
        return Cost("diagnostics", client=explaining)
    cost = covariance_cost(shape, "diagnostics", candidates, anchor_count(shape.d, count))
    return cost.then(Cost("diagnostics", client=2 * 8 * candidates**2 + explaining))


@dataclass(frozen=True)
class GraphSize:
    n_nodes: int
    nbytes: float
    itemsize: int
    cost: Cost | None = None
    """Of building it. A graph that the user gave has none."""
    n_landmarks: int = 0

    @classmethod
    def of(cls, graph: AnyGraph) -> GraphSize:
        n_landmarks = graph.n_landmarks if isinstance(graph, LandmarkGraph) else 0
        return cls(graph.n_nodes, graph.nbytes, graph.dtype.itemsize, None, n_landmarks)

    @classmethod
    def of_neighbors(cls, n_nodes: int, k: int, itemsize: int, search: Cost) -> GraphSize:
        nbytes = n_nodes * (2 * k * (itemsize + 4) + 28)
        gathering = COPIES_WHILE_MIRRORED * nbytes * (nbytes < gather_limit())
        mirroring = Cost(search.stage, held=COPIES_WHILE_MIRRORED * nbytes, client=gathering)
        return cls(n_nodes, nbytes, itemsize, replace(search.then(mirroring), checkpoint=nbytes))

    def with_later(self, *stages: Cost) -> list[Cost]:
        """Return the graph's own stage, and the later ones during which it stays in memory."""
        gathered = is_gathered(self.n_nodes) if self.n_landmarks else self.nbytes < gather_limit()
        place = {"held": self.nbytes, "client": self.nbytes * gathered}
        return [*filter(None, [self.cost]), *(stage.plus(**place) for stage in stages)]


def sample_graph_size(shape: Shape, options: SampleGraphOptions) -> GraphSize:
    """Return the graph's size. The edges within a radius are checked later, on a sample."""
    k = options.neighbor_count(max(shape.n, 2), shape.is_sparse)
    if options.on_landmarks:
        return _landmark_graph_size(shape, k)
    is_low_rank = shape.is_sparse and shape.n_batches > 0
    if not options.needs_gram(shape.n):
        # Sparse rows are dense once they are centred within batches.
        search = _exact_search(replace(shape, row_bytes=8 * shape.d) if is_low_rank else shape, k)
        if searches_components(options, shape.n, shape.d, is_low_rank):
            search = components_cost(shape, "graph").then(summing_pass(shape, "graph", 0))
        return GraphSize.of_neighbors(shape.n, k, 8, search)
    width = searched_width(shape.d)
    projection = summing_pass(shape, "graph", 8 * shape.d * width)
    shard_rows = shape.rows_in_block_of(max(4 * width, LEAST_ROW_BYTES))
    search = cell_search_cost(shape.n, width, k, shard_rows, GRAPH_EFFORT)
    if width < shape.d:
        projection = components_cost(shape, "graph").then(projection)
    return GraphSize.of_neighbors(shape.n, k, 4, projection.then(search))


def _landmark_graph_size(shape: Shape, k: int) -> GraphSize:
    width, count = searched_width(shape.d), landmark_count(shape.n)
    point, nbytes = width * shape.itemsize, shape.n * (k * (shape.itemsize + 4) + 4)
    kept = holds_points(shape.resources, shape.n * point, shape.nbytes)
    rows = most_block_rows(shape.resources, shape.n_blocks, shape.block_rows, point)
    cost = Cost(
        "graph",
        passes=1 if kept else 2,
        task=COPIES_OF_A_BLOCK * shape.block_bytes + rows * 3 * point + _top_k_bytes(rows, k),
        held=nbytes + kept * shape.n * point,
        client=4 * min(shape.n, SAMPLED_ROWS) * point + 48 * count**2,
        checkpoint=nbytes,
    )
    if width < shape.d:
        cost = components_cost(shape, "graph").then(cost)
    return GraphSize(shape.n, nbytes, shape.itemsize, cost, count)


def landmark_rows_cost(shape: Shape, stage: str, made: float, kept: float) -> Cost:
    """Return the cost if a task makes `made` bytes a row from landmarks, and `kept` are kept."""
    if shape.in_process or is_gathered(shape.n, shape.n * kept):
        return Cost(stage, client=shape.n * (3 * made + kept))
    rows = most_block_rows(shape.resources, shape.n_blocks, shape.block_rows, 0)
    return Cost(stage, task=3 * rows * made, held=shape.n * kept)


def iterating_cost(shape: Shape, graph: GraphSize, stage: str, row_bytes: float) -> Cost:
    """Return the cost of repeated products of the graph with a matrix of `row_bytes` a row."""
    iterate = graph.n_nodes * row_bytes
    if graph.n_landmarks:
        cost = landmark_rows_cost(shape, stage, row_bytes, LIVE_ITERATES * row_bytes)
        return replace(cost, checkpoint=iterate)
    if graph.nbytes + LIVE_ITERATES * iterate < solving_limit():
        return Cost(stage, client=2 * LIVE_ITERATES * iterate, checkpoint=iterate)
    touched = min(graph.n_nodes, shape.touched_rows) * row_bytes
    return Cost(
        stage,
        task=max(2, shape.hub_size) * touched,
        held=LIVE_ITERATES * iterate,
        checkpoint=iterate,
    )


def neighbors_cost(shape: Shape, k: int, search: str) -> Cost:
    """Return the search's cost. An approximate one on X itself keeps whole rows in its cells."""
    if is_exact(search, shape.n):
        return _exact_search(shape, k)
    cells = cell_search_cost(shape.n, shape.row_bytes / 4, k, shape.block_rows, NEIGHBORS_EFFORT)
    return components_cost(shape, "graph").then(replace(cells, passes=3))


def panels_cost(shape: Shape, stage: str) -> Cost:
    """Return the cost of cutting X into panels of columns, which go to disk if room is short."""
    room = shape.resources.room
    scratch = shape.nbytes * (shape.nbytes > room)
    task = COPIES_OF_A_BLOCK * shape.block_bytes
    return Cost(stage, 1, task, held=1.75 * min(shape.nbytes, room), scratch=scratch)


def _exact_search(shape: Shape, k: int) -> Cost:
    workers = shape.resources.workers
    fits = shape.nbytes <= shape.resources.room / workers
    alive = shape.nbytes if fits else min(shape.nbytes, 2 * SQUARE * shape.block_bytes)
    rows = shape.block_rows * (exact_search_run(shape.n_blocks) if fits else 1)
    task = COPIES_OF_A_BLOCK * rows * shape.row_bytes + 2 * _top_k_bytes(rows, k)
    passes = 1 if fits else math.ceil(shape.n_blocks / SQUARE)
    return Cost("graph", passes, task, held=min(workers, SQUARE) * alive)


def cell_search_cost(n: int, width: float, k: int, shard_rows: float, effort: SearchEffort) -> Cost:
    """Return the search's cost. Points are held twice while sorted, and then with their probes."""
    point, probes = 4 * width + 17, 4 * min(effort.most_probes, n / effort.cell_size)
    held = n * (point + max(point, probes) + 16 * k)
    copies = max(4, hub_size(math.ceil(n / shard_rows)))
    task = shard_rows * max(copies * point, 2 * point + 2.5 * probes) + _top_k_bytes(shard_rows, k)
    return Cost("graph", task=task, held=held)


def _top_k_bytes(rows: float, k: int) -> float:
    return 24 * min(rows**2, TILE**2) + 40 * k * rows


def feature_graph_size(shape: Shape, options: FeatureGraphOptions, n_layers: int = 1) -> GraphSize:
    k = options.neighbor_count(shape.d)
    exact = options.is_exact(shape.d, shape.is_sparse)
    search = _tiles_cost(shape, options) if exact else _approximate_cost(shape, k)
    return GraphSize.of_neighbors(shape.d, min(n_layers * k, shape.d), 8, search)


def _approximate_cost(shape: Shape, k: int) -> Cost:
    d, count = shape.d, k + SPARE_CANDIDATES
    rows = min(d / 2, shape.resources.block_bytes / (4 * COMPONENTS + 24 * count))
    rescoring = summing_pass(shape, "graph", 8 * d * count, passes=2)
    search = cell_search_cost(2 * d, COMPONENTS, count, rows, COLUMNS_EFFORT)
    return components_cost(shape, "graph").then(search).then(rescoring.plus(client=24 * d * count))


def _tiles_cost(shape: Shape, options: FeatureGraphOptions) -> Cost:
    name = options.similarity
    side = min(shape.d, tile_side(name)) * (BINS if name == "mutual_info" else 1)
    tile, working = 8 * side**2, WORKING_TILES.get(name, 4)
    held = name in FROM_GRAM and holds_gram(shape)
    cost = Cost("graph", client=working * tile)
    striped = (
        shape.is_sparse
        and name not in NOT_PRODUCTS
        and fits_each_worker(shape.nbytes, shape.resources)
    )
    if striped and not held:
        task = shape.nbytes + 8 * working * max(STRIPE_VALUES, shape.d)
        cost = Cost("graph", 1, task, held=(shape.resources.workers + 1) * shape.nbytes)
    elif not held:
        sums = summing_pass(shape, "graph", tile, passes=0)
        sums = replace(sums, task=sums.task + (working - 2) * tile)
        cost = panels_cost(shape, "graph").then(sums).plus(held=2 * SQUARE * tile)
    if name not in (*FROM_GRAM, "manhattan"):  # their columns' traits take a pass
        cost = cost.then(summing_pass(shape, "graph", 8 * BINS * shape.d))
    if options.by_strength:
        sampled = shape.d if held else min(shape.d, SAMPLED_COLUMNS)
        cost = cost.then(Cost("graph", int(not held), client=16 * sampled**2))
    return cost
