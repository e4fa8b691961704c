"""Convert between the graph of all rows and that of the rows which a fit keeps."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from dfs.blocks.exchange import Layout, LocalRows, SparseRows
from dfs.blocks.mask import RowMask
from dfs.blocks.resources import even_bounds
from dfs.blocks.rows import RowBlocks
from dfs.graph.graph import Adjacency, AnyGraph
from dfs.graph.landmarks import LandmarkGraph
from dfs.kernels.block import only_entries
from dfs.preprocessing.repairs import DroppedRows
from dfs.types import Array, Block


def without_dropped(graph: AnyGraph, dropped: DroppedRows) -> AnyGraph:
    """Return the graph among the kept rows, which are renumbered."""
    if isinstance(graph, LandmarkGraph):
        return LandmarkGraph.of(dropped.kept.take(graph.links), graph.facts)
    rows = graph.layout.arrange(dropped.kept.ranks)
    staying = RowMask.of(rows.map(np.greater_equal, 0))
    positions = graph.weights.with_halo(staying.ranks.persist())
    weights = staying.take(graph.weights.blocks.map(_renumbered, positions, staying.count))
    layout = replace(graph.layout, rows=staying.take(rows).persist())
    return replace(graph, weights=SparseRows.of(weights), layout=layout)


def with_dropped(graph: AnyGraph, dropped: DroppedRows) -> AnyGraph:
    """Return the same edges among all rows. Those that were dropped have none."""
    facts, n = {**graph.facts, "duplicate_rows": len(dropped)}, dropped.n_rows
    if isinstance(graph, LandmarkGraph):
        no_links = sparse.csr_array((1, graph.n_landmarks), dtype=graph.dtype)
        return LandmarkGraph.of(dropped.kept.spread(graph.links, no_links), facts)
    rows, added = graph.layout.arrange(dropped.kept.numbers), (~dropped.kept).numbers
    added = added.reblock(even_bounds(added.n_rows, rows.most_rows * n // graph.n_nodes))
    weights = graph.weights.in_full().map(_widened, n)
    no_edges = added.map(_no_edges, n, graph.dtype)
    bounds = np.append(rows.bounds, graph.n_nodes + added.bounds[1:])
    weights = RowBlocks([*weights.parts, *no_edges.parts], bounds)
    rows = RowBlocks([*rows.parts, *added.parts], bounds)
    if not graph.layout.rows.is_lazy:
        weights, rows = RowBlocks.of(weights.gather()), RowBlocks.of(rows.gather())
    return Adjacency(SparseRows.of(weights), Layout(rows.persist(), True), graph.symmetric, facts)


def _renumbered(rows: LocalRows, positions: Array, n: int) -> Block:
    """Renumber the columns, dropping the edges to a position of −1."""
    edges = only_entries(rows.matrix, positions[rows.matrix.indices] >= 0)
    entries = edges.data, positions[edges.indices], edges.indptr
    return sparse.csr_array(entries, shape=(edges.shape[0], n)).sorted_indices()


def _widened(block: Block, n: int) -> Block:
    return sparse.csr_array((block.data, block.indices, block.indptr), shape=(block.shape[0], n))


def _no_edges(rows: Array, n: int, dtype: np.dtype) -> Block:
    return sparse.csr_array((len(rows), n), dtype=dtype)
