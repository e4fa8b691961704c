"""The Markov-chain selector."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

from dfs.dataset.dataset import Dataset
from dfs.errors import InputError
from dfs.estimators.base import Reading, Unused
from dfs.estimators.incremental import Incremental
from dfs.estimators.modalities import JoinsModalities, resolve_layers, several_arrays, side_by_side
from dfs.graph.domain import domain_matrix
from dfs.graph.features import FeatureGraphOptions
from dfs.graph.graph import Adjacency, adjacency_of
from dfs.methods.base import Algorithm, FitContext, Solution
from dfs.methods.markov import Markov, TransitionRules, WalkOptions, checked_prior
from dfs.methods.priors import PRIORS, Feedback
from dfs.parameters import check_choice
from dfs.selection.columns import in_column_order


@dataclass(kw_only=True, eq=False, repr=False)
class MarkovSelector(JoinsModalities, Incremental):
    """Select columns by where a random walk on their similarity graph spends its time.

    The score is the π that solves π = damping·Pᵀπ + (1 − damping)·r/Σr, for the prior r and steps
    P_ij ∝ w_ij·r_j. The highest scores belong to near-copies of each other, so leave `selection` at
    "cover" unless you want that textbook ranking.

    Parameters
    ----------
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
    **shared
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

    similarity: str = "pearson"
    n_neighbors: int | str = "auto"
    threshold: float | None = None
    quantile: float | None = None
    neighbors: str = "auto"
    damping: float = 0.85
    prior: Any = None
    missing_label: Any = None
    components: str = "teleport"
    domain_graph: Any = None
    domain_weight: float = 0.5
    modalities: Any = None
    coupling: float = 0.2
    feedback: Any = None
    feedback_weight: float = 0.5
    feedback_rounds: int = 10
    tol: float = 1e-8
    max_iter: int = 1000
    graph: Any = None
    selection: str = "cover"

    @property
    def _requires_labels(self) -> bool:
        named = isinstance(self.prior, str) and self.prior in PRIORS
        return named or self.feedback is not None

    @property
    def _takes_more_rows(self) -> bool:
        """Whether the graph follows from G alone, as `partial_fit` requires."""
        by_gram = self.similarity == "pearson" and self.neighbors != "approximate"
        return by_gram and not self._requires_labels

    def _unused(self, context: FitContext, solution: Solution) -> Iterator[Unused]:
        yield from super()._unused(context, solution)
        options = [field.name for field in fields(FeatureGraphOptions)]
        if self.domain_graph is None:
            yield "There is no domain_graph", ["domain_weight"]
        if self.domain_graph is not None and self.domain_weight == 1:
            yield "Every step follows the domain graph", [*options, "graph"]
        elif self.graph is not None:
            yield "The graph is given", options
        if self._layers is None:
            yield "There is only one modality", ["coupling"]
        if self.feedback is None:
            yield "There is no feedback", ["feedback_weight", "feedback_rounds"]

    def _open(self, X: Any, reading: Reading) -> Dataset:
        modalities = self.modalities
        if (arrays := several_arrays(X)) is not None:
            if modalities is not None:
                raise InputError("X is several arrays, which are the modalities. Give no others.")
            X, modalities = side_by_side(arrays)
        dataset = super()._open(X, reading)
        self._layers = (
            None if modalities is None else resolve_layers(modalities, dataset.feature_names)
        )
        return dataset

    def _algorithm(self, context: FitContext) -> Algorithm:
        dataset = context.dataset
        prior, domain, feedback = self.prior, None, None
        if isinstance(prior, str):
            check_choice("prior", prior, PRIORS)
        else:
            if prior is not None:
                prior = in_column_order("prior", prior, dataset.feature_names)
            prior = checked_prior(prior, dataset.n_features)
        if self.domain_graph is not None:
            domain = domain_matrix(self.domain_graph, dataset.feature_names)
        if self.feedback is not None:
            feedback = Feedback(
                self.feedback, self.feedback_weight, self.feedback_rounds, context.seed
            )
        transitions = self._options(TransitionRules, domain=domain, layers=self._layers)
        graph = self._graph(dataset.n_features, transitions)
        return Markov(graph, prior, transitions, feedback, self._options(WalkOptions))

    def _graph(
        self, n_features: int, transitions: TransitionRules
    ) -> Adjacency | FeatureGraphOptions:
        alone = transitions.domain is not None and transitions.domain_weight == 1
        if alone or self.graph is not None:
            return adjacency_of(transitions.domain if alone else self.graph, n_features, "columns")
        edges = self._options(FeatureGraphOptions)
        edges.neighbor_count(n_features)
        if transitions.layers is None:
            return edges
        if edges.neighbors == "approximate":
            raise InputError("Modalities are always searched exactly. Leave neighbors at 'auto'.")
        return replace(edges, neighbors="exact")
