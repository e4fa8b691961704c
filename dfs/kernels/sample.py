"""A seeded sample with many rows of every group, which a pass collects beside its own work."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dfs.kernels.block import reciprocal, row_noise, stack_rows, take_columns, take_rows
from dfs.types import Array, ArrayRecord, Block

MOST_SAMPLED_ROWS, MOST_SAMPLED_BYTES = 12_000, 2**26
FEWEST_ROWS_A_GROUP = 12


@dataclass(frozen=True, eq=False)
class GroupSample(ArrayRecord):
    groups: Array
    raw: Block
    """The values as they were read."""
    prepared: Block | None = None
    batches: Array | None = None

    def __add__(self, other: GroupSample) -> GroupSample:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return GroupSample(*(None if own is None else stack_rows([own, it]) for own, it in pairs))  # type: ignore[arg-type]

    def of_rows(self, rows: Array) -> GroupSample:
        taken = {name: take_rows(it, rows) for name, it in vars(self).items() if it is not None}
        return GroupSample(**taken)

    def evened(self, sizes: Array, homes: Array | None, seed: int) -> GroupSample:
        """Return the sample with one rate for all groups that are parts of one larger group."""
        if homes is None:
            return self
        rates = np.bincount(self.groups, minlength=len(sizes)) / np.maximum(sizes, 1)
        least = np.ones(len(sizes))
        np.minimum.at(least, homes[rates > 0], rates[rates > 0])
        draws = np.random.default_rng(seed).random(len(self.groups)) * rates[self.groups]
        return self.of_rows(np.flatnonzero(draws < least[homes[self.groups]]))

    def of_columns(self, columns: Array) -> GroupSample:
        prepared = None if self.prepared is None else take_columns(self.prepared, columns)
        return replace(self, raw=take_columns(self.raw, columns), prepared=prepared)


def sample_size(row_bytes: float) -> int:
    """Return the most rows. Their size is rounded, so that the chunks cannot change the count."""
    return int(
        min(MOST_SAMPLED_ROWS, MOST_SAMPLED_BYTES / 2 ** np.ceil(np.log2(max(row_bytes, 1))))
    )


def sampling_rates(sizes: Array, n_rows: int) -> Array:
    """Return each group's share to draw. Small groups are whole, and the others equally large."""
    ascending = np.sort(sizes)
    quotas = (n_rows - np.cumsum(ascending) + ascending) / np.arange(len(sizes), 0, -1)
    quota = quotas[np.argmax(quotas < ascending)] if sizes.sum() > n_rows else np.inf
    return np.minimum(max(quota, FEWEST_ROWS_A_GROUP) * reciprocal(np.maximum(sizes, 1.0)), 1)


def drawn_rows(numbers: Array, groups: Array, rates: Array, seed: int) -> Array:
    """Return the places of a block's rows that are in the sample. That depends on no chunk."""
    draws = (row_noise(numbers, 1, seed, np.dtype(np.float64))[:, 0] + 1) / 2
    return np.flatnonzero(draws < rates[groups])
