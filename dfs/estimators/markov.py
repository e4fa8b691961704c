"""The Markov-chain selector."""

from functools import partial
from typing import Any

from dfs.blocks.progress import stage
from dfs.estimators.base import Selector
from dfs.estimators.order import Method
from dfs.graph.adjacency import Adjacency
from dfs.graph.features import FeatureGraphOptions, build_feature_graph
from dfs.graph.graph import adjacency_of
from dfs.methods.markov import WalkOptions, checked_prior, markov
from dfs.moments.scaled import Scaled
from dfs.plan.graphs import GraphSize, feature_graph_size
from dfs.plan.methods import markov_costs
from dfs.source.matrix import Matrix


class MarkovSelector(Selector):
    """Select columns by where a random walk on their similarity graph spends its time.

    The score is the π that solves π = damping·Pᵀπ + (1 − damping)·r/Σr, for the prior r and steps
    P_ij ∝ w_ij·r_j. The highest scores belong to near-copies of each other, so leave `selection` at
    "cover" unless you want that textbook ranking.

    Parameters
    ----------
    n_features_to_select : int or float, default 0.3
        A count, or a fraction of the columns.
    similarity, n_neighbors, threshold, quantile, neighbors
        How the graph between columns is built: see `dfs.feature_graph`.
    damping : float in [0, 1], default 0.85
        The chance of following an edge, and not restarting from the prior.
    prior : array of shape (n_features,), optional
        Non-negative weights of the columns. Uniform by default.
    tol : float, default 1e-8
        Stop at this L1 change of π.
    max_iter : int, default 1000
    selection, max_redundancy, scale, keep, exclude, max_samples, nan_policy, graph, random_state
        Common to all selectors: see `Selector`.

    Attributes
    ----------
    scores_, selected_, ranking_, n_iter_, converged_, history_, graph_, result_
        See `Selector`. `scores_` is π, and `history_` its change in each round.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X = load_wine().data
    >>> MarkovSelector(4).fit_transform(X).shape
    (178, 4)
    """

    _method = "markov"

    def __init__(
        self,
        n_features_to_select: int | float = 0.3,
        *,
        similarity: str = "pearson",
        n_neighbors: int | str = "auto",
        threshold: float | None = None,
        quantile: float | None = None,
        neighbors: str = "auto",
        damping: float = 0.85,
        prior: Any = None,
        tol: float = 1e-8,
        max_iter: int = 1000,
        selection: str = "cover",
        max_redundancy: float = 0.5,
        scale: str = "auto",
        keep: Any = None,
        exclude: Any = None,
        max_samples: int | None = None,
        nan_policy: str = "raise",
        graph: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.n_features_to_select = n_features_to_select
        self.similarity = similarity
        self.n_neighbors = n_neighbors
        self.threshold = threshold
        self.quantile = quantile
        self.neighbors = neighbors
        self.damping = damping
        self.prior = prior
        self.tol = tol
        self.max_iter = max_iter
        self.selection = selection
        self.max_redundancy = max_redundancy
        self.scale = scale
        self.keep = keep
        self.exclude = exclude
        self.max_samples = max_samples
        self.nan_policy = nan_policy
        self.graph = graph
        self.random_state = random_state

    def _prepare(self, matrix: Matrix, seed: int) -> Method:
        prior = checked_prior(self.prior, matrix.n_features)
        score = partial(markov, prior=prior, options=self._options(WalkOptions))
        if self.graph is not None:
            given = adjacency_of(self.graph, matrix.n_features, "columns")
            return Method.on_graph(
                lambda data: given, lambda shape: GraphSize.of(given), score, markov_costs
            )
        edges = self._options(FeatureGraphOptions)
        edges.neighbor_count(matrix.n_features)

        def build(data: Scaled) -> Adjacency:
            with stage("graph"):
                return build_feature_graph(data, edges, seed).placed()

        return Method.on_graph(
            build, partial(feature_graph_size, options=edges), score, markov_costs
        )
