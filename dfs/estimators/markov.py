"""The Markov-chain selector."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from dfs.blocks.job import stage
from dfs.errors import InputError
from dfs.estimators.base import Selector
from dfs.estimators.modalities import JoinsModalities, resolve_layers, several_arrays, side_by_side
from dfs.estimators.order import Method
from dfs.graph.domain import domain_matrix
from dfs.graph.features import FeatureGraphOptions, build_feature_graph
from dfs.graph.graph import Adjacency, adjacency_of
from dfs.graph.steering import Steering
from dfs.io.matrix import Matrix
from dfs.io.target import Target
from dfs.methods.feedback import Feedback
from dfs.methods.markov import WalkOptions, checked_prior, markov
from dfs.methods.priors import PRIORS
from dfs.parameters import check_choice
from dfs.plan.costs import Cost, GraphSize, Shape
from dfs.plan.features import feature_graph_size, feedback_cost, prior_cost, walk_cost
from dfs.preprocessing.data import PreparedData
from dfs.selection.eligibility import in_column_order


class MarkovSelector(JoinsModalities, Selector):
    """Select columns by where a random walk on their similarity graph spends its time.

    The score is the π that solves π = damping·Pᵀπ + (1 − damping)·r/Σr, for the prior r and steps
    P_ij ∝ w_ij·r_j. The highest scores belong to near-copies of each other, so leave `selection` at
    "cover" unless you want that textbook ranking.

    Parameters
    ----------
    n_features_to_select : int or float, default 0.3
        A count, or a fraction of the columns.
    similarity, n_neighbors, threshold, quantile, neighbors
        How the graph between columns is built: see `dfs.feature_graph`. Distances are between the
        scaled columns.
    damping : float in [0, 1], default 0.85
        The chance of following an edge, and not restarting from the prior.
    prior : array of shape (n_features,), or {"f_stat", "mutual_info", "correlation"}, optional
        Non-negative weights of the columns, or the statistic against y that gives them. Rows
        without a label count only in the graph. Uniform by default.
    missing_label : number or str, optional
        A value of y, such as -1, that means no label.
    components : {"teleport", "largest"}, default "teleport"
        In a disconnected graph, restart anywhere; or only in the largest component.
    domain_graph : Graph, matrix, data frame or list of edges, optional
        Known relations between the columns. An edge is (name, name) or (name, name, weight), and
        goes both ways. See also `dfs.spatial_graph`.
    domain_weight : float in [0, 1], default 0.5
        The chance that a step follows the domain graph. At 1, the data's graph is not built.
    modalities : dict or list of groups of columns, or a label for each column, optional
        Each is a layer, in which the walk restarts equally often. X may instead be a dict or a
        list of arrays with the same rows.
    coupling : float in [0, 1], default 0.2
        The chance that a step crosses to another modality.
    feedback : scikit-learn model with coef_ or feature_importances_, optional
        Fit it on the selection and y, blend its importances into the prior, and walk again, until
        the selection stops changing.
    feedback_weight : float in [0, 1), default 0.5
        The importances' share of the prior.
    feedback_rounds : int, default 10
    tol : float, default 1e-8
        Stop at this L1 change of π.
    max_iter : int, default 1000
    selection, max_redundancy, scale, keep, exclude, max_samples, nan_policy, graph, random_state
        Common to all selectors: see `Selector`.

    Attributes
    ----------
    scores_, selected_, ranking_, n_iter_, converged_, history_, graph_, result_
        See `Selector`. `scores_` is π, and `history_` its change in each round.
    prior_ : ndarray of shape (n_features,)
        Where the last walk restarted. Its sum is 1.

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
        missing_label: Any = None,
        components: str = "teleport",
        domain_graph: Any = None,
        domain_weight: float = 0.5,
        modalities: Any = None,
        coupling: float = 0.2,
        feedback: Any = None,
        feedback_weight: float = 0.5,
        feedback_rounds: int = 10,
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
        self.missing_label = missing_label
        self.components = components
        self.domain_graph = domain_graph
        self.domain_weight = domain_weight
        self.modalities = modalities
        self.coupling = coupling
        self.feedback = feedback
        self.feedback_weight = feedback_weight
        self.feedback_rounds = feedback_rounds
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

    @property
    def _reads_labels(self) -> bool:
        named = isinstance(self.prior, str) and self.prior in PRIORS
        return named or self.feedback is not None

    def _take_in(self, X: Any, y: Any) -> tuple[Matrix, Target | None]:
        modalities = self.modalities
        if (arrays := several_arrays(X)) is not None:
            if modalities is not None:
                raise InputError("X is several arrays, which are the modalities. Give no others.")
            X, modalities = side_by_side(arrays)
        matrix, target = super()._take_in(X, y)
        self._layers = resolve_layers(modalities, matrix.feature_names)
        return matrix, target

    def _prepare(self, matrix: Matrix, seed: int) -> Method:
        prior, domain, feedback = self.prior, None, None
        if isinstance(prior, str):
            check_choice("prior", prior, PRIORS)
        else:
            prior = in_column_order("prior", prior, matrix.feature_names)
            prior = checked_prior(prior, matrix.n_features)
        if self.domain_graph is not None:
            domain = domain_matrix(self.domain_graph, matrix.feature_names)
        if self.feedback is not None:
            rounds, (request, _) = self.feedback_rounds, self._request(matrix)
            feedback = Feedback(self.feedback, self.feedback_weight, rounds, request, seed)
        steering = Steering(
            self.components, domain, self.domain_weight, self._layers, self.coupling
        )
        graph_of, size_of = self._graph_and_size(matrix, steering, seed)

        def costs(shape: Shape, selection: Cost) -> list[Cost]:
            graph = size_of(shape)
            later = [walk_cost(shape, graph, steering)]
            if feedback is not None:
                later.append(feedback_cost(shape, later[0], selection, feedback.request.count))
            earlier = [prior_cost(shape, prior)] if isinstance(prior, str) else []
            return [*earlier, *graph.with_later(*later, selection)]

        parts = {"prior": prior, "steering": steering, "feedback": feedback}
        options = self._options(WalkOptions)
        return Method(partial(markov, graph_of=graph_of, options=options, **parts), costs)

    def _graph_and_size(
        self, matrix: Matrix, steering: Steering, seed: int
    ) -> tuple[Callable[[PreparedData], Adjacency], Callable[[Shape], GraphSize]]:
        alone = steering.domain is not None and steering.domain_weight == 1
        if alone or self.graph is not None:
            given = adjacency_of(
                steering.domain if alone else self.graph, matrix.n_features, "columns"
            )
            return lambda data: given, lambda shape: GraphSize.of(given)
        edges, layers = self._options(FeatureGraphOptions), steering.layers
        edges.neighbor_count(matrix.n_features)
        if layers is not None:
            if edges.neighbors == "approximate":
                raise InputError(
                    "Modalities are always searched exactly. Leave neighbors at 'auto'."
                )
            edges = replace(edges, neighbors="exact")

        def build(data: PreparedData) -> Adjacency:
            with stage("graph"):
                return build_feature_graph(data, edges, seed, layers).placed()

        n_layers = 1 if layers is None else int(layers.max()) + 1
        return build, partial(feature_graph_size, options=edges, n_layers=n_layers)
