"""Rows that would decide a fit by themselves: outliers, and copies of other rows.

The first pass shows whether there are any. Only then does a second one find them all.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import getitem

import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.blocks.exchange import Lookup
from dfs.blocks.mask import RowMask
from dfs.blocks.resources import block_bounds
from dfs.blocks.rows import RowBlocks
from dfs.kernels.block import as_dense, sample_rows, stack_rows, take_rows
from dfs.kernels.screening import (
    EMPTY_ROW,
    Screen,
    UsualValues,
    distinct_rows,
    hashed_share,
    outlying,
    row_hashes,
)
from dfs.preprocessing.copies import Copies
from dfs.preprocessing.first_pass import sample_row_count
from dfs.preprocessing.steps import Preparation
from dfs.types import Array, Block

MOST_COPIES_A_ROW = 0.25
"""On average. A row's copies take the places of its neighbours, of which it may have only 5."""
FEWEST_ROWS = 20
"""Fewer copies cannot matter, and fewer distinct rows are the levels of a design."""
LISTED_ROWS = 1000
BYTES_A_ROW = 256
"""Of a block of the rows' hashes while they are sorted, and later of their embedding."""

NONE = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class DroppedRows:
    """The rows that a fit leaves out."""

    kept: RowMask
    n_outliers: int
    outliers: Array
    """The numbers of the first `LISTED_ROWS`."""
    originals: RowBlocks | None = None
    """If there are copies: for each row, the first that equals it."""
    commonest: Sequence[int] = ()
    """The row with the most copies, and their number."""

    @property
    def n_rows(self) -> int:
        return self.kept.rows.n_rows

    @property
    def n_copies(self) -> int:
        return len(self) - self.n_outliers

    def __len__(self) -> int:
        return self.n_rows - self.kept.count

    def restore(self, values: RowBlocks, blank: Array) -> RowBlocks:
        """From values for the kept rows, those for all: a copy's are its original's."""
        values = self.kept.spread(values, blank)
        return values if self.originals is None else Lookup(self.originals).fetch(values)


@dataclass(frozen=True, eq=False)
class RowCheck:
    """Looks for dirty rows among `blocks`, which are X as it was read."""

    blocks: RowBlocks
    steps: Preparation
    screen: Screen
    only_codes: bool
    """Once rows are scaled or ranked, one that is merely large does no harm."""
    skips_empty: bool
    """Among unit rows, those of zeros get no edges anyway."""

    @cached_property
    def sample(self) -> Block:
        """Distinct rows, so that the copies of one do not decide what is usual."""
        rows = self.screen.sample
        some = sample_rows(rows.shape[0], sample_row_count(rows.shape[1]), seed=0)
        return distinct_rows(self.steps.only_excluding(take_rows(rows, some)))

    @cached_property
    def usual(self) -> UsualValues:
        return UsualValues.of(self.sample)

    def find(self, outliers: bool, duplicates: bool) -> DroppedRows | None:
        outliers = outliers and bool(
            outlying(self.screen.remote, self.usual, self.only_codes).any()
        )
        duplicates = duplicates and self._suspects_copies()
        if not outliers and not duplicates:
            return None
        inputs = [self.steps.fingerprint, [outliers, duplicates, self.only_codes]]
        found = resumable("rows", lambda: inputs, lambda: self._read(outliers, duplicates))
        return DroppedRows(RowMask.of(found.pop("kept")), **found) or None

    def _suspects_copies(self) -> bool:
        n_rows, hashes = self.blocks.n_rows, self.screen.hashes
        counts = np.unique(hashes[_compared(hashes, self.skips_empty)], return_counts=True)[1]
        copies_a_row = counts @ (counts - 1) / hashed_share(n_rows) ** 2 / n_rows
        # The estimate is rough, so it only has to reach half of the limit.
        return bool(copies_a_row >= MOST_COPIES_A_ROW / 2) and not self._repeats_by_chance()

    def _repeats_by_chance(self) -> bool:
        """Whether independent columns with these values would give an equal pair of rows.

        In a few columns of categories, how often a row occurs is the data, and must stay.
        """
        rows = distinct_rows(stack_rows([self.sample, self.screen.remote]))
        values = np.nan_to_num(as_dense(rows))
        agreement = np.mean([(values == row).mean(axis=0) for row in values], axis=0)
        return bool(np.log(agreement).sum() + 2 * np.log(self.blocks.n_rows) > 0)

    def _read(self, outliers: bool, duplicates: bool) -> Bundle:
        usual = self.usual if outliers else None
        examined = self.blocks.map(_examine, self.steps, usual, self.only_codes, duplicates)
        if examined.is_lazy:
            examined = examined.as_tasks().reblock(block_bounds(examined.n_rows, BYTES_A_ROW))
        examined = examined.persist()
        far, hashes = examined.map(getitem, "far"), examined.map(getitem, "hash")
        mask = RowMask.of(far)
        first = mask.numbers.take(np.arange(min(mask.count, LISTED_ROWS))) if mask.count else NONE
        found = {"kept": far.map(np.logical_not), "n_outliers": mask.count, "outliers": first}
        if duplicates:
            compared = hashes.map(_compared, self.skips_empty).map(np.logical_and, found["kept"])
            if _matter(copies := Copies.among(hashes, compared)):
                distinct = copies.originals.map(np.equal, hashes.row_numbers())
                found["kept"] = distinct.map(np.logical_and, found["kept"])
                found |= {"originals": copies.originals, "commonest": copies.commonest}
        return found


def _examine(
    block: Block, steps: Preparation, usual: UsualValues | None, only_codes: bool, with_hashes: bool
) -> Array:
    block = steps.only_excluding(block)
    found = np.zeros(block.shape[0], [("hash", np.uint64), ("far", bool)])
    if usual is not None:
        found["far"] = outlying(block, usual, only_codes)
    if with_hashes:
        found["hash"] = row_hashes(block)
    return found


def _compared(hashes: Array, skips_empty: bool) -> Array:
    return hashes != EMPTY_ROW if skips_empty else np.ones(len(hashes), bool)


def _matter(copies: Copies) -> bool:
    n_copies = copies.n_compared - copies.n_distinct
    is_many = copies.n_pairs >= MOST_COPIES_A_ROW * copies.n_compared
    return is_many and min(copies.n_distinct, n_copies) >= FEWEST_ROWS
