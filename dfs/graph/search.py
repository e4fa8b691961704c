"""Neighbour search over all row blocks: exact, or in the few k-means cells nearest to each row.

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

from dfs.blocks.exchange import Layout, LocalRows, SparseRows, exchange, visit_pairs
from dfs.blocks.resources import aligned_bounds, current_resources
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Part, call, persist, shared, task
from dfs.kernels.block import sample_rows
from dfs.kernels.cells import (
    CELL_SIZE,
    ROWS_PER_CENTRE,
    Cells,
    Locator,
    Matches,
    Queries,
    Shard,
    build_shard,
    choose_probes,
    fit_centres,
    search_cells,
)
from dfs.kernels.kmeans import nearest_centre, similar_together
from dfs.kernels.neighbors import (
    NO_NEIGHBOR,
    TIE,
    Nearest,
    Points,
    SearchSpec,
    index_dtype,
    search_among,
    search_pair,
)
from dfs.preprocessing.data import PreparedData
from dfs.types import Array

SEARCHES = ("auto", "exact", "approximate")
MOST_ROWS_FOR_EXACT = 20_000
COMPONENTS = 64
LARGEST_REGION = 4
"""Times the mean size. A larger region is split into several."""


@dataclass(frozen=True, eq=False)
class Neighbors:
    """Persisted `Nearest` or `Within` blocks: squared distances between positions in `layout`."""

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

    def recall_of(self, rows: Array, exact: Nearest) -> float:
        """The share of the true neighbours of a few rows that this search found."""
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
    ordered.offer(rows, row_numbers[links.matrix.indices], links.matrix.data.astype(np.float64))
    return ordered


def _distances(nearest: Nearest) -> Array:
    return np.sqrt(nearest.costs, dtype=np.float64)


def _indices(nearest: Nearest) -> Array:
    return nearest.indices.astype(np.int64)


def is_exact(search: str, n_rows: int) -> bool:
    return search == "exact" or (search == "auto" and n_rows <= MOST_ROWS_FOR_EXACT)


def exact_search(data: PreparedData, points: RowBlocks, spec: SearchSpec) -> Neighbors:
    """Read X once if the workers have room for it, and else a few blocks at a time."""
    resources = current_resources()
    # Every worker ends up with a copy of most blocks.
    fits = data.cell_bytes * data.n_rows * data.n_features <= resources.room / resources.workers
    blocks = (points.persist() if fits else points.as_tasks()).parts
    shared_spec = shared(spec) if points.is_lazy else spec

    def search(i: int, j: int) -> Part:
        return call(search_pair, shared_spec, *(blocks[index] for index in sorted({i, j})))

    edges = points.with_parts(visit_pairs(len(blocks), search))
    return Neighbors(edges, Layout.natural(edges), {"search": "exact"})


@dataclass(frozen=True)
class SearchEffort:
    """The recall to aim at, and the most cells that a row may probe to reach it."""

    recall: float
    most_probes: int
    cell_size: int = CELL_SIZE
    measured_rows: int = 512


# A graph's spectrum hardly notices a few missed edges; a caller who asks for neighbours does.
GRAPH_EFFORT = SearchEffort(recall=0.9, most_probes=16)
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
    shards = partition(points, row_bytes, locate, max(effort.cell_size, 4 * spec.k), seed)
    del points
    by_shard = shards.map(attrgetter("cells")).collect()
    cells, cell_bounds = Cells.stack(by_shard), np.cumsum([0, *(len(c.sizes) for c in by_shard)])
    members = shards.map(attrgetter("points"))

    # One half of the sample sets the probes, so that the other half measures the recall fairly.
    positions = sample_rows(shards.n_rows, 2 * effort.measured_rows, seed)
    sample: Points = members.take(positions)
    exact: Nearest = members.reduce(search_among, sample, spec)
    n_probes = _probes_needed(sample[::2], exact[::2], locate, cells, effort)

    probes = members.map(choose_probes, locate, cells, n_probes, spec.k).persist()
    edges = _search(shards, probes, cell_bounds, spec, sample.rows.dtype)
    recall = _recall(edges.take(positions[1::2]), exact[1::2])
    layout = Layout(shards.map(attrgetter("row_numbers")).persist(), shuffled=True)
    facts = {"search": "approximate", "cells": len(cells.sizes), "probes": n_probes}
    return Neighbors(edges, layout, {**facts, "recall": recall})


def _probes_needed(
    sample: Points, exact: Nearest, locate: Locator, cells: Cells, effort: SearchEffort
) -> int:
    most = min(effort.most_probes, len(cells.sizes))
    probes = choose_probes(sample, locate, cells, most, exact.costs.shape[1])
    reached = (cells.cell_of(exact.indices)[:, :, None] == probes[:, None, :]).cumsum(axis=2) > 0
    real = exact.indices != NO_NEIGHBOR
    enough = reached[real].sum(axis=0) >= effort.recall * real.sum()
    return min(most, max(2, int(enough.argmax()) + 1)) if enough.any() else most


def _search(
    shards: RowBlocks, probes: RowBlocks, cell_bounds: Array, spec: SearchSpec, dtype: np.dtype
) -> RowBlocks:
    """Send queries to the shards that hold their probed cells, a few batches at a time."""
    traffic = np.array(probes.map(_queries_by_shard, cell_bounds).collect())
    spans = list(pairwise(cell_bounds.tolist()))
    shared_spec = shared(spec) if shards.is_lazy else spec
    queries = shards.map(_queries, probes).parts
    batches = _batches(traffic, most_rows=np.diff(shards.bounds).max())
    at_once, n = 4 * current_resources().slots, shards.n_rows
    totals: list[Part] = [None] * len(spans)
    for start in range(0, len(batches), at_once):
        matches: dict[int, list[Part]] = {}
        searches = []
        for target, sources in batches[start : start + at_once]:
            sent = [task(_for_cells, queries[source], spans[target]) for source in sources]
            searches.append(
                task(search_cells, shards.parts[target], spans[target][0], sent, shared_spec)
            )
            for index, source in enumerate(sources):
                matches.setdefault(source, []).append(task(getitem, searches[-1], index))
        merged = [
            call(_merged, totals[source], found, shards.spans[source], spec.k, n, dtype)
            for source, found in matches.items()
        ]
        for source, total in zip(matches, persist(merged), strict=True):
            totals[source] = total
    return shards.with_parts(totals)


def _batches(traffic: Array, most_rows: int) -> list[tuple[int, list[int]]]:
    """Target shards, each with source shards whose queries together fit in a task's memory."""
    batches = []
    for target, arriving in enumerate(traffic.T):
        sources, rows = [target], arriving[target]
        for source in np.flatnonzero(arriving).tolist():
            if source == target:
                continue
            if rows + arriving[source] > most_rows:
                batches.append((target, sources))
                sources, rows = [], 0
            sources.append(source)
            rows += arriving[source]
        batches.append((target, sources))
    return batches


