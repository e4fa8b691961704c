"""G = ZᵀZ, tile by tile."""

from __future__ import annotations

from itertools import combinations_with_replacement, pairwise
from typing import Any

import numpy as np

from dfs.blocks.panels import column_panels
from dfs.blocks.rows import add_up
from dfs.blocks.running import compute
from dfs.blocks.settings import current_resources
from dfs.blocks.sizing import even_bounds
from dfs.blocks.tasks import Part, call
from dfs.kernels.block import cross, reciprocal
from dfs.kernels.scaling import gram_tile, self_cross
from dfs.moments.scaled import Scaled
from dfs.records import Array

TILE_COLUMNS = 2048


class GramTiles:
    """G among some `columns`. Tile (i, j) is that of `panels[i]` by `panels[j]`."""

    def __init__(self, data: Scaled, columns: Array) -> None:
        self._data, self._offset = data, data.offset
        self.bounds = even_bounds(len(columns), TILE_COLUMNS)
        self.panels = [columns[start:stop] for start, stop in pairwise(self.bounds)]
        if data.gram is None:
            self._blocks = column_panels(data.blocks, self.panels, data.cell_bytes)

    def tile(self, i: int, j: int) -> Part:
        left, right = self.panels[i], self.panels[j]
        if self._data.gram is not None:
            return self._data.gram[np.ix_(left, right)]
        blocks = self._blocks
        products = blocks[i].map(self_cross) if i == j else blocks[i].map(cross, blocks[j])
        total = products.parts[0] if len(products.parts) == 1 else add_up(products.partial_sums())
        return call(gram_tile, total, self._offset[left], self._offset[right], self._data.n_rows)


def gram_among(data: Scaled, columns: Array, dtype: Any = np.float64) -> Array:
    """The dense G of some columns, in this process."""
    if data.gram is not None:
        return data.gram[np.ix_(columns, columns)].astype(dtype, copy=False)
    tiles, gram = GramTiles(data, columns), np.empty((len(columns), len(columns)), dtype)
    places = [slice(*span) for span in pairwise(tiles.bounds)]
    pairs = list(combinations_with_replacement(range(len(places)), 2))
    resources = current_resources()
    at_once = resources.workers * resources.threads
    for start in range(0, len(pairs), at_once):
        some = pairs[start : start + at_once]
        for (i, j), tile in zip(some, compute([tiles.tile(*pair) for pair in some]), strict=True):
            gram[places[i], places[j]] = tile
            gram[places[j], places[i]] = tile.T
    return gram


def correlation_among(data: Scaled, columns: Array, dtype: Any = np.float64) -> Array:
    """Pearson's r between some columns. It is 0 for a column that takes no part."""
    inverse = reciprocal(np.sqrt(data.squared_lengths[columns]))
    matrix = gram_among(data, columns, dtype)
    matrix *= inverse[:, None]
    matrix *= inverse
    np.fill_diagonal(matrix, inverse > 0)
    return np.clip(matrix, -1, 1, out=matrix)
