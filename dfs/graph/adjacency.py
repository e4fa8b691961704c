"""A graph as the methods see it: weights in row blocks, in the graph's own order of nodes."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dfs.blocks.layout import Layout
from dfs.blocks.rows import RowBlocks
from dfs.blocks.settings import gather_limit
from dfs.blocks.sizing import block_bounds
from dfs.blocks.sparse import LocalRows, SparseRows, transposed
from dfs.graph.operator import GraphOperator
from dfs.kernels.block import reciprocal
from dfs.records import Array


@dataclass(frozen=True, eq=False)
class Adjacency:
    weights: SparseRows
    layout: Layout
    symmetric: bool
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def n_nodes(self) -> int:
        return self.weights.blocks.n_rows

    @cached_property
    def degrees(self) -> RowBlocks:
        return self.weights.blocks.map(_row_sums).hold()

    @cached_property
    def n_isolated(self) -> int:
        return self.n_nodes - int(self.degrees.reduce(np.count_nonzero))

    def summary(self) -> dict[str, Any]:
        sizes = {"nodes": self.n_nodes, "weights": self.weights.nnz, "isolated": self.n_isolated}
        return {**sizes, **self.facts}

    def operator(
        self, left: RowBlocks | None = None, right: RowBlocks | None = None, shift: float = 0.0
    ) -> GraphOperator:
        """shift · I + diag(left) · A · diag(right)."""
        ones = self.degrees.map(np.ones_like)
        extended = self.weights.with_halo((right or ones).hold()).hold()
        return GraphOperator(self.weights, self.layout, (left or ones).hold(), extended, shift)

    def inverse_root_degrees(self) -> RowBlocks:
        return self.degrees.map(np.sqrt).map(reciprocal)

    def normalised(self) -> GraphOperator:
        """S = D^-½ · A · D^-½."""
        scale = self.inverse_root_degrees().hold()
        return self.operator(scale, scale)

    def reversed(self) -> Adjacency:
        if self.symmetric:
            return self
        return replace(self, weights=SparseRows.of(transposed(self.weights.in_full())))

    def placed(self, iterate_bytes: float = 0) -> Adjacency:
        """The graph where it is best iterated on: in this process while it is small."""
        if self.weights.nbytes + iterate_bytes >= gather_limit():
            return self.spread()
        if not self.weights.blocks.is_lazy:
            return self
        whole = RowBlocks.of(self.weights.in_full().gather())
        return replace(self, weights=SparseRows.of(whole), layout=self.layout.gathered())

    def spread(self) -> Adjacency:
        """The graph in blocks on the workers."""
        if self.weights.blocks.is_lazy:
            return self
        bounds = block_bounds(self.n_nodes, self.weights.nbytes / self.n_nodes)
        weights = SparseRows.of(RowBlocks.spread(self.weights.in_full().gather(), bounds))
        rows = RowBlocks.spread(self.layout.rows.gather(), bounds)
        return replace(self, weights=weights, layout=replace(self.layout, rows=rows))


def _row_sums(rows: LocalRows) -> Array:
    return rows.matrix @ np.ones(rows.matrix.shape[1])
