"""What the selectors that work on the graph between rows share."""

from collections.abc import Callable
from dataclasses import replace

from dfs.blocks.job import stage
from dfs.estimators.base import Selector
from dfs.estimators.order import Method
from dfs.graph.graph import Adjacency, adjacency_of, check_symmetric
from dfs.graph.samples import SampleGraphOptions, build_sample_graph
from dfs.io.matrix import Matrix
from dfs.methods.base import MethodResult
from dfs.plan.costs import Cost, GraphSize, Shape, components_cost, sample_graph_size
from dfs.preprocessing.data import PreparedData


class SampleGraphSelector(Selector):
    def _on_graph(
        self,
        matrix: Matrix,
        seed: int,
        score: Callable[[PreparedData, Adjacency], MethodResult],
        costs: Callable[[Shape, GraphSize], list[Cost]],
    ) -> Method:
        """The method that scores on the user's graph, or on one that it builds."""
        if self.graph is not None:
            given = adjacency_of(self.graph, matrix.n_rows, "rows")
            check_symmetric(given)
            return Method.on_graph(
                lambda data: given, lambda shape: GraphSize.of(given), score, costs
            )
        options = self._options(SampleGraphOptions)
        options.neighbor_count(matrix.n_rows, matrix.is_sparse)

        def build(data: PreparedData) -> Adjacency:
            with stage("graph"):
                return build_sample_graph(data, options, seed).placed()

        def size(shape: Shape) -> GraphSize:
            usual = sample_graph_size(shape, options)
            if self.scale != "whiten" or options.needs_gram(shape.n) or usual.cost is None:
                return usual
            return replace(usual, cost=components_cost(shape, "graph").then(usual.cost))

        return Method.on_graph(build, size, score, costs)
