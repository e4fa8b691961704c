"""Which columns of wide data separation compares."""

from __future__ import annotations

import numpy as np
from scipy.ndimage import median_filter

from dfs.kernels.block import reciprocal
from dfs.kernels.expression import GroupCounts
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.gram import signal_components
from dfs.selection.base_panel import has_base, without_base
from dfs.selection.covariance import NO_COLUMNS
from dfs.selection.eligibility import Eligibility
from dfs.selection.expression import Levels
from dfs.selection.summary import FEWEST_CANDIDATES, MOST_CANDIDATES, choose_candidates
from dfs.types import Array

SPARE_CANDIDATES = 250
FEWEST_OPEN = FEWEST_CANDIDATES // 2
SIMILAR_GENES = 201
PEAK_OVER_MEAN = 2.0, 20.0
"""A useful gene's mean in its highest group is mostly within these multiples of its mean."""


def candidate_count(n_features: int, n_picks: int) -> int:
    """Return a count with few to spare, since late picks matter little and G is quadratic."""
    if n_features <= MOST_CANDIDATES:
        return n_features
    return min(max(FEWEST_CANDIDATES, n_picks + SPARE_CANDIDATES), MOST_CANDIDATES)


def candidates_by(
    promise: Array, data: PreparedData, eligibility: Eligibility, counts: GroupCounts | None
) -> Array:
    """Take the most promising columns and the highest in deviance or variance, in turn.

    Half of the places go first to the best that any limits and any base panel leave to pick from.
    """
    usual = data.stats.moments.scatter if data.deviance is None else data.deviance
    eligible = data.active & ~data.batch_columns
    rank = np.minimum(_ranks(usual, eligible), _ranks(promise, eligible) + 0.5)
    asked, first = without_base(eligibility), NO_COLUMNS
    if eligibility.limits_expression or has_base(eligibility):
        is_open = eligible & ~(eligibility.is_kept | eligibility.barred)
        is_open &= _may_be_within_limits(data, eligibility, counts)
        new, order = eligibility.most_picks - len(eligibility.keep), np.argsort(rank, kind="stable")
        first = order[is_open[order]][: max(FEWEST_OPEN, new + SPARE_CANDIDATES)]
    count = candidate_count(data.n_features, asked.most_picks)
    return choose_candidates(data, asked, -rank, first, count)


def _may_be_within_limits(
    data: PreparedData, asked: Eligibility, counts: GroupCounts | None
) -> Array | bool:
    """Return the genes within the limits or, before the groups are measured, the likely ones."""
    if not asked.limits_expression:
        return True
    if counts is not None:
        return Levels.of(counts, data.n_features).within(asked)
    totals = data.findings.count_totals
    mean = data.stats.moments.mean if totals is None else totals / data.n_rows
    least, most = (Levels(mean * times, mean) for times in PEAK_OVER_MEAN)
    return ~(least.too_high(asked) | most.too_low(asked))


def _ranks(values: Array, eligible: Array) -> Array:
    return np.argsort(np.lexsort((-values.astype(np.float32), ~eligible)))


def excess_dispersion(data: PreparedData) -> Array:
    """Return variance over mean, as a robust z-score among the genes of about the same mean.

    Deviance grows with a gene's level, and so passes over the markers of a rare type.
    """
    moments, excess = data.stats.moments, np.zeros(data.n_features)
    genes = np.flatnonzero(data.active & (moments.mean > 0))
    genes = genes[np.argsort(moments.mean[genes].astype(np.float32), kind="stable")]
    above = np.log(moments.scatter[genes] / moments.mean[genes])
    above -= median_filter(above, SIMILAR_GENES, mode="mirror")
    above[np.abs(above) <= data.tolerance] = 0  # or rounding would rank the genes at the median
    spread = median_filter(np.abs(above), SIMILAR_GENES, mode="mirror")
    excess[genes] = above * reciprocal(spread * (spread > data.tolerance))
    return excess


def marker_promise(data: PreparedData, sizes: Array, means: Array) -> Array:
    """Return minus each column's best rank in any group, so that the groups take turns.

    A group ranks the columns by its distance from the mean of all rows, in standard deviations.
    """
    moments, eligible = data.stats.moments, data.active & ~data.batch_columns
    inverse, best = reciprocal(moments.scatter), np.full(data.n_features, np.inf)
    for group in means:
        best = np.minimum(best, _ranks((group - moments.mean) ** 2 * inverse, eligible))
    return -best


def shared_variance(data: PreparedData, seed: int) -> Array:
    """Return how much of each column lies in the signal components. This takes a few passes."""
    vectors, values = signal_components(data, seed)
    return vectors**2 @ values
