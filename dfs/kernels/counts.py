"""Normalise the counts in a block, and compute the sums behind each column's deviance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from dfs.kernels.block import (
    column_places,
    entries,
    finite_total,
    rewritten,
    scale_rows,
    with_values,
)
from dfs.kernels.compiling import kernel
from dfs.types import Array, ArrayRecord, Block, Entries

ROW_TOTAL = 10_000
SMALL_COUNTS = 64
"""The logarithms of counts below this come from a table."""
LARGEST_LOGARITHM = 20
"""The logarithm of a million, to the base 2."""
SURELY_NO_LOGARITHM = 50


def log_normalized(block: Block) -> Block:
    """Return ln(1 + x·10,000 / row total). NaN and infinity stay, and add nothing to a total."""
    if sparse.issparse(block):
        _log_normalized(
            entries(block), None, (block.indptr, block.indices, values := np.empty(block.nnz))
        )
        return with_values(block, values)
    totals = _finite(block).sum(axis=1, dtype=np.float64)
    values = scale_rows(block, ROW_TOTAL / np.where(totals > 0, totals, 1))
    is_plain = values.min(initial=0) >= 0  # without a mask, NumPy uses vector instructions
    return np.log1p(values, out=values, where=True if is_plain else values > 0)


def log_normalized_columns(block: Block, columns: Array) -> Block:
    """Return some ascending columns of `log_normalized`, from CSR of any type."""
    return rewritten(block, len(columns), _log_normalized, column_places(columns, block.shape[1]))


@kernel
def _log_normalized(block: Entries, places: Array | None, out: Entries) -> None:
    """A row has few distinct counts, so each logarithm is taken once and then looked up."""
    (indptr, columns, stored), (starts, kept, values), at = block, out, np.uint64(0)
    counts, logarithms = np.empty(SMALL_COUNTS), np.empty(SMALL_COUNTS)
    for i in range(len(indptr) - 1):
        total = finite_total(stored[indptr[i] : indptr[i + 1]])
        factor, counts[:] = ROW_TOTAL / (total if total > 0 else 1), np.nan
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            x = np.float64(stored[entry])
            slot = np.uint8(x if 0 < x < SMALL_COUNTS else 0)
            if counts[slot] != x:
                counts[slot], logarithms[slot] = x, np.log1p(x * factor) if x > 0 else x * factor
            if places is None:
                values[entry] = logarithms[slot]
            else:
                values[at], kept[at] = logarithms[slot], places[columns[entry]]
                at += np.uint64(kept[at] >= 0)
        if places is not None:
            starts[i + 1] = at


def holds_counts(block: Block) -> bool:
    """Return whether the finite values are all whole numbers, and none is negative."""
    values = _stored(_finite(block))
    return bool((values >= 0).all() and (values == np.rint(values)).all())


def share_of_counts(block: Block) -> float:
    """Return the share of the finite values, other than 0, that are whole and positive."""
    values = _stored(_finite(block))
    values = values[values != 0]
    return float(((values > 0) & (values == np.rint(values))).mean()) if len(values) else 1.0


def holds_logarithms(block: Block) -> bool:
    """Return whether the values look like those of `log_normalized`.

    Shares of a total stay below 1.
    """
    return 1 < _stored(_finite(block)).max(initial=0) <= LARGEST_LOGARITHM and not holds_counts(
        block
    )


def holds_amounts(block: Block) -> bool:
    """Return whether the values look like counts, whole or not: non-negative, and some large."""
    values = _stored(_finite(block))
    return bool((values >= 0).all() and (values > SURELY_NO_LOGARITHM).any())


@dataclass(frozen=True)
class CountSums(ArrayRecord):
    """Each column's Σ x, Σ x·ln(x / row total), and number of negative values."""

    total: Array
    log_likelihood: Array
    negative: Array
    whole: bool
    """Whether every value is a count."""

    def __add__(self, other: CountSums) -> CountSums:
        return CountSums(
            self.total + other.total,
            self.log_likelihood + other.log_likelihood,
            self.negative + other.negative,
            self.whole and other.whole,
        )

    @property
    def deviance(self) -> Array:
        """Return the Poisson deviance from a model in which a column has one share in all rows."""
        shares = self.total / (self.total.sum() or 1)
        return np.maximum(2 * (self.log_likelihood - xlogy(self.total, shares)), 0)


def count_sums(block: Block) -> CountSums:
    counts = sparse.csr_array(block, dtype=np.float64)  # zeros add nothing to any sum
    return CountSums(*_count_sums(entries(counts), block.shape[1]))


@kernel
def _count_sums(block: Entries, width: int) -> tuple[Array, Array, Array, bool]:
    indptr, columns, stored = block
    total, log_likelihood, negative = np.zeros(width), np.zeros(width), np.zeros(width, np.int64)
    logarithms, whole = np.log(np.arange(SMALL_COUNTS)), True
    for i in range(len(indptr) - 1):
        log_total = np.log(finite_total(stored[indptr[i] : indptr[i + 1]]))
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            j, x = columns[entry], stored[entry]
            slot = np.uint8(x if 1 <= x < SMALL_COUNTS else 1)
            if slot == x:
                log_likelihood[j] += x * (logarithms[slot] - log_total)
            elif np.isfinite(x):
                negative[j] += x < 0
                whole &= x >= 0 and x == np.rint(x)
                log_likelihood[j] += x * (np.log(x) - log_total) if x > 0 else 0
            else:
                continue
            total[j] += x
    return total, log_likelihood, negative, whole


def _stored(block: Block) -> Array:
    return block.data if sparse.issparse(block) else block


def _finite(block: Block) -> Block:
    """Replace NaN and infinity with 0."""
    if np.isfinite(values := _stored(block)).all():
        return block
    values = np.nan_to_num(values, posinf=0, neginf=0)
    return with_values(block, values) if sparse.issparse(block) else values
