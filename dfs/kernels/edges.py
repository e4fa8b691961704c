"""The edges that a search has found for some rows: the k least, or all within a limit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dfs.kernels.compiled import kernel
from dfs.records import Array, Block, Payload

NOBODY = -1


def index_dtype(n: int) -> type[np.signedinteger[Any]]:
    return np.int32 if n < 2**31 else np.int64


@dataclass(frozen=True)
class Nearest(Payload):
    """For each row, the k least costs and whose they are, in order. Unfilled places cost ∞.

    Costs within `tolerance` of each other, relatively, tie, and ties go to the lower index.
    """

    costs: Array
    indices: Array
    tolerance: float

    @classmethod
    def empty(cls, n_rows: int, k: int, tolerance: float) -> Nearest:
        return cls(np.full((n_rows, k), np.inf), np.full((n_rows, k), NOBODY), tolerance)

    @classmethod
    def stack(cls, parts: Sequence[Nearest]) -> Nearest:
        costs = np.concatenate([part.costs for part in parts])
        return cls(costs, np.concatenate([part.indices for part in parts]), parts[0].tolerance)

    def __getitem__(self, rows: slice | Array) -> Nearest:
        return Nearest(self.costs[rows], self.indices[rows], self.tolerance)

    def __add__(self, other: Nearest) -> Nearest:
        merged = self.widened()
        merged.absorb(np.arange(len(self.costs)), other)
        return merged

    def astype(self, cost_type: Any, index_type: Any) -> Nearest:
        return Nearest(
            self.costs.astype(cost_type), self.indices.astype(index_type), self.tolerance
        )

    def widened(self) -> Nearest:
        """A copy that can take offers."""
        return self.astype(np.float64, np.int64)

    def offer(self, rows: Array, indices: Array, costs: Array) -> None:
        """Enter candidates, in place. No pair may be offered twice."""
        _offer(self.costs, self.indices, rows, indices, costs, self.tolerance)

    def absorb(self, rows: Array, other: Nearest) -> None:
        """Enter what another search found for `rows`, in place."""
        wide = other.widened()
        self.offer(np.repeat(rows, wide.costs.shape[1]), wide.indices.ravel(), wide.costs.ravel())

    def to_csr(self, n_columns: int) -> Block:
        found = self.indices != NOBODY
        indptr = np.concatenate([[0], np.cumsum(found.sum(axis=1))])
        dtype = index_dtype(max(n_columns, found.size))
        entries = self.costs[found], self.indices[found].astype(dtype), indptr.astype(dtype)
        return sparse.csr_array(entries, shape=(len(found), n_columns))


@dataclass(frozen=True)
class Within(Payload):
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
def _insert(costs: Array, indices: Array, cost: float, index: int, tolerance: float) -> None:
    margin = tolerance * abs(cost)
    place = len(costs)
    while place > 0 and (
        cost + margin < costs[place - 1]
        or (cost - margin <= costs[place - 1] and index < indices[place - 1])
    ):
        place -= 1
        if place + 1 < len(costs):
            costs[place + 1], indices[place + 1] = costs[place], indices[place]
    if place < len(costs):
        costs[place], indices[place] = cost, index


@kernel
def _offer(
    costs: Array, indices: Array, rows: Array, others: Array, offered: Array, tolerance: float
) -> None:
    for pair in range(len(rows)):
        if others[pair] != NOBODY:
            _insert(costs[rows[pair]], indices[rows[pair]], offered[pair], others[pair], tolerance)
