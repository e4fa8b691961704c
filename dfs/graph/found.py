"""What a neighbour search returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from dfs.blocks.layout import Layout
from dfs.blocks.rows import RowBlocks
from dfs.blocks.sparse import LocalRows, SparseRows
from dfs.kernels.edges import NOBODY, Nearest
from dfs.records import Array


@dataclass(frozen=True, eq=False)
class Found:
    """Held blocks of `Nearest` or `Within`: squared distances, between positions in `layout`."""

    edges: RowBlocks
    layout: Layout
    facts: dict[str, Any]

    def in_row_order(self) -> tuple[RowBlocks, RowBlocks]:
        """The distances to each row's neighbours, and their row numbers, nearest first."""
        nearest = self.edges
        if self.layout.shuffled:
            links = SparseRows.of(nearest.map(Nearest.to_csr, nearest.n_rows))
            nearest = nearest.map(_renumbered, links.blocks, links.with_halo(self.layout.rows))
        nearest = self.layout.restore(nearest)
        return nearest.map(_distances), nearest.map(_indices)

    def recall_of(self, rows: Array, truth: Nearest) -> float:
        """The share of the true neighbours of a few rows that this search found."""
        positions = self.layout.positions_of(np.concatenate([rows, truth.indices.ravel()]))
        asked, true = positions[: len(rows)], positions[len(rows) :].reshape(truth.indices.shape)
        order = np.argsort(asked)
        found = self.edges.take(asked[order]).indices
        hits = (true[order][:, :, None] == found[:, None, :]).any(axis=2)
        real = truth.indices[order] != NOBODY
        return float(hits[real].mean()) if real.any() else 1.0


def _renumbered(nearest: Nearest, links: LocalRows, row_numbers: Array) -> Nearest:
    rows = np.nonzero(nearest.indices != NOBODY)[0]
    ordered = Nearest.empty(len(nearest.costs), nearest.costs.shape[1], nearest.tolerance)
    ordered.offer(rows, row_numbers[links.matrix.indices], links.matrix.data.astype(np.float64))
    return ordered


def _distances(nearest: Nearest) -> Array:
    return np.sqrt(nearest.costs, dtype=np.float64)


def _indices(nearest: Nearest) -> Array:
    return nearest.indices.astype(np.int64)
