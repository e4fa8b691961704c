"""The cost of a feature graph under any similarity, and of what else steers the walk."""

from __future__ import annotations

from dfs.blocks.exchange import SQUARE
from dfs.graph.features import SAMPLED_COLUMNS, FeatureGraphOptions
from dfs.graph.similarities import FROM_GRAM, tile_side
from dfs.kernels.information import BINS
from dfs.plan.graphs import GraphSize, feature_graph_size, panels_cost
from dfs.plan.passes import summing_pass
from dfs.plan.shape import Cost, Shape


def similarity_graph_size(
    shape: Shape, options: FeatureGraphOptions, n_layers: int = 1
) -> GraphSize:
    if options.similarity in FROM_GRAM:
        search = feature_graph_size(shape, options).cost or Cost("graph")
    else:
        search = _tiles_cost(shape, options)
    k = min(n_layers * options.neighbor_count(shape.d), shape.d)
    return GraphSize.of_neighbors(shape.d, k, 8, search)


def _tiles_cost(shape: Shape, options: FeatureGraphOptions) -> Cost:
    """Of a similarity that G does not give. All but Manhattan's first take a pass for traits."""
    name = options.similarity
    side = min(shape.d, tile_side(name)) * (BINS if name == "mutual_info" else 1)
    tile = 8 * side**2
    tiles = panels_cost(shape, "graph").then(summing_pass(shape, "graph", tile, passes=0))
    tiles = tiles.beside(held=2 * SQUARE * tile)
    cost = summing_pass(shape, "graph", 8 * BINS * shape.d, int(name != "manhattan")).then(tiles)
    if options.by_strength:
        cost = cost.then(Cost("graph", 1, client=12 * min(shape.d, SAMPLED_COLUMNS) ** 2))
    return cost
