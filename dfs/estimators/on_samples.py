"""What the selectors that work on the graph between rows share."""

from dataclasses import dataclass
from typing import Any

from dfs.estimators.base import Selector
from dfs.graph.graph import AnyGraph, check_symmetric, graph_of
from dfs.graph.samples import SampleGraphOptions
from dfs.methods.base import FitContext


@dataclass(kw_only=True, eq=False, repr=False)
class SampleGraphSelector(Selector):
    n_neighbors: int | str = "auto"
    radius: float | None = None
    metric: str = "euclidean"
    neighbors: str = "auto"
    bandwidth: float | str = "local"
    bandwidth_scale: float = 1.0
    graph: Any = None

    def _graph(self, context: FitContext) -> AnyGraph | SampleGraphOptions:
        """Return the user's graph, or how to build one."""
        if self.graph is None:
            return self._options(SampleGraphOptions)
        given = graph_of(self.graph, context.dataset.n_rows, "rows")
        check_symmetric(given)
        return given
