"""The MCFS selector."""

from dataclasses import dataclass

from dfs.estimators.on_samples import SampleGraphSelector
from dfs.methods.base import Algorithm, FitContext
from dfs.methods.mcfs import Mcfs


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
