"""The UDFS selector."""

from dataclasses import dataclass

from dfs.estimators.on_samples import SampleGraphSelector
from dfs.graph.samples import SampleGraphOptions
from dfs.methods.base import Algorithm, FitContext
from dfs.methods.udfs import Udfs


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
    n_features_to_select : int or float, default 0.3
        A count, or a fraction of the columns.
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
