"""Screen one block for outlying rows, duplicate rows and nearly constant columns."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dfs.kernels.block import (
    Entries,
    as_dense,
    entries,
    entry_rows,
    kernel,
    reciprocal,
    row_noise,
    stack_rows,
    summing_kernel,
    take_rows,
)
from dfs.types import Array, ArrayRecord, Block

ROWS_FOR_A_MEDIAN = 15
REMOTE_ROWS = 8
MOST_DEVIATIONS = 50.0
"""The most that one value adds to its row's distance, so that many columns must be far out."""

LEAST_DEVIATIONS = 8
"""A column's spread is estimated only from at least this many values off its median."""
FAR, VERY_FAR = 10, 100
"""These are multiples of a column's spread. In a normal column, `FAR` is 16 standard deviations."""
LEAST_FAR_COLUMNS = 3

EMPTY_ROW = 0
"""The hash of a row of zeros."""


@dataclass(frozen=True)
class Screen(ArrayRecord):
    """Samples and counts that tell clean data from data that needs a second pass."""

    sample: Block
    """A seeded sample of the rows as they were read."""
    remote: Block
    """A few rows that are farthest from the others."""
    hashes: Array
    """The hashes of a larger sample of rows."""
    mode: Array
    """Each column's value in nearly all rows, if it has one."""
    at_mode: Array
    """The number of rows that are known to have that value."""

    def __add__(self, other: Screen) -> Screen:
        same, ours = self.mode == other.mode, self.at_mode >= other.at_mode
        return Screen(
            stack_rows([self.sample, other.sample]),
            _survey(stack_rows([self.remote, other.remote]))[0],
            np.concatenate([self.hashes, other.hashes]),
            np.where(ours, self.mode, other.mode),
            np.where(same, self.at_mode + other.at_mode, np.maximum(self.at_mode, other.at_mode)),
        )


def screen_block(block: Block, rows: Array, sample: Block, n_rows: int, seed: int) -> Screen:
    remote, mode, at_mode = _survey(block)
    drawn = row_noise(rows, 1, seed, np.dtype(float))[:, 0] <= 2 * hashed_share(n_rows) - 1
    hashes = row_hashes(take_rows(block, np.flatnonzero(drawn)))
    return Screen(sample, remote, hashes, mode, at_mode)


def hashed_share(n_rows: int) -> float:
    """Return the share of rows to hash. If each row has a copy, 32·√n hold about 500 pairs."""
    return min(1.0, 32 / math.sqrt(n_rows))


