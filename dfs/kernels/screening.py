"""Screen one block for duplicate rows and nearly constant columns."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dfs.kernels.block import (
    Entries,
    Scaling,
    as_dense,
    entries,
    kernel,
    row_noise,
    stack_rows,
    take_rows,
)
from dfs.kernels.sketch import RowSketch
from dfs.types import Array, ArrayRecord, Block

ROWS_FOR_A_MEDIAN = 15
CLIP = 100
EMPTY_ROW = 0
"""The hash of a row of zeros."""


@dataclass(frozen=True)
class Screen(ArrayRecord):
    """Samples and counts that tell clean data from data that needs a second pass."""

    sample: Block
    """A seeded sample of the rows as they were read."""
    hashes: Array
    """The hashes of a larger sample of rows."""
    mode: Array
    """Each column's value in nearly all rows, if it has one."""
    at_mode: Array
    """The number of rows that are known to have that value."""
    sketch: RowSketch

    def __add__(self, other: Screen) -> Screen:
        same, ours = self.mode == other.mode, self.at_mode >= other.at_mode
        return Screen(
            stack_rows([self.sample, other.sample]),
            np.concatenate([self.hashes, other.hashes]),
            np.where(ours, self.mode, other.mode),
            np.where(same, self.at_mode + other.at_mode, np.maximum(self.at_mode, other.at_mode)),
            self.sketch + other.sketch,
        )


def screen_block(
    block: Block, rows: Array, sample: Block, n_rows: int, seed: int, with_modes: bool
) -> Screen:
    drawn = row_noise(rows, 1, seed, np.dtype(float))[:, 0] <= 2 * hashed_share(n_rows) - 1
    hashes = row_hashes(take_rows(block, np.flatnonzero(drawn)))
    mode, at_mode = _modes(block) if with_modes else (np.empty(0), np.empty(0))
    return Screen(sample, hashes, mode, at_mode, RowSketch.of(block))


def hashed_share(n_rows: int) -> float:
    """Return the share of rows to hash. If each row has a copy, 32·√n hold about 500 pairs."""
    return min(1.0, 32 / math.sqrt(n_rows))


def _modes(block: Block) -> tuple[Array, Array]:
    """Return each column's rough median, and the number of rows that equal it."""
    count = block.shape[0]
    some = np.linspace(0, count - 1, min(count, ROWS_FOR_A_MEDIAN)).astype(np.int64)
    median = np.sort(as_dense(take_rows(block, some)), axis=0)[len(some) // 2]
    if sparse.issparse(block):
        return median, _stored_equal(entries(block), median)
    return median, _dense_equal(block, median)


@kernel
def _dense_equal(block: Array, median: Array) -> Array:
    equal = np.zeros(len(median), np.int64)
    for i in range(block.shape[0]):
        for j in range(block.shape[1]):
            equal[j] += block[i, j] == median[j]
    return equal


@kernel
def _stored_equal(block: Entries, median: Array) -> Array:
    indptr, columns, stored = block
    surprises = np.zeros(len(median), np.int64)
    for entry in range(len(stored)):
        j = columns[entry]
        surprises[j] += (stored[entry] == median[j]) != (median[j] == 0)
    return np.where(median == 0, len(indptr) - 1 - surprises, surprises)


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
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            hashes[i] += _hash(stored[entry], columns[entry])
    return hashes


def distinct_rows(block: Block) -> Block:
    return take_rows(block, np.unique(row_hashes(block), return_index=True)[1])


@dataclass(frozen=True)
class RowGrid(ArrayRecord):
    """A few random directions among the standardised columns, cut into cells of width 1."""

    scaling: Scaling
    directions: Array

    def places(self, block: Array) -> Array:
        """Return the rows' coordinates. Without the clip, a huge value would hide all others."""
        with np.errstate(all="ignore"):
            return np.nan_to_num(self.scaling.apply(block)).clip(-CLIP, CLIP) @ self.directions

    def hashes(self, block: Array) -> Array:
        """Return a hash of each row's cell, which its near-copies mostly share."""
        return row_hashes(np.floor(self.places(block)) + 0.5)
