"""Rows that would decide a fit by themselves: outliers, and copies of other rows.

The first pass shows whether there are any. Only then does a second one find them all.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.blocks.resources import free_memory
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import call
from dfs.errors import warn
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
from dfs.preprocessing.first_pass import sample_row_count
from dfs.preprocessing.steps import Preparation
from dfs.types import Array, Block

if TYPE_CHECKING:  # a worker can do without it
    from dfs.io.target import Target

MOST_COPIES_A_ROW = 0.25
"""On average. A row's copies take the places of its neighbours, of which it may have only 5."""
FEWEST_ROWS = 20
"""Fewer copies cannot matter, and fewer distinct rows are the levels of a design."""
BYTES_TO_SORT_A_ROW = 64

NONE = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class DroppedRows:
    """The numbers, among `n_rows`, of the rows that a fit leaves out. It is false if none are."""

    n_rows: int
    outliers: Array
    copies: Array
    originals: Array
    """The first row that equals each of `copies`."""

    def __len__(self) -> int:
        return len(self.outliers) + len(self.copies)

    @cached_property
    def kept(self) -> Array:
        """The mask of the other rows."""
        mask = np.ones(self.n_rows, bool)
        mask[self.outliers] = mask[self.copies] = False
        return mask

    def drop_from(self, blocks: RowBlocks) -> RowBlocks:
        parts, sizes = [], [0]
        for part, (start, stop) in zip(blocks.parts, blocks.spans, strict=True):
            if (kept := self.kept[start:stop]).any():
                parts.append(part if kept.all() else call(_take, part, np.packbits(kept)))
                sizes.append(kept.sum())
        return RowBlocks(parts, np.cumsum(sizes))

    def drop_labels(self, labels: Target) -> Target:
        return replace(labels, blocks=self.drop_from(labels.blocks))

    def restore(self, values: Any, fill: int) -> Any:
        """From values for the kept rows, those for all: a copy's are its original's."""
        places = np.cumsum(self.kept) - 1
        places[self.copies], places[self.outliers] = places[self.originals], len(values)
        return np.concatenate([values, np.full((1, *values.shape[1:]), fill, values.dtype)])[places]


def _take(block: Block, bits: Array) -> Block:
    return take_rows(block, np.flatnonzero(np.unpackbits(bits)))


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

    def find(self, outliers: bool, duplicates: bool) -> DroppedRows:
        n_rows = self.blocks.n_rows
        outliers = outliers and bool(
            outlying(self.screen.remote, self.usual, self.only_codes).any()
        )
        duplicates = duplicates and self._suspects_copies()
        if not outliers and not duplicates:
            return DroppedRows(n_rows, NONE, NONE, NONE)
        inputs = [self.steps.fingerprint, outliers, duplicates, self.only_codes]
        found = resumable("rows", lambda: inputs, lambda: self._read(outliers, duplicates))
        return DroppedRows(n_rows, **found)

    def _suspects_copies(self) -> bool:
        n_rows, hashes = self.blocks.n_rows, self.screen.hashes
        counts = np.unique(hashes[self._compared(hashes)], return_counts=True)[1]
        copies_a_row = counts @ (counts - 1) / hashed_share(n_rows) ** 2 / n_rows
        # The estimate is rough, so it only has to reach half of the limit.
        if copies_a_row < MOST_COPIES_A_ROW / 2 or self._repeats_by_chance():
            return False
        if BYTES_TO_SORT_A_ROW * n_rows > free_memory():
            warn("X has many duplicate rows, but too many rows to find them here. Remove them.")
            return False
        return True

    def _repeats_by_chance(self) -> bool:
        """Whether independent columns with these values would give an equal pair of rows.

        In a few columns of categories, how often a row occurs is the data, and must stay.
        """
        rows = distinct_rows(stack_rows([self.sample, self.screen.remote]))
        values = np.nan_to_num(as_dense(rows))
        agreement = np.mean([(values == row).mean(axis=0) for row in values], axis=0)
        return bool(np.log(agreement).sum() + 2 * np.log(self.blocks.n_rows) > 0)

    def _compared(self, hashes: Array) -> Array:
        return hashes != EMPTY_ROW if self.skips_empty else np.ones(len(hashes), bool)

    def _read(self, outliers: bool, duplicates: bool) -> Bundle:
        blocks, usual = self.blocks, self.usual if outliers else None
        options = self.steps, usual, self.only_codes, duplicates
        found = blocks.map(_examine, blocks.row_numbers(), *options).collect()
        far, hashes = map(np.concatenate, zip(*found, strict=True))
        copies = originals = NONE
        if duplicates:
            compared = self._compared(hashes)
            compared[far] = False
            copies, originals = _copies(hashes[compared], np.flatnonzero(compared))
        return {"outliers": far, "copies": copies, "originals": originals}


def _examine(
    block: Block,
    rows: Array,
    steps: Preparation,
    usual: UsualValues | None,
    only_codes: bool,
    with_hashes: bool,
) -> tuple[Array, Array]:
    block = steps.only_excluding(block)
    far = NONE if usual is None else rows[outlying(block, usual, only_codes)]
    return far, row_hashes(block) if with_hashes else NONE


def _copies(hashes: Array, rows: Array) -> tuple[Array, Array]:
    """The rows that repeat an earlier one, and that one; or none, if they are too few to matter."""
    _, first, kinds, counts = np.unique(hashes, True, True, True)
    few = counts @ (counts - 1.0) < MOST_COPIES_A_ROW * len(rows)
    if few or min(len(first), len(rows) - len(first)) < FEWEST_ROWS:
        return NONE, NONE
    originals = rows[first[kinds]]
    return rows[originals != rows], originals[originals != rows]
