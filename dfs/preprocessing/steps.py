"""The steps that prepare each block as it is read, and the fingerprint of their result."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from dfs.blocks.checkpoint import digest
from dfs.blocks.resources import work_dir
from dfs.blocks.rows import RowBlocks
from dfs.dataset.dataset import Dataset
from dfs.kernels.bins import Recoding, one_number_each
from dfs.kernels.block import Scaling, ascend, take_columns, unit_rows, widened
from dfs.kernels.counts import log_normalized, log_normalized_columns
from dfs.kernels.moments import blank_columns, fill_bad_values
from dfs.kernels.ranks import Quantiles
from dfs.kernels.tails import (
    ABSURDLY_FAR,
    CODES,
    FAR,
    USUAL_SHARE,
    are_far,
    centres_and_spreads,
    compressed,
    holds_codes,
    isolated_repeats,
    marks_groups,
    without_codes,
)
from dfs.types import Array, ArrayRecord, Block


class Step(ArrayRecord, ABC):
    """A frozen dataclass that changes a block. Its name and fields enter every checkpoint key."""

    @abstractmethod
    def __call__(self, block: Block) -> Block: ...

    def apply(self, blocks: RowBlocks) -> RowBlocks:
        return blocks.map(_after, self)


def _after(block: Block, step: Callable[[Block], Block]) -> Block:
    return step(block)


@dataclass(frozen=True, eq=False)
class NormalizeCounts(Step):
    """The log-normalisation of counts. It comes first, since totals include excluded columns."""

    def __call__(self, block: Block) -> Block:
        return log_normalized(block)


@dataclass(frozen=True, eq=False)
class Exclude(Step):
    """Set the excluded columns to zero, whatever they hold."""

    mask: Array

    def __call__(self, block: Block) -> Block:
        return blank_columns(block, self.mask) if self.mask.any() else block

    def apply(self, blocks: RowBlocks) -> RowBlocks:
        return super().apply(blocks) if self.mask.any() else blocks


class BlankConstant(Exclude):
    """Set the constant columns to zero, so that they do not count in a row's length."""


class BlankEmpty(Exclude):
    """Set the columns that have no value at all to zero."""


@dataclass(frozen=True, eq=False)
class Rank(Step):
    """Replace each value with its normal score, less that of 0."""

    quantiles: Quantiles

    def __call__(self, block: Block) -> Block:
        return self.quantiles.normal_scores(block)


@dataclass(frozen=True, eq=False)
class OnFarValues(Step):
    """A step that changes only values far from the centre, and only in some columns.

    It keeps the centres and spreads of the other columns too, for rows that come later.
    """

    centres: Array
    spreads: Array
    """Each column's robust standard deviation, which is infinite where it is not known."""
    columns: Array
    """The mask of the columns to change."""

    @classmethod
    def of(cls, sample: Array) -> Self:
        """Return the step for every column of a dense sample of rows, which may hold NaN."""
        return cls(*centres_and_spreads(sample), np.ones(sample.shape[1], bool))

    @abstractmethod
    def _changed(self, block: Block, spreads: Array) -> Block: ...

    def __call__(self, block: Block) -> Block:
        if not self.columns.any():
            return block
        return self._changed(block, np.where(self.columns, self.spreads, np.inf))

    def apply(self, blocks: RowBlocks) -> RowBlocks:
        return super().apply(blocks) if self.columns.any() else blocks


@dataclass(frozen=True, eq=False)
class FillCodes(OnFarValues):
    """Take a code such as 9999 as a missing value, and put the column's median in its place."""

    codes: Array = field(default_factory=CODES.copy)
    """Without their signs."""

    def after_seeing(self, sample: Array, low: Array, high: Array) -> Self:
        """Return the step with the codes and the columns that a dense sample and a range show."""
        if not are_far(np.stack([low, high]), self.centres, self.spreads).any():
            return self
        codes = np.union1d(self.codes, isolated_repeats(sample, self.centres, self.spreads))
        coded = holds_codes(np.vstack([sample, low, high]), self.centres, self.spreads, codes)
        return replace(self, codes=codes, columns=self.columns | coded)

    def of_columns(self, columns: Array) -> FillCodes:
        by_column = self.centres, self.spreads, self.columns
        centres, spreads, coded = (values[columns] for values in by_column)
        return FillCodes(centres, spreads, coded, self.codes)

    def _changed(self, block: Block, spreads: Array) -> Block:
        return without_codes(block, self.centres, spreads, self.codes)


@dataclass(frozen=True, eq=False)
class CompressTails(OnFarValues):
    """Pull in the values that are far from their column's centre, and keep their order."""

    reach: Array | float = FAR
    """The number of spreads that a column's range must exceed for it to be compressed."""
    group_reach: float = ABSURDLY_FAR
    """The reach of a column in which new rows form a group."""

    def for_new_rows(self, sample: Array, low: Array, high: Array, share: float) -> Self:
        """Return the step as one fit would have it, if the new rows are this share of all."""
        if share > 1 - USUAL_SHARE:  # they would widen the spreads, so having moved is no tail
            has_tail = are_far(np.stack([low, high]), *centres_and_spreads(sample)).any(axis=0)
            return replace(self, reach=np.where(has_tail, self.reach, ABSURDLY_FAR))
        is_group = marks_groups(sample, self.centres, self.spreads, share) & ~self.columns
        return replace(self, reach=np.where(is_group, self.group_reach, self.reach))

    def after_seeing(self, low: Array, high: Array) -> Self:
        ends = np.stack([low, high])
        reach = np.where(ends == 0, ABSURDLY_FAR, self.reach)  # a zero is seldom a wild value
        far = are_far(ends, self.centres, self.spreads, reach)
        return replace(self, columns=self.columns | far.any(axis=0))

    def _changed(self, block: Block, spreads: Array) -> Block:
        return compressed(block, self.centres, spreads)


