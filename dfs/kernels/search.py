"""Neighbour search between two blocks of points: BLAS tiles, and a compiled top-k.

A tile gives ‖a‖² + ‖b‖² − 2a·b quickly, but only to within rounding. So it serves as a sieve: a
pair is noted when the least that its distance can be is within the most that the k-th best can be.
The few pairs left at the end are measured from their differences in float64. The answer is
therefore exact, ties included, and does not depend on the tiling.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dfs.kernels.block import (
    as_dense,
    squared_norms,
    stack_rows,
    standardise,
    take_rows,
)
from dfs.kernels.compiled import kernel
from dfs.kernels.edges import Nearest, Within
from dfs.kernels.pairs import pair_distances
from dfs.records import Array, Block, Payload

TILE = 1008  # not a power of two, so that a tile's columns do not collide in the cache
TIE = 1e-12
RUN = 32


@dataclass(frozen=True)
class Points(Payload):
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
class Wanted:
    """Each point's `k` nearest or, where `k` is 0, all within `radius`.

    Distances are Euclidean, after multiplying each column by its `factor`.
    """

    factor: Array
    k: int = 0
    radius: float = np.inf


class Prepared:
    """Points that are centred and scaled for the matrix product."""

    def __init__(self, points: Points, centre: Array, factor: Array) -> None:
        self.points = points
        self.rows = standardise(points.rows, centre, factor)
        self.slack = (16 + 2 * np.sqrt(len(factor))) * float(np.finfo(self.rows.dtype).eps)
        norms = np.where(points.present, squared_norms(self.rows), np.nan)
        self.least_norms = (norms * (1 - self.slack)).astype(self.rows.dtype)


class Sieve:
    """Collects, tile by tile, the neighbours that `queries` have among `targets`."""

    def __init__(self, queries: Prepared, targets: Prepared, wanted: Wanted) -> None:
        self._queries, self._targets, self._wanted = queries, targets, wanted
        n = len(queries.points)
        self._limits = np.full(n, wanted.radius**2)
        self._most = np.full((n, wanted.k), np.inf)
        capacity = min(2 * TILE * TILE, n * len(targets.points))
        self._rows, self._others = np.empty((2, capacity), np.int64)
        self._least = np.empty(capacity)
        self._noted = 0
        self._found: Any = (
            Nearest.empty(n, wanted.k, TIE) if wanted.k else Within(n, *np.empty((3, 0), np.int64))
        )

    def sift(self, products: Array, rows: Array, first: int) -> None:
        """Take in the products of the queries `rows` with the targets from `first` on."""
        if self._noted + products.size > len(self._rows):
            self._measure()
        self._noted = _sift(
            products,
            rows,
            first,
            (self._queries.points.ids, self._targets.points.ids),
            (self._queries.least_norms, self._targets.least_norms),
            self._queries.slack,
            self._limits,
            self._most,
            (self._rows, self._others, self._least),
            self._noted,
        )

    def search(self, rows: Array, start: int, stop: int) -> None:
        """Compare the queries `rows` with a range of the targets."""
        for first in range(start, stop, TILE):
            targets = self._targets.rows[first : min(first + TILE, stop)]
            for at in range(0, len(rows), TILE):
                some = rows[at : at + TILE]
                self.sift(as_dense(take_rows(self._queries.rows, some) @ targets.T), some, first)

    def result(self) -> Any:
        """A `Nearest` or a `Within`, whose costs are squared distances."""
        self._measure()
        return self._found

    def _measure(self) -> None:
        rows, others = self._rows[: self._noted], self._others[: self._noted]
        alive = self._least[: self._noted] <= self._limits[rows]
        rows, others, self._noted = rows[alive], others[alive], 0
        queries, targets, wanted = self._queries.points, self._targets.points, self._wanted
        costs = pair_distances(queries.rows, targets.rows, rows, others, wanted.factor)
        if wanted.k:
            self._found.offer(rows, targets.ids[others], costs)
        else:
            near = costs <= wanted.radius**2 * (1 + TIE)
            self._found += Within(len(queries), rows[near], targets.ids[others[near]], costs[near])


def prepare(wanted: Wanted, *sets: Points) -> list[Prepared]:
    """Centre all sets on one point near the first, since the sieve's rounding grows with norms."""
    rows = sets[0].rows
    centre = np.zeros(rows.shape[1])
    if not sparse.issparse(rows):
        centre = rows[:: 1 + len(rows) // 256].mean(axis=0, dtype=np.float64)
    return [Prepared(points, centre, wanted.factor) for points in sets]


def search_among(targets: Points, queries: Points, wanted: Wanted) -> Any:
    """The neighbours of `queries` among `targets`."""
    among, asking = prepare(wanted, targets, queries)
    sieve = Sieve(asking, among, wanted)
    sieve.search(np.arange(len(queries)), 0, len(targets))
    return sieve.result()


def count_within(targets: Points, queries: Points, wanted: Wanted) -> int:
    return len(search_among(targets, queries, wanted).rows)


def search_pair(wanted: Wanted, *blocks: Points) -> tuple[Any, ...]:
    """The neighbours of two blocks in each other, or of one in itself, from one set of products."""
    prepared = prepare(wanted, *blocks)
    left, right = prepared[0], prepared[-1]
    sieves = [Sieve(*sides, wanted) for sides in [(left, right), (right, left)][: len(blocks)]]
    for i in range(0, len(left.points), TILE):
        for j in range(i if left is right else 0, len(right.points), TILE):
            products = as_dense(left.rows[i : i + TILE] @ right.rows[j : j + TILE].T)
            sieves[0].sift(products, i + np.arange(products.shape[0]), j)
            if left is not right or i != j:
                sieves[-1].sift(products.T, j + np.arange(products.shape[1]), i)
    return tuple(sieve.result() for sieve in sieves)


@kernel
def _sift(
    products: Array,
    rows: Array,
    first: int,
    ids: tuple[Array, Array],
    least_norms: tuple[Array, Array],
    slack: float,
    limits: Array,
    most: Array,
    notes: tuple[Array, Array, Array],
    noted: int,
) -> int:
    width, k = products.shape[1], most.shape[1]
    norms = least_norms[1][first : first + width]
    least = np.empty(width, products.dtype)
    for i in range(len(rows)):
        row = rows[i]
        own, limit = least_norms[0][row], limits[row]
        for j in range(width):
            least[j] = (own + norms[j]) - (products[i, j] + products[i, j])
        for start in range(0, width, RUN):
            # Nearly all runs have no candidate, and this test of one is vectorised.
            run = least[start : start + RUN]
            any_near = False
            for j in range(len(run)):
                any_near |= run[j] <= limit
            if not any_near:
                continue
            for j in range(start, start + len(run)):
                if not least[j] <= limit or ids[0][row] == ids[1][first + j]:
                    continue
                notes[0][noted], notes[1][noted], notes[2][noted] = row, first + j, least[j]
                noted += 1
                bound = least[j] + 2 * slack * (own + norms[j])
                if k > 0 and bound < limit:
                    place = k - 1
                    while place > 0 and most[row, place - 1] > bound:
                        most[row, place] = most[row, place - 1]
                        place -= 1
                    most[row, place] = bound
                    limit = most[row, k - 1]
        limits[row] = limit
    return noted