def _survey(block: Block) -> tuple[Block, Array, Array]:
    """Return the most remote rows; and each column's rough median, with the rows that equal it."""
    count = block.shape[0]
    some = np.linspace(0, count - 1, min(count, ROWS_FOR_A_MEDIAN)).astype(np.int64)
    values = np.sort(as_dense(take_rows(block, some)), axis=0)
    median = values[len(some) // 2]
    with np.errstate(all="ignore"):
        weights = reciprocal(np.nansum(np.abs(values - median), axis=0) / len(some))
        if sparse.issparse(block):
            distances, equal = _stored_distances(entries(block), median, weights)
        else:
            distances, equal = _dense_distances(block, median, weights)
    kept = np.argsort(-distances)[: REMOTE_ROWS if count > ROWS_FOR_A_MEDIAN else count]
    return take_rows(block, kept), median, equal


@summing_kernel
def _dense_distances(block: Array, median: Array, weights: Array) -> tuple[Array, Array]:
    distances, equal = np.empty(len(block)), np.zeros(len(median), np.int64)
    for i in range(len(block)):
        row, total = block[i], 0.0
        for j in range(len(row)):
            deviations = abs(row[j] - median[j]) * weights[j]
            total += min(deviations, MOST_DEVIATIONS) if deviations > 0 else 0.0  # not NaN
            equal[j] += row[j] == median[j]
        distances[i] = total
    return distances, equal


@kernel
def _stored_distances(block: Entries, median: Array, weights: Array) -> tuple[Array, Array]:
    indptr, columns, stored = block
    distances = np.zeros(len(indptr) - 1)
    equal = len(distances) * (median == 0)  # as though every row held a zero
    for i in range(len(distances)):
        for entry in range(indptr[i], indptr[i + 1]):
            j = np.uint64(columns[entry])  # unsigned: no wrapping
            deviations = abs(stored[entry] - median[j]) * weights[j]
            distances[i] += min(deviations, MOST_DEVIATIONS) if deviations > 0 else 0.0
            equal[j] += int(stored[entry] == median[j]) - int(median[j] == 0)
    return distances, equal


def row_hashes(block: Block) -> Array:
    """Return a 64-bit hash of each row, which is the same whether it is dense or sparse."""
    return _stored_hashes(entries(block)) if sparse.issparse(block) else _dense_hashes(block)


@kernel
def _hash(value: float, column: int) -> np.uint64:
    """Hash a value and its column with SplitMix64."""
    if value == 0:
        return np.uint64(EMPTY_ROW)
    bits = np.float64(np.nan if np.isnan(value) else value).view(np.uint64)
    bits += np.uint64(column + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def _dense_hashes(block: Array) -> Array:
    hashes = np.zeros(len(block), np.uint64)
    for i in range(len(block)):
        for j in range(block.shape[1]):
            hashes[i] += _hash(block[i, j], j)
    return hashes


@kernel
def _stored_hashes(block: Entries) -> Array:
    indptr, columns, stored = block
    hashes = np.zeros(len(indptr) - 1, np.uint64)
    for i in range(len(hashes)):
        for entry in range(indptr[i], indptr[i + 1]):
            hashes[i] += _hash(stored[entry], columns[entry])
    return hashes


def distinct_rows(block: Block) -> Block:
    return take_rows(block, np.unique(row_hashes(block), return_index=True)[1])


@dataclass(frozen=True)
class UsualValues(ArrayRecord):
    """Each column's median, and the distance from it within which 90% of the other values lie.

    The `spread` is infinite where a sample cannot tell. So the marker of a rare group, which is
    zero elsewhere, never makes that group's rows outliers.
    """

    median: Array
    spread: Array

    @classmethod
    def of(cls, sample: Block) -> UsualValues:
        values = as_dense(sample).astype(np.float64)
        values[np.isinf(values)] = np.nan
        median = np.nan_to_num(_quantile(values, 0.5))
        deviations = np.where(values == median, np.nan, np.abs(values - median))
        known = (deviations > 0).sum(axis=0) >= LEAST_DEVIATIONS
        return cls(median, np.where(known, _quantile(deviations, 0.9), np.inf))


def _quantile(values: Array, level: float) -> Array:
    """Return each column's quantile, ignoring NaN. `numpy.nanquantile` loops in Python."""
    places = level * np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
    return np.sort(values, axis=0)[places.astype(np.int64), np.arange(values.shape[1])]


def outlying(block: Block, usual: UsualValues, only_codes: bool) -> Array:
    """Return the mask of the rows that are far out in most columns or hold a missing-value code.

    A code is one number that appears in several columns, and is very far out in each.
    """
    count, judged = block.shape[0], np.isfinite(usual.spread).sum()
    rows, columns, values = _far_values(block, usual)
    very_far = np.abs(values - usual.median[columns]) > VERY_FAR * usual.spread[columns]
    low, high = np.full(count, np.inf), np.full(count, -np.inf)
    np.minimum.at(low, rows, values)
    np.maximum.at(high, rows, values)
    in_most = np.bincount(rows, minlength=count) >= max(judged / 2, LEAST_FAR_COLUMNS)
    in_several = np.bincount(rows[very_far], minlength=count) >= LEAST_FAR_COLUMNS
    return np.where(low == high, in_most | in_several, in_most & (not only_codes))


def _far_values(block: Block, usual: UsualValues) -> tuple[Array, Array, Array]:
    low, high = usual.median - FAR * usual.spread, usual.median + FAR * usual.spread
    if not sparse.issparse(block):
        rows, columns = np.nonzero(((block < low) | (block > high)) & np.isfinite(block))
        return rows, columns, block[rows, columns]
    values, columns = block.data, block.indices
    far = ((values < low[columns]) | (values > high[columns])) & np.isfinite(values)
    return entry_rows(block)[far], columns[far], values[far]
