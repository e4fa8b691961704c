"""Rows that blocks need from other blocks, worked out once and fetched many times."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dfs.blocks.rows import RowBlocks
from dfs.blocks.running import hold
from dfs.blocks.tasks import Part, call, task
from dfs.kernels.block import stack_rows, take_rows
from dfs.records import Array, Block


@dataclass(frozen=True, eq=False)
class Routes:
    """`requests[i][j]` lists the rows that block i asks of block j, and `counts` their number."""

    requests: list[dict[int, Part]]
    counts: Array

    @classmethod
    def of(cls, wanted: RowBlocks, bounds: Array) -> Routes:
        """For blocks of ascending row numbers, in a matrix that is cut at `bounds`."""
        counts = np.array(wanted.map(_counts, bounds).collect())
        pairs, spans = np.argwhere(counts).tolist(), list(pairwise(bounds.tolist()))
        asked = hold([call(_request, wanted.parts[i], spans[j]) for i, j in pairs])
        requests: list[dict[int, Part]] = [{} for _ in wanted.parts]
        for (i, j), request in zip(pairs, asked, strict=True):
            requests[i][j] = request
        return cls(requests, counts)

    def pieces(self, values: RowBlocks) -> list[list[Part]]:
        """The rows that each block asked for, cut out where they lie."""
        sources = values.as_tasks().parts
        return [[task(take_rows, sources[j], asked[j]) for j in asked] for asked in self.requests]


class Lookup:
    """Fetches any rows of a matrix, in any order, into the blocks that list them."""

    def __init__(self, rows: RowBlocks) -> None:
        ascending, ranks = rows.map(_sorted_with_ranks).as_tasks().unzip(2)
        held = hold([*ascending.parts, *ranks.parts])
        self._ranks = rows.with_parts(held[len(rows.parts) :])
        self._routes = Routes.of(rows.with_parts(held[: len(rows.parts)]), rows.bounds)
        self.counts = self._routes.counts.sum(axis=1)

    def fetch(self, values: RowBlocks) -> RowBlocks:
        pieces = self._routes.pieces(values.reblock(self._ranks.bounds))
        inboxes = zip(pieces, self._ranks.parts, strict=True)
        return self._ranks.with_parts([call(_in_order, *inbox) for inbox in inboxes])


def _counts(rows: Array, bounds: Array) -> Array:
    return np.diff(np.searchsorted(rows, bounds))


def _request(rows: Array, span: tuple[int, int]) -> Array:
    low, high = np.searchsorted(rows, span)
    return (rows[low:high] - span[0]).astype(np.int32)


def _sorted_with_ranks(rows: Array) -> tuple[Array, Array]:
    ascending, ranks = np.unique(rows, return_inverse=True)
    return ascending, ranks.astype(np.int32)


def _in_order(pieces: list[Block], ranks: Array) -> Block:
    return take_rows(stack_rows(pieces), ranks)
