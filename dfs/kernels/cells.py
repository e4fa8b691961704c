"""The two-level k-means partition behind the approximate search, and the search in one shard.

Rows fall into about √(n / CELL_SIZE) regions, and each region into cells. A shard is a run of
regions, with its rows in the order of their cells.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dfs.kernels.block import squared_norms
from dfs.kernels.kmeans import centre_costs, lloyd, nearest_centre
from dfs.kernels.neighbors import Nearest, Points, SearchSpec, TopK, prepare
from dfs.types import Array, ArrayRecord, Block

CELL_SIZE = 256
SHORTLIST = 256
CELLS_CONSIDERED = 16_384
LLOYD_ROUNDS = 6
ROWS_PER_CENTRE = 64

Locator = Callable[[Block], Array]
"""Gives rows the few dense coordinates by which they are sorted into cells."""


@dataclass(frozen=True)
class Cells(ArrayRecord):
    """Each cell's centre and region, and the range of positions that its rows take."""

    centres: Array
    starts: Array
    sizes: Array
    regions: Array

    @classmethod
    def stack(cls, parts: Sequence[Cells]) -> Cells:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def cell_of(self, positions: Array) -> Array:
        return np.searchsorted(self.starts, positions, side="right") - 1

    def shortlists(self, own_cells: Array) -> Iterator[Array]:
        """For each of some ascending cells, the nearest ones, itself first.

        They are sought in the nearest regions only, so that the cost stays linear in n.
        """
        members = _groups(self.regions)
        middles = np.array([self.centres[cells].mean(axis=0) for cells in members])
        sizes = np.array([len(cells) for cells in members])
        for group in _groups(self.regions[own_cells]):
            own = own_cells[group]
            region = np.searchsorted([cells[0] for cells in members], own[0], side="right") - 1
            apart = squared_norms(middles - middles[region])
            apart[region] = -1
            nearest = np.argsort(apart, kind="stable")
            enough = np.searchsorted(np.cumsum(sizes[nearest]), CELLS_CONSIDERED) + 1
            pool = np.concatenate([members[near] for near in nearest[:enough]])
            centres = self.centres[pool] - middles[region]
            costs = centre_costs(centres[own - pool[0]], centres)
            costs[np.arange(len(own)), own - pool[0]] = -np.inf
            yield from pool[_least(costs, min(SHORTLIST, len(pool)))]


@dataclass(frozen=True)
class Shard(ArrayRecord):
    """Points whose ids are their positions in cell order, with their row numbers and cells."""

    points: Points
    row_numbers: Array
    cells: Cells


@dataclass(frozen=True)
class Queries(ArrayRecord):
    """Points, each with the cells in which it looks for neighbours."""

    points: Points
    probes: Array

    def to_cells(self, first: int, last: int) -> Queries:
        probing = np.flatnonzero(((self.probes >= first) & (self.probes < last)).any(axis=1))
        return Queries(self.points[probing], self.probes[probing])


@dataclass(frozen=True)
class Matches(ArrayRecord):
    """The neighbours found for the queries at some positions."""

    positions: Array
    found: Nearest


def fit_centres(coordinates: Array, count: int, seed: Sequence[int]) -> Array:
    """Centres that start at random rows: unlike k-means++, that makes parts of similar size."""
    rng = np.random.default_rng(seed)
    sample = coordinates[rng.permutation(len(coordinates))[: count * ROWS_PER_CENTRE]]
    return lloyd(sample, sample[:count].astype(np.float64), LLOYD_ROUNDS)


