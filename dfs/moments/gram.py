"""G = ZᵀZ among some columns, tile by tile."""

from __future__ import annotations

import math
from itertools import combinations_with_replacement, pairwise
from operator import getitem
from typing import Any

import numpy as np

from dfs.blocks.running import compute
from dfs.blocks.settings import Resources, current_resources
from dfs.blocks.sizing import even_bounds, merged_bounds
from dfs.blocks.tasks import call
from dfs.kernels.block import reciprocal, take_columns
from dfs.kernels.scaling import gram_tile, panel_cross
from dfs.moments.scaled import Scaled
from dfs.records import Array

TILE_COLUMNS = 2048
STRIPE_ROWS = 512
"""Of a tile, fetched at once: on its way here, a value is in memory several times."""


def gram_among(data: Scaled, columns: Array, dtype: Any = np.float64) -> Array:
    """The dense G of some columns, in this process. A few tiles of it may each take a pass."""
    if data.gram is not None:
        return data.gram[np.ix_(columns, columns)].astype(dtype, copy=False)
    resources, row_bytes = current_resources(), len(columns) * data.cell_bytes
    side = gathered_tile_columns(resources, data.itemsize)
    places = [slice(*span) for span in pairwise(even_bounds(len(columns), side))]
    narrow = data.blocks.map(take_columns, columns)
    narrow = narrow.reblock(merged_bounds(narrow.bounds, resources.block_bytes / row_bytes))
    if len(places) > 1 and data.n_rows * row_bytes <= resources.room / 2:
        narrow = narrow.hold()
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


def correlation_among(data: Scaled, columns: Array, dtype: Any = np.float64) -> Array:
    """Pearson's r between some columns. It is 0 for a column that takes no part."""
    inverse = reciprocal(np.sqrt(data.squared_lengths[columns]))
    matrix = gram_among(data, columns, dtype)
    matrix *= inverse[:, None]
    matrix *= inverse
    np.fill_diagonal(matrix, inverse > 0)
    return np.clip(matrix, -1, 1, out=matrix)
