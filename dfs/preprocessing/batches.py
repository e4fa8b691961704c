"""Batches of rows, and removing each batch's shift from each column.

With labels, a value is its class's mean plus its batch's shift, and both are fitted at once. A
batch is then compared with the others only in the classes that they share.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from dfs.blocks.checkpoint import digest_of_blocks
from dfs.blocks.mask import RowMask
from dfs.blocks.resources import block_bytes, even_bounds
from dfs.blocks.rows import RowBlocks
from dfs.dataset.target import Target
from dfs.errors import InputError
from dfs.kernels.batches import batch_shifts, less_shifts
from dfs.kernels.block import as_dense, reciprocal
from dfs.kernels.moments import ColumnStats
from dfs.types import Array, Block

MOST_BATCHES = 10_000
MOST_COMPARED_CLASSES = 1000

ROUNDING = 1e-11
"""A column with no more than this share of its variance inside the batches has none."""


@dataclass(frozen=True, eq=False)
class ClassMeans:
    """Each class's size and means, without the batches' shifts. Unlabelled rows come last."""

    names: Array
    sizes: Array
    means: Array

    def sums_among(self, names: Array) -> tuple[Array, Array]:
        """Return the sizes and sums at their places among more `names`."""
        sizes, sums = np.zeros(len(names) + 1), np.zeros((len(names) + 1, self.means.shape[1]))
        places = np.append(np.searchsorted(names, self.names), len(names))
        sizes[places], sums[places] = self.sizes, self.sizes[:, None] * self.means
        return sizes, sums


@dataclass(frozen=True, eq=False)
class LabelledBatch(Target):
    """A column of batches, with the classes within which their shifts are estimated."""

    labels: Target | None = None
    earlier: ClassMeans | None = None
    """The classes of the earlier rows, when rows are added to a fit."""

    def masked(self, mask: RowMask) -> Target:
        labels = self.labels and self.labels.masked(mask)
        return replace(self, blocks=mask.take(self.blocks), labels=labels)


def within_labels(
    batch: Target | None, labels: Target | None, earlier: ClassMeans | None = None
) -> Target | None:
    """Return the batch with its rows' labels, unless those are a quantity and not classes."""
    if batch is None or labels is None or (labels.is_partial and earlier is None):
        return batch
    most = MOST_COMPARED_CLASSES
    if earlier is None:
        most = min(most, labels.blocks.n_rows // 2)
    elif labels.is_numeric == (earlier.names.dtype == object):
        raise InputError("The labels of one fit must be all numbers or all text.")
    if len(labels.names) > most:
        return batch
    return LabelledBatch(batch.blocks, batch.holds_numbers, labels=labels, earlier=earlier)


@dataclass(frozen=True, eq=False)
class Batches:
    """Each row's batch, numbered from 0. The rows without a batch label form one batch."""

    codes: RowBlocks
    sizes: Array
    memberships: RowBlocks
    """Which of the first pass's sums each row enters: its batch's, and then any class's."""
    names: Array | None = None
    """The classes, if there are any."""
    table: Array | None = None
    """The number of rows of each class in each batch."""
    earlier: ClassMeans | None = None

    @classmethod
    def of(cls, batch: Target) -> Batches:
        names = batch_names(batch)
        codes = batch.places_among(names, len(names)).persist()
        sizes = np.trim_zeros(codes.reduce(np.bincount, None, len(names) + 1), "b")
        if not isinstance(batch, LabelledBatch) or batch.labels is None:
            return cls(codes, sizes, codes)
        names = batch.labels.names
        if batch.earlier is not None:
            names = np.union1d(names, batch.earlier.names)
        classes = batch.labels.places_among(names, len(names))
        table = codes.reduce(crosstab, classes, (len(names) + 1, len(sizes))).astype(np.float64)
        memberships = codes.map(_memberships, classes, len(sizes)).persist()
        return cls(codes, sizes, memberships, names, table, batch.earlier)

    @property
    def n_sums(self) -> int:
        return len(self.sizes) + (0 if self.table is None else len(self.table))

    @cached_property
    def fingerprint(self) -> str:
        return digest_of_blocks(self.memberships)


def batch_names(labels: Target) -> Array:
    names, n_rows = labels.names, labels.blocks.n_rows
    if len(names) > min(MOST_BATCHES, n_rows / 2):
        raise InputError(
            f"batch has {len(names):,} different values in {n_rows:,} rows. There may be "
            f"{MOST_BATCHES:,} batches, and they need two rows each on average. Name a column "
            "that many rows share, such as the donor or the day."
        )
    return names


def crosstab(batches: Array, classes: Array, shape: tuple[int, int]) -> Array:
    cells = np.ravel_multi_index((classes, batches), shape)
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def _memberships(batches: Array, classes: Array, n_batches: int) -> Array:
    return np.column_stack([batches, n_batches + classes])


@dataclass(frozen=True, eq=False)
class Centring:
    """The removal of each batch's `shifts`, whose mean over all rows is 0."""

    batches: Batches
    shifts: Array
    between: Array
    """Each column's sum of squares that the batches explain, and the classes do not."""
    remainders: Array | None = None
    """How far each batch's means still lie from those of all rows, because of its classes."""
    classes: ClassMeans | None = None
    """Of these rows and any earlier ones."""
    level: Array | None = None
    """How far these rows still lie above the earlier ones, within the classes."""
    is_confounded: bool = False
    """Whether some batches share too few rows of any class with the others to be compared."""

    @classmethod
    def of(cls, batches: Batches, sums: Block) -> Centring:
        """Return the centring, from the sums of the `memberships`."""
        sizes, table, names, count = batches.sizes, batches.table, batches.names, len(batches.sizes)
        sums = as_dense(sums)
        offsets = sums[:count] / sizes[:, None]
        offsets -= sizes @ offsets / sizes.sum()
        if table is None or names is None:
            return cls(batches, offsets, _sums_of_squares(sizes, offsets))
        by_batch, by_class = sums[:count], sums[count:]
        if batches.earlier is not None:  # they count as one more batch
            earlier_sizes, earlier_sums = batches.earlier.sums_among(names)
            table, by_class = np.column_stack([table, earlier_sizes]), by_class + earlier_sums
            by_batch = np.vstack([by_batch, earlier_sums.sum(axis=0)])
        shifts, is_confounded = batch_shifts(table, by_batch, by_class)
        level = None
        if batches.earlier is not None:
            shifts -= shifts[count]
            level = sizes @ shifts[:count] / sizes.sum()
        class_sizes = table.sum(axis=1)
        means = (by_class - table @ shifts) * reciprocal(class_sizes)[:, None]
        shifts, table = shifts[:count], table[:, :count]
        shifts -= sizes @ shifts / sizes.sum()
        between = _sums_of_squares(sizes, shifts)
        between -= _sums_of_squares(reciprocal(table.sum(axis=1)), table @ shifts)
        offsets -= shifts
        classes = ClassMeans(names, class_sizes, means)
        return cls(batches, shifts, np.maximum(between, 0), offsets, classes, level, is_confounded)

    def of_columns(self, columns: Array | slice) -> Centring:
        remainders = None if self.remainders is None else self.remainders[:, columns]
        return Centring(self.batches, self.shifts[:, columns], self.between[columns], remainders)

    def factors(self, scale: Array | float = 1.0) -> tuple[Array, Array]:
        """Return L and R, for which centring takes LᵀR from the products of scaled columns."""
        roots = np.sqrt(self.batches.sizes)[:, None]
        if self.remainders is None:
            left = self.shifts * scale
            left *= roots
            return left, left
        left = np.stack([self.shifts + self.remainders, self.remainders])
        left *= roots
        left *= scale
        right = left * np.array([1, -1])[:, None, None]
        return left.reshape(2 * len(roots), -1), right.reshape(2 * len(roots), -1)

    @cached_property
    def removed(self) -> Array:
        """Return how much each column's sum of squares falls."""
        if self.remainders is None:
            return self.between
        return self.batches.sizes @ (self.shifts * (self.shifts + 2 * self.remainders))

    def variance_explained(self, within: Array) -> Array:
        """Return each column's share of variance between batches, corrected for chance."""
        n, count = self.batches.sizes.sum(), len(self.batches.sizes)
        total = within + self.between
        left = within * reciprocal(total) * (n - 1) / max(n - count, 1)
        return np.where(total > 0, np.maximum(1 - left, 0), 0)

    def apply(self, blocks: RowBlocks, is_sparse: bool) -> RowBlocks:
        """Centre the blocks. Sparse rows become dense, so their blocks are first cut smaller."""
        if is_sparse and blocks.is_lazy:
            most = block_bytes() // self.shifts[0].nbytes
            pieces = [low + even_bounds(high - low, most) for low, high in pairwise(blocks.bounds)]
            blocks = blocks.as_tasks().reblock(np.unique(np.concatenate(pieces)))
        return blocks.map(less_shifts, self.batches.codes, self.shifts)

    def apply_to_stats(self, stats: ColumnStats) -> ColumnStats:
        """Return the statistics after centring. Ranges become bounds."""
        moments, sample = stats.moments, stats.sample
        within = moments.scatter - self.removed
        moments = replace(
            moments,
            low=moments.low - self.shifts.max(axis=0),
            high=moments.high - self.shifts.min(axis=0),
            scatter=np.where(within > ROUNDING * moments.scatter, within, 0),
        )
        rows = less_shifts(sample.rows, self.batches.codes.take(sample.ids), self.shifts)
        sample = replace(sample, rows=rows, present=np.ones(len(sample), bool))
        return replace(stats, moments=moments, sample=sample, empty_rows=0, batch_sums=None)


def _sums_of_squares(weights: Array, rows: Array) -> Array:
    return np.einsum("b,bj,bj->j", weights, rows, rows)