def build_shard(
    pieces: Sequence[tuple[Points, Array]], first: int, locate: Locator, cell_size: int, seed: int
) -> Shard:
    """Split each region into cells. A piece is some points with the region of each."""
    points = Points.stack([piece[0] for piece in pieces])
    regions = np.concatenate([piece[1] for piece in pieces])
    coordinates = locate(points.rows)
    order: list[Array] = []
    centres, starts, sizes, parents = [], [], [], []
    position = first
    for region in _groups(regions):
        present = points.present[region[0]]
        split = _split(coordinates[region], cell_size, (seed, regions[region[0]]))
        for members in (region[cell] for cell in split) if present else [region]:
            order.append(members)
            if present:
                centres.append(coordinates[members].mean(axis=0))
                starts.append(position)
                sizes.append(len(members))
                parents.append(regions[region[0]])
            position += len(members)
    ordered = points[np.concatenate(order)]
    return Shard(
        Points(np.arange(first, position), ordered.rows, ordered.present),
        ordered.ids,
        Cells(
            np.array(centres, coordinates.dtype).reshape(-1, coordinates.shape[1]),
            np.array(starts, np.int64),
            np.array(sizes, np.int64),
            np.array(parents, np.int64),
        ),
    )


def choose_probes(points: Points, locate: Locator, cells: Cells, count: int, k: int) -> Array:
    """Each point's own cell, and the next nearest, nearest first. An absent point has −1."""
    coordinates = locate(points.rows)
    probes = np.full((len(points), count), -1, np.int32)
    present = np.flatnonzero(points.present)
    own_cells = cells.cell_of(points.ids[present])
    shortlists = cells.shortlists(np.unique(own_cells))
    for group, shortlist in zip(_groups(own_cells), shortlists, strict=True):
        rows, centres = present[group], cells.centres[shortlist]
        costs = centre_costs(coordinates[rows] - centres[0], centres - centres[0])
        costs[:, 0] = -np.inf
        chosen = shortlist[_least(costs, count)]
        # An outlier among tiny cells must still meet k others.
        too_few = cells.sizes[chosen].sum(axis=1) <= k
        if too_few.any():
            apart = squared_norms(cells.centres - centres[0])
            chosen[too_few, -1] = np.where(cells.sizes > k, apart, np.inf).argmin()
        probes[rows] = chosen
    return probes


def search_cells(
    shard: Shard, first_cell: int, batches: Sequence[Queries], spec: SearchSpec
) -> list[Matches]:
    """For each batch of queries, their neighbours in those of the shard's cells that they probe."""
    probes = np.concatenate([batch.probes for batch in batches]) - first_cell
    targets, queries = prepare(spec, shard.points, Points.stack([it.points for it in batches]))
    top_k = TopK(queries, targets, spec)
    # Columns first: a query that starts in its nearest cell has a tight limit for the others.
    ranks, rows = np.nonzero(((probes >= 0) & (probes < len(shard.cells.sizes))).T)
    cells = probes[rows, ranks]
    for group in _groups(cells + len(shard.cells.sizes) * (ranks > 0)):
        cell = cells[group[0]]
        start = shard.cells.starts[cell] - shard.points.ids[0]
        top_k.search(rows[group], start, start + shard.cells.sizes[cell])
    found = top_k.result().astype(shard.points.rows.dtype, np.int64)
    spans = pairwise(np.cumsum([0, *(len(batch.points) for batch in batches)]))
    return [
        Matches(it.points.ids, found[slice(*span)]) for it, span in zip(batches, spans, strict=True)
    ]


def _split(coordinates: Array, cell_size: int, seed: Sequence[int]) -> list[Array]:
    centred = coordinates - coordinates.mean(axis=0)
    centres = fit_centres(centred, max(1, len(centred) // cell_size), seed)
    # No centre can part identical rows, and one huge cell would cost its size squared.
    return [
        part
        for cell in _groups(nearest_centre(centred, centres))
        for part in np.array_split(cell, max(1, len(cell) // (2 * cell_size)))
    ]


def _groups(labels: Array) -> list[Array]:
    """The places of each distinct label, in ascending order of label and then of place."""
    order = np.argsort(labels, kind="stable")
    edges = np.flatnonzero(np.diff(labels[order], prepend=-1, append=-1))
    return [order[start:stop] for start, stop in pairwise(edges)]


def _least(costs: Array, count: int) -> Array:
    """The columns of each row's `count` least costs, in order."""
    best = np.argpartition(costs, count - 1, axis=1)[:, :count]
    return np.take_along_axis(best, np.take_along_axis(costs, best, 1).argsort(axis=1), 1)
