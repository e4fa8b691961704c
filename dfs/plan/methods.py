"""The cost of each method's own stages, once it has its graph."""

from dataclasses import replace

from dfs.blocks.resources import gather_limit
from dfs.graph.samples import SampleGraphOptions
from dfs.methods.bsfs import BalancedOptions
from dfs.methods.laplacian import panel_count
from dfs.methods.spectral import LIVE_ITERATES
from dfs.plan.costs import (
    Cost,
    GraphSize,
    Shape,
    gram_among_cost,
    holds_gram,
    panels_cost,
    sample_graph_size,
    summing_pass,
)
from dfs.solver.irls import WORKING_SET

TOUCHED_BLOCKS = 4
"""A block's edges are taken to touch as many rows as so many blocks have."""


def iterating_cost(shape: Shape, graph: GraphSize, stage: str, row_bytes: float) -> Cost:
    """Repeated products of the graph with a matrix that has so many bytes in a row."""
    iterate = graph.n_nodes * row_bytes
    if graph.nbytes + LIVE_ITERATES * iterate < gather_limit():
        return Cost(stage, client=2 * LIVE_ITERATES * iterate)
    touched = min(graph.n_nodes, _touched_rows(shape)) * row_bytes
    return Cost(stage, task=2 * touched, held=LIVE_ITERATES * iterate)


def laplacian_costs(shape: Shape, graph: GraphSize) -> list[Cost]:
    touched = _touched_rows(shape)
    count = panel_count(shape.resources, shape.n, int(touched), shape.row_bytes)
    panel = Cost(
        "scores", task=3 * touched * shape.row_bytes / count, held=2 * shape.nbytes / count
    )
    return [panels_cost(shape, "scores").then(panel).beside(held=graph.nbytes)]


def bsfs_costs(shape: Shape, graph: GraphSize, options: BalancedOptions) -> list[Cost]:
    count, width = options.embedding_widths(shape.n, max(shape.n - 1, 1))
    embedding = iterating_cost(shape, graph, "embedding", width * graph.itemsize)
    working = min(shape.d, WORKING_SET)
    regression = gram_among_cost(shape, "alternation", working, 8).beside(client=16 * working**2)
    products = summing_pass(shape, "alternation", 8 * shape.d * width, passes=0)
    cost = regression.then(products).then(embedding)
    # A round takes Zᵀ·Y and Z·W unless it is in the subspace, and G's parts unless G is held.
    each_round = 2 * (not options.in_subspace(shape.n)) + (2 + cost.passes) * (
        not holds_gram(shape)
    )
    cost = cost.beside(client=40 * shape.d * count)
    stages = [embedding, replace(cost, passes=each_round or 1, each_round=each_round > 0)]
    if options.init == "laplacian":
        stages = [*laplacian_costs(shape, graph), *stages]
    # An update's search is on the few columns of ZW, which one pass gives.
    narrow = replace(shape, d=count, row_bytes=float(count * shape.itemsize))
    search, *later = sample_graph_size(narrow, SampleGraphOptions()).with_later(*stages)
    update = replace(search.then(summing_pass(shape, "graph", 0)), passes=1)
    updates = range(1, options.graph_updates + 1)
    again = [replace(c, stage=f"{c.stage}, update {i}") for i in updates for c in (update, *later)]
    return stages + again


def _touched_rows(shape: Shape) -> float:
    return min(shape.n, TOUCHED_BLOCKS * shape.rows_in_block_of(256))
