"""Screen one block for duplicate rows and nearly constant columns, and sketch its rows.

The sketch is small, and depends on neither the order of the rows nor their chunks.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from scipy import sparse

from dfs.kernels.block import Scaling, as_dense, entries, row_noise, stack_rows, take_rows
from dfs.kernels.compiling import kernel
from dfs.types import Array, ArrayRecord, Block, Entries

ROWS_FOR_A_MEDIAN = 15
CLIP = 100
EMPTY_ROW = 0
"""The hash of a row of zeros."""
SKETCHED_ROWS = 2048
PIECE_ROWS = 2**16
"""Sorting all hashes of a narrow block at once would take more room than the block."""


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


@dataclass(frozen=True, eq=False)
class RowSketch(ArrayRecord):
    """The lowest hashes are a random sample of the distinct rows, and the same in any input."""

    hashes: Array
    counts: Array
    """The number of rows with each of the `hashes`, which ascend."""
    digest: Array
    """The number of all rows, and the sum of their hashes, which wraps around."""

    @classmethod
    def of(cls, block: Block) -> RowSketch:
        """Sketch the values as float32, so that a copy in text or another type is the same."""
        keys = _mixed(np.arange(1, block.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
        is_sparse = sparse.issparse(block)
        sums = _stored_sums(entries(block), keys) if is_sparse else _sums(block, keys)
        pieces = np.split(sums, range(PIECE_ROWS, len(sums), PIECE_ROWS))
        return reduce(add, (cls._of_hashes(_mixed(piece)) for piece in pieces))

    @classmethod
    def _of_hashes(cls, hashes: Array) -> RowSketch:
        distinct, counts = np.unique(hashes, return_counts=True)
        digest = np.array([len(hashes), hashes.sum()], np.uint64)
        return cls(distinct[:SKETCHED_ROWS].copy(), counts[:SKETCHED_ROWS].copy(), digest)

    def __add__(self, other: RowSketch) -> RowSketch:
        hashes, counts = self.beside(other)
        return RowSketch(hashes, counts.sum(axis=0), self.digest + other.digest)

    def beside(self, other: RowSketch) -> tuple[Array, Array]:
        """Return the lowest hashes of both sketches, and the counts that each has of them."""
        hashes = np.union1d(self.hashes, other.hashes)
        counts = np.zeros((2, len(hashes)), np.int64)
        for own, sketch in zip(counts, (self, other), strict=True):
            own[np.searchsorted(hashes, sketch.hashes)] = sketch.counts
        return hashes[:SKETCHED_ROWS], counts[:, :SKETCHED_ROWS]

    @property
    def n_rows(self) -> int:
        return int(self.digest[0])


def _mixed(bits: Array) -> Array:
    """Return SplitMix64's output."""
    bits = bits * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def _bits(value: float) -> np.uint64:
    """Return 0 for either zero, and one pattern for any NaN."""
    bits = np.uint64(np.float32(value).view(np.uint32))
    bits = bits if value != 0 else np.uint64(0)
    bits = bits if not np.isnan(value) else np.uint64(0x7FC00000)
    return bits ^ (bits >> np.uint64(16))


@kernel
def _sums(block: Array, keys: Array) -> Array:
    sums = np.empty(len(block), np.uint64)
    for i in range(len(block)):
        total = np.uint64(0)
        for j in range(block.shape[1]):
            total += _bits(block[i, j]) * keys[j]
        sums[i] = total
    return sums


@kernel
def _stored_sums(block: Entries, keys: Array) -> Array:
    indptr, columns, stored = block
    sums = np.zeros(len(indptr) - 1, np.uint64)
    for i in range(len(sums)):
        total = np.uint64(0)
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            total += _bits(stored[entry]) * keys[columns[entry]]
        sums[i] = total
    return sums
