"""The two-level k-means partition behind the approximate search, and the search in one shard.

Rows fall into about √(n / CELL_SIZE) regions, and each region into cells. A shard is a run of
regions, with its rows in the order of their cells.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from dfs.kernels.block import Buffer, places_by_value, squared_norms
from dfs.kernels.compiling import kernel
from dfs.kernels.kmeans import centre_costs, lloyd, nearest_centre, similar_together
from dfs.kernels.neighbors import (
    NO_NEIGHBOR,
    Nearest,
    Points,
    SearchSpec,
    TopK,
    Within,
    index_dtype,
    prepare,
)
from dfs.types import Array, ArrayRecord, Block

CELL_SIZE = 256
SHORTLIST_A_PROBE = 12
"""For each cell that a row probes, this many near its own cell are considered."""
SHORTEST_SHORTLIST = 128
CELLS_CONSIDERED = 16_384
LLOYD_ROUNDS = 6
MOST_BISECTIONS = 40
ROWS_PER_CENTRE = 64

Locator = Callable[[Block], Array]
"""A function that gives rows the few dense coordinates by which they are sorted into cells."""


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

    def __len__(self) -> int:
        return len(self.sizes)

    def cell_of(self, positions: Array) -> Array:
        return np.searchsorted(self.starts, positions, side="right") - 1

    def shortlists(self, own_cells: Array, n_probes: int) -> Iterator[Array]:
        """Yield the nearest cells of each of some ascending cells, itself first.

        They are sought in the nearest regions only, so that the cost stays linear in n.
        """
        members = list(places_by_value(self.regions).values())
        length = max(SHORTLIST_A_PROBE * n_probes, SHORTEST_SHORTLIST)
        middles = np.array([self.centres[cells].mean(axis=0) for cells in members])
        sizes = np.array([len(cells) for cells in members])
        for group in places_by_value(self.regions[own_cells]).values():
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
            yield from pool[_least(costs, min(length, len(pool)))]


@dataclass(frozen=True)
class Shard(ArrayRecord):
    """Points whose ids are their positions in cell order, with their row numbers and cells."""

    points: Points
    row_numbers: Array
    cells: Cells

    @property
    def cell_spans(self) -> list[tuple[int, int]]:
        """Return each cell's range of rows in this shard."""
        starts = self.cells.starts - self.points.ids[0]
        return list(zip(starts.tolist(), (starts + self.cells.sizes).tolist(), strict=True))


@dataclass(frozen=True)
class Probes(ArrayRecord):
    """The rows that look for neighbours in cell c are `rows[starts[c] : starts[c + 1]]`."""

    starts: Array
    rows: Array

    def of_cell(self, cell: int) -> Array:
        return self.rows[self.starts[cell] : self.starts[cell + 1]]

    def distinct_rows(self, n_rows: int) -> Array:
        probing = np.zeros(n_rows, bool)
        probing[self.rows] = True
        return np.flatnonzero(probing)

    def to_cells(self, first: int, last: int) -> Probes:
        starts = self.starts[first : last + 1]
        return Probes(starts - starts[0], self.rows[starts[0] : starts[-1]])

    def without_cells(self, first: int, last: int) -> Probes:
        low, high = self.starts[[first, last]]
        starts = self.starts - (self.starts.clip(low, high) - low)
        return Probes(starts, np.concatenate([self.rows[:low], self.rows[high:]]))


@dataclass(frozen=True)
class Queries(ArrayRecord):
    """Points that probe a shard's cells, for neighbours within these squared distances."""

    points: Points
    limits: Array
    probes: Probes

    @classmethod
    def among(cls, points: Points, limits: Array, probes: Probes) -> Queries:
        """Return the queries of the points that probe any cell. `limits` may have been rounded."""
        rows, places = probes.distinct_rows(len(points)), np.empty(len(points), np.int32)
        places[rows] = np.arange(len(rows))
        limits = np.nextafter(limits[rows], np.inf)
        return cls(points[rows], limits, Probes(probes.starts, places[probes.rows]))


def fit_centres(coordinates: Array, count: int, seed: Sequence[int]) -> Array:
    """Return k-means centres that start at random rows, which gives cells of similar size.

    Near centres get adjacent numbers, so a run of positions is a compact part of the data.
    """
    rng = np.random.default_rng(seed)
    sample = coordinates[rng.permutation(len(coordinates))[: count * ROWS_PER_CENTRE]]
    return similar_together(lloyd(sample, sample[:count].astype(np.float64), LLOYD_ROUNDS))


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
    for number, region in places_by_value(regions).items():
        present = points.present[region[0]]
        split = _split(coordinates[region], cell_size, (seed, number))
        for members in (region[cell] for cell in split) if present else [region]:
            order.append(members)
            if present:
                centres.append(coordinates[members].mean(axis=0))
                starts.append(position)
                sizes.append(len(members))
                parents.append(number)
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


def probe_ranks(points: Points, others: Array, locate: Locator, cells: Cells, most: int) -> Array:
    """Return how many cells each point must probe to meet each position in its row of `others`."""
    ranks = np.full(others.shape, most + 1)
    for rows, shortlist, costs in _shortlisted(points, points.present, locate, cells, most):
        probed = shortlist[costs.argsort(axis=1, kind="stable")[:, :most]]
        reached = cells.cell_of(others[rows])[:, :, None] == probed[:, None, :]
        ranks[rows] = np.where(reached.any(axis=2), reached.argmax(axis=2), most) + 1
    return ranks


