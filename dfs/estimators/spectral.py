"""The selectors that work on the graph between rows."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

from dfs.estimators.base import Selector, Unused
from dfs.graph.graph import AnyGraph, check_symmetric, graph_of
from dfs.graph.samples import SampleGraphOptions
from dfs.methods.base import Algorithm, FitContext, Solution
from dfs.methods.bsfs import Bsfs
from dfs.methods.laplacian import LaplacianScore, Spec, without_copying
from dfs.methods.mcfs import Mcfs
from dfs.methods.ndfs import Ndfs
from dfs.methods.udfs import Udfs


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


@dataclass(kw_only=True, eq=False, repr=False)
class BalancedSpectralSelector(SampleGraphSelector):
    """Select the columns that best predict a spectral embedding with balanced clusters.

    Over an orthonormal, centred embedding Y, weights W and K clusters H with shares p, it minimises

        α·tr(YᵀLY) + ‖Y − ZW‖² + ε‖W‖² + β·β_max·Σ_j ‖W_j‖ + γ·(‖Y − P_H·Y‖² + b·Σ_k p_k·ln(K·p_k))

    This is an ℓ2,1 relaxation, solved by IRLS, of the ℓ2,0 problem of Zhou, Chen, Du and Li (2023).

    Parameters
    ----------
    n_clusters : int or "auto", default "auto"
        K, the number of groups that you expect. Y has max(K − 1, 4) columns. "auto" counts the
        eigenvalues of L before a clear gap, up to 15, and Y may then have as few as 2 columns.
        Without such a gap, it is 10.
    alpha : float, default 10
        α, the weight of smoothness over the graph.
    beta : float in (0, 1), default 0.3
        β, the sparsity penalty as a share of the one at which W vanishes.
    gamma : float, default 5
        γ, the weight of the clusters' separation and balance.
    balance : float, default 5
        b, the weight of equal cluster sizes.
    ridge : float, default 1e-4
        ε.
    init : {"embedding", "laplacian", "random"}, default "embedding"
        W starts as ZᵀY; as that, with each row as long as its column's Laplacian score; or at
        random, from `random_state`.
    graph_updates : int, default 0
        So many times, rebuild the graph between the rows of ZW and start again. That helps where
        most columns are noise. The attributes are those of the last graph.
    subspace : bool or "auto", default "auto"
        Keep Y in the span of a few eigenvectors, so that no round reads X. "auto" does so above
        20,000 rows.
    tol : float, default 1e-4
        Stop at this relative change of the objective. From the default up, also stop once the
        best 30% of the columns have stayed the same for two rounds.
    max_iter : int, default 30
    n_neighbors, radius, metric, neighbors, bandwidth, bandwidth_scale
        How the graph between rows is built: see `dfs.sample_graph`.
    **shared
        Common to all selectors: see `Selector`.

    Attributes
    ----------
    n_clusters_ : int
        K, as given or estimated.
    weights_ : ndarray of shape (n_features, n_components)
        W, for the scaled columns.
    eigenvalues_ : ndarray of shape (n_components,)
        The lowest of L, after the trivial one.
    embedding_ : array of shape (n_samples, n_components)
    labels_ : array of shape (n_samples,)
        Y and H. Where they are large, they are Dask arrays that the workers hold.
    scores_, selected_, ranking_, n_iter_, converged_, history_, graph_, result_
        See `Selector`. `scores_` is ‖W_j‖, and `history_` the objective.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X = load_wine().data
    >>> BalancedSpectralSelector(4, n_clusters=3).fit_transform(X).shape
    (178, 4)
    """

    n_clusters: int | str = "auto"
    alpha: float = 10.0
    beta: float = 0.3
    gamma: float = 5.0
    balance: float = 5.0
    ridge: float = 1e-4
    init: str = "embedding"
    graph_updates: int = 0
    subspace: bool | str = "auto"
    tol: float = 1e-4
    max_iter: int = 30
    selection: str = "cover"

    def _algorithm(self, context: FitContext) -> Algorithm:
        return self._options(
            Bsfs, graph=self._graph(context), updated_graph=self._options(SampleGraphOptions)
        )


@dataclass(kw_only=True, eq=False, repr=False)
class LaplacianSelector(SampleGraphSelector):
    """Select the columns that vary least between neighbouring rows.

    The Laplacian Score of a column f is f̃ᵀ(D − A)f̃ / f̃ᵀDf̃, for the sample graph A with degrees
    D, where f̃ is f less its degree-weighted mean (He, Cai and Niyogi, 2005).

    Parameters
    ----------
    n_neighbors, radius, metric, neighbors, bandwidth, bandwidth_scale
        How the graph between rows is built: see `dfs.sample_graph`. On tall dense data of over
        134 million values, "auto" takes landmarks, since neighbours need a copy of X.
    **shared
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

    selection: str = "cover"

    def _algorithm(self, context: FitContext) -> Algorithm:
        graph = without_copying(self._graph(context), context.dataset)
        return self._options(LaplacianScore, graph=graph)


