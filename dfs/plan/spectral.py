"""The cost of SPEC, MCFS, UDFS and NDFS, once they have their graph."""

import math
from dataclasses import replace

from dfs.methods import mcfs
from dfs.methods.ndfs import NdfsOptions
from dfs.methods.spec import SpecOptions
from dfs.methods.spectral import with_spares
from dfs.methods.udfs import Batching, UdfsOptions
from dfs.plan.costs import (
    COPIES_OF_A_BLOCK,
    Cost,
    GraphSize,
    Shape,
    gram_among_cost,
    holds_gram,
    summing_pass,
)
from dfs.plan.methods import iterating_cost, laplacian_costs
from dfs.solver.irls import WORKING_SET


def spec_costs(shape: Shape, graph: GraphSize, options: SpecOptions) -> list[Cost]:
    if options.criterion == "phi3":
        count = options.cluster_count(shape.n)
        return [_embedding_cost(shape, graph, count), _cross_cost(shape, "scores", count)]
    trivial = [_cross_cost(shape, "trivial vector", 2)] if options.criterion == "phi1" else []
    return [*laplacian_costs(shape, graph), *trivial]


def mcfs_costs(shape: Shape, graph: GraphSize, options: mcfs.McfsOptions) -> list[Cost]:
    count, working = options.cluster_count(shape.n), min(shape.d, mcfs.WORKING_SET)
    paths = 32 * working * options.cardinality(shape.n, shape.d)
    lassos = gram_among_cost(shape, "regression", working, 8).beside(client=paths)
    cost = lassos.then(_cross_cost(shape, "regression", count)).beside(client=40 * shape.d * count)
    if not holds_gram(shape):  # a round takes G among its columns, and then G·W
        cost = replace(cost, passes=cost.passes + 1, each_round=True)
    return [_embedding_cost(shape, graph, count), cost]


def ndfs_costs(shape: Shape, graph: GraphSize, options: NdfsOptions) -> list[Cost]:
    count, working = options.cluster_count(shape.n), min(shape.d, WORKING_SET)
    regression = gram_among_cost(shape, "alternation", working, 8).beside(client=16 * working**2)
    indicators = iterating_cost(shape, graph, "alternation", 12 * count)
    cost = regression.then(_cross_cost(shape, "alternation", count)).then(indicators)
    # A round takes Z·W and Zᵀ·F; and G·W and G's parts, unless G is held.
    passes = 2 + (1 + regression.passes) * (not holds_gram(shape))
    cost = replace(cost.beside(client=40 * shape.d * count), passes=passes, each_round=True)
    return [_embedding_cost(shape, graph, count), cost]


def udfs_costs(shape: Shape, graph: GraphSize, options: UdfsOptions) -> list[Cost]:
    degree, matrix = graph.nbytes / graph.n_nodes / (graph.itemsize + 4), 8 * shape.d**2
    fetched = options.neighborhood_count(shape.n) * (1 + degree)
    batching = Batching.of(shape.resources, shape.n, shape.row_bytes, fetched, not shape.in_process)
    batch = batching.rows * shape.row_bytes
    # Ω joins all members of a neighbourhood, so a sparse row of Ω·Z has the entries of many.
    joined = min(degree**2 / 4, batching.rows)
    in_float64 = batch * 8 / shape.itemsize
    product = min(8 * batching.rows * shape.d, joined * in_float64)
    summing = 2 * batch + in_float64 + 36 * batching.rows * joined + product + 3 * matrix
    neighborhoods = Cost(
        "neighbourhoods",
        math.ceil(batching.count / batching.a_pass),
        task=max(summing, COPIES_OF_A_BLOCK * shape.block_bytes),
        held=batching.a_pass * (batch + matrix),
        client=2 * matrix + 48 * fetched * batching.a_pass / batching.count,
    )
    return [neighborhoods, Cost("reweighting", client=3 * matrix)]


def _embedding_cost(shape: Shape, graph: GraphSize, count: int) -> Cost:
    return iterating_cost(shape, graph, "embedding", with_spares(count) * graph.itemsize)


def _cross_cost(shape: Shape, stage: str, count: int) -> Cost:
    """The product of Zᵀ with so many vectors, which stay in memory meanwhile."""
    return summing_pass(shape, stage, 8 * shape.d * count).beside(held=16 * shape.n * count)