def _queries_by_shard(probes: Array, cell_bounds: Array) -> Array:
    targets = np.sort(np.searchsorted(cell_bounds, probes, side="right") - 1, axis=1)
    return np.bincount(targets[np.diff(targets, prepend=-1) > 0], minlength=len(cell_bounds) - 1)


def _queries(shard: Shard, probes: Array) -> Queries:
    return Queries(shard.points, probes)


def _for_cells(queries: Queries, span: tuple[int, int]) -> Queries:
    return queries.to_cells(*span)


def _merged(
    total: Nearest | None,
    matches: list[Matches],
    span: tuple[int, int],
    k: int,
    n: int,
    dtype: np.dtype,
) -> Nearest:
    merged = Nearest.empty(span[1] - span[0], k, TIE) if total is None else total.widened()
    for match in matches:
        merged.absorb(match.positions - span[0], match.found)
    return merged.astype(dtype, index_dtype(n))


def _recall(found: Nearest, exact: Nearest) -> float:
    """By distance, so that any one of several equally near rows counts."""
    real = exact.indices != NO_NEIGHBOR
    reach = np.where(real, exact.costs, 0).max(axis=1, keepdims=True) * (1 + 1e-6)
    return float((found.costs <= reach)[real].mean()) if real.any() else 1.0


def partition(
    points: RowBlocks, row_bytes: float, locate: Locator, cell_size: int, seed: int
) -> RowBlocks:
    """Persisted shards. Regions are fitted here on a sample, and cells where their rows are."""
    n = points.n_rows
    count = max(1, math.isqrt(n // cell_size))
    sample: Points = points.take(sample_rows(n, count * ROWS_PER_CENTRE, seed))
    coordinates = locate(sample[np.flatnonzero(sample.present | ~sample.present.any())].rows)
    centres = similar_together(fit_centres(coordinates, count, [seed]))

    nearest = points.map(_nearest_region, locate, centres).persist()
    sizes = nearest.reduce(_label_counts, len(centres) + 1)
    slices = np.ceil(sizes / (LARGEST_REGION * n / count)).astype(np.int64)
    regions = nearest.map(_split_regions, points.row_numbers(), slices).persist()
    counts = np.array(regions.map(_label_counts, slices.sum()).collect())

    region_bounds = np.cumsum([0, *counts.sum(axis=0)])
    bounds = aligned_bounds(region_bounds, row_bytes, whole_chunks=True)
    bounds = bounds if points.is_lazy else np.array([0, n])
    cuts = np.searchsorted(region_bounds, bounds)
    spans = list(pairwise(cuts))
    traffic = np.stack([counts[:, low:high].any(axis=1) for low, high in spans], axis=1)
    received = exchange(points.map(_with_regions, regions), _in_regions, spans, traffic)
    shards = [
        call(build_shard, pieces, first, locate, cell_size, seed)
        for pieces, first in zip(received, bounds.tolist(), strict=False)
    ]
    return RowBlocks(shards, bounds).persist()


def _nearest_region(points: Points, locate: Locator, centres: Array) -> Array:
    """Absent points get a region of their own, the last."""
    return np.where(points.present, nearest_centre(locate(points.rows), centres), len(centres))


def _label_counts(labels: Array, count: int) -> Array:
    return np.bincount(labels, minlength=count)


def _split_regions(regions: Array, rows: Array, slices: Array) -> Array:
    return ((np.cumsum(slices) - slices)[regions] + rows % slices[regions]).astype(np.int32)


def _with_regions(points: Points, regions: Array) -> tuple[Points, Array]:
    return points, regions


def _in_regions(labelled: tuple[Points, Array], span: tuple[int, int]) -> tuple[Points, Array]:
    points, regions = labelled
    inside = np.flatnonzero((regions >= span[0]) & (regions < span[1]))
    return points[inside], regions[inside]
