"""G = ZᵀZ among some columns, tile by tile, and its leading eigenvectors."""

from __future__ import annotations

import math
from itertools import combinations_with_replacement, pairwise
from operator import getitem
from typing import Any

import numpy as np
from scipy import linalg

from dfs.blocks.resources import Resources, current_resources, even_bounds, merged_bounds
from dfs.blocks.tasks import call, compute
from dfs.kernels.block import gram_tile, panel_cross, reciprocal, take_columns
from dfs.preprocessing.data import PreparedData
from dfs.types import Array

TILE_COLUMNS = 2048
STRIPE_ROWS = 512
"""Of a tile, fetched at once: on its way here, a value is in memory several times."""

SKETCH_PASSES = 3
SKETCH_SPARE = 8
WIDEST_FULL_EIGENPROBLEM = 1024
ROUNDS_ON_HELD_GRAM = 12


def gram_among(data: PreparedData, columns: Array, dtype: Any = np.float64) -> Array:
    """The dense G of some columns, in this process. A few tiles of it may each take a pass."""
    if data.gram is not None:
        return data.gram[np.ix_(columns, columns)].astype(dtype, copy=False)
    resources, row_bytes = current_resources(), len(columns) * data.cell_bytes
    side = gathered_tile_columns(resources, data.itemsize)
    places = [slice(*span) for span in pairwise(even_bounds(len(columns), side))]
    narrow = data.blocks.map(take_columns, columns)
    narrow = narrow.reblock(merged_bounds(narrow.bounds, resources.block_bytes / row_bytes))
    if len(places) > 1 and data.n_rows * row_bytes <= resources.room / 2:
        narrow = narrow.persist()
    gram, offset = np.empty((len(columns), len(columns)), dtype), data.offset[columns]
    for left, right in combinations_with_replacement(places, 2):
        products = narrow.map(panel_cross, left, right).total()
        for span in pairwise(even_bounds(left.stop - left.start, STRIPE_ROWS)):
            stripe = slice(*span)
            (fetched,) = compute([call(getitem, products, stripe)])
            offsets = offset[left][stripe], offset[right]
            gram[left, right][stripe] = gram_tile(fetched, *offsets, data.n_rows)
        del products
        if left != right:
            gram[right, left] = gram[left, right].T
    return gram


def gathered_tile_columns(resources: Resources, itemsize: int) -> int:
    """A task's sum of products may take the memory of two blocks."""
    return max(TILE_COLUMNS // 2, min(math.isqrt(2 * resources.block_bytes // itemsize), 4096))


def correlation_among(data: PreparedData, columns: Array, dtype: Any = np.float64) -> Array:
    """Pearson's r between some columns. It is 0 for a column that takes no part."""
    inverse = reciprocal(np.sqrt(data.squared_lengths[columns]))
    matrix = gram_among(data, columns, dtype)
    matrix *= inverse[:, None]
    matrix *= inverse
    np.fill_diagonal(matrix, inverse > 0)
    return np.clip(matrix, -1, 1, out=matrix)


def principal_components(data: PreparedData, count: int, seed: int) -> tuple[Array, Array]:
    """G's leading eigenvectors and eigenvalues; from a randomised sketch unless G is small."""
    width = data.n_features
    if data.gram is not None and width <= WIDEST_FULL_EIGENPROBLEM:
        values, vectors = linalg.eigh(data.gram, subset_by_index=(width - count, width - 1))
        return vectors, np.maximum(values, 0)
    image = np.random.default_rng(seed).standard_normal((width, count + SKETCH_SPARE), np.float32)
    for _ in range(SKETCH_PASSES if data.gram is None else ROUNDS_ON_HELD_GRAM):
        image = data.gram_times(linalg.qr(image, mode="economic")[0]).astype(np.float32)
    vectors, values, _ = linalg.svd(image, full_matrices=False)
    return np.ascontiguousarray(vectors[:, :count]), values[:count]
