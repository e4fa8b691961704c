"""Normal scores: each value's rank in a sample of its column, as a quantile of the normal law."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from dfs.kernels.block import with_values
from dfs.kernels.compiling import kernel
from dfs.types import Array, ArrayRecord, Block


@dataclass(frozen=True, eq=False)
class Quantiles(ArrayRecord):
    """A sample of rows, with each column sorted. Zeros are only counted, as in sparse data."""

    values: Array
    starts: Array
    """Where each column's run of `values` begins."""
    zeros: Array

    @classmethod
    def of(cls, sample: Block) -> Quantiles:
        """Sort each column of a sample, leaving out missing values."""
        stored = sparse.csc_array(sample, copy=True)
        stored.eliminate_zeros()
        zeros = sample.shape[0] - np.diff(stored.indptr)
        stored.data[~np.isfinite(stored.data)] = 0
        stored.eliminate_zeros()
        columns = np.repeat(np.arange(sample.shape[1]), np.diff(stored.indptr))
        return cls(stored.data[np.lexsort((stored.data, columns))], stored.indptr, zeros)

    @property
    def zero_scores(self) -> Array:
        return self._scores(np.zeros((1, len(self.zeros))))[0]

    def normal_scores(self, block: Block) -> Block:
        """Return normal scores minus that of 0, so that zeros stay. NaN and infinity stay too."""
        if not sparse.issparse(block):
            return (self._scores(block) - self.zero_scores).astype(block.dtype)
        levels = _stored_levels(block.data, block.indices, self.values, self.starts, self.zeros)
        scores = ndtri(levels) - self.zero_scores[block.indices]
        return with_values(block, np.where(np.isfinite(block.data), scores, block.data))

    def _scores(self, block: Array) -> Array:
        levels = _dense_levels(block, self.values, self.starts, self.zeros)
        return np.where(np.isfinite(block), ndtri(levels, out=levels), block)


@kernel
def _level(value: float, run: Array, zeros: int) -> float:
    """Return a value's rank divided by the sample's size plus 1. Ties share their mean rank.

    A value that the sample lacks is halfway between two ranks, however far it is from either. So
    no increasing function of a column changes its levels.
    """
    below = through = np.searchsorted(run, value)
    if below < len(run) and run[below] == value:
        through = np.searchsorted(run, value, side="right")
    below, through = below + zeros * (value > 0), through + zeros * (value >= 0)
    return float((below + through + 1) / (2 * (len(run) + zeros + 1)))


@kernel
def _dense_levels(block: Array, values: Array, starts: Array, zeros: Array) -> Array:
    levels = np.empty(block.shape)
    for j in range(block.shape[1]):
        run = values[starts[j] : starts[j + 1]]
        for i in range(block.shape[0]):
            levels[i, j] = _level(block[i, j], run, zeros[j])
    return levels


@kernel
def _stored_levels(
    stored: Array, columns: Array, values: Array, starts: Array, zeros: Array
) -> Array:
    levels = np.empty(len(stored))
    for entry, j in enumerate(columns):
        levels[entry] = _level(stored[entry], values[starts[j] : starts[j + 1]], zeros[j])
    return levels
