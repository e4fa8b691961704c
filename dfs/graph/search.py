"""The approximate neighbour search, which looks in the few k-means cells nearest to each row.

How many cells is settled by measurement. The true neighbours of a sample of rows are found first,
and the search probes as many cells as it takes to reach them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter, getitem
from typing import Any

import numpy as np

from dfs.blocks.exchange import Layout, LocalRows, SparseRows, all_to_all, rows_within
from dfs.blocks.resources import aligned_bounds, blocks_at_once, current_resources
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import call, compute, persist, shared, task
from dfs.kernels.block import sample_rows
from dfs.kernels.cells import (
    CELL_SIZE,
    ROWS_PER_CENTRE,
    Cells,
    Locator,
    Probes,
    Queries,
    Shard,
    build_shard,
    fit_centres,
    probe_ranks,
    search_for_others,
    search_own_rows,
)
from dfs.kernels.kmeans import nearest_centre
from dfs.kernels.neighbors import NO_NEIGHBOR, Nearest, Points, SearchSpec, Within, search_among
from dfs.types import Array

SEARCHES = ("auto", "exact", "approximate")
COMPONENTS = 64
LEAST_ROW_BYTES = 256
"""The least size to assume for a row, since a shard becomes a graph block with all its edges."""
LARGEST_REGION = 4
"""A region of more than this many times the mean size is split."""


@dataclass(frozen=True, eq=False)
class Neighbors:
    """Persisted `Nearest` or `Within` blocks: squared distances between positions in `layout`."""

    edges: RowBlocks
    layout: Layout
    facts: dict[str, Any]

    def in_row_order(self) -> tuple[RowBlocks, RowBlocks]:
        """Return the distances to each row's neighbours, and their row numbers, nearest first."""
        nearest = self.edges
        if self.layout.shuffled:
            links = SparseRows.of(nearest.map(Nearest.to_csr, nearest.n_rows))
            nearest = nearest.map(_renumbered, links.blocks, links.with_halo(self.layout.rows))
        nearest = self.layout.restore(nearest).map(Nearest.widened)
        return nearest.map(attrgetter("costs")).map(np.sqrt), nearest.map(attrgetter("indices"))

    def recall_of(self, rows: Array, exact: Nearest) -> float:
        """Return the share of the true neighbours of a few rows that this search found."""
        positions = self.layout.positions_of(np.concatenate([rows, exact.indices.ravel()]))
        queried, true = positions[: len(rows)], positions[len(rows) :].reshape(exact.indices.shape)
        order = np.argsort(queried)
        found = self.edges.take(queried[order]).indices
        hits = (true[order][:, :, None] == found[:, None, :]).any(axis=2)
        real = exact.indices[order] != NO_NEIGHBOR
        return float(hits[real].mean()) if real.any() else 1.0


def _renumbered(nearest: Nearest, links: LocalRows, row_numbers: Array) -> Nearest:
    rows = np.nonzero(nearest.indices != NO_NEIGHBOR)[0]
    ordered = Nearest.empty(len(nearest.costs), nearest.costs.shape[1], nearest.tolerance)
    ordered.insert(rows, row_numbers[links.matrix.indices], links.matrix.data.astype(np.float64))
    return ordered


@dataclass(frozen=True)
class SearchEffort:
    """The recall to aim at, and the most cells that a row may probe to reach it."""

    recall: float
    most_probes: int
    cell_size: int = CELL_SIZE
    measured_rows: int = 512


# A graph's spectrum hardly notices a few missed edges; a caller who asks for neighbours does.
GRAPH_EFFORT = SearchEffort(recall=0.93, most_probes=96)
# Columns lose far more of their edges to the projection than to the cells.
COLUMNS_EFFORT = SearchEffort(recall=0.9, most_probes=16)
# Products of whole rows are costly, and smaller cells reach the same recall with fewer of them.
NEIGHBORS_EFFORT = SearchEffort(recall=0.97, most_probes=144, cell_size=128, measured_rows=256)


