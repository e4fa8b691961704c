"""The selector that tells groups of rows apart: for gene panels, and for rare groups."""

from dataclasses import dataclass
from typing import Any

from dfs.errors import InputError
from dfs.estimators.base import WithOwnObjective
from dfs.estimators.incremental import Incremental
from dfs.estimators.on_samples import SampleGraphSelector
from dfs.methods.base import Algorithm, FitContext
from dfs.methods.separation import Separate, holds_expression
from dfs.preprocessing.data import PreparedData


@dataclass(kw_only=True, eq=False, repr=False)
class SeparationSelector(WithOwnObjective, SampleGraphSelector, Incremental):
    """Select the columns that tell every group of rows from every other, the rare ones too.

    The groups are the labels if `fit` is given any, and are found otherwise. Pairs of groups
    weigh about the same whatever their sizes, except that labels of a few rows weigh less, and
    that found groups which are rare share a third of the weight at most. The picks go to the pairs
    that are still confused. `result_.explain()` says which group each pick marks, and
    `result_.confusions()` which pairs stay confused.

    Parameters
    ----------
    n_features_to_select : int or float, optional
        A count, or a fraction of the columns. By default 50, or all columns if there are fewer.
    n_clusters : int or "auto", default "auto"
        How many groups to find without labels. Too many cost little, and too few cost much. "auto"
        is 0.4·√n within 20 to 64, for counts at least the number of components, and at most n / 10.
    grouping : {"auto", "graph", "kmeans"}, default "auto"
        k-means runs on the sample graph's eigenvectors, or straight on the signal components.
        "auto" takes the graph for up to 20,000 rows, unless they are counts.
    normalize : {"auto", "counts", None}, default "auto"
    scale : str, default "auto"
        See `Selector`. Here "auto" is "center" for counts and for their logarithms in sparse
        AnnData, and otherwise "zscore".
    missing_label : number or str, optional
        In y, it marks a row that has no label. Such rows take no part.
    n_neighbors, radius, metric, neighbors, bandwidth, bandwidth_scale
        How the graph between rows is built: see `dfs.sample_graph`.
    keep, exclude, column_groups, costs, budget
    max_batch_variance, max_samples, nan_policy, graph, random_state
        Common to all selectors: see `Selector`.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        Each row's group, or −1 for a row that took no part. Found groups are numbered from the
        largest, and labels in their sorted order. After `partial_fit`, it has the new rows.
    scores_, selected_, ranking_, graph_, result_
        See `Selector`. `scores_` is each column's gain as the first pick.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> panel = SeparationSelector(3).fit(X, y)
    >>> panel.result_.explain()["marks"].dropna().to_dict()
    {'flavanoids': 0, 'color_intensity': 2, 'proline': 0}
    """

    n_clusters: int | str = "auto"
    grouping: str = "auto"
    normalize: str | None = "auto"
    missing_label: Any = None

    def _labels_to_read(self, y: Any) -> Any:
        return y

    def _algorithm(self, context: FitContext) -> Algorithm:
        if context.target is not None and self.graph is not None:
            raise InputError("The labels are the groups, so a graph has no use. Leave out one.")
        return self._options(Separate, graph=self._graph(context))

    def _context(self, *arguments: Any, **options: Any) -> FitContext:
        return super()._context(*arguments, **options).on_labelled_rows()

    def _prepare(self, algorithm: Algorithm, context: FitContext) -> PreparedData:
        data = super()._prepare(algorithm, context)
        return data.rescaled("center") if self.scale == "auto" and holds_expression(data) else data
