"""The MCFS selector."""

from functools import partial
from typing import Any

from dfs.estimators.on_samples import SampleGraphSelector
from dfs.estimators.order import Method
from dfs.io.matrix import Matrix
from dfs.methods.mcfs import McfsOptions, mcfs
from dfs.plan.spectral import mcfs_costs


class MCFSSelector(SampleGraphSelector):
    """Select the columns that a lasso needs to predict each eigenvector of the sample graph.

    Multi-cluster feature selection (Cai, Zhang and He, 2010) takes the K lowest solutions of
    (D − A)·y = λ·D·y after the constant one. For each it follows the lasso path of y on Z until m
    columns are in use. A column's score is its largest absolute coefficient.

    Parameters
    ----------
    n_features_to_select : int or float, default 0.3
        A count, or a fraction of the columns. It is also the lasso's m, so the scores depend on it.
    n_clusters : int, default 10
        K, the number of groups that you expect.
    n_neighbors, radius, metric, neighbors, bandwidth, bandwidth_scale
        How the graph between rows is built: see `dfs.sample_graph`.
    selection, max_redundancy, scale, keep, exclude, max_samples, nan_policy, graph, random_state
        Common to all selectors: see `Selector`. The default `selection` is "top".

    Attributes
    ----------
    weights_ : ndarray of shape (n_features, n_components)
        The coefficients, for the scaled columns.
    eigenvalues_ : ndarray of shape (n_components,)
    scores_, selected_, ranking_, n_iter_, converged_, history_, graph_, result_
        See `Selector`. A round is one working set of columns; up to 4,096 columns need just one.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X = load_wine().data
    >>> MCFSSelector(4, n_clusters=3).fit_transform(X).shape
    (178, 4)
    """

    _method = "mcfs"

    def __init__(
        self,
        n_features_to_select: int | float = 0.3,
        *,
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
        options = McfsOptions(self.n_clusters, self._request(matrix)[0].count)
        options.cluster_count(matrix.n_rows)
        score = partial(mcfs, options=options, seed=seed)
        return self._on_graph(matrix, seed, score, partial(mcfs_costs, options=options))
