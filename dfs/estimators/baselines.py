"""The selectors that score each column alone: the baselines that the others have to beat."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sklearn.utils import Tags

from dfs.estimators.base import Selector
from dfs.estimators.order import Method
from dfs.io.matrix import Matrix
from dfs.methods.base import MethodResult
from dfs.methods.baselines import chi_squared, fisher, random, variance
from dfs.plan.baselines import class_costs, variance_costs
from dfs.plan.costs import Cost, Shape


class Baseline(Selector):
    def __init__(
        self,
        n_features_to_select: int | float = 0.3,
        *,
        selection: str = "top",
        max_redundancy: float = 0.5,
        scale: str = "auto",
        keep: Any = None,
        exclude: Any = None,
        max_samples: int | None = None,
        nan_policy: str = "raise",
        random_state: Any = 0,
    ) -> None:
        self.n_features_to_select = n_features_to_select
        self.selection = selection
        self.max_redundancy = max_redundancy
        self.scale = scale
        self.keep = keep
        self.exclude = exclude
        self.max_samples = max_samples
        self.nan_policy = nan_policy
        self.random_state = random_state

    @staticmethod
    def _by_column(
        score: Callable[..., MethodResult], costs: Callable[[Shape], list[Cost]]
    ) -> Method:
        return Method.without_graph(score, costs, needs_gram=False, needs_scale=False)


class LabelledBaseline(Baseline):
    def __init__(
        self,
        n_features_to_select: int | float = 0.3,
        *,
        missing_label: Any = None,
        selection: str = "top",
        max_redundancy: float = 0.5,
        scale: str = "auto",
        keep: Any = None,
        exclude: Any = None,
        max_samples: int | None = None,
        nan_policy: str = "raise",
        random_state: Any = 0,
    ) -> None:
        self.n_features_to_select = n_features_to_select
        self.missing_label = missing_label
        self.selection = selection
        self.max_redundancy = max_redundancy
        self.scale = scale
        self.keep = keep
        self.exclude = exclude
        self.max_samples = max_samples
        self.nan_policy = nan_policy
        self.random_state = random_state

    @property
    def _reads_labels(self) -> bool:
        return True


class VarianceSelector(Baseline):
    """Select the columns with the largest variance, in the units that they were given in.

    `scores_` is the variance, divided by n.

    Parameters
    ----------
    n_features_to_select : int or float, default 0.3
        A count, or a fraction of the columns.
    selection, max_redundancy, scale, keep, exclude, max_samples, nan_policy, random_state
        Common to all selectors: see `Selector`. The default `selection` is "top", and `scale`
        acts on the other two alone.

    Examples
    --------
    >>> VarianceSelector(1).fit([[1, 0], [0, 2], [3, 0], [0, 0]]).scores_
    array([1.5 , 0.75])
    """

    _method = "variance"

    def _prepare(self, matrix: Matrix, seed: int) -> Method:
        unit_rows = self.scale == "l2" or (self.scale == "auto" and matrix.is_sparse)
        rereads = unit_rows and self.selection != "top"
        return self._by_column(variance, partial(variance_costs, rereads=rereads))


class RandomSelector(Baseline):
    """Select columns at random, from those that vary.

    `scores_` is uniform in (0, 1], and depends on `random_state` alone.

    Parameters
    ----------
    n_features_to_select : int or float, default 0.3
        A count, or a fraction of the columns.
    selection, max_redundancy, scale, keep, exclude, max_samples, nan_policy, random_state
        Common to all selectors: see `Selector`. The default `selection` is "top", and `scale`
        acts on the other two alone.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> RandomSelector(4, random_state=1).fit_transform(load_wine().data).shape
    (178, 4)
    """

    _method = "random"

    def _prepare(self, matrix: Matrix, seed: int) -> Method:
        return self._by_column(partial(random, seed=seed), lambda shape: [])


class FisherSelector(LabelledBaseline):
    """Select the columns whose class means lie furthest apart. It needs labels.

    `scores_` is Σ_k n_k·(μ_k − μ)² / Σ_k n_k·σ_k², over classes k of n_k rows. It orders the
    columns as the F statistic does.

    Parameters
    ----------
    n_features_to_select : int or float, default 0.3
        A count, or a fraction of the columns.
    missing_label : number or str, optional
        Marks a row without a label, as NaN, None and "" do. Such rows are left out.
    selection, max_redundancy, scale, keep, exclude, max_samples, nan_policy, random_state
        Common to all selectors: see `Selector`. The default `selection` is "top", and `scale`
        acts on the other two alone.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> FisherSelector(2).fit(*load_iris(return_X_y=True)).selected_
    array([2, 3])
    """

    _method = "fisher"

    def _prepare(self, matrix: Matrix, seed: int) -> Method:
        return self._by_column(fisher, class_costs)


class ChiSquaredSelector(LabelledBaseline):
    """Select the counts that depend most on the class. It needs labels, and no negative values.

    `scores_` is Σ_k (O_k − E_k)² / E_k, where O_k is a column's sum in class k, and E_k is the
    class's share of the rows times the column's whole sum.

    Parameters
    ----------
    n_features_to_select : int or float, default 0.3
        A count, or a fraction of the columns.
    missing_label : number or str, optional
        Marks a row without a label, as NaN, None and "" do. Such rows are left out.
    selection, max_redundancy, scale, keep, exclude, max_samples, nan_policy, random_state
        Common to all selectors: see `Selector`. The default `selection` is "top", and `scale`
        acts on the other two alone.

    Examples
    --------
    >>> counts, topics = [[4, 1], [6, 2], [0, 2], [0, 1]], ["a", "a", "b", "b"]
    >>> ChiSquaredSelector(1).fit(counts, topics).scores_
    array([10.,  0.])
    """

    _method = "chi2"

    def _prepare(self, matrix: Matrix, seed: int) -> Method:
        return self._by_column(chi_squared, class_costs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags
