"""The cost of the graph between columns."""

from __future__ import annotations

from dataclasses import replace

from dfs.blocks.exchange import SQUARE
from dfs.graph.features import SAMPLED_COLUMNS, SPARE_CANDIDATES, FeatureGraphOptions
from dfs.graph.search import COLUMNS_EFFORT, COMPONENTS
from dfs.graph.similarities import FROM_GRAM, STRIPE_VALUES, fits_each_worker, tile_side
from dfs.kernels.similarity import BINS
from dfs.plan.costs import (
    Cost,
    GraphSize,
    Shape,
    cell_search_cost,
    components_cost,
    holds_gram,
    panels_cost,
    summing_pass,
)

NOT_PRODUCTS = ("manhattan", "mutual_info")
WORKING_TILES = {"pearson": 2, "cosine": 2}
"""The other similarities are not finished in place, and take 4."""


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
