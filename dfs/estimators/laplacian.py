"""The Laplacian Score selector."""

from typing import Any

from dfs.estimators.on_samples import SampleGraphSelector
from dfs.estimators.order import Method
from dfs.io.matrix import Matrix
from dfs.methods.laplacian import laplacian
from dfs.plan.methods import laplacian_costs


class LaplacianSelector(SampleGraphSelector):
    """Select the columns that vary least between neighbouring rows.

    The Laplacian Score of a column f is f̃ᵀ(D − A)f̃ / f̃ᵀDf̃, for the sample graph A with degrees
    D, where f̃ is f less its degree-weighted mean (He, Cai and Niyogi, 2005).

    Parameters
    ----------
    n_features_to_select : int or float, default 0.3
        A count, or a fraction of the columns.
    n_neighbors, radius, metric, neighbors, bandwidth, bandwidth_scale
        How the graph between rows is built: see `dfs.sample_graph`.
    selection, max_redundancy, scale, keep, exclude, max_samples, nan_policy, graph, random_state
        Common to all selectors: see `Selector`.

    Attributes
    ----------
    laplacian_scores_ : ndarray of shape (n_features,)
        The textbook scores, from 0 to 2. Lower is better.
    scores_, selected_, ranking_, n_iter_, converged_, history_, graph_, result_
        See `Selector`. `scores_` is 1 − `laplacian_scores_`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X = load_wine().data
    >>> LaplacianSelector(4).fit_transform(X).shape
    (178, 4)
    """

    _method = "laplacian"

    def __init__(
        self,
        n_features_to_select: int | float = 0.3,
        *,
        n_neighbors: int | str = "auto",
        radius: float | None = None,
        metric: str = "euclidean",
        neighbors: str = "auto",
        bandwidth: float | str = "local",
        bandwidth_scale: float = 1.0,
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
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.metric = metric
        self.neighbors = neighbors
        self.bandwidth = bandwidth
        self.bandwidth_scale = bandwidth_scale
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
        return self._on_graph(matrix, seed, laplacian, laplacian_costs)
