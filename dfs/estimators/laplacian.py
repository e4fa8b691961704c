"""The Laplacian Score selector."""

from dataclasses import dataclass

from dfs.estimators.on_samples import SampleGraphSelector
from dfs.methods.base import Algorithm, FitContext
from dfs.methods.laplacian import LaplacianScore


@dataclass(kw_only=True, eq=False, repr=False)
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
        return self._options(LaplacianScore, graph=self._graph(context))
