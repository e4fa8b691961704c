"""Optimal scaling: the scores of a column's bins that best tell groups of rows apart.

`counts` always has the rows of each group, column and bin. docs/mathematics.md has the method.
"""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri, xlogy

from dfs.kernels.bins import MISSING, Bins, Recoding
from dfs.kernels.block import reciprocal
from dfs.kernels.tails import are_far, centres_and_spreads
from dfs.types import Array

HALF_WEIGHT_ROWS = 20
"""A group of n rows weighs n / (n + 20), so that a tiny one takes no pick from the others."""
MOST_SCORES = 6
USUAL_WIDTH, MOST_WIDTH = 1024, 4096
"""The scores of all columns together. Wide data gets two for each column, as far as they fit."""
LEVELS_FOR_GROUPING = 15
HALF_WEIGHT_SHARE = 0.02
COMMON_VALUE, CONTINUOUS_WEIGHT = 0.2, 0.5
"""A column with no value in so many rows is continuous. More of its variance is noise."""


def row_weights(sizes: Array) -> Array:
    """Return the weight of one row of each group."""
    return 1 / (sizes + HALF_WEIGHT_ROWS)


def score_count(n_columns: int) -> int:
    """Return the most scores that so many columns have together."""
    return min(n_columns * (MOST_SCORES + 1), max(USUAL_WIDTH, 2 * n_columns), MOST_WIDTH)


def optimal_recoding(bins: Bins, counts: Array) -> tuple[Recoding, Array, Array]:
    """Return the recoding, and each score's degrees of freedom and variance between groups.

    A column of numbers has its normal score first. Further scores are kept where they tell the
    groups apart by more than chance. Every column has at least one.
    """
    sizes = counts[:, 0].sum(axis=1)
    found = [
        _scores(counts[:, column], sizes, is_category)
        for column, is_category in enumerate(bins.is_category)
    ]
    owners = np.repeat(np.arange(len(found)), [len(table) for table, _, _ in found])
    table, freedom, between = map(np.concatenate, zip(*found, strict=True))
    is_first = np.diff(owners, prepend=-1) > 0
    kept = np.lexsort((-between, ~is_first))[: max(score_count(len(found)), len(found))]
    kept.sort()
    return Recoding(bins, owners[kept], table[kept]), freedom[kept], between[kept]


def leading_recoding(bins: Bins, counts: Array) -> Recoding:
    """Return each column's first score, from the counts of a sample.

    A column that is constant there gets a flag for any other value, which later rows may have.
    """
    sizes, table = counts.sum(axis=2).max(axis=1, initial=0), np.zeros(counts.shape[1:])
    for column, is_category in enumerate(bins.is_category):
        is_empty = counts[:, column].sum(axis=0) == 0
        varies = np.count_nonzero(~is_empty) > 1
        table[column] = _scores(counts[:, column], sizes, is_category)[0][0] if varies else is_empty
    return Recoding(bins, np.arange(len(table)), table)


def _scores(counts: Array, sizes: Array, is_category: bool) -> tuple[Array, Array, Array]:
    """Return one column's scores, which are orthonormal under the groups' weighted mixture."""
    weights = sizes * row_weights(sizes) / (sizes @ row_weights(sizes))
    shares = counts * reciprocal(sizes)[:, None]
    mixture = weights @ shares
    n_free, inverse = int(np.count_nonzero(mixture)) - 1, reciprocal(np.sqrt(mixture))
    contrasts = np.sqrt(weights)[:, None] * (shares - mixture) * inverse
    scores, freedom, left = [], [], contrasts
    if not is_category and np.count_nonzero(mixture[MISSING + 1 :]) > 1:
        direction = normal_scores(mixture) * np.sqrt(mixture)
        direction /= np.linalg.norm(direction)
        left = contrasts - np.outer(contrasts @ direction, direction)
        scores, freedom, n_free = [direction * inverse], [1], n_free - 1
    # A tiny group's distribution is mostly chance, and would decide the scores.
    if (differs := _differ_from_the_rest(counts)).any() or not scores:
        _, values, directions = np.linalg.svd(left[differs | ~differs.any()], full_matrices=False)
        for rank, direction in enumerate(directions[: min(MOST_SCORES, n_free, len(sizes) - 1)]):
            edge = (np.sqrt(n_free - rank) + np.sqrt(len(sizes) - 1 - rank)) ** 2
            is_real = values[rank] > 1e-6 and _chi_squared(counts, direction * inverse) > edge
            if is_real or not scores:
                scores.append(_oriented(direction * inverse, contrasts @ direction))
                freedom.append(n_free)
    table = np.array(scores or [np.zeros(len(mixture))])
    return table, np.array(freedom or [1], float), weights @ ((shares - mixture) @ table.T) ** 2


def _oriented(score: Array, contrasts: Array) -> Array:
    """Return the score with the sign that makes the most distinct group high."""
    sizes = np.abs(contrasts)
    return score if contrasts[np.argmax(sizes >= (1 - 1e-9) * sizes.max())] >= 0 else -score


