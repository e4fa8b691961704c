"""Neighbour search between two blocks of points: tiles of products, and a compiled top-k.

A tile gives ‖a‖² + ‖b‖² − 2a·b quickly, but only to within rounding. So it serves as a filter: a
pair is kept when the least that its distance can be is within the most that the k-th best can be.
The few pairs left at the end are measured from their differences in float64. The answer is
therefore exact, ties included, and does not depend on the tiling.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dfs.kernels.block import Buffer, entries, squared_norms, stack_rows, standardise, strips
from dfs.kernels.compiling import kernel, summing_kernel
from dfs.kernels.intrinsics import (
    PANEL_BYTES,
    QUERIES_AT_ONCE,
    lowest_bit,
    near_in_panel,
    prefetch_row,
)
from dfs.types import Array, ArrayRecord, Block, Entries

NO_NEIGHBOR = -1

TILE = 1008  # not a power of two, so that a tile's columns do not collide in the cache
TIE = 1e-12
WIDEST_FUSED = 1024
"""Up to this width, one loop that multiplies and filters is quicker than BLAS and a second loop."""
PANEL_VALUES = 2**17

LARGEST_EXPONENT = 10.0
"""The cap on x in an edge's weight exp(−x)."""


def index_dtype(n: int) -> type[np.signedinteger[Any]]:
    return np.int32 if n < 2**31 else np.int64


@dataclass(frozen=True)
class Nearest(ArrayRecord):
    """Each row's k lowest costs, in order, and their indices. Unfilled places cost ∞.

    Costs within `tolerance` of each other, relatively, tie, and ties go to the lower index.
    """

    costs: Array
    indices: Array
    tolerance: float

    @classmethod
    def empty(cls, n_rows: int, k: int, tolerance: float) -> Nearest:
        return cls(np.full((n_rows, k), np.inf), np.full((n_rows, k), NO_NEIGHBOR), tolerance)

    @classmethod
    def stack(cls, parts: Sequence[Nearest]) -> Nearest:
        costs = np.concatenate([part.costs for part in parts])
        return cls(costs, np.concatenate([part.indices for part in parts]), parts[0].tolerance)

    def __getitem__(self, rows: slice | Array) -> Nearest:
        return Nearest(self.costs[rows], self.indices[rows], self.tolerance)

    def __add__(self, other: Nearest) -> Nearest:
        merged = self.widened()
        rows, wide = np.arange(len(self.costs)).repeat(self.costs.shape[1]), other.widened()
        merged.insert(rows, wide.indices.ravel(), wide.costs.ravel())
        return merged

    def astype(self, cost_type: Any, index_type: Any) -> Nearest:
        return Nearest(
            self.costs.astype(cost_type), self.indices.astype(index_type), self.tolerance
        )

    def widened(self) -> Nearest:
        """Return a 64-bit copy, into which candidates can be inserted."""
        return self.astype(np.float64, np.int64)

    def insert(self, rows: Array, indices: Array, costs: Array) -> None:
        """Insert candidates, in place. No pair may be inserted twice."""
        _insert(self.costs, self.indices, rows, indices, costs, self.tolerance)

    def to_csr(self, n_columns: int) -> Block:
        found = self.indices != NO_NEIGHBOR
        indptr = np.concatenate([[0], np.cumsum(found.sum(axis=1))])
        dtype = index_dtype(max(n_columns, found.size))
        entries = self.costs[found], self.indices[found].astype(dtype), indptr.astype(dtype)
        return sparse.csr_array(entries, shape=(len(found), n_columns))


@dataclass(frozen=True)
class Within(ArrayRecord):
    """Any number of edges for each of `n_rows` rows."""

    n_rows: int
    rows: Array
    indices: Array
    costs: Array

    def __add__(self, other: Within) -> Within:
        return Within(
            self.n_rows,
            np.concatenate([self.rows, other.rows]),
            np.concatenate([self.indices, other.indices]),
            np.concatenate([self.costs, other.costs]),
        )

    def to_csr(self, n_columns: int) -> Block:
        dtype = index_dtype(n_columns)
        places = self.rows.astype(dtype), self.indices.astype(dtype)
        return sparse.csr_array((self.costs, places), shape=(self.n_rows, n_columns))


