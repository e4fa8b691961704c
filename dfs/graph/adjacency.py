"""A graph as the methods see it: weights in row blocks, in the graph's own order of nodes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dfs.blocks.checkpoint import Bundle, digest_of_blocks, resumable
from dfs.blocks.layout import Layout
from dfs.blocks.rows import RowBlocks
from dfs.blocks.settings import gather_limit, work_dir
from dfs.blocks.sizing import block_bounds, blocks_at_once
from dfs.blocks.sparse import LocalRows, SparseRows, transposed
from dfs.errors import InputError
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

    @cached_property
    def identity(self) -> list[str]:
        """What a checkpoint that depends on this graph is keyed on."""
        return [digest_of_blocks(self.weights.in_full()), digest_of_blocks(self.layout.rows)]

    def check_has_edges(self) -> None:
        if self.n_nodes - self.n_isolated < 2:
            raise InputError(
                "The graph has no edges between rows. Use more neighbours or a larger radius."
            )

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

    def normalised(self, row_bytes: int) -> GraphOperator:
        """S = D^-½ · A · D^-½, for products with a matrix that has so many bytes in a row."""
        scale = self.inverse_root_degrees().hold()
        halos = self.weights.halos.counts.sum(axis=1) * row_bytes
        at_once = blocks_at_once(halos) if halos.any() else 0
        return replace(self.operator(scale, scale), _at_once=at_once)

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


def resumable_graph(inputs: Callable[[], Any], build: Callable[[], Adjacency]) -> Adjacency:
    """The symmetric graph that `build` makes, or has made before from the same `inputs`."""
    if work_dir() is None:
        return build()

    def bundled() -> Bundle:
        graph = build()
        order = {"rows": graph.layout.rows, "shuffled": graph.layout.shuffled}
        return {"weights": graph.weights.in_full(), **order, "facts": graph.facts}

    saved = resumable("graph", inputs, bundled)
    layout = Layout(saved["rows"], saved["shuffled"])
    return Adjacency(SparseRows.of(saved["weights"]), layout, True, saved["facts"])


def _row_sums(rows: LocalRows) -> Array:
    return rows.matrix @ np.ones(rows.matrix.shape[1])
