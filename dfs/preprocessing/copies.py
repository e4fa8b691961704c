"""Find duplicate rows. Equal hashes are sent to one worker, and none to the client."""

from __future__ import annotations

from dataclasses import dataclass
from operator import getitem

import numpy as np

from dfs.blocks.exchange import all_to_all
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import call, compute, persist
from dfs.types import Array

Tally = tuple[Array, Array, Array]
"""Distinct hashes, ascending; the first row that has each; and how many rows do."""


@dataclass(frozen=True, eq=False)
class Copies:
    originals: RowBlocks
    """The first row that equals each row, which may be itself."""
    n_compared: int
    n_distinct: int
    n_pairs: float
    """The number of ordered pairs of equal rows."""
    commonest: tuple[int, int]
    """The row with the most copies, and their number."""

    @classmethod
    def among(cls, hashes: RowBlocks, compared: RowBlocks) -> Copies:
        """Find the duplicates among the rows in the mask `compared`."""
        rows, count = hashes.row_numbers(), len(hashes.parts)
        everywhere = np.ones((count, count), bool)
        ranges = [(2**64 * j // count, 2**64 * (j + 1) // count - 1) for j in range(count)]
        tallies = hashes.map(_tally, compared, rows)
        shares = all_to_all(_in_range, list(zip(tallies.parts)), ranges, everywhere)
        merged = persist([call(_merged, share) for share in shares])
        firsts = [(call(getitem, part, 0),) for part in merged]
        replies = hashes.with_parts(all_to_all(getitem, firsts, range(count), everywhere))
        totals = compute([call(getitem, part, 1) for part in merged])
        n_compared, n_distinct, n_pairs, commonest = zip(*totals, strict=True)
        return cls(
            hashes.map(_originals, compared, rows, replies).persist(),
            sum(n_compared),
            sum(n_distinct),
            sum(n_pairs),
            min(commonest, key=lambda pair: (-pair[1], pair[0])),
        )


def _tally(hashes: Array, compared: Array, rows: Array) -> Tally:
    """Count a block's distinct hashes. Only those are sent, so copies cannot swamp a worker."""
    distinct, first, counts = np.unique(hashes[compared], return_index=True, return_counts=True)
    return distinct, rows[compared][first], counts


def _in_range(tally: Tally, ends: tuple[int, int]) -> Tally:
    hashes, rows, counts = tally
    low, high = np.array(ends, np.uint64)
    inside = slice(np.searchsorted(hashes, low), np.searchsorted(hashes, high, side="right"))
    return hashes[inside], rows[inside], counts[inside]


def _merged(tallies: list[Tally]) -> tuple[list[Array], tuple[int, int, float, tuple[int, int]]]:
    """Return the first row in X of each tally's hashes, and the totals of `Copies`."""
    hashes, rows, counts = map(np.concatenate, zip(*tallies, strict=True))
    _, first, kinds = np.unique(hashes, return_index=True, return_inverse=True)
    rows, counts = rows[first], np.bincount(kinds, counts)
    most = counts.max(initial=1)
    commonest = int(min(rows[counts == most], default=0)) if most > 1 else 0, int(most) - 1
    totals = int(counts.sum()), len(rows), float(counts @ (counts - 1)), commonest
    return np.split(rows[kinds], np.cumsum([len(tally[0]) for tally in tallies[:-1]])), totals


def _originals(hashes: Array, compared: Array, rows: Array, firsts: list[Array]) -> Array:
    originals = rows.copy()
    originals[compared] = np.concatenate(firsts)[np.unique(hashes[compared], False, True)[1]]
    return originals
