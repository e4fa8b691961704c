"""One pass over X, which measures all that preparing it needs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.kernels.block import sample_rows, take_rows
from dfs.kernels.counts import CountSums, count_sums
from dfs.kernels.moments import ColumnStats, block_stats
from dfs.kernels.screening import Screen, screen_block
from dfs.preprocessing.batches import Batches
from dfs.preprocessing.classes import check_table_fits
from dfs.preprocessing.steps import NormalizeCounts, Preparation
from dfs.types import Array, ArrayRecord, Block

if TYPE_CHECKING:  # a worker can do without it
    from dfs.io.matrix import Matrix

SAMPLE_ROWS = 128
RANKED_ROWS = 4096
SAMPLE_VALUES = 2**22


def sample_row_count(n_features: int) -> int:
    return min(SAMPLE_ROWS, max(16, SAMPLE_VALUES // n_features))


def ranked_row_count(n_features: int) -> int:
    """The rows of the sample in which values are ranked."""
    return min(RANKED_ROWS, max(SAMPLE_ROWS, SAMPLE_VALUES // n_features))


@dataclass(frozen=True)
class Measurements(ArrayRecord):
    stats: ColumnStats
    """Of the values after the steps."""
    counts: CountSums | None = None
    """Of the values as read, if they are taken as counts."""
    screen: Screen | None = None
    """Of the values as read, if it was asked for."""

    def __add__(self, other: Measurements) -> Measurements:
        return Measurements(
            self.stats + other.stats,
            self.counts and other.counts and self.counts + other.counts,
            self.screen and other.screen and self.screen + other.screen,
        )

    def flattened(self) -> Bundle:
        flat = self.stats.flattened()
        for prefix, record in (("counts", self.counts), ("screen", self.screen)):
            if record is not None:
                flat |= {f"{prefix}.{name}": value for name, value in vars(record).items()}
        return flat

    @classmethod
    def unflattened(cls, flat: Bundle) -> Measurements:
        def record(kind: type[Any], prefix: str) -> Any:
            names = [name for name in flat if name.startswith(prefix)]
            fields = {name.removeprefix(prefix): flat.pop(name) for name in names}
            return kind(**fields) if fields else None

        counts, screen = record(CountSums, "counts."), record(Screen, "screen.")
        return cls(ColumnStats.unflattened(flat), counts, screen)


@dataclass(frozen=True, eq=False)
class Reader:
    """Measures a matrix after some steps."""

    matrix: Matrix
    batches: Batches | None
    unit: bool
    """The kernel makes unit rows itself, since it needs the ranges before that."""
    with_gram: bool
    seed: int

    def measure(self, steps: Preparation, which: str, screened_rows: int = 0) -> Measurements:
        """With `screened_rows`, also a `Screen` that has a sample of so many rows."""

        def read(stage: str) -> Measurements:
            inputs = [steps.fingerprint, which]
            flat = resumable(stage, lambda: inputs, lambda: self._read(steps, screened_rows))
            return Measurements.unflattened(flat)

        found = read("moments")
        if screened_rows and found.screen is None:  # the checkpoint's fit did not screen
            found = replace(found, screen=read("screen").screen)
        return found

    def _read(self, steps: Preparation, screened_rows: int) -> Bundle:
        blocks, width = self.matrix.blocks, self.matrix.n_features
        n_batches = 0 if self.batches is None else len(self.batches.sizes)
        if n_batches:
            # The sums of sparse rows are sparse, and fill up only in the last few merges.
            check_table_fits(n_batches, (4 if self.matrix.is_sparse else 8) * width, "batches")
        request = Request(
            blocks.n_rows,
            sample_rows(blocks.n_rows, sample_row_count(width), self.seed),
            sample_rows(blocks.n_rows, screened_rows, self.seed),
            self.unit,
            self.with_gram,
            n_batches,
            self.seed,
        )
        codes = self.batches and self.batches.codes
        return blocks.reduce(_measure, blocks.row_numbers(), codes, steps, request).flattened()


@dataclass(frozen=True)
class Request:
    n_rows: int
    sample: Array
    screened: Array
    unit: bool
    with_gram: bool
    n_batches: int
    seed: int


def _measure(
    block: Block, rows: Array, codes: Array | None, steps: Preparation, request: Request
) -> Measurements:
    batches = None if codes is None else (codes, request.n_batches)
    stats = block_stats(
        steps(block), rows, request.sample, request.unit, request.with_gram, batches
    )
    counts = count_sums(block) if steps.has(NormalizeCounts) else None
    if not len(request.screened):
        return Measurements(stats, counts)
    sample = take_rows(block, np.flatnonzero(np.isin(rows, request.screened)))
    screen = screen_block(steps.only_excluding(block), rows, sample, request.n_rows, request.seed)
    return Measurements(stats, counts, screen)
