"""The selectors that score each column alone: the baselines that the others have to beat."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sklearn.utils import Tags

from dfs.estimators.base import Selector, Unused
from dfs.estimators.incremental import Incremental
from dfs.methods.base import Algorithm, FitContext, Solution
from dfs.methods.baselines import ChiSquared, Fisher, Random, Variance


class Baseline(Selector):
    def _unused(self, context: FitContext, solution: Solution) -> Iterator[Unused]:
        yield from super()._unused(context, solution)
        if not context.compares_columns and self.scale in ("zscore", "l2", "whiten"):
            yield "Each column is scored alone, in its own unit", ["scale"]


@dataclass(kw_only=True, eq=False, repr=False)
class LabelledBaseline(Baseline, Incremental):
    missing_label: Any = None

    _requires_labels = True


class VarianceSelector(Baseline, Incremental):
    """Select the columns with the largest variance, in the units that they were given in.

    `scores_` is the variance, divided by n.

    Parameters
    ----------
    **shared
        Common to all selectors: see `Selector`.

    Examples
    --------
    >>> VarianceSelector(1).fit([[1, 0], [0, 2], [3, 0], [0, 0]]).scores_
    array([1.5 , 0.75])
    """

    def _algorithm(self, context: FitContext) -> Algorithm:
        return Variance()


class RandomSelector(Baseline):
    """Select columns at random, from those that vary.

    `scores_` is uniform in (0, 1], and depends on `random_state` alone.

    Parameters
    ----------
    **shared
        Common to all selectors: see `Selector`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> RandomSelector(4, random_state=1).fit_transform(load_wine().data).shape
    (178, 4)
    """

    def _algorithm(self, context: FitContext) -> Algorithm:
        return Random()


class FisherSelector(LabelledBaseline):
    """Select the columns whose class means lie furthest apart. It needs labels.

    `scores_` is Σ_k n_k·(μ_k − μ)² / Σ_k n_k·σ_k², over classes k of n_k rows. It orders the
    columns as the F statistic does. The classes of a numeric target are its deciles.

    Parameters
    ----------
    missing_label : number or str, optional
        Marks a row without a label, as NaN, None and "" do. Such rows are left out.
    **shared
        Common to all selectors: see `Selector`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> FisherSelector(2).fit(*load_iris(return_X_y=True)).selected_
    array([2, 3])
    """

    _cuts_numeric_target = True

    def _algorithm(self, context: FitContext) -> Algorithm:
        return Fisher()


@dataclass(kw_only=True, eq=False, repr=False)
class ChiSquaredSelector(LabelledBaseline):
    """Select the counts that depend most on the class. It needs labels, and no negative values.

    `scores_` is Σ_k (O_k − E_k)² / E_k, where O_k is a column's sum in class k, and E_k is the
    class's share of the rows times the column's whole sum.

    Parameters
    ----------
    missing_label : number or str, optional
        Marks a row without a label, as NaN, None and "" do. Such rows are left out.
    **shared
        Common to all selectors: see `Selector`.

    Examples
    --------
    >>> counts, topics = [[4, 1], [6, 2], [0, 2], [0, 1]], ["a", "a", "b", "b"]
    >>> ChiSquaredSelector(1).fit(counts, topics).scores_
    array([10.,  0.])
    """

    normalize: str | None = None

    def _algorithm(self, context: FitContext) -> Algorithm:
        return ChiSquared()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags
