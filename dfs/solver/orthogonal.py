"""Orthonormal columns for a tall matrix, from one small reduction."""

import numpy as np

from dfs.kernels.block import times
from dfs.records import Array, T


def inner(left: Array, right: Array) -> Array:
    """leftᵀ · right in float64, whatever the blocks' precision."""
    return left.T.astype(np.float64, copy=False) @ right.astype(np.float64, copy=False)


def inverse_root(gram: Array) -> Array:
    values, vectors = np.linalg.eigh(gram)
    floor = max(values[-1] * np.finfo(float).eps, np.finfo(float).tiny)
    return (vectors / np.sqrt(np.maximum(values, floor))) @ vectors.T


def polar(matrix: T, against: T, *, any_basis: bool = False) -> T:
    """M · (MᵀM)^-½, once M's part along the vector `against` is gone: the nearest orthonormal one.

    Where `any_basis` of the span will do, columns are equalised first, which is more accurate.
    """
    gram, overlap, length = matrix.reduce(_products, against)
    along = overlap / length if length else overlap
    gram = gram - np.outer(along, overlap)
    scale = np.ones(len(gram))
    if any_basis:
        scale /= np.sqrt(np.maximum(np.diag(gram), np.finfo(float).tiny))
    rotation = scale[:, None] * inverse_root(gram * scale * scale[:, None])
    return matrix.map(_deflated, against, along, rotation).hold()


def _products(matrix: Array, against: Array) -> tuple[Array, Array, float]:
    wide = matrix.astype(np.float64, copy=False)
    return inner(wide, wide), inner(against, wide), float(inner(against, against))


def _deflated(matrix: Array, against: Array, along: Array, rotation: Array) -> Array:
    return times(matrix - np.outer(against, along), rotation).astype(matrix.dtype, copy=False)
