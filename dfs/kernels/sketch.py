"""A small sketch of some rows, which depends on neither their order nor their chunks."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from scipy import sparse

from dfs.kernels.block import Entries, entries, kernel
from dfs.types import Array, ArrayRecord, Block

SKETCHED_ROWS = 2048
PIECE_ROWS = 2**16
"""Sorting all hashes of a narrow block at once would take more room than the block."""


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