def approximate_search(
    points: RowBlocks,
    row_bytes: float,
    spec: SearchSpec,
    locate: Locator,
    effort: SearchEffort,
    seed: int,
) -> Neighbors:
    cell_size = max(effort.cell_size, 4 * spec.k)
    shards = partition(points, max(row_bytes, LEAST_ROW_BYTES), locate, cell_size, seed)
    del points
    members, by_shard = shards.map(attrgetter("points")), shards.map(attrgetter("cells"))
    cell_bounds = np.cumsum([0, *by_shard.map(len).collect()])
    (cells,) = persist([call(Cells.stack, by_shard.as_tasks().parts)])

    positions = sample_rows(shards.n_rows, effort.measured_rows, seed)
    sample: Points = members.take(positions)
    exact: Nearest = members.reduce(search_among, sample, spec)
    (n_probes,) = compute([call(_probes_needed, sample, exact, locate, cells, effort)])

    spans = shards.with_parts(list(pairwise(cell_bounds.tolist())))
    searched = shards.map(search_own_rows, spans, locate, cells, n_probes, spec).persist()
    edges = _search_other_shards(shards, searched, cell_bounds, spec, row_bytes)
    recall = _recall(edges.take(positions), exact)
    layout = Layout(shards.map(attrgetter("row_numbers")).persist(), shuffled=True)
    facts = {"search": "approximate", "cells": int(cell_bounds[-1]), "probes": n_probes}
    return Neighbors(edges, layout, {**facts, "recall": recall})


def _probes_needed(
    sample: Points, exact: Nearest, locate: Locator, cells: Cells, effort: SearchEffort
) -> int:
    """Return how many cells to probe. Duplicates are ignored, since a row always finds some."""
    most = min(effort.most_probes, len(cells))
    ranks = probe_ranks(sample, exact.indices, locate, cells, most)
    ranks = ranks[(exact.indices != NO_NEIGHBOR) & (exact.costs > 0)]
    needed = np.quantile(ranks, effort.recall, method="inverted_cdf") if len(ranks) else 0
    return min(most, max(2, int(needed)))


def _search_other_shards(
    shards: RowBlocks, searched: RowBlocks, cell_bounds: Array, spec: SearchSpec, row_bytes: float
) -> RowBlocks:
    """Send rows to the cells that they probe, a few batches at a time, and merge their matches."""
    spans = list(pairwise(cell_bounds.tolist()))
    traffic = np.array(searched.map(_queries_by_shard, cell_bounds).collect())
    shared_spec = shared(spec) if shards.is_lazy else spec
    sources = list(zip(shards.parts, searched.parts, strict=True))
    parts = searched.map(getitem, 0).parts

    # One task takes about a block's bytes of queries, with their probes and limits.
    batch_rows = shards.most_rows * max(1, LEAST_ROW_BYTES / (max(row_bytes, 64) + 48))
    all_targets, senders = _batches(traffic, batch_rows)
    room = blocks_at_once(np.array(shards.most_rows * max(row_bytes, LEAST_ROW_BYTES)))
    at_once = min(max(room, 4 * current_resources().slots), len(spans))
    for start in range(0, len(all_targets), at_once):
        targets, sent = all_targets[start : start + at_once], senders[start : start + at_once]
        queries = all_to_all(_queries, sources, [spans[j] for j in targets], sent.T)
        searches = [
            (task(_search_for, shards.parts[j], np.flatnonzero(by), batch, shared_spec),)
            for j, by, batch in zip(targets, sent, queries, strict=True)
        ]
        matches = all_to_all(getitem, searches, range(len(spans)), sent)
        parts = persist(
            [
                call(_merged, total, found, first) if found else total
                for total, found, first in zip(parts, matches, shards.bounds, strict=False)
            ]
        )
    return shards.with_parts(persist(parts))


def _batches(traffic: Array, most_rows: float) -> tuple[list[int], Array]:
    """Return target shards, each with a mask of sources whose queries fit in a task's memory.

    Each target takes its sources from the next one on, so any run of batches loads them evenly.
    """
    count = len(traffic)
    batches: dict[tuple[int, int], Array] = {}
    for target in range(count):
        turn, rows = 0, 0
        for source in np.roll(np.arange(count), -target)[1:]:
            if arriving := traffic[source, target]:
                if rows and rows + arriving > most_rows:
                    turn, rows = turn + 1, 0
                batches.setdefault((turn, target), np.zeros(count, bool))[source] = True
                rows += arriving
    order = sorted(batches)
    return [target for _, target in order], np.array([batches[key] for key in order])


