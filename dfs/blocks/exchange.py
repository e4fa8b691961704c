"""Operations that move rows between blocks: shuffles, lookups and sparse products.

All go through `all_to_all`, which sends a piece of each block to each other block. A task for each
piece would be S² tasks for S blocks. So the pieces of a few blocks are collected at a hub, hubs
pass them on in bundles, and the last hub hands them out. That is a butterfly network, of ordinary
tasks: Dask places them, and repeats those that a dead worker held.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise
from operator import attrgetter, getitem
from typing import Any

import numpy as np
from dask.sizeof import sizeof
from scipy import sparse

from dfs.blocks.rows import RowBlocks, add_up
from dfs.blocks.tasks import Part, as_task, call, is_lazy, persist, task
from dfs.kernels.block import places_by_value, stack_rows, take_rows
from dfs.kernels.neighbors import index_dtype
from dfs.types import Array, ArrayRecord, Block

SQUARE = 6


MOST_BLOCKS_A_HUB = 8
MOST_BLOCKS_WITHOUT_HUBS = 16
"""Up to here, the tasks cost less than sending each piece three times."""


def all_to_all(
    cut: Callable[..., Any],
    sources: Sequence[Sequence[Part]],
    targets: Sequence[Any],
    traffic: Array,
    at_once: int = 0,
) -> list[Part]:
    """Return, for each target j, `cut(*source, target)` of each source i with `traffic[i, j]`.

    Pieces are cut where their source lies. If the results will be persisted `at_once` at a time,
    say so: each such run then has hubs of its own.
    """
    sources = [[as_task(part) for part in source] for source in sources]
    received: list[Part] = [[] for _ in targets]
    few = max(traffic.shape) <= MOST_BLOCKS_WITHOUT_HUBS or not any(map(is_lazy, sources))
    for start in range(0, len(targets), run := at_once or len(targets)):
        senders, receivers = np.nonzero(traffic[:, start : start + run])
        receivers += start
        if few or len(senders) <= 2 * (len(np.unique(senders)) + len(np.unique(receivers))):
            for i, j in zip(senders.tolist(), receivers.tolist(), strict=True):
                received[j].append(task(cut, *sources[i], targets[j]))
            continue
        outboxes = {
            i: task(_pack, cut, i, {j: targets[j] for j in receivers[places].tolist()}, *sources[i])
            for i, places in places_by_value(senders).items()
        }
        for j, inbox in _through_hubs(outboxes, senders, receivers).items():
            received[j] = inbox
    return received


def hub_size(n_blocks: int) -> int:
    """Return the largest number of blocks whose pieces one task holds while they are sent."""
    if n_blocks <= MOST_BLOCKS_WITHOUT_HUBS:
        return 1
    return min(math.ceil(math.sqrt(n_blocks)), MOST_BLOCKS_A_HUB)


def _through_hubs(outboxes: dict[int, Part], senders: Array, receivers: Array) -> dict[int, Part]:
    """Return each target's pieces. Each hop sets one digit of a hub's number to the target's."""
    sender_ranks, receiver_ranks = (
        np.unique(ends, return_inverse=True)[1] for ends in (senders, receivers)
    )
    counts = int(sender_ranks.max()) + 1, int(receiver_ranks.max()) + 1
    n_hubs = math.ceil(min(counts) / hub_size(max(counts)))
    n_hops = math.ceil(math.log(n_hubs, MOST_BLOCKS_A_HUB) - 1e-9)
    base = math.ceil(n_hubs ** (1 / max(n_hops, 1)) - 1e-9)
    here, goal = sender_ranks * n_hubs // counts[0], receiver_ranks * n_hubs // counts[1]

    hubs = {
        hub: task(_collect, [outboxes[i] for i in np.unique(senders[places]).tolist()])
        for hub, places in places_by_value(here).items()
    }
    for unit in (base**hop for hop in range(n_hops)):
        after = here + (goal // unit % base - here // unit % base) * unit
        arriving: dict[int, list[Part]] = {}
        for link, places in places_by_value(here * base**n_hops + after).items():
            start, end = divmod(link, base**n_hops)
            bundle = task(_forward, hubs[start], np.unique(receivers[places]))
            arriving.setdefault(end, []).append(bundle)
        here, hubs = after, {hub: task(_collect, bundles) for hub, bundles in arriving.items()}
    served = dict(zip(receivers.tolist(), goal.tolist(), strict=True))
    return {j: task(_unpack, hubs[hub], j) for j, hub in served.items()}


@dataclass(frozen=True)
class Pieces:
    """Pieces by their source and target. Dask would judge a dict's size by a sample."""

    pieces: dict[tuple[int, int], Any]

    def __sizeof__(self) -> int:
        return sum(map(sizeof, self.pieces.values()))


def _pack(cut: Callable[..., Any], i: int, targets: dict[int, Any], *source: Any) -> Pieces:
    return Pieces({(i, j): cut(*source, target) for j, target in targets.items()})


def _collect(bundles: list[Pieces]) -> Pieces:
    return Pieces({ends: piece for bundle in bundles for ends, piece in bundle.pieces.items()})


def _forward(hub: Pieces, receivers: Array) -> Pieces:
    wanted = set(receivers.tolist())
    return Pieces({(i, j): piece for (i, j), piece in hub.pieces.items() if j in wanted})


def _unpack(hub: Pieces, j: int) -> list[Any]:
    return [hub.pieces[ends] for ends in sorted(ends for ends in hub.pieces if ends[1] == j)]


def visit_pairs(count: int, visit: Callable[[int, int], Part]) -> list[Part]:
    """Call `visit` on each pair of blocks i ≤ j, and return the sum of each block's results.

    A visit gives a tuple: the gain of i and, unless it is the same block, that of j. Pairs go in
    squares, one square at a time, so few blocks and few partial results are alive at once.
    """
    squares: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for i, j in combinations_with_replacement(range(count), 2):
        squares.setdefault((i // SQUARE, j // SQUARE), []).append((i, j))
    totals: dict[int, Part] = {}
    for pairs in squares.values():
        visits = [as_task(visit(i, j)) for i, j in pairs]
        gains: dict[int, list[Part]] = {}
        for pair, result in zip(pairs, visits, strict=True):
            for side, block in enumerate(sorted(set(pair))):
                earlier = [totals[block]] if block in totals else []
                gains.setdefault(block, earlier).append(task(getitem, result, side))
        held = persist([add_up(parts) for parts in gains.values()], watch=visits)
        totals.update(zip(gains, held, strict=True))
    return [totals[block] for block in range(count)]


@dataclass(frozen=True, eq=False)
class Routes:
    """The rows that blocks need from each other. Block i needs `asked[j][i]` from block j."""

    asked: list[Part]
    counts: Array

    @classmethod
    def of(cls, wanted: RowBlocks, bounds: Array) -> Routes:
        """Return the routes for blocks of ascending row numbers, in a matrix cut at `bounds`."""
        counts = np.array(wanted.map(_counts, bounds).collect())
        spans = list(pairwise(bounds.tolist()))
        requests = all_to_all(_request, list(zip(wanted.parts)), spans, counts.astype(bool))
        senders = (tuple(np.flatnonzero(column).tolist()) for column in counts.T)
        asked = [call(_keyed, *pair) for pair in zip(senders, requests, strict=True)]
        return cls(persist(asked), counts)

    def pieces(self, values: RowBlocks, at_once: int = 0) -> list[Part]:
        """Return, for each block, the list of the rows that it needs from each other block."""
        sources = list(zip(values.parts, self.asked, strict=True))
        return all_to_all(_answer, sources, range(len(self.counts)), self.counts.T, at_once)


def _keyed(senders: tuple[int, ...], requests: list[Array]) -> dict[int, Array]:
    return dict(zip(senders, requests, strict=True))


def _counts(rows: Array, bounds: Array) -> Array:
    return np.diff(np.searchsorted(rows, bounds))


def _request(rows: Array, span: tuple[int, int]) -> Array:
    low, high = np.searchsorted(rows, span)
    return (rows[low:high] - span[0]).astype(np.int32)


def _answer(block: Block, asked: dict[int, Array], sender: int) -> Block:
    return take_rows(block, asked[sender])


class Lookup:
    """An index that fetches any rows of a matrix, in any order, into the blocks that list them."""

    def __init__(self, rows: RowBlocks) -> None:
        ascending, ranks = rows.map(_sorted_with_ranks).as_tasks().unzip(2)
        held = persist([*ascending.parts, *ranks.parts])
        self._ranks = rows.with_parts(held[len(rows.parts) :])
        self._routes = Routes.of(rows.with_parts(held[: len(rows.parts)]), rows.bounds)
        self.counts = self._routes.counts.sum(axis=1)

    def fetch(self, values: RowBlocks, at_once: int = 0) -> RowBlocks:
        pieces = self._routes.pieces(values.reblock(self._ranks.bounds), at_once)
        return self._ranks.with_parts(pieces).map(_in_order, self._ranks)


def _sorted_with_ranks(rows: Array) -> tuple[Array, Array]:
    ascending, ranks = np.unique(rows, return_inverse=True)
    return ascending, ranks.astype(np.int32)


def _in_order(pieces: list[Block], ranks: Array) -> Block:
    return take_rows(stack_rows(pieces), ranks)


@dataclass(frozen=True, eq=False)
class Layout:
    """The order of a graph's nodes: `rows` gives the row of X at each position.

    An approximate search leaves the rows in the order of their cells. Neighbours then mostly share
    a block, so that a product with the graph sends few rows between workers.
    """

    rows: RowBlocks
    shuffled: bool

    @classmethod
    def natural(cls, blocks: RowBlocks) -> Layout:
        return cls(blocks.row_numbers(), shuffled=False)

    def gathered(self) -> Layout:
        rows = self.rows.gather() if self.shuffled else np.arange(self.rows.n_rows)
        return Layout(RowBlocks.of(rows), self.shuffled)

    def align(self, values: RowBlocks) -> RowBlocks:
        """Return the values, still in X's order, with this layout's chunks and location."""
        if not self.rows.is_lazy:
            return RowBlocks.of(values.gather())
        if not values.is_lazy:
            return RowBlocks.spread(values.gather(), self.rows.bounds)
        return values.reblock(self.rows.bounds)

    def arrange(self, values: RowBlocks) -> RowBlocks:
        """Reorder rows from X's order into this layout's, and persist them."""
        values = self.align(values)
        return (Lookup(self.rows).fetch(values) if self.shuffled else values).persist()

    def restore(self, values: RowBlocks) -> RowBlocks:
        """Reorder rows from this layout's order into X's."""
        if not self.shuffled:
            return values
        sources = list(zip(values.parts, self.rows.reblock(values.bounds).parts, strict=True))
        everywhere = np.ones((len(sources), len(self.rows.parts)), bool)
        received = all_to_all(rows_within, sources, self.rows.spans, everywhere)
        return self.rows.with_parts(received).map(_sorted).persist()

    def positions_of(self, rows: Array) -> Array:
        """Return the positions of a few rows of X."""
        return self.rows.reduce(_positions, self.rows.row_numbers(), rows)


def _positions(here: Array, positions: Array, rows: Array) -> Array:
    order = np.argsort(here)
    nearest = order[np.searchsorted(here, rows, sorter=order) % len(here)]
    return np.where(here[nearest] == rows, positions[nearest], 0)


def rows_within(block: Block, keys: Array, span: tuple[int, int]) -> tuple[Block, Array]:
    """Return the rows whose keys lie in the span, with those keys."""
    going = np.flatnonzero((keys >= span[0]) & (keys < span[1]))
    return take_rows(block, going), keys[going]


def _sorted(pieces: list[tuple[Block, Array]]) -> Block:
    blocks, rows = zip(*pieces, strict=True)
    return take_rows(stack_rows(blocks), np.argsort(np.concatenate(rows)))


@dataclass(frozen=True)
class LocalRows(ArrayRecord):
    """Rows whose columns are renumbered: the block's own first, and then its `halo`."""

    matrix: Block
    start: int
    halo: Array
    """The rows of other blocks to which these rows have edges, ascending."""

    @classmethod
    def of(cls, rows: Block, start: int) -> LocalRows:
        if rows.shape[0] == rows.shape[1]:
            return cls(rows, 0, rows.indices[:0])
        count, dtype = rows.shape[0], index_dtype(max(rows.shape[1], rows.nnz))
        columns = (rows.indices - start).astype(dtype)
        outside = (columns < 0) | (columns >= count)
        halo, places = np.unique(rows.indices[outside], return_inverse=True)
        columns[outside] = count + places
        entries = rows.data, columns, rows.indptr.astype(dtype)
        return cls(sparse.csr_array(entries, shape=(count, count + len(halo))), start, halo)

    def in_full(self, n: int) -> Block:
        """Return the rows with their true column numbers."""
        count = self.matrix.shape[0]
        numbers = np.concatenate([self.start + np.arange(count), self.halo]).astype(index_dtype(n))
        entries = self.matrix.data, numbers[self.matrix.indices], self.matrix.indptr
        return sparse.csr_array(entries, shape=(count, n)).sorted_indices()


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A square sparse matrix as persisted `LocalRows`, with the routes that fetch their halos."""

    blocks: RowBlocks
    halos: Routes
    nnz: int
    dtype: np.dtype

    @classmethod
    def of(cls, rows: RowBlocks) -> SparseRows:
        """Build the matrix from CSR blocks that span all n columns."""
        starts = [start for start, _ in rows.spans]
        parts = [call(LocalRows.of, *block) for block in zip(rows.parts, starts, strict=True)]
        blocks = rows.with_parts(parts).persist()
        counts, dtypes = zip(*blocks.map(_describe).collect(), strict=True)
        halos = Routes.of(blocks.map(attrgetter("halo")), rows.bounds)
        return cls(blocks, halos, sum(counts), dtypes[0])

    @classmethod
    def symmetric(cls, rows: RowBlocks) -> SparseRows:
        """Build the maximum of a matrix in persisted CSR blocks and its transpose."""
        return cls.of(rows.map(sparse.csr_array.maximum, transposed(rows)))

    @property
    def nbytes(self) -> int:
        return self.nnz * (self.dtype.itemsize + 4) + 4 * self.blocks.n_rows

    def in_full(self) -> RowBlocks:
        """Return CSR blocks that span all n columns."""
        return self.blocks.map(LocalRows.in_full, self.blocks.n_rows)

    def with_halo(self, values: RowBlocks, at_once: int = 0) -> RowBlocks:
        """Return each block of the persisted `values`, followed by the rows of its halo."""
        return values.map(_extended, values.with_parts(self.halos.pieces(values, at_once)))


def _describe(rows: LocalRows) -> tuple[int, np.dtype]:
    return rows.matrix.nnz, rows.matrix.dtype


def _extended(own: Block, halo: list[Block]) -> Block:
    return stack_rows([own, *halo])


def transposed(rows: RowBlocks) -> RowBlocks:
    """Return the transpose of a square matrix in persisted CSR blocks, with the same chunks."""
    traffic = np.array(rows.map(_entries_by_block, rows.bounds).collect())
    np.fill_diagonal(traffic, 0)  # most entries stay in their block
    sources = list(zip(rows.parts, rows.bounds.tolist(), strict=False))
    received = rows.with_parts(all_to_all(_mirrored, sources, rows.spans, traffic))
    return rows.map(_assembled, received, rows.with_parts(rows.spans))


def _entries_by_block(rows: Block, bounds: Array) -> Array:
    return np.histogram(rows.indices, bounds)[0]


def _mirrored(rows: Block, start: int, span: tuple[int, int]) -> tuple[Array, Array, Array]:
    """Return the entries in a span of columns, as values, rows within the span, and columns."""
    piece = rows[:, span[0] : span[1]].tocoo()
    return piece.data, piece.col, piece.row.astype(index_dtype(rows.shape[1])) + start


def _assembled(own: Block, received: list[tuple[Array, ...]], span: tuple[int, int]) -> Block:
    pieces = [_mirrored(own, span[0], span), *received]
    values, rows, columns = map(np.concatenate, zip(*pieces, strict=True))
    return sparse.csr_array((values, (rows, columns)), shape=own.shape)
