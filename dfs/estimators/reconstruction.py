"""The selector that keeps the information: for pruning a table, and for placing sensors."""

from dataclasses import dataclass

from dfs.estimators.base import WithOwnObjective
from dfs.estimators.incremental import Incremental
from dfs.methods.base import Algorithm, FitContext
from dfs.methods.reconstruction import Reconstruct


@dataclass(kw_only=True, eq=False, repr=False)
class ReconstructionSelector(WithOwnObjective, Incremental):
    """Select the columns from which least squares best rebuilds all the others.

    It picks greedily, improves the set by swaps, and orders it so that a prefix is a good selection
    too. Up to 4,096 columns, that takes one pass.

    Parameters
    ----------
    n_features_to_select : int or float, optional
        A count, or a fraction of the columns. By default 50, or all columns if there are fewer.
    min_r2 : float in (0, 1], optional
        Pick until every eligible column is rebuilt with at least this R². A count that is given
        holds as well, with a warning if it is too small. A few large values that columns share
        do not make them redundant.
    scale : str, default "auto"
        See `Selector`. Here "auto" is always "zscore", which gives each column the same weight.
        Use "center" where all columns have one unit, as on a field.
    **shared
        Common to all selectors: see `Selector`.

    Attributes
    ----------
    scores_, selected_, ranking_, result_
        See `Selector`. `scores_` is the share of the variance that each column rebuilds alone.

    Examples
    --------
    >>> import numpy as np
    >>> a, b, c = np.random.default_rng(0).normal(size=(3, 100))
    >>> ReconstructionSelector(min_r2=0.99).fit(np.c_[a, 2 * a, b, -b, c]).selected_
    array([2, 0, 4])
    """

    min_r2: float | None = None

    def _algorithm(self, context: FitContext) -> Algorithm:
        return Reconstruct()
