"""The SPEC selector."""

from collections.abc import Iterator
from dataclasses import dataclass

from dfs.estimators.base import Unused
from dfs.estimators.on_samples import SampleGraphSelector
from dfs.methods.base import Algorithm, FitContext, Solution
from dfs.methods.spec import Spec


@dataclass(kw_only=True, eq=False, repr=False)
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
        return self._options(Spec, graph=self._graph(context))
