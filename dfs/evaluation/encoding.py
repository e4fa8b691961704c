"""How the measures read a table with categories or missing values. No label has a say in it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from dfs.dataset.dataset import Dataset
from dfs.io.roles import first_row_count
from dfs.kernels.bins import MISSING, MOST_LEVELS, Bins
from dfs.kernels.block import reciprocal, sample_rows
from dfs.types import Array, ArrayRecord, Block

ROWS_A_RANGE, FEWEST_RANGES, MOST_RANGES = 200, 2, 10
LARGEST_Z = 4.0


def _sample(dataset: Dataset, seed: int) -> Array:
    return dataset.blocks.take(sample_rows(dataset.n_rows, first_row_count(dataset.shape), seed))


def with_ranked_levels(dataset: Dataset, is_category: Array, seed: int) -> Dataset:
    """Number each category's levels from the commonest. Missing and rare ones are two levels."""
    if not is_category.any():
        return dataset
    sample = _sample(dataset, seed)[:, is_category]
    bins = Bins.of(sample, np.ones(len(sample)), is_category[is_category], MOST_LEVELS)
    sizes = np.array([np.bincount(it, minlength=bins.count) for it in bins(sample).T])
    ranks = np.argsort(np.argsort(-sizes, kind="stable"))
    blocks = dataset.blocks.map(_ranked, is_category, bins, ranks)
    return replace(dataset, blocks=blocks, origin=None, categories=())


def _ranked(block: Array, is_category: Array, bins: Bins, ranks: Array) -> Array:
    block = block.copy()
    block[:, is_category] = ranks[np.arange(len(ranks)), bins(block[:, is_category])]
    return block


@dataclass(frozen=True, eq=False)
class Encoding(ArrayRecord):
    """An indicator for each level, for each of a number's few ranges, and for NaN.

    A number also gives its z-score. So a linear model sees a trend, a U shape and a long tail.
    """

    bins: Bins
    means: Array
    factors: Array

    @classmethod
    def of(cls, dataset: Dataset, is_category: Array, seed: int) -> Encoding:
        sample = _sample(dataset, seed)
        weights, known = np.ones(len(sample)), np.ma.masked_invalid(sample, copy=True)
        edges = np.full((dataset.n_features, MOST_LEVELS + 2), np.inf)
        n_ranges = min(max(len(sample) // ROWS_A_RANGE, FEWEST_RANGES), MOST_RANGES)
        for columns, most in ((is_category, MOST_LEVELS + 2), (~is_category, n_ranges + 1)):
            if columns.any():
                found = Bins.of(sample[:, columns], weights, is_category[columns], most).edges
                edges[columns, : found.shape[1]] = found
        factors = reciprocal(known.std(axis=0).filled(0)) * ~is_category
        return cls(Bins(edges, is_category), known.mean(axis=0).filled(0), factors)

    def of_columns(self, columns: Array) -> Encoding:
        return Encoding(self.bins.of_columns(columns), self.means[columns], self.factors[columns])

    @cached_property
    def starts(self) -> Array:
        """The place of each column's z-score, which its bins follow, and then the whole width."""
        return np.cumsum([0, *(np.isfinite(self.bins.edges).sum(axis=1) + 3)])


def encoded(block: Array, encoding: Encoding) -> Block:
    """Return sparse rows, with at most two values for each column of the block."""
    numbers, starts = encoding.bins(block), encoding.starts
    scores = np.where(numbers == MISSING, 0, block - encoding.means) * encoding.factors
    values = np.stack([scores.clip(-LARGEST_Z, LARGEST_Z), np.ones(block.shape)], axis=2)
    places = starts[:-1, None] + np.stack([np.zeros_like(numbers), numbers + 1], axis=2)
    bounds = np.arange(len(block) + 1) * 2 * block.shape[1]
    rows = sparse.csr_array((values.ravel(), places.ravel(), bounds), (len(block), starts[-1]))
    rows.eliminate_zeros()
    return rows
