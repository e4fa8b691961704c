"""What the selectors that work on the graph between rows share."""

from collections.abc import Callable

from dfs.blocks.progress import stage
from dfs.estimators.base import Selector
from dfs.graph.adjacency import Adjacency
from dfs.graph.graph import adjacency_of, check_symmetric
from dfs.graph.samples import SampleGraphOptions, build_sample_graph
from dfs.moments.scaled import Scaled
from dfs.source.matrix import Matrix


class SampleGraphSelector(Selector):
    def _graph_maker(self, matrix: Matrix, seed: int) -> Callable[[Scaled], Adjacency]:
        """Check the user's graph, or the parameters of the one to build."""
        if self.graph is not None:
            given = adjacency_of(self.graph, matrix.n_rows, "rows")
            check_symmetric(given)
            return lambda data: given
        options = self._options(SampleGraphOptions)
        options.neighbor_count(matrix.n_rows, matrix.is_sparse)

        def build(data: Scaled) -> Adjacency:
            with stage("graph"):
                return build_sample_graph(data, options, seed).placed()

        return build
