"""Whether the same columns are picked from other rows, and under other parameters."""

from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from dfs.blocks.checkpoint import StageCache
from dfs.blocks.job import job
from dfs.blocks.mask import RowMask
from dfs.blocks.resources import even_bounds
from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError
from dfs.estimators.base import Selector
from dfs.estimators.spectral import SampleGraphSelector
from dfs.evaluation.fitting import EvaluationData, check_selector, checked_counts, counts_up_to
from dfs.parameters import check_choice, check_count, check_number
from dfs.selection.eligibility import Eligibility
from dfs.types import Array

ROWS_DRAWN_AT_ONCE = 2**20
DEFAULT_VALUES = {
    "bandwidth_scale": (0.2, 0.3, 0.5, 0.7, 1.0, 1.5, 2.0, 3.0),
    "threshold": (0.3, 0.4, 0.5, 0.6, 0.7, 0.8),
}


@job()
def stability(
    X: Any,
    selector: Selector,
    labels: Any = None,
    *,
    m: Any = None,
    n_draws: int = 5,
    fraction: float = 0.8,
    random_state: int = 0,
) -> pd.DataFrame:
    """Fit on several samples of the rows, and measure how far the selections agree.

    Parameters
    ----------
    X : whatever `fit` takes
    selector : selector
        It is copied, and not changed.
    labels : array of shape (n_samples,) or str, optional
        For a selector that reads labels.
    m : int or list of int, optional
        By default 1, 2, 3, 5, 10, 20, … up to the selector's own count.
    n_draws : int, default 5
    fraction : float in (0, 1), default 0.8
        The share of the rows in each draw, taken without replacement.
    random_state : int, default 0

    Returns
    -------
    DataFrame
        A row for each `m`. `overlap` is the share of the picks that two draws have in common, as a
        mean over all pairs, and `least_overlap` that of the worst pair. `chance` is what random
        picks would share.

    Examples
    --------
    >>> import dfs
    >>> from sklearn.datasets import load_wine
    >>> stability(load_wine().data, dfs.VarianceSelector(2)).overlap.tolist()
    [1.0, 1.0]
    """
    check_selector(selector)
    if isinstance(selector, SampleGraphSelector) and selector.graph is not None:
        raise InputError(
            "A given graph joins all the rows, so it cannot serve a sample of them. Leave out "
            "graph= (--graph)."
        )
    check_count("n_draws", n_draws, least=2)
    check_number("fraction", fraction, "(0, 1)")
    check_count("random_state", random_state, least=0)
    source = EvaluationData.open(X, labels, [selector])
    names, n_rows = source.floats.feature_names, source.floats.n_rows
    excluded = source.excluded_by_all([selector])
    if m is None:
        eligible = Eligibility.of(names, keep=selector.keep, exclude=excluded)
        m = counts_up_to(eligible.count_of(selector._count(eligible)))
    available = int((~excluded).sum())
    counts = checked_counts(m, available)
    resized = source.with_count(selector, counts[-1])
    source.check(resized)
    seeds = range(random_state, random_state + n_draws)
    picks = [source.masked(_drawn(n_rows, fraction, seed)).picks(resized) for seed in seeds]
    overlaps = np.array(
        [[_overlap(a[:count], b[:count]) for count in counts] for a, b in combinations(picks, 2)]
    )
    return pd.DataFrame(
        {
            "m": counts,
            "overlap": overlaps.mean(axis=0),
            "least_overlap": overlaps.min(axis=0),
            "chance": np.divide(counts, available),
        }
    )


@job()
def sweep(
    X: Any, selector: Selector, parameter: str, values: Any = None, *, labels: Any = None
) -> pd.DataFrame:
    """Fit at each value of one parameter, and measure how far each selection is from the last.

    The fits share what the parameter does not change. X is read once for its moments and, in a
    sweep of `bandwidth_scale` or `threshold`, once for the neighbours or the correlations.

    Parameters
    ----------
    X : whatever `fit` takes
    selector : selector
        It is copied, and not changed.
    parameter : str
        Any of the selector's.
    values : list, optional
        By default 0.2 to 3 for `bandwidth_scale`, and 0.3 to 0.8 for `threshold`.
    labels : array of shape (n_samples,) or str, optional
        For a selector that reads labels.

    Returns
    -------
    DataFrame
        A row for each `value` of the `parameter`, with the `selected` columns in the order picked,
        and their `overlap` with those of the row before. An overlap of 0.8 can be trusted, and one
        of 0.6 cannot.

    Examples
    --------
    >>> import dfs
    >>> from sklearn.datasets import load_wine
    >>> sweep(load_wine().data, dfs.MarkovSelector(4), "threshold").value.tolist()
    [0.3, 0.4, 0.5, 0.6, 0.7, 0.8]
    """
    check_selector(selector)
    check_choice("parameter", parameter, selector.get_params())
    values = _checked_values(parameter, values)
    source = EvaluationData.open(X, labels, [selector])
    variants = [clone(selector).set_params(**{parameter: value}) for value in values]
    for variant in variants:
        source.check(variant)
    order = list(range(len(values)))
    if parameter == "threshold":  # the graph above the lowest holds all the others
        order.sort(key=lambda index: 1 if values[index] is None else values[index])
    cache = StageCache()
    found = {index: source.picks(variants[index], cache) for index in order}
    picks = [found[index] for index in range(len(values))]
    is_uniform = len(set(map(type, values))) == 1  # else None would become NaN, and 5 become 5.0
    return pd.DataFrame(
        {
            "parameter": parameter,
            "value": pd.Series(values, dtype=None if is_uniform else object),
            "overlap": [np.nan, *(_overlap(*pair) for pair in pairwise(picks))],
            "selected": [columns.tolist() for columns in picks],
        }
    )


def _drawn(n_rows: int, fraction: float, seed: int) -> RowMask:
    """Return a random mask. Each run of rows is drawn by itself, so that no list holds them all."""
    random = np.random.default_rng(seed)
    rows = RowBlocks.arange(even_bounds(n_rows, ROWS_DRAWN_AT_ONCE))

    def draw(count: int) -> Array:
        flags = np.zeros(count, bool)
        flags[random.choice(count, min(max(2, int(fraction * count)), count), replace=False)] = True
        return np.packbits(flags)

    return RowMask.of_packed(map(draw, np.diff(rows.bounds)), rows)


def _checked_values(parameter: str, values: Any) -> list[Any]:
    values = DEFAULT_VALUES.get(parameter) if values is None else values
    listed = list(values) if np.iterable(values) and not isinstance(values, str) else []
    if len(listed) < 2:
        raise InputError(
            f"A sweep of {parameter} needs a list of at least two values (--values); "
            f"got {values!r}."
        )
    return listed


def _overlap(left: Array, right: Array) -> float:
    return len(np.intersect1d(left, right)) / min(len(left), len(right))