@dataclass(kw_only=True, eq=False, repr=False)
class SPECSelector(SampleGraphSelector):
    """Select the columns that lie along the smooth eigenvectors of the sample graph.

    For a scaled, centred column f, let α_j be the cosine between D^½·f and the eigenvector of
    L = I − D^-½·A·D^-½ that has the eigenvalue λ_j, where λ_0 = 0. Zhao and Liu (2007) rank by

        φ1 = Σ_j λ_j·α_j²,    φ2 = φ1 / (1 − α_0²)    or    φ3 = Σ_{0<j<K} (2 − λ_j)·α_j²

    Parameters
    ----------
    criterion : {"phi1", "phi2", "phi3"}, default "phi2"
        φ2 equals the Laplacian Score. φ3 heeds only what separates K clusters.
    n_clusters : int, default 10
        K, for "phi3".
    n_neighbors, radius, metric, neighbors, bandwidth, bandwidth_scale
        How the graph between rows is built: see `dfs.sample_graph`.
    **shared
        Common to all selectors: see `Selector`.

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

    criterion: str = "phi2"
    n_clusters: int = 10

    def _unused(self, context: FitContext, solution: Solution) -> Iterator[Unused]:
        yield from super()._unused(context, solution)
        if self.criterion != "phi3":
            yield "criterion is not 'phi3'", ["n_clusters"]

    def _algorithm(self, context: FitContext) -> Algorithm:
        graph = self._graph(context)
        if self.criterion != "phi3":
            graph = without_copying(graph, context.dataset)
        return self._options(Spec, graph=graph)


@dataclass(kw_only=True, eq=False, repr=False)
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
    **shared
        Common to all selectors: see `Selector`.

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

    n_clusters: int = 10

    def _algorithm(self, context: FitContext) -> Algorithm:
        return self._options(Mcfs, graph=self._graph(context), n_nonzero=context.n_picks)


@dataclass(kw_only=True, eq=False, repr=False)
class NDFSSelector(SampleGraphSelector):
    """Select the columns that best predict non-negative cluster indicators.

    Nonnegative discriminative feature selection (Li, Yang, Liu, Zhou and Lu, 2012) minimises, over
    indicators F ≥ 0 and weights W,

        tr(FᵀLF) + α·(‖ZW − F‖² + β·β_max·Σ_j ‖W_j‖) + γ/2·‖FᵀF − I‖²

    Parameters
    ----------
    n_clusters : int, default 10
        The columns of F, which starts from a spectral clustering.
    alpha : float, default 1
        α, the weight of the regression.
    beta : float in (0, 1), default 0.1
        β, the sparsity penalty as a share of the one at which W vanishes.
    gamma : float, default 1e8
        γ. The published default holds F close to its start. At about 10, the graph and the
        regression move it, over more rounds.
    tol : float, default 1e-4
        Stop at this relative change of the objective.
    max_iter : int, default 100
    n_neighbors, radius, metric, neighbors, bandwidth, bandwidth_scale
        How the graph between rows is built: see `dfs.sample_graph`.
    **shared
        Common to all selectors: see `Selector`.

    Attributes
    ----------
    weights_ : ndarray of shape (n_features, n_components)
        W, for the scaled columns.
    embedding_ : array of shape (n_samples, n_components)
    labels_ : array of shape (n_samples,)
        F, and each row's largest column in it. Where they are large, they are Dask arrays.
    scores_, selected_, ranking_, n_iter_, converged_, history_, graph_, result_
        See `Selector`. `scores_` is ‖W_j‖, and `history_` the objective.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X = load_wine().data
    >>> NDFSSelector(4, n_clusters=3).fit_transform(X).shape
    (178, 4)
    """

    n_clusters: int = 10
    alpha: float = 1.0
    beta: float = 0.1
    gamma: float = 1e8
    tol: float = 1e-4
    max_iter: int = 100

    def _algorithm(self, context: FitContext) -> Algorithm:
        return self._options(Ndfs, graph=self._graph(context))


@dataclass(kw_only=True, eq=False, repr=False)
class UDFSSelector(SampleGraphSelector):
    """Select the columns that span the directions in which neighbourhoods scatter least.

    Unsupervised discriminative feature selection (Yang, Shen, Ma, Huang and Zhou, 2011) minimises

        tr(WᵀMW) + γ·Σ_j ‖W_j‖,    WᵀW = I,    M = Σ_i Z_iᵀ·(Z_i·Z_iᵀ + λI)⁻¹·Z_i

    where Z_i holds row i and its nearest neighbours, less their mean. M is d×d, so X may have at
    most 4,096 columns.

    It is here for comparison, and is not recommended: that objective favours nearly constant
    columns and near-copies that cancel, and its picks score below random ones.

    Parameters
    ----------
    n_clusters : int, default 10
        The columns of W, which are fewer than those of X.
    gamma : float, default 0.1
        γ, against an M that is scaled to a mean diagonal of 1.
    ridge : float, default 0.1
        λ, against columns with a mean variance of 1.
    max_neighborhoods : int or None, default 20,000
        With more rows than this, M is summed over the neighbourhoods of a seeded sample of them.
        The neighbours still come from all rows. None sums over all, in more passes.
    tol : float, default 1e-4
        Stop at this relative change of the objective.
    max_iter : int, default 300
    n_neighbors, radius, metric, neighbors, bandwidth, bandwidth_scale
        How the graph between rows is built: see `dfs.sample_graph`. A neighbourhood has the
        `n_neighbors` nearest of the rows that the graph links to, whatever the edges' weights.
        Landmarks are refused.
    **shared
        Common to all selectors: see `Selector`.

    Attributes
    ----------
    weights_ : ndarray of shape (n_features, n_components)
        W, for the scaled columns.
    scores_, selected_, ranking_, n_iter_, converged_, history_, graph_, result_
        See `Selector`. `scores_` is ‖W_j‖, and `history_` the objective. Rows that are on their
        way to zero score 0, and are ordered by M_jj, lowest first.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X = load_wine().data
    >>> UDFSSelector(4, n_clusters=3).fit_transform(X).shape
    (178, 4)
    """

    n_clusters: int = 10
    gamma: float = 0.1
    ridge: float = 0.1
    max_neighborhoods: int | None = 20_000
    tol: float = 1e-4
    max_iter: int = 300

    def _algorithm(self, context: FitContext) -> Algorithm:
        return self._options(
            Udfs, graph=self._graph(context), neighborhood=SampleGraphOptions(self.n_neighbors)
        )
