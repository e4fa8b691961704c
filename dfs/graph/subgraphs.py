"""Between the graph of all rows, and that of the rows which a fit keeps."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from dfs.blocks.exchange import Layout, SparseRows
from dfs.blocks.resources import even_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import call, lazy
from dfs.graph.graph import Adjacency, AnyGraph
from dfs.graph.landmarks import LandmarkGraph
from dfs.kernels.block import take_columns
from dfs.preprocessing.dirty_rows import DroppedRows
from dfs.types import Array, Block


def without_dropped(graph: AnyGraph, dropped: DroppedRows) -> AnyGraph:
    """The edges among the rows that are kept, which are numbered anew."""
    if isinstance(graph, LandmarkGraph):
        return LandmarkGraph.of(dropped.drop_from(graph.links), graph.facts)
    kept = dropped.kept[graph.layout.rows.gather()]
    positions, missing = np.flatnonzero(kept), np.flatnonzero(~dropped.kept)
    weights = graph.weights.in_full().subset(positions).map(take_columns, positions)
    rows = graph.layout.rows.subset(positions).map(_among_kept, missing).persist()
    return replace(graph, weights=SparseRows.of(weights), layout=replace(graph.layout, rows=rows))


def with_dropped(graph: AnyGraph, dropped: DroppedRows) -> AnyGraph:
    """The same edges among all rows. Those that were dropped have none."""
    missing, n = np.flatnonzero(~dropped.kept), dropped.n_rows
    facts = {**graph.facts, "duplicate_rows": len(dropped.copies)}
    if isinstance(graph, LandmarkGraph):
        return LandmarkGraph.of(_with_empty_rows(graph.links, missing), facts)
    weights = graph.weights.in_full().map(_widened, n)
    rows = graph.layout.rows.map(_among_all, missing - np.arange(len(missing)))
    ends = even_bounds(len(missing), np.diff(rows.bounds).max() * n // graph.n_nodes)[1:]
    added = [lazy(piece) if rows.is_lazy else piece for piece in np.split(missing, ends[:-1])]
    no_edges = [call(_no_edges, piece, n, graph.weights.dtype) for piece in added]
    bounds = np.append(rows.bounds, graph.n_nodes + ends)
    weights = RowBlocks([*weights.parts, *no_edges], bounds)
    rows = RowBlocks([*rows.parts, *added], bounds)
    if not rows.is_lazy:
        weights, rows = RowBlocks.of(weights.gather()), RowBlocks.of(rows.gather())
    return Adjacency(SparseRows.of(weights), Layout(rows.persist(), True), graph.symmetric, facts)


def _with_empty_rows(blocks: RowBlocks, missing: Array) -> RowBlocks:
    places = missing - np.arange(len(missing))
    cuts = np.append(0, np.searchsorted(places, blocks.bounds[1:], side="right"))
    parts = [
        call(_insert_empty_rows, part, places[low:high] - start)
        for part, start, low, high in zip(blocks.parts, blocks.bounds, cuts, cuts[1:], strict=False)
    ]
    return RowBlocks(parts, blocks.bounds + cuts)


def _insert_empty_rows(block: Block, places: Array) -> Block:
    indptr = np.insert(block.indptr, places, block.indptr[places])
    return sparse.csr_array((block.data, block.indices, indptr), (len(indptr) - 1, block.shape[1]))


def _among_kept(rows: Array, missing: Array) -> Array:
    return rows - np.searchsorted(missing, rows)


def _among_all(rows: Array, kept_before_missing: Array) -> Array:
    return rows + np.searchsorted(kept_before_missing, rows, side="right")


def _widened(block: Block, n: int) -> Block:
    return sparse.csr_array((block.data, block.indices, block.indptr), shape=(block.shape[0], n))


def _no_edges(rows: Array, n: int, dtype: np.dtype) -> Block:
    return sparse.csr_array((len(rows), n), dtype=dtype)
