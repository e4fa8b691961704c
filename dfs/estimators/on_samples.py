"""What the selectors that work on the graph between rows share."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

from dfs.estimators.base import Selector, Unused
from dfs.graph.graph import AnyGraph, check_symmetric, graph_of
from dfs.graph.samples import SampleGraphOptions
from dfs.methods.base import FitContext, Solution


@dataclass(kw_only=True, eq=False, repr=False)
class SampleGraphSelector(Selector):
    n_neighbors: int | str = "auto"
    radius: float | None = None
    metric: str = "euclidean"
    neighbors: str = "auto"
    bandwidth: float | str = "local"
    bandwidth_scale: float = 1.0
    graph: Any = None

    def _unused(self, context: FitContext, solution: Solution) -> Iterator[Unused]:
        yield from super()._unused(context, solution)
        options = [field.name for field in fields(SampleGraphOptions)]
        if solution.graph is None:
            yield "The groups are not found on a graph", options
        elif self.graph is not None and not getattr(self, "graph_updates", 0):
            yield "The graph is given", options
        elif self.bandwidth == "binary":
            yield "bandwidth is 'binary'", ["bandwidth_scale"]
        if context.target is not None and hasattr(self, "grouping"):
            yield "The labels are the groups", ["n_clusters", "grouping"]

    def _graph(self, context: FitContext) -> AnyGraph | SampleGraphOptions:
        """Return the user's graph, or how to build one."""
        if self.graph is None:
            return self._options(SampleGraphOptions)
        given = graph_of(self.graph, context.dataset.n_rows, "rows")
        check_symmetric(given)
        return given