@kernel
def _insert(
    costs: Array, indices: Array, rows: Array, others: Array, new_costs: Array, tolerance: float
) -> None:
    k = costs.shape[1]
    for pair in range(len(rows)):
        row, index, cost = rows[pair], others[pair], new_costs[pair]
        if index == NO_NEIGHBOR:
            continue
        place, margin = k, tolerance * abs(cost)
        while place > 0 and (
            cost + margin < costs[row, place - 1]
            or (cost - margin <= costs[row, place - 1] and index < indices[row, place - 1])
        ):
            place -= 1
            if place + 1 < k:
                costs[row, place + 1] = costs[row, place]
                indices[row, place + 1] = indices[row, place]
        if place < k:
            costs[row, place], indices[row, place] = cost, index


@dataclass(frozen=True)
class Points(ArrayRecord):
    """Rows with their numbers. One that is not `present` neither has nor is a neighbour."""

    ids: Array
    rows: Block
    present: Array

    @classmethod
    def stack(cls, parts: Sequence[Points]) -> Points:
        return cls(
            np.concatenate([part.ids for part in parts]),
            stack_rows([part.rows for part in parts]),
            np.concatenate([part.present for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: slice | Array) -> Points:
        return Points(self.ids[which], self.rows[which], self.present[which])


@dataclass(frozen=True)
class SearchSpec:
    """What to search for: each point's `k` nearest or, if `k` is 0, all within `radius`.

    Distances are Euclidean, after multiplying each column by its `factor`.
    """

    factor: Array
    k: int = 0
    radius: float = np.inf


class ScaledPoints:
    """Points that are centred and scaled for the matrix product."""

    def __init__(self, points: Points, centre: Array, factor: Array) -> None:
        self.points = points
        self.rows = standardise(points.rows, centre, factor)
        self.slack = (16 + 2 * np.sqrt(len(factor))) * float(np.finfo(self.rows.dtype).eps)
        norms = np.where(points.present, squared_norms(self.rows), np.nan)
        self.least_norms = (norms * (1 - self.slack)).astype(self.rows.dtype)

    def spare_copies(self, spec: SearchSpec, groups: Array | int = 0) -> Array:
        """Return the mask of the points that have over k equal ones before them, in their group.

        Ties go to the lower index, so these are nobody's neighbours. Were they candidates, each
        would be measured against all the others.
        """
        norms, needed = np.sort(self.least_norms), spec.k + 1
        spare = np.zeros(len(norms), bool)
        if not spec.k or not (norms[needed:] == norms[:-needed]).any():
            return spare
        rows, groups = self.points.rows, np.broadcast_to(groups, len(norms))
        mix = np.random.default_rng(0).standard_normal(rows.shape[1]) * spec.factor
        hashes = rows @ mix if sparse.issparse(rows) else np.einsum("ij,j->i", rows, mix)
        order = np.lexsort((self.points.ids, hashes, groups))
        order = order[self.points.present[order]]
        apart = pair_distances(rows, rows, order[1:], order[:-1], spec.factor) > 0
        runs = np.append(0, np.cumsum(apart | (np.diff(groups[order]) > 0)))
        spare[order[needed:]] = runs[needed:] == runs[:-needed]
        return spare


class Scan(NamedTuple):
    """What a compiled scan reads about the points, and where it notes its candidates."""

    query_ids: Array
    target_ids: Array
    query_norms: Array
    target_norms: Array
    slack: float
    limits: Array
    """For each query, the squared distance beyond which no target is a neighbour."""
    most: Array
    """For each query, the most that its k best distances can be, ascending."""
    pairs: Array
    """The candidates' queries, and below them their targets."""
    least: Array
    """The least that each candidate's squared distance can be."""


class TopK:
    """A collector, tile by tile, of the neighbours that `queries` have among `targets`.

    It passes over the `spare` targets, and those beyond a query's squared distance in `limits`.
    """

    def __init__(
        self,
        queries: ScaledPoints,
        targets: ScaledPoints,
        spec: SearchSpec,
        spare: Array | None = None,
        limits: Array | None = None,
    ) -> None:
        self._queries, self._targets, self._spec = queries, targets, spec
        n, spare = len(queries.points), targets.spare_copies(spec) if spare is None else spare
        limits = np.full(n, spec.radius**2 if limits is None else limits, np.float64)
        capacity = min(2 * TILE * TILE, n * len(targets.points))
        self._scan = Scan(
            queries.points.ids,
            targets.points.ids,
            queries.least_norms,
            np.where(spare, np.nan, targets.least_norms),
            queries.slack,
            limits,
            limits.repeat(spec.k).reshape(n, spec.k),
            np.empty((2, capacity), np.int64),
            np.empty(capacity),
        )
        self._count, self._taken, self._tile = 0, Buffer(), Buffer()
        self._found: Any = (
            Nearest.empty(n, spec.k, TIE) if spec.k else Within(n, *np.empty((3, 0), np.int64))
        )

    def update(self, products: Array, rows: Array, first: int) -> None:
        """Collect candidates from the products of queries `rows` and targets from `first`."""
        self._make_room(products.size)
        self._count = _scan_products(products, rows, first, self._scan, self._count)

    def search(self, rows: Array, start: int, stop: int) -> None:
        """Compare the queries `rows` with a range of the targets."""
        queries = self._queries.rows
        is_fused = not sparse.issparse(queries) and queries.shape[1] <= WIDEST_FUSED
        step = min(TILE, PANEL_VALUES // queries.shape[1]) if is_fused else TILE
        for first in range(start, stop if len(rows) else start, step):
            targets = self._targets.rows[first : min(first + step, stop)]
            if is_fused:
                panels = _as_panels(targets, self._scan.target_norms[first:], PANEL_BYTES)
                for some in (rows[it] for it in strips(len(rows), TILE * TILE // len(targets))):
                    self._make_room(len(some) * len(targets))
                    self._count = _scan_panels(
                        queries, panels, some, first, self._scan, self._count
                    )
            else:
                for some in (rows[it] for it in strips(len(rows), TILE)):
                    products = self._tile.product(self._taken.rows(queries, some), targets)
                    self.update(products, some, first)

    def result(self) -> Any:
        """Return a `Nearest` or a `Within`, whose costs are squared distances."""
        self._measure()
        return self._found

    def _make_room(self, n_candidates: int) -> None:
        if self._count + n_candidates > len(self._scan.least):
            self._measure()

    def _measure(self) -> None:
        scan, count, self._count = self._scan, self._count, 0
        rows, others = scan.pairs[:, :count]
        kept = np.flatnonzero(scan.least[:count] <= scan.limits[rows])
        rows, others = rows[kept], others[kept]
        queries, targets, spec = self._queries.points, self._targets.points, self._spec
        costs = pair_distances(queries.rows, targets.rows, rows, others, spec.factor)
        if spec.k:
            self._found.insert(rows, targets.ids[others], costs)
        else:
            near = costs <= spec.radius**2 * (1 + TIE)
            self._found += Within(len(queries), rows[near], targets.ids[others[near]], costs[near])


def prepare(spec: SearchSpec, *sets: Points) -> list[ScaledPoints]:
    """Centre all sets on one point near the first, since the filter's rounding grows with norms."""
    rows = sets[0].rows
    centre = np.zeros(rows.shape[1])
    if not sparse.issparse(rows):
        centre = rows[:: 1 + len(rows) // 256].mean(axis=0, dtype=np.float64)
    dtype = np.result_type(*(points.rows.dtype for points in sets))  # a Dask array's may differ
    alike = (replace(points, rows=points.rows.astype(dtype, copy=False)) for points in sets)
    return [ScaledPoints(points, centre, spec.factor) for points in alike]


def search_among(targets: Points, queries: Points, spec: SearchSpec) -> Any:
    """Return the neighbours of `queries` among `targets`."""
    scaled_targets, scaled_queries = prepare(spec, targets, queries)
    top_k = TopK(scaled_queries, scaled_targets, spec)
    top_k.search(np.arange(len(queries)), 0, len(targets))
    return top_k.result()


def count_within(targets: Points, queries: Points, spec: SearchSpec) -> int:
    return len(search_among(targets, queries, spec).rows)


def search_pair(spec: SearchSpec, *blocks: Points) -> tuple[Any, ...]:
    """Return the neighbours of two blocks in each other, or of one block in itself."""
    prepared = prepare(spec, *blocks)
    left, right, tile = prepared[0], prepared[-1], Buffer()
    top_ks = [TopK(*sides, spec) for sides in [(left, right), (right, left)][: len(blocks)]]
    for i in range(0, len(left.points), TILE):
        for j in range(i if left is right else 0, len(right.points), TILE):
            products = tile.product(left.rows[i : i + TILE], right.rows[j : j + TILE])
            top_ks[0].update(products, i + np.arange(products.shape[0]), j)
            if left is not right or i != j:
                top_ks[-1].update(products.T, j + np.arange(products.shape[1]), i)
    return tuple(top_k.result() for top_k in top_ks)


@kernel
def _scan_products(products: Array, rows: Array, first: int, scan: Scan, count: int) -> int:
    """Note the candidates after the `count` earlier ones, and return the new count."""
    query_ids, target_ids, query_norms, target_norms, slack, limits, most, pairs, least = scan
    width = products.shape[1]
    norms, near = target_norms[first : first + width], np.zeros(-(-width // 8) * 8, np.uint8)
    eights = near.view(np.uint64)
    for i, row in enumerate(rows):
        own, limit = query_norms[row], products.dtype.type(limits[row])
        # Most rows of a tile have no candidate, and these two loops are vectorised.
        any_near = False
        for j in range(width):
            any_near |= (own + norms[j]) - (products[i, j] + products[i, j]) <= limit
        if not any_near:
            continue
        for j in range(width):
            near[j] = (own + norms[j]) - (products[i, j] + products[i, j]) <= limit
        for eight in range(len(eights)):
            if not eights[eight]:
                continue
            for j in range(8 * eight, min(8 * eight + 8, width)):
                cost = (own + norms[j]) - (products[i, j] + products[i, j])
                if cost <= limits[row] and query_ids[row] != target_ids[first + j]:
                    pairs[0, count], pairs[1, count], least[count] = row, first + j, cost
                    count += 1
                    if most.shape[1]:
                        limits[row] = _lowered(most, row, cost + 2 * slack * (own + norms[j]))
    return count


@kernel
def _scan_panels(
    queries: Array, panels: Array, rows: Array, first: int, scan: Scan, count: int
) -> int:
    """Do as `_scan_products`, on products that never leave the processor's registers."""
    query_ids, target_ids, query_norms, target_norms, slack, limits, most, pairs, least = scan
    some, room = np.empty(QUERIES_AT_ONCE, np.int64), np.empty(QUERIES_AT_ONCE, queries.dtype)
    costs, last = np.empty((QUERIES_AT_ONCE, panels.shape[2]), queries.dtype), len(rows) - 1
    for start in range(0, len(rows), QUERIES_AT_ONCE):
        for i in range(QUERIES_AT_ONCE):
            row, later = rows[min(start + i, last)], rows[min(start + i + QUERIES_AT_ONCE, last)]
            prefetch_row(queries, later)
            prefetch_row(limits, later)
            prefetch_row(query_norms, later)
            some[i], room[i] = row, limits[row] - query_norms[row] if start + i <= last else np.nan
        for panel in range(len(panels)):
            for i, near in enumerate(near_in_panel(queries, some, panels, panel, room, costs)):
                while near:
                    row, lane = some[i], lowest_bit(near)
                    near &= near - 1
                    own, other = query_norms[row], first + panel * panels.shape[2] + lane
                    cost = np.float64(own) + costs[i, lane]
                    if cost <= limits[row] and query_ids[row] != target_ids[other]:
                        pairs[0, count], pairs[1, count], least[count] = row, other, cost
                        count += 1
                        if most.shape[1]:
                            bound = cost + 2 * slack * (own + target_norms[other])
                            limits[row] = _lowered(most, row, bound)
                            room[i] = limits[row] - own
    return count


@kernel
def _lowered(most: Array, row: int, bound: float) -> float:
    """Insert a bound among a row's sorted ones, without a branch, and return the highest left."""
    for place in range(most.shape[1]):
        kept = most[row, place]
        most[row, place], bound = min(kept, bound), max(kept, bound)
    return float(most[row, -1])


@kernel
def _as_panels(rows: Array, norms: Array, panel_bytes: int) -> Array:
    """Return the rows in the form that `near_in_panel` takes. Padding is NaN, and never near."""
    (count, width), lanes = rows.shape, panel_bytes // rows.itemsize
    panels = np.empty((-(-count // lanes), width + 1, lanes), rows.dtype)
    panels[-1] = np.nan
    for panel in range(len(panels)):
        first = panel * lanes
        for j in range(width + 1):
            for lane in range(min(lanes, count - first)):
                panels[panel, j, lane] = rows[first + lane, j] if j < width else norms[first + lane]
    return panels


def pair_distances(left: Block, right: Block, rows: Array, others: Array, factor: Array) -> Array:
    """Return ‖(left[rows] − right[others]) · factor‖² for each pair."""
    if sparse.issparse(left):
        return _sparse_distances(entries(left), entries(right), rows, others, factor)
    return _dense_distances(left, right, rows, others, factor)


def column_distances(block: Block, columns: Array, others: Array) -> Array:
    """Return the squared distance from each of `columns` to the columns in its row of `others`."""
    transposed = block.T.tocsr() if sparse.issparse(block) else np.ascontiguousarray(block.T)
    rows, ones = np.repeat(columns.astype(others.dtype), others.shape[1]), np.ones(block.shape[0])
    return pair_distances(transposed, transposed, rows, others.ravel(), ones).reshape(others.shape)


@summing_kernel
def _dense_distances(left: Array, right: Array, rows: Array, others: Array, factor: Array) -> Array:
    distances = np.empty(len(rows))
    for pair in range(len(rows)):
        a, b, total = left[rows[pair]], right[others[pair]], 0.0
        for j in range(len(a)):
            total += ((np.float64(a[j]) - np.float64(b[j])) * factor[j]) ** 2
        distances[pair] = total
    return distances


@kernel
def _sparse_distances(
    left: Entries, right: Entries, rows: Array, others: Array, factor: Array
) -> Array:
    """Return squared distances by making one row dense, since merging rows is slower."""
    distances, spread = np.empty(len(rows)), np.zeros(len(factor))
    for pair in range(len(rows)):
        ours = slice(left[0][rows[pair]], left[0][rows[pair] + 1])
        theirs = slice(right[0][others[pair]], right[0][others[pair] + 1])
        total = 0.0
        for j, value in zip(left[1][ours], left[2][ours]):  # noqa: B905
            spread[np.uint64(j)] = value  # unsigned: no wrapping
        for j, value in zip(right[1][theirs], right[2][theirs]):  # noqa: B905
            total += ((spread[np.uint64(j)] - value) * factor[np.uint64(j)]) ** 2
            spread[np.uint64(j)] = 0
        for j in left[1][ours]:
            total += (spread[np.uint64(j)] * factor[np.uint64(j)]) ** 2
            spread[np.uint64(j)] = 0
        distances[pair] = total
    return distances
