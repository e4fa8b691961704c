"""Which columns of wide data separation compares."""

from __future__ import annotations

import numpy as np
from scipy.ndimage import median_filter

from dfs.kernels.block import reciprocal
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.gram import signal_components
from dfs.selection.eligibility import Eligibility
from dfs.selection.summary import FEWEST_CANDIDATES, MOST_CANDIDATES, choose_candidates
from dfs.types import Array

SPARE_CANDIDATES = 250
SIMILAR_GENES = 201


def candidate_count(n_features: int, n_picks: int) -> int:
    """Return a count with few to spare, since late picks matter little and G is quadratic."""
    if n_features <= MOST_CANDIDATES:
        return n_features
    return min(max(FEWEST_CANDIDATES, n_picks + SPARE_CANDIDATES), MOST_CANDIDATES)


def candidates_by(promise: Array, data: PreparedData, eligibility: Eligibility) -> Array:
    """Take the most promising columns and the highest in deviance or variance, in turn."""
    usual = data.stats.moments.scatter if data.deviance is None else data.deviance
    eligible = data.active & ~data.batch_columns
    rank = np.minimum(_ranks(usual, eligible), _ranks(promise, eligible) + 0.5)
    count = candidate_count(data.n_features, eligibility.most_picks)
    return choose_candidates(data, eligibility, -rank, count=count)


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
