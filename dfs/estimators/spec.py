"""The SPEC selector."""

from functools import partial
from typing import Any

from dfs.estimators.on_samples import SampleGraphSelector
from dfs.estimators.order import Method
from dfs.io.matrix import Matrix
from dfs.methods.spec import SpecOptions, spec
from dfs.plan.spectral import spec_costs


class SPECSelector(SampleGraphSelector):
    """Select the columns that lie along the smooth eigenvectors of the sample graph.

    For a scaled, centred column f, let α_j be the cosine between D^½·f and the eigenvector of
    L = I − D^-½·A·D^-½ that has the eigenvalue λ_j, where λ_0 = 0. Zhao and Liu (2007) rank by

        φ1 = Σ_j λ_j·α_j²,    φ2 = φ1 / (1 − α_0²)    or    φ3 = Σ_{0<j<K} (2 − λ_j)·α_j²

    Parameters
    ----------
    n_features_to_select : int or float, default 0.3
        A count, or a fraction of the columns.
    criterion : {"phi1", "phi2", "phi3"}, default "phi2"
        φ2 equals the Laplacian Score. φ3 heeds only what separates K clusters.
    n_clusters : int, default 10
        K, for "phi3".
    n_neighbors, radius, metric, neighbors, bandwidth, bandwidth_scale
        How the graph between rows is built: see `dfs.sample_graph`.
    selection, max_redundancy, scale, keep, exclude, max_samples, nan_policy, graph, random_state
        Common to all selectors: see `Selector`. The default `selection` is "top".

    Attributes
    ----------
    spec_scores_ : ndarray of shape (n_features,)
        φ itself. Lower is better for φ1 and φ2, and higher for φ3.
    scores_, selected_, ranking_, n_iter_, converged_, history_, graph_, result_
        See `Selector`. `scores_` is 1 − φ1, 1 − φ2 or φ3.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X = load_wine().data
    >>> SPECSelector(4, criterion="phi3", n_clusters=3).fit_transform(X).shape
    (178, 4)
    """

    _method = "spec"

    def __init__(
        self,
        n_features_to_select: int | float = 0.3,
        *,
        criterion: str = "phi2",
        n_clusters: int = 10,
        n_neighbors: int | str = "auto",
        radius: float | None = None,
        metric: str = "euclidean",
        neighbors: str = "auto",
        bandwidth: float | str = "local",
        bandwidth_scale: float = 1.0,
        selection: str = "top",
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
        self.criterion = criterion
        self.n_clusters = n_clusters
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
        options = self._options(SpecOptions)
        options.cluster_count(matrix.n_rows)
        score = partial(spec, options=options, seed=seed)
        return self._on_graph(matrix, seed, score, partial(spec_costs, options=options))