@dataclass(frozen=True, eq=False)
class AsNumbers(Step):
    """Give a table's columns one number each: a category its leading score, and NaN the median."""

    medians: Array
    scored: Array
    """The columns that `scores` replace."""
    scores: Recoding

    def __call__(self, block: Block) -> Block:
        return one_number_each(block, self.medians, self.scored, self.scores)


@dataclass(frozen=True, eq=False)
class FillMissing(Step):
    means: Array

    def __call__(self, block: Block) -> Block:
        return fill_bad_values(block, self.means)


@dataclass(frozen=True, eq=False)
class UnitRows(Step):
    def __call__(self, block: Block) -> Block:
        return unit_rows(block)


@dataclass(frozen=True, eq=False)
class Standardise(Step):
    """Centre and scale the columns. CSR blocks are only scaled, so that they stay sparse."""

    scaling: Scaling

    def __call__(self, block: Block) -> Block:
        return self.scaling.apply(block)


STEPS = (
    NormalizeCounts,
    Exclude,
    BlankConstant,
    BlankEmpty,
    Rank,
    AsNumbers,
    FillCodes,
    CompressTails,
    FillMissing,
    UnitRows,
)
"""The steps that a preparation may hold."""


@dataclass(frozen=True, eq=False)
class Preparation(ArrayRecord):
    """The steps in their order, from the matrix whose fingerprint is `source`."""

    source: str | None
    settings: tuple[Any, ...]
    steps: tuple[Step, ...] = ()

    @property
    def fingerprint(self) -> list[Any]:
        """Return the key for checkpoints that depend on the prepared blocks."""
        return [self.source, *self.settings, *([type(step).__name__, step] for step in self.steps)]

    @property
    def nbytes(self) -> int:
        return sum(step.nbytes for step in self.steps)

    def __call__(self, block: Block) -> Block:
        for step in self.steps:
            block = step(block)
        return block

    def of_columns(self, block: Block, columns: Array) -> Block:
        """Return some columns of the prepared block. Sparse counts take one loop for all of it."""
        others = self.without(NormalizeCounts).steps
        are_idle = all(isinstance(it, Exclude) and not it.mask[columns].any() for it in others)
        if not sparse.issparse(block):
            return take_columns(self(block), columns)
        if self.has(NormalizeCounts) and are_idle and ascend(columns):
            return log_normalized_columns(block, columns)
        return take_columns(self(widened(block)), columns)

    def only_excluding(self, block: Block) -> Block:
        """Return the values as they were read, with zeros in the excluded columns."""
        return next(step for step in self.steps if type(step) is Exclude)(block)

    def has(self, kind: type[Step]) -> bool:
        return any(type(step) is kind for step in self.steps)

    def changed_by(self, kind: type[OnFarValues]) -> Array:
        """Return the numbers of the columns that a kind of step changes."""
        return np.flatnonzero([step.columns for step in self.steps if isinstance(step, kind)])

    def then(self, step: Step) -> Preparation:
        return replace(self, steps=(*self.steps, step))

    def without(self, *kinds: type[Step]) -> Preparation:
        return replace(self, steps=tuple(step for step in self.steps if type(step) not in kinds))

    def apply(self, blocks: RowBlocks) -> RowBlocks:
        for step in self.steps:
            blocks = step.apply(blocks)
        return blocks


def dataset_fingerprint(dataset: Dataset) -> str | None:
    """Return a digest of the files' sizes and stamps or, without files, of the values.

    A Dask array's name will not do: `from_zarr` keeps it when the store is rewritten.
    """
    if work_dir() is None:
        return None
    listing = dataset.origin and dataset.origin.fingerprint
    content = listing or dataset.blocks.reduce(_sum_of_row_digests, dataset.blocks.row_numbers())
    # The labels of a table tell which of its columns are the features.
    layout = dataset.shape, dataset.dtype.str, dataset.is_sparse, listing and dataset.label_names
    return digest([content, *layout])


def _sum_of_row_digests(block: Block, numbers: Array) -> int:
    """Hash each row by itself, so that the sum does not depend on the chunks."""
    rows: Iterable[bytes]
    if sparse.issparse(block):
        columns = block.indices.astype(np.int64)
        spans = pairwise(block.indptr)
        rows = (columns[low:high].tobytes() + block.data[low:high].tobytes() for low, high in spans)
    else:
        rows = (row.tobytes() for row in block)
    return sum(
        int.from_bytes(hashlib.sha256(number.to_bytes(8) + row).digest())
        for number, row in zip(numbers.tolist(), rows, strict=True)
    )