def _shortlisted(
    points: Points, mask: Array, locate: Locator, cells: Cells, n_probes: int
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield each cell's masked points, its shortlist, and their costs, which the next overwrites.

    The cell's own is the least.
    """
    coordinates, masked = locate(points.rows), np.flatnonzero(mask)
    own_cells = cells.cell_of(points.ids[masked])
    shortlists, buffer = cells.shortlists(np.unique(own_cells), n_probes), Buffer()
    for group, shortlist in zip(places_by_value(own_cells).values(), shortlists, strict=True):
        rows, centres = masked[group], cells.centres[shortlist]
        costs = centre_costs(coordinates[rows] - centres[0], centres - centres[0], buffer)
        costs[:, 0] = costs.min(axis=1)
        yield rows, shortlist, costs


def _choose_probes(
    points: Points, mask: Array, locate: Locator, cells: Cells, count: int, k: int
) -> Probes:
    """Return, for each masked point, the `count` − 1 nearest cells other than its own."""
    shape = len(points), len(cells)
    chosen = np.empty((mask.sum(), count - 1), np.int32)
    places = np.cumsum(mask) - 1
    for rows, shortlist, costs in _shortlisted(points, mask, locate, cells, count):
        nearest = shortlist[_least_in_any_order(costs, costs.max(axis=1), count)]
        # An outlier among tiny cells must still meet k others.
        if count > 1 and cells.sizes[shortlist[0]] <= k and cells.sizes.max() > k:
            apart = squared_norms(cells.centres - cells.centres[shortlist[0]])
            too_few = cells.sizes[nearest].sum(axis=1) <= k
            nearest[too_few, -1] = np.where(cells.sizes > k, apart, np.inf).argmin()
        chosen[places[rows]] = nearest[:, 1:]
    starts = np.append(0, (places + 1) * (count - 1)).astype(index_dtype(chosen.size))
    by_cell = sparse.csr_array((np.ones(chosen.size, bool), chosen.ravel(), starts), shape).tocsc()
    return Probes(by_cell.indptr, by_cell.indices)


def search_own_rows(
    shard: Shard, span: tuple[int, int], locate: Locator, cells: Cells, count: int, spec: SearchSpec
) -> tuple[Nearest, Probes]:
    """Return the neighbours within a shard's `span` of cells, and the probes of other cells."""
    (points,) = prepare(spec, shard.points)
    spare = points.spare_copies(spec, shard.cells.cell_of(shard.points.ids))
    probes = _choose_probes(
        shard.points, shard.points.present & ~spare, locate, cells, count, spec.k
    )
    top_k = TopK(points, points, spec, spare)
    # A query that starts in its own cell has a tight limit for the others.
    for start, stop in shard.cell_spans:
        top_k.search(np.arange(start, stop), start, stop)
    for cell, (start, stop) in enumerate(shard.cell_spans, span[0]):
        top_k.search(probes.of_cell(cell).astype(np.int64), start, stop)
    n_positions = cells.starts[-1] + cells.sizes[-1]
    found = top_k.result().astype(shard.points.rows.dtype, index_dtype(n_positions))
    return found, probes.without_cells(*span)


def search_for_others(shard: Shard, batches: Sequence[Queries], spec: SearchSpec) -> list[Within]:
    """Return each batch of queries' neighbours in the cells of this shard that they probe."""
    points = Points.stack([batch.points for batch in batches])
    targets, queries = prepare(spec, shard.points, points)
    spare = targets.spare_copies(spec, shard.cells.cell_of(shard.points.ids))
    top_k = TopK(queries, targets, spec, spare, np.concatenate([it.limits for it in batches]))
    bounds = np.cumsum([0, *(len(batch.points) for batch in batches)])
    for cell, (start, stop) in enumerate(shard.cell_spans):
        rows = [it.probes.of_cell(cell) + first for it, first in zip(batches, bounds, strict=False)]
        top_k.search(np.concatenate(rows), start, stop)
    found, dtype = top_k.result(), index_dtype(max(points.ids.max(), shard.points.ids.max()))
    matches = []
    for span in pairwise(bounds):
        ids, part = points.ids[slice(*span)], found[slice(*span)]
        real = part.indices != NO_NEIGHBOR
        pairs = ids.repeat(real.sum(axis=1)).astype(dtype), part.indices[real].astype(dtype)
        matches.append(Within(len(ids), *pairs, part.costs[real].astype(points.rows.dtype)))
    return matches


def _split(coordinates: Array, cell_size: int, seed: Sequence[int]) -> list[Array]:
    centred = coordinates - coordinates.mean(axis=0)
    centres = fit_centres(centred, max(1, len(centred) // cell_size), seed)
    # No centre can separate identical rows, and one huge cell would cost its size squared.
    return [
        part
        for cell in places_by_value(nearest_centre(centred, centres)).values()
        for part in np.array_split(cell, max(1, len(cell) // (2 * cell_size)))
    ]


def _least(costs: Array, count: int) -> Array:
    """Return the columns of each row's `count` least costs, in order."""
    best = np.argpartition(costs, count - 1, axis=1)[:, :count]
    return np.take_along_axis(best, np.take_along_axis(costs, best, 1).argsort(axis=1), 1)


@kernel
def _least_in_any_order(costs: Array, highest: Array, count: int) -> Array:
    """Return `_least` unordered, by bisection. Each row's first cost must be its least."""
    width = costs.shape[1]
    columns = np.empty((len(costs), count + 1), np.int32)
    for i in range(len(costs)):
        low, high = costs[i, 0], highest[i]
        for _ in range(MOST_BISECTIONS):
            middle, below = costs.dtype.type((low + high) / 2), np.int32(0)
            for j in range(width):
                below = np.int32(below + (costs[i, j] <= middle))
            low, high = (middle, high) if below < count else (low, middle)
            if below == count:
                break
        taken = 0
        for j in range(width):
            columns[i, taken] = j
            taken += not costs[i, j] > high
            if taken == count:
                break
    return columns[:, :count]
