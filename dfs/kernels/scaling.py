"""Products with a scaled, centred block.

A dense block is centred outright. A CSR block cannot be, so its mean enters each product as a
rank-one correction, the `offset`.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dfs.kernels.block import cross, standardise, times
from dfs.records import Array, Block, Payload


@dataclass(frozen=True)
class Scaling(Payload):
    """Z = (block − mean) · factor."""

    mean: Array
    factor: Array

    def offset(self, block: Block) -> Array:
        """What is still to be subtracted from each row after `apply`."""
        return self.mean * self.factor * sparse.issparse(block)

    def apply(self, block: Block) -> Block:
        return standardise(block, self.mean, self.factor)


def scaled(block: Block, scaling: Scaling) -> Block:
    return scaling.apply(block)


def scaled_times(block: Block, scaling: Scaling, matrix: Array) -> Array:
    """Z · matrix."""
    return _times(scaling.apply(block), scaling.offset(block), matrix)


def scaled_cross(block: Block, scaling: Scaling, vectors: Array) -> Array:
    """Zᵀ · vectors."""
    return _cross(scaling.apply(block), scaling.offset(block), vectors)


def scaled_gram_times(block: Block, scaling: Scaling, matrix: Array) -> Array:
    """ZᵀZ · matrix."""
    rows, offset = scaling.apply(block), scaling.offset(block)
    return _cross(rows, offset, _times(rows, offset, matrix))


def project(block: Block, scaling: Scaling, basis: Array) -> Array:
    return scaled_times(block, scaling, basis).astype(np.float32, copy=False)


def self_cross(block: Block) -> Array:
    """blockᵀ · block, for which BLAS does half the work of a general product."""
    return cross(block, block)


def panel_cross(block: Block, left: slice, right: slice) -> Array:
    """The products of one run of columns with another."""
    return self_cross(block[:, left]) if left == right else cross(block[:, left], block[:, right])


def gram_tile(products: Array, left_offset: Array, right_offset: Array, n_rows: int) -> Array:
    """Centre the products of two panels of columns, summed over all rows."""
    if left_offset.any() and right_offset.any():
        centred = np.outer(-n_rows * left_offset, right_offset)
        centred += products
        return centred
    return products


def _times(rows: Block, offset: Array, matrix: Array) -> Array:
    product = times(rows, matrix)
    return product - offset @ matrix if offset.any() else product


def _cross(rows: Block, offset: Array, vectors: Array) -> Array:
    product = cross(rows, vectors).astype(np.float64, copy=False)
    return product - np.outer(offset, vectors.sum(axis=0)) if offset.any() else product
