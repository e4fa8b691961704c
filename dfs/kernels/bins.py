"""Each column's bins, the rows that each group has in them, and the scores that replace them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from dfs.kernels.block import DENSE_PIECE_ROWS, pooled_array
from dfs.kernels.compiling import kernel
from dfs.kernels.sample import GroupSample
from dfs.types import Array, ArrayRecord

MISSING, OTHER_LEVELS = 0, 1
"""The numbers of these bins. Those of a column of numbers ascend from 1."""
MOST_QUANTILES, MOST_LEVELS = 32, 126
ROWS_A_QUANTILE = 25
FEWEST_ROWS_A_LEVEL, FEWEST_ROWS = 3, 10
TAILS = 4.0 ** -np.arange(1, 4)
"""The outermost quantiles are cut again at these shares, so that a rare group gets a bin."""


@dataclass(frozen=True, eq=False)
class Bins(ArrayRecord):
    edges: Array
    """For each column, the upper ends of its bins or a category's common levels. Infinity pads."""
    is_category: Array

    @classmethod
    def of(cls, sample: Array, weights: Array, is_category: Array, most: int) -> Bins:
        """Return at most `most` edges for each column of a sample of weighted rows."""
        # A row that filled a bin by itself would make its tiny group look distinct.
        found, weights = [], np.minimum(weights, weights.sum() / MOST_QUANTILES / FEWEST_ROWS)
        for column, has_levels in zip(sample.T, is_category, strict=True):
            known = np.isfinite(column)
            values, places, counts = np.unique(column[known], False, True, True)
            cut = _common_levels if has_levels else _quantiles
            found.append(cut(values, counts, np.bincount(places, weights[known]), most))
        edges = np.full((len(found), max(1, *map(len, found))), np.inf)
        for padded, own in zip(edges, found, strict=True):
            padded[: len(own)] = own
        return cls(edges, is_category)

    @property
    def count(self) -> int:
        """The number of bins that each column has room for."""
        return self.edges.shape[1] + 2

    @property
    def n_edges(self) -> Array:
        return np.isfinite(self.edges).sum(axis=1)

    def of_columns(self, columns: Array) -> Bins:
        return Bins(self.edges[columns], self.is_category[columns])

    def __call__(self, block: Array) -> Array:
        """Return the number of each value's bin."""
        return _bin_numbers(block, self.edges, self.n_edges, self.is_category)


def _common_levels(values: Array, counts: Array, weights: Array, most: int) -> Array:
    common = np.argsort(-weights, kind="stable")
    return np.sort(values[common[counts[common] >= FEWEST_ROWS_A_LEVEL][:most]])


