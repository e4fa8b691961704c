"""The order in which a graph keeps its nodes, and moving rows into and out of that order."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dfs.blocks.exchange import exchange
from dfs.blocks.routes import Lookup
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import call
from dfs.kernels.block import stack_rows, take_rows
from dfs.records import Array, Block


@dataclass(frozen=True, eq=False)
class Layout:
    """`rows` tells which row of X stands at each position.

    An approximate search leaves the rows in the order of their cells. Neighbours then mostly share
    a block, so that a product with the graph sends few rows between workers.
    """

    rows: RowBlocks
    shuffled: bool

    @classmethod
    def natural(cls, blocks: RowBlocks) -> Layout:
        return cls(blocks.row_numbers(), shuffled=False)

    def gathered(self) -> Layout:
        rows = self.rows.gather() if self.shuffled else np.arange(self.rows.n_rows)
        return Layout(RowBlocks.of(rows), self.shuffled)

    def beside(self, values: RowBlocks) -> RowBlocks:
        """Rows in X's order, in these blocks and in the same place."""
        if not self.rows.is_lazy:
            return RowBlocks.of(values.gather())
        if not values.is_lazy:
            return RowBlocks.spread(values.gather(), self.rows.bounds)
        return values.reblock(self.rows.bounds)

    def arrange(self, values: RowBlocks) -> RowBlocks:
        """Rows in X's order, put in this order and held in these blocks."""
        values = self.beside(values)
        return (Lookup(self.rows).fetch(values) if self.shuffled else values).hold()

    def restore(self, values: RowBlocks) -> RowBlocks:
        """Rows in this order, put back in X's."""
        if not self.shuffled:
            return values
        inboxes = exchange(values.map(_labelled, self.rows), _within, self.rows.spans)
        return self.rows.with_parts([call(_sorted, pieces) for pieces in inboxes]).hold()

    def restore_square(self, matrix: Block) -> Block:
        """A gathered CSR matrix between positions, as one between rows."""
        if not self.shuffled:
            return matrix
        positions = np.argsort(self.rows.gather())
        return matrix[positions][:, positions].sorted_indices()

    def positions_of(self, rows: Array) -> Array:
        """Where a few rows stand."""
        return self.rows.reduce(_positions, self.rows.row_numbers(), rows)


def _positions(here: Array, positions: Array, rows: Array) -> Array:
    order = np.argsort(here)
    nearest = order[np.searchsorted(here, rows, sorter=order) % len(here)]
    return np.where(here[nearest] == rows, positions[nearest], 0)


def _labelled(block: Block, rows: Array) -> tuple[Block, Array]:
    return block, rows


def _within(labelled: tuple[Block, Array], span: tuple[int, int]) -> tuple[Block, Array]:
    block, rows = labelled
    going = np.flatnonzero((rows >= span[0]) & (rows < span[1]))
    return take_rows(block, going), rows[going]


def _sorted(pieces: list[tuple[Block, Array]]) -> Block:
    blocks, rows = zip(*pieces, strict=True)
    return take_rows(stack_rows(blocks), np.argsort(np.concatenate(rows)))
