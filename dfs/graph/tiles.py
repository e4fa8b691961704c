"""The similarities among some columns, one square tile at a time."""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations_with_replacement, pairwise

import numpy as np

from dfs.blocks.exchange import visit_pairs
from dfs.blocks.panels import column_panels
from dfs.blocks.rows import RowBlocks, add_up
from dfs.blocks.running import compute
from dfs.blocks.settings import block_bytes
from dfs.blocks.sizing import even_bounds, merged_bounds
from dfs.blocks.tasks import Part, call
from dfs.graph.similarities import Measure
from dfs.kernels.similarity import finished
from dfs.kernels.strongest import Rule, Side, as_similarities, thin_tile
from dfs.moments.scaled import Scaled
from dfs.records import Array, Block


class SimilarityTiles:
    """Tile (i, j) is that of `panels[i]` by `panels[j]`. Together they take one pass at most."""

    def __init__(self, data: Scaled, measure: Measure, columns: Array, side: int) -> None:
        self._measure, self._active = measure, data.survey.active
        self.bounds = even_bounds(len(columns), side)
        self.panels = [columns[start:stop] for start, stop in pairwise(self.bounds)]
        if measure.held is None:
            self._blocks = column_panels(measure.blocks, self.panels, data.cell_bytes)
            if len(self.panels) == 1:  # each block, however few rows it has, costs a whole tile
                (only,), rows = self._blocks, block_bytes() / (len(columns) * data.cell_bytes)
                self._blocks = [only.reblock(merged_bounds(only.bounds, rows))]

    def tile(self, i: int, j: int) -> Part:
        """A fresh array, with 0 for a column that takes no part."""
        left, right = self.panels[i], self.panels[j]
        traits = self._measure.traits[left], self._measure.traits[right]
        idle = ~self._active[left], ~self._active[right]
        return call(finished, self._sums(i, j, traits), self._measure.finish, traits, idle)

    def edges(self, every: Side, rule: Rule) -> tuple[RowBlocks, RowBlocks]:
        """Of the tiles of all columns: the edges that the rule keeps, and histograms to add up."""
        sides = [every[start:stop] for start, stop in pairwise(self.bounds.tolist())]

        def visit(i: int, j: int) -> Part:
            return call(thin_tile, self.tile(i, j), sides[i], sides[j], rule)

        found, histograms = RowBlocks(visit_pairs(len(sides), visit), self.bounds).unzip(2)
        return found.map(as_similarities, len(every.layers), rule.n_layers), histograms

    def all_pairs(self) -> Array:
        """The similarity of each pair of different columns, in this process."""
        pairs = combinations_with_replacement(range(len(self.panels)), 2)
        return np.concatenate(compute([call(_pairs, self.tile(i, j), i == j) for i, j in pairs]))

    def _sums(self, i: int, j: int, traits: tuple[Array, Array]) -> Part:
        measure = self._measure
        if measure.held is not None:
            return measure.held[np.ix_(self.panels[i], self.panels[j])]
        if i == j:
            sums = self._blocks[i].map(_with_itself, measure.sums, traits)
        else:
            sums = self._blocks[i].map(measure.sums, self._blocks[j], *traits)
        # The last step overwrites its input, which must not be what another task keeps.
        return sums.parts[0] if len(sums.parts) == 1 else call(np.copy, add_up(sums.partial_sums()))


def _with_itself(block: Block, sums: Callable[..., Array], traits: tuple[Array, Array]) -> Array:
    return sums(block, block, *traits)


def _pairs(tile: Array, diagonal: bool) -> Array:
    return tile[~np.tri(len(tile), dtype=bool)] if diagonal else tile.ravel()