def _queries_by_shard(searched: tuple[Nearest, Probes], cell_bounds: Array) -> Array:
    found, probes = searched
    by_shard = (probes.to_cells(*span) for span in pairwise(cell_bounds))
    return np.array([len(some.distinct_rows(len(found.costs))) for some in by_shard])


def _queries(shard: Shard, searched: tuple[Nearest, Probes], span: tuple[int, int]) -> Queries:
    found, probes = searched
    return Queries.among(shard.points, found.costs[:, -1], probes.to_cells(*span))


def _search_for(
    shard: Shard, senders: Array, batch: list[Queries], spec: SearchSpec
) -> dict[int, Within]:
    return dict(zip(senders.tolist(), search_for_others(shard, batch, spec), strict=True))


def _merged(total: Nearest, matches: list[Within], first: int) -> Nearest:
    merged = total.widened()
    for match in matches:
        rows, others = match.rows.astype(np.int64) - first, match.indices.astype(np.int64)
        merged.insert(rows, others, match.costs.astype(np.float64))
    return merged.astype(total.costs.dtype, total.indices.dtype)


def _recall(found: Nearest, exact: Nearest) -> float:
    """Return the recall by distance, so that any one of several equally near rows counts."""
    real = exact.indices != NO_NEIGHBOR
    limit = np.where(real, exact.costs, 0).max(axis=1, keepdims=True) * (1 + 1e-6)
    return float((found.costs <= limit)[real].mean()) if real.any() else 1.0


def region_count(n_rows: int, cell_size: int) -> int:
    return max(1, math.isqrt(n_rows // cell_size))


def partition(
    points: RowBlocks, row_bytes: float, locate: Locator, cell_size: int, seed: int
) -> RowBlocks:
    """Sort the points into persisted shards. Regions are fitted on a sample, cells in the tasks."""
    n = points.n_rows
    count = region_count(n, cell_size)
    sample: Points = points.take(sample_rows(n, count * ROWS_PER_CENTRE, seed))
    coordinates = locate(sample[np.flatnonzero(sample.present | ~sample.present.any())].rows)
    centres = fit_centres(coordinates, count, [seed])

    nearest = points.map(_nearest_region, locate, centres).persist()
    sizes = nearest.reduce(np.bincount, None, len(centres) + 1)
    slices = np.ceil(sizes / (LARGEST_REGION * n / count)).astype(np.int64)
    regions = nearest.map(_split_regions, points.row_numbers(), slices).persist()
    counts = np.array(regions.map(np.bincount, None, slices.sum()).collect())

    region_bounds = np.cumsum([0, *counts.sum(axis=0)])
    bounds = aligned_bounds(region_bounds, row_bytes, whole_chunks=True)
    bounds = bounds if points.is_lazy else np.array([0, n])
    cuts = np.searchsorted(region_bounds, bounds)
    spans = list(pairwise(cuts))
    traffic = np.stack([counts[:, low:high].any(axis=1) for low, high in spans], axis=1)
    sources = list(zip(points.parts, regions.parts, strict=True))
    received = all_to_all(rows_within, sources, spans, traffic)
    shards = [
        call(build_shard, pieces, first, locate, cell_size, seed)
        for pieces, first in zip(received, bounds.tolist(), strict=False)
    ]
    return RowBlocks(shards, bounds).persist()


def _nearest_region(points: Points, locate: Locator, centres: Array) -> Array:
    """Return each point's region. Absent points get a region of their own, the last."""
    return np.where(points.present, nearest_centre(locate(points.rows), centres), len(centres))


def _split_regions(regions: Array, rows: Array, slices: Array) -> Array:
    return ((np.cumsum(slices) - slices)[regions] + rows % slices[regions]).astype(np.int32)
