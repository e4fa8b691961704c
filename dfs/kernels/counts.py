"""Counts in one block: each row at one total, and the sums behind each column's deviance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from dfs.kernels.block import reciprocal, scale_rows, with_values
from dfs.types import Array, ArrayRecord, Block

ROW_TOTAL = 10_000


def log_normalized(block: Block) -> Block:
    """ln(1 + x·10,000 / the row's total). NaN and infinity stay, and add nothing to a total."""
    totals = _finite(block).sum(axis=1, dtype=np.float64)
    scaled = scale_rows(block, ROW_TOTAL / np.where(totals > 0, totals, 1))
    values = _stored(scaled)
    np.log1p(values, out=values, where=values > 0)
    return scaled


def holds_counts(block: Block) -> bool:
    """Whether the finite values are all whole numbers, and none is negative."""
    values = _stored(_finite(block))
    return bool((values >= 0).all() and (values == np.rint(values)).all())


@dataclass(frozen=True)
class CountSums(ArrayRecord):
    """By column: Σ x, Σ x·ln(x / its row's total), and how many values are negative."""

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
        """Poisson's, against the model in which every row has the same share in a column."""
        shares = self.total / (self.total.sum() or 1)
        return np.maximum(2 * (self.log_likelihood - xlogy(self.total, shares)), 0)


def count_sums(block: Block) -> CountSums:
    counts = sparse.csr_array(_finite(block), dtype=np.float64)  # zeros add nothing to any sum
    shares = scale_rows(counts, reciprocal(counts.sum(axis=1))).data
    logs = np.log(shares, out=np.zeros_like(shares), where=shares > 0)
    columns, width = counts.indices, block.shape[1]
    return CountSums(
        counts.sum(axis=0),
        with_values(counts, counts.data * logs).sum(axis=0),
        np.bincount(columns[counts.data < 0], minlength=width),
        holds_counts(counts),
    )


def _stored(block: Block) -> Array:
    return block.data if sparse.issparse(block) else block


def _finite(block: Block) -> Block:
    """With 0 for NaN and infinity."""
    if np.isfinite(values := _stored(block)).all():
        return block
    values = np.nan_to_num(values, posinf=0, neginf=0)
    return with_values(block, values) if sparse.issparse(block) else values
