"""The graph above a higher threshold, from the graph above a lower one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dfs.blocks.reuse import reused
from dfs.blocks.sparse import SparseRows
from dfs.graph.adjacency import Adjacency
from dfs.records import Block


def above_threshold(
    threshold: float, tolerance: float, inputs: tuple[Any, ...], build: Callable[[], Adjacency]
) -> Adjacency:
    """The graph that `build` makes, unless a sweep has one with the same `inputs` to thin."""
    lowest, graph = reused("similarities", inputs, lambda: (threshold, build()))
    if lowest >= threshold:
        return graph if lowest == threshold else build()
    weights = graph.weights.in_full().map(_above, threshold * (1 + tolerance))
    facts = {**graph.facts, "threshold": threshold}
    return replace(graph, weights=SparseRows.of(weights), facts=facts)


def _above(block: Block, threshold: float) -> Block:
    thinned = block.copy()
    thinned.data[thinned.data <= threshold] = 0
    thinned.eliminate_zeros()
    return thinned
