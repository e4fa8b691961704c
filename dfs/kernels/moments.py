"""Column statistics of a block, and how those of two blocks combine.

Every block is centred on its own mean, and blocks are merged in float64 by the pairwise update of
Chan, Golub and LeVeque. Sums of raw squares would lose all digits on data far from the origin.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dfs.kernels.block import cross, reciprocal, standardise, with_values
from dfs.kernels.compiled import kernel
from dfs.records import Array, Block, Payload


@dataclass(frozen=True)
class Moments(Payload):
    """By column: the range, the mean, and the sum of squared deviations (`scatter`)."""

    count: int
    low: Array
    high: Array
    mean: Array
    scatter: Array
    comoment: Array | None = None
    """The d×d sums of products of deviations, where they were asked for."""

    def __add__(self, other: Moments) -> Moments:
        count = self.count + other.count
        delta = other.mean - self.mean
        weight = self.count * other.count / count
        comoment = None
        if self.comoment is not None and other.comoment is not None:
            comoment = np.outer(weight * delta, delta)
            comoment += self.comoment
            comoment += other.comoment
        return Moments(
            count,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.mean + delta * (other.count / count),
            self.scatter + other.scatter + weight * delta**2,
            comoment,
        )


def block_moments(block: Block) -> Moments:
    """The moments of a float block. A NaN or infinity leaves its column's mean not finite."""
    summarise = _sparse_summary if sparse.issparse(block) else _dense_summary
    return Moments(block.shape[0], *summarise(block))


def block_comoment(block: Block, moments: Moments) -> Array:
    if sparse.issparse(block):
        return cross(block, block) - moments.count * np.outer(moments.mean, moments.mean)
    # Columns of about unit length can neither overflow nor underflow in float32.
    length = np.sqrt(moments.scatter)
    centred = standardise(block, moments.mean, reciprocal(length))
    return _rescaled(cross(centred, centred), length)


def count_bad_values(block: Block) -> tuple[Array, Array]:
    """How many NaNs and how many infinities each column has."""
    if not sparse.issparse(block):
        return np.isnan(block).sum(axis=0), np.isinf(block).sum(axis=0)
    width = block.shape[1]
    return (
        np.bincount(block.indices[np.isnan(block.data)], minlength=width),
        np.bincount(block.indices[np.isinf(block.data)], minlength=width),
    )


def fill_bad_values(block: Block, fill: Array) -> Block:
    """Replace each NaN and infinity with its column's entry in `fill`."""
    if sparse.issparse(block):
        return with_values(
            block, np.where(np.isfinite(block.data), block.data, fill[block.indices])
        )
    return np.where(np.isfinite(block), block, fill.astype(block.dtype))


def blank_columns(block: Block, blank: Array) -> Block:
    """Set the columns in the mask `blank` to zero, whatever they hold."""
    if sparse.issparse(block):
        return with_values(block, np.where(blank[block.indices], 0, block.data))
    return np.where(blank, 0, block)


@kernel
def _dense_summary(block: Array) -> tuple[Array, Array, Array, Array]:
    count, width = block.shape
    origin = block[0].astype(np.float64)
    low, high = block[0].copy(), block[0].copy()
    total, squares = np.zeros(width), np.zeros(width)
    for i in range(count):
        row = block[i]
        for j in range(width):
            low[j] = row[j] if row[j] < low[j] else low[j]
            high[j] = row[j] if row[j] > high[j] else high[j]
        for j in range(width):
            deviation = row[j] - origin[j]
            total[j] += deviation
            squares[j] += deviation * deviation
    return low, high, origin + total / count, np.maximum(squares - total * total / count, 0)


def _sparse_summary(block: Block) -> tuple[Array, Array, Array, Array]:
    count, width = block.shape
    zeros = count - np.bincount(block.indices, minlength=width)
    low, high = np.where(zeros, 0, np.inf), np.where(zeros, 0, -np.inf)
    with np.errstate(invalid="ignore"):
        np.minimum.at(low, block.indices, block.data)
        np.maximum.at(high, block.indices, block.data)
        mean = np.bincount(block.indices, block.data, width) / count
        stored = np.bincount(block.indices, (block.data - mean[block.indices]) ** 2, width)
        return low, high, mean, stored + zeros * mean**2


@kernel
def _rescaled(products: Array, length: Array) -> Array:
    out = np.empty(products.shape)
    for i in range(len(length)):
        for j in range(len(length)):
            out[i, j] = products[i, j] * (length[i] * length[j])
    return out