def _quantiles(values: Array, counts: Array, weights: Array, most: int) -> Array:
    """Return edges with about equal weights between them. A common value gets a bin of its own."""
    if not len(values):
        return values
    n_bins = min(max(counts.sum() // ROWS_A_QUANTILE, 3), MOST_QUANTILES, most - 1)
    if len(values) <= n_bins:  # the rows outside the sample may have values beyond these
        return np.append(np.nextafter(values[0], -np.inf), values)
    share = weights.sum() / n_bins
    for _ in range(n_bins):  # a common value counts as one bin, however many rows it has
        share = np.minimum(weights, share).sum() / n_bins
    rows_a_bin, is_common = counts.sum() * share / weights.sum(), weights >= share
    weights = np.minimum(weights, share)
    weights *= n_bins / weights.sum()
    tails = TAILS[TAILS * rows_a_bin >= FEWEST_ROWS][: (most - n_bins) // 2]
    cuts = np.sort([*tails, *range(1, n_bins), *(n_bins - tails)])
    numbers = np.searchsorted(cuts, np.cumsum(weights) - weights / 2)
    ends = np.flatnonzero((np.diff(numbers) > 0) | is_common[:-1] | is_common[1:])
    return values[ends if len(ends) <= most else np.flatnonzero(np.diff(numbers))]


@partial(kernel, inline="always")
def _bin_number(value: float, edges: Array, column: int, n_edges: int, is_category: bool) -> int:
    below = 0
    for place in range(n_edges):  # without branches, which a bisection would mispredict
        below += edges[column, place] < value
    if np.isnan(value):
        return MISSING
    if not is_category:
        return 1 + below
    is_common = below < n_edges and edges[column, below] == value
    return OTHER_LEVELS + 1 + below if is_common else OTHER_LEVELS


@kernel
def _bin_numbers(block: Array, edges: Array, n_edges: Array, is_category: Array) -> Array:
    numbers = np.empty(block.shape, np.uint8)
    for i in range(block.shape[0]):
        for j in range(block.shape[1]):
            numbers[i, j] = _bin_number(block[i, j], edges, j, n_edges[j], is_category[j])
    return numbers


def bin_counts(block: Array, bins: Bins, memberships: Array, n_sums: int) -> Array:
    """Return the counts by group, column and bin. A row counts for each of its `memberships`."""
    counts = np.zeros((n_sums, block.shape[1], bins.count))
    groups = memberships.reshape(len(block), -1)
    _add_counts(block, bins.edges, bins.n_edges, bins.is_category, groups, counts)
    return counts


@kernel
def _add_counts(
    block: Array, edges: Array, n_edges: Array, is_category: Array, groups: Array, counts: Array
) -> None:
    numbers = np.empty(block.shape[1], np.uint8)
    for i in range(block.shape[0]):
        for j in range(block.shape[1]):
            numbers[j] = _bin_number(block[i, j], edges, j, n_edges[j], is_category[j])
        for group in groups[i]:
            for j in range(block.shape[1]):
                counts[group, j, numbers[j]] += 1


@dataclass(frozen=True, eq=False)
class Recoding(ArrayRecord):
    """A few scores for each column, each of which has one value in each of the column's bins."""

    bins: Bins
    owners: Array
    """The column of each score, ascending."""
    table: Array
    """Each score's value in each bin."""

    def __call__(self, block: Array) -> Array:
        return _looked_up(self.bins(block), self.owners, self.table)

    def means(self, counts: Array) -> Array:
        """Return each group's mean of each score, from the groups' `bin_counts`."""
        return self._averages(counts, self.table)

    def variances(self, counts: Array) -> Array:
        return np.maximum(self._averages(counts, self.table**2) - self.means(counts) ** 2, 0)

    def _averages(self, counts: Array, table: Array) -> Array:
        sums = np.array([(group[self.owners] * table).sum(axis=1) for group in counts])
        return sums / np.maximum(counts[:, 0].sum(axis=1, keepdims=True), 1)


@kernel
def _looked_up(numbers: Array, owners: Array, table: Array) -> Array:
    scores = np.empty((len(numbers), len(owners)))
    for i in range(len(numbers)):
        for score, column in enumerate(owners):
            scores[i, score] = table[score, numbers[i, column]]
    return scores


def one_number_each(block: Array, medians: Array, scored: Array, scores: Recoding) -> Array:
    """Return the block with its `scored` columns as their one score, and other NaN as medians."""
    bins, out = scores.bins, pooled_array(block.shape, block.dtype)
    _fill(block, medians, scored, bins.edges, bins.n_edges, bins.is_category, scores.table, out)
    return out


@kernel
def _fill(
    block: Array,
    medians: Array,
    scored: Array,
    edges: Array,
    n_edges: Array,
    is_category: Array,
    table: Array,
    out: Array,
) -> None:
    for i in range(block.shape[0]):
        for j in range(block.shape[1]):
            out[i, j] = medians[j] if np.isnan(block[i, j]) else block[i, j]
        for at, j in enumerate(scored):
            out[i, j] = table[at, _bin_number(block[i, j], edges, at, n_edges[at], is_category[at])]


def recoded(block: Array, recoding: Recoding) -> Array:
    return recoding(block)


def pooled_scatter(
    rows: GroupSample, recoding: Recoding, means: Array, weights: Array, shifts: Array | None = None
) -> Array:
    """Return the scores' scatter about their groups' means, with a weight for each group's rows."""
    scatter, roots = np.zeros((len(recoding.owners),) * 2), np.sqrt(weights)
    for start in range(0, len(rows.groups), DENSE_PIECE_ROWS):
        piece = slice(start, start + DENSE_PIECE_ROWS)
        scores, groups = recoding(rows.raw[piece]), rows.groups[piece]
        scores -= means[groups]
        if rows.batches is not None and shifts is not None:
            scores -= shifts[rows.batches[piece]]
        scores *= roots[groups, None]
        scatter += scores.T @ scores
    return scatter
