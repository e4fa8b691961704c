"""Columns whose variance lies in a few rows, or only in their last bits.

Scaled to the variance of the others, such a column tears its few rows from the graph. The marker of
a rare group looks the same, but other columns agree with it.
"""

from __future__ import annotations

import math

import numpy as np

from dfs.blocks.checkpoint import resumable
from dfs.kernels.block import reciprocal
from dfs.kernels.moments import ColumnStats
from dfs.kernels.screening import FAR, Screen, UsualValues
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.gram import gram_columns
from dfs.types import Array

MOST_ROUNDING_STEPS = 4

RARE, UNCOMMON = 0.02, 0.2
"""Shares of the rows in which a column differs from its usual value."""
SMALLEST_CLIQUE = 5
MOST_PRODUCTS = 2**24

FALSE_AGREEMENT = 1e-3
"""The chance that an unrelated column seems to agree with any other."""
COINCIDENCES = 3
CLEAR_CORRELATION = 0.5


def only_rounding(stats: ColumnStats, dtype: np.dtype) -> Array:
    """The mask of the columns whose values are all within a few floats of each other."""
    low, high = stats.low.astype(np.float64), stats.high.astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        span, size = high - low, np.maximum(np.abs(low), np.abs(high))
        # A table with one float64 column has its float32 ones widened. Whole numbers are exact.
        widened = (low == low.astype(np.float32)) & (high == high.astype(np.float32)) & (span < 1)
        step = np.where(widened, np.finfo(np.float32).eps, np.finfo(dtype).eps) * size
        return (span > 0) & (span <= MOST_ROUNDING_STEPS * step)


def odd_columns(
    data: PreparedData, screen: Screen, usual: UsualValues, with_rare: bool
) -> tuple[Array, Array]:
    """Masks of the nearly constant and of the heavy-tailed columns that no other agrees with."""
    differing = data.n_rows - screen.at_mode - data.missing
    rare = data.active & (differing <= RARE * data.n_rows)
    common = data.active & (differing > UNCOMMON * data.n_rows)
    n_rare, n_uncommon = rare.sum(), (data.active & ~rare & ~common).sum()
    # Words and genes come at every frequency. Among them, a rare one is no exception.
    if n_rare + n_uncommon >= common.sum() and (
        data.matrix.is_sparse or 3 * n_uncommon >= common.sum()
    ):
        return np.zeros_like(rare), np.zeros_like(rare)
    if 2 * n_uncommon >= n_rare:  # they fade out, as do the pixels towards a picture's edge
        rare &= _is_flag(data.stats, differing) | (2 * data.missing > data.n_rows)
    rare &= with_rare
    heavy = common & _has_heavy_tail(data, usual)
    if (rare | heavy).sum() * data.n_features > MOST_PRODUCTS:
        return np.zeros_like(rare), heavy
    agreed = _agreed_with(data, rare | heavy)
    return rare & ~agreed, heavy & ~agreed


def _is_flag(stats: ColumnStats, differing: Array) -> Array:
    """Whether a column has two values, the rarer in enough rows to be each other's neighbours."""
    count, low, high = stats.moments.count, stats.low.astype(float), stats.high.astype(float)
    with np.errstate(all="ignore"):
        at_high = (stats.total - count * low) / (high - low)
    two_values = np.abs(np.minimum(at_high, count - at_high) - differing) < 1e-3
    return two_values & (differing >= SMALLEST_CLIQUE)


def _has_heavy_tail(data: PreparedData, usual: UsualValues) -> Array:
    """Whether one value has about as much variance as all usual ones. Ranks have no tails."""
    reach = np.maximum(data.stats.high - usual.median, usual.median - data.stats.low)
    return (reach > usual.spread * max(FAR, math.sqrt(data.n_rows) / 2)) & (data.scale != "rank")


def _agreed_with(data: PreparedData, suspects: Array) -> Array:
    """The mask of the suspects that correlate with another column by more than chance."""
    columns, agreed = np.flatnonzero(suspects), np.zeros_like(suspects)
    if not len(columns):
        return agreed
    inverse = reciprocal(np.sqrt(data.squared_lengths))
    products = resumable(
        "agreement",
        lambda: [data.fingerprint, columns],
        lambda: {"products": gram_columns(data, columns)},
    )["products"]
    correlations = np.abs(products) * inverse[:, None] * inverse[columns]
    correlations[columns, np.arange(len(columns))] = 0

    # Filled values add nothing to r, so only the others average its noise out.
    known = np.maximum(data.n_rows - data.missing, 1)
    rows = np.maximum.outer(known, known[columns])
    by_noise = np.sqrt(2 * math.log(data.n_features / FALSE_AGREEMENT) / rows)
    # Where two columns each have a few large values, one shared row adds much.
    moments = data.stats.moments
    reach = np.maximum(moments.high - moments.mean, moments.mean - moments.low)
    peaks = reach * reciprocal(np.sqrt(moments.scatter))
    by_rows = np.minimum(COINCIDENCES * np.outer(peaks, peaks[columns]), CLEAR_CORRELATION)
    agreed[columns] = (correlations > np.maximum(by_noise, by_rows)).any(axis=0)
    return agreed
