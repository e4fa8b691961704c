"""The balanced spectral selector."""

from dataclasses import dataclass

from dfs.estimators.on_samples import SampleGraphSelector
from dfs.graph.samples import SampleGraphOptions
from dfs.methods.base import Algorithm, FitContext
from dfs.methods.bsfs import Bsfs


@dataclass(kw_only=True, eq=False, repr=False)
class BalancedSpectralSelector(SampleGraphSelector):
    """Select the columns that best predict a spectral embedding with balanced clusters.

    Over an orthonormal, centred embedding Y, weights W and K clusters H with shares p, it minimises

        α·tr(YᵀLY) + ‖Y − ZW‖² + ε‖W‖² + β·β_max·Σ_j ‖W_j‖ + γ·(‖Y − P_H·Y‖² + b·Σ_k p_k·ln(K·p_k))

    This is an ℓ2,1 relaxation, solved by IRLS, of the ℓ2,0 problem of Zhou, Chen, Du and Li (2023).

    Parameters
    ----------
    n_features_to_select : int or float, default 0.3
        A count, or a fraction of the columns.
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
