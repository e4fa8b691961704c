"""The NDFS selector."""

from dataclasses import dataclass

from dfs.estimators.on_samples import SampleGraphSelector
from dfs.methods.base import Algorithm, FitContext
from dfs.methods.ndfs import Ndfs


@dataclass(kw_only=True, eq=False, repr=False)
class NDFSSelector(SampleGraphSelector):
    """Select the columns that best predict non-negative cluster indicators.

    Nonnegative discriminative feature selection (Li, Yang, Liu, Zhou and Lu, 2012) minimises, over
    indicators F ≥ 0 and weights W,

        tr(FᵀLF) + α·(‖ZW − F‖² + β·β_max·Σ_j ‖W_j‖) + γ/2·‖FᵀF − I‖²

    Parameters
    ----------
    n_features_to_select : int or float, default 0.3
        A count, or a fraction of the columns.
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
