"""Batches of rows, and centring each column within each of them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from dfs.blocks.checkpoint import digest_of_blocks
from dfs.blocks.resources import block_bytes, even_bounds
from dfs.blocks.rows import RowBlocks
from dfs.dataset.target import Target
from dfs.errors import InputError
from dfs.kernels.batches import less_shifts
from dfs.kernels.block import as_dense, reciprocal
from dfs.kernels.moments import ColumnStats, is_labelled
from dfs.types import Array, Block

MOST_BATCHES = 10_000
MOST_COMPARED_CLASSES = 1000

ROUNDING = 1e-11
"""A column with no more than this share of its variance inside the batches has none."""


@dataclass(frozen=True, eq=False)
class Batches:
    """Each row's batch, numbered from 0. The rows without a batch label form one batch."""

    codes: RowBlocks
    sizes: Array

    @classmethod
    def of(cls, labels: Target) -> Batches:
        names = batch_names(labels)
        codes = labels.values.map(_codes, names).persist()
        return cls(codes, np.trim_zeros(codes.reduce(np.bincount, None, len(names) + 1), "b"))

    @cached_property
    def fingerprint(self) -> str:
        return digest_of_blocks(self.codes)

    def overlap_with(self, labels: Target) -> float:
        """Return the largest share of any contrast between classes that the batches explain.

        It is the squared canonical correlation of the two, and 0 for labels that are a quantity.
        """
        names = distinct_labels(labels, MOST_COMPARED_CLASSES)
        if len(names) > min(MOST_COMPARED_CLASSES, labels.blocks.n_rows / 2):
            return 0.0
        shape = len(names) + 1, len(self.sizes)
        table = self.codes.reduce(_crosstab, labels.values.map(_codes, names), shape)[:-1]
        table = table * reciprocal(np.sqrt(np.outer(table.sum(axis=1), table.sum(axis=0))))
        correlations = np.linalg.svd(table, compute_uv=False)  # the first is that of the means
        return float(correlations[1] ** 2) if len(correlations) > 1 else 0.0


def batch_names(labels: Target) -> Array:
    names, n_rows = distinct_labels(labels, MOST_BATCHES), labels.blocks.n_rows
    if len(names) > min(MOST_BATCHES, n_rows / 2):
        raise InputError(
            f"batch has {len(names):,} different values in {n_rows:,} rows. There may be "
            f"{MOST_BATCHES:,} batches, and they need two rows each on average. Name a column "
            "that many rows share, such as the donor or the day."
        )
    return names


def distinct_labels(labels: Target, most: int) -> Array:
    return np.unique(np.concatenate(labels.values.map(_distinct, most).collect()))


def _distinct(labels: Array, most: int) -> Array:
    return np.unique(labels[is_labelled(labels)])[: most + 1]


def _codes(labels: Array, names: Array) -> Array:
    codes = np.where(is_labelled(labels), np.searchsorted(names, labels), len(names))
    return codes.astype(np.int32)


def _crosstab(batches: Array, classes: Array, shape: tuple[int, int]) -> Array:
    cells = np.ravel_multi_index((classes, batches), shape)
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


@dataclass(frozen=True, eq=False)
class Centring:
    """Centring within batches. `shifts` holds each batch's means minus those of all rows."""

    batches: Batches
    shifts: Array

    @classmethod
    def of(cls, batches: Batches, sums: Block) -> Centring:
        shifts = as_dense(sums) / batches.sizes[:, None]
        shifts -= batches.sizes @ shifts / batches.sizes.sum()
        return cls(batches, shifts)

    @cached_property
    def between(self) -> Array:
        """Return each column's sum of squares that the batches explain."""
        return np.einsum("b,bj,bj->j", self.batches.sizes, self.shifts, self.shifts)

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
        """Return the statistics after centring.

        Ranges become bounds; co-moments change in place.
        """
        moments, sample = stats.moments, stats.sample
        if (comoment := moments.comoment) is not None:
            weighted = np.sqrt(self.batches.sizes)[:, None] * self.shifts
            comoment -= weighted.T @ weighted
        within = moments.scatter - self.between
        moments = replace(
            moments,
            low=moments.low - self.shifts.max(axis=0),
            high=moments.high - self.shifts.min(axis=0),
            scatter=np.where(within > ROUNDING * moments.scatter, within, 0),
        )
        rows = less_shifts(sample.rows, self.batches.codes.take(sample.ids), self.shifts)
        sample = replace(sample, rows=rows, present=np.ones(len(sample), bool))
        return replace(stats, moments=moments, sample=sample, empty_rows=0, batch_sums=None)