def normal_scores(shares: Array) -> Array:
    """Return the normal quantile at the middle of each bin, centred. A missing value has 0."""
    known = shares[MISSING + 1 :] * reciprocal(shares[MISSING + 1 :].sum(keepdims=True))
    scores = ndtri(np.clip(np.cumsum(known) - known / 2, 1e-6, 1 - 1e-6))
    return np.append(0, scores - known @ scores)


def _differ_from_the_rest(counts: Array) -> Array:
    """Return the mask of the groups whose bins differ from the other rows', by a G-test."""

    def log_likelihood(table: Array) -> Array:
        return xlogy(table, table).sum(axis=-1) - xlogy(table.sum(axis=-1), table.sum(axis=-1))

    totals = counts.sum(axis=0)
    others, freedom = np.maximum(totals - counts, 0), max(int(np.count_nonzero(totals)) - 1, 1)
    statistics = 2 * (log_likelihood(counts) + log_likelihood(others) - log_likelihood(totals))
    return statistics > freedom + 2 * np.sqrt(2 * freedom)


def _chi_squared(counts: Array, score: Array) -> float:
    """Return the score's sum of squares between the groups, over its variance."""
    totals = counts.sum(axis=0)
    centred = score - totals @ score / totals.sum()
    between = np.square(counts @ centred) @ reciprocal(counts.sum(axis=1))
    return float(between * totals.sum() / (totals @ centred**2 or 1))


def grouping_recoding(bins: Bins, sample: Array) -> Recoding:
    """Return the scores in which groups of rows are found, so that no tail decides them.

    A category is one-hot, and a number that is sometimes missing has a flag for that.
    """
    owners, table, identity = [], [], np.eye(bins.count)
    is_skewed = np.count_nonzero(are_far(sample, *centres_and_spreads(sample)), axis=0) > 0
    for column, (numbers, values) in enumerate(zip(bins(sample).T, sample.T, strict=True)):
        shares = np.bincount(numbers, minlength=bins.count) / len(sample)
        commonest, missing = shares[MISSING + 1 :].max(), shares[MISSING]
        if bins.is_category[column]:
            common = np.argsort(-shares, kind="stable")[:LEVELS_FOR_GROUPING]
            parts = [(identity[np.sort(common[shares[common] > 0])], _weight(shares.max()))]
        else:
            scores, weight = normal_scores(shares), _weight(commonest + missing)
            if commonest < COMMON_VALUE:
                weight *= CONTINUOUS_WEIGHT
                if not is_skewed[column]:  # normal scores would pull a rare group in
                    scores = _mean_values(numbers, values, shares)
            parts = [
                (scores[None], weight),
                (identity[[MISSING]], _weight(max(missing, 1 - missing))),
            ]
        for scores, weight in parts:
            variance = (scores**2 @ shares - (scores @ shares) ** 2).sum()
            if variance > 1e-12:
                owners += [column] * len(scores)
                table += list(scores * np.sqrt(weight / variance))
    return Recoding(bins, np.array(owners, np.int64), np.reshape(table, (-1, bins.count)))


def _weight(commonest_share: float) -> float:
    """Return a column's variance: about 1, and less if only a few rows differ from the rest."""
    differing = max(1 - commonest_share, 0)
    return differing / (differing + HALF_WEIGHT_SHARE)


def _mean_values(numbers: Array, values: Array, shares: Array) -> Array:
    """Return each bin's mean, less that of all. A missing value has 0."""
    known = np.isfinite(values)
    centred = values[known].astype(np.float64)
    centred -= centred.sum() / max(len(centred), 1)
    sums = np.bincount(numbers[known], centred / (np.abs(centred).max(initial=0) or 1), len(shares))
    return sums * reciprocal(shares * len(values))


def carried_over(
    scatter: Array, old: Recoding, new: Recoding, counts: Array, weights: Array
) -> Array:
    """Return the `pooled_scatter` of earlier rows in new scores, from that in the old scores.

    Each new score is regressed on its column's old ones. What those leave of it is known exactly
    from the counts, and is taken as unrelated to the other columns.
    """
    mapping = np.zeros((len(old.owners), len(new.owners)))
    left = np.zeros((len(new.owners),) * 2)
    for column in range(counts.shape[1]):
        was, now, table = old.owners == column, new.owners == column, counts[:, column]
        among_bins = np.diag(weights @ table)
        among_bins -= (table.T * weights * reciprocal(table.sum(axis=1))) @ table
        before, after = old.table[was], new.table[now]
        products = before @ among_bins
        slopes = np.linalg.lstsq(products @ before.T, products @ after.T, rcond=1e-10)[0]
        residuals = after - slopes.T @ before
        mapping[np.ix_(was, now)] = slopes
        left[np.ix_(now, now)] = residuals @ among_bins @ residuals.T
    return mapping.T @ scatter @ mapping + left
