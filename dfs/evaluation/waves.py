"""A table's rows, mixed and dealt out a few blocks at a time.

Files are often sorted by class, and a model that learns from one class at a time forgets the rest.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.stats.contingency import expected_freq
from sklearn.metrics.cluster import contingency_matrix

from dfs.blocks.resources import current_resources
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import call
from dfs.kernels.block import stack_rows
from dfs.types import Array

BLOCKS_A_WAVE = 8
READS_OF_A_BLOCK = (1, 2, 4, 8, 16)
MOST_SKEW = 0.1
"""The share of the rows that would have to change waves for each wave to have the same classes."""


@dataclass(frozen=True, eq=False)
class Wave:
    """Held blocks, each with rows from all over the table, and the numbers of those rows."""

    blocks: RowBlocks
    rows: Array


class Waves:
    """Each iteration goes through all rows. It reads the table again unless the workers hold it."""

    def __init__(self, table: RowBlocks, classes: Array, row_bytes: float) -> None:
        self._table, self._wave_of_row = table, _deal(table.bounds, classes)
        self._held = list(self._read()) if has_room(table.n_rows * row_bytes) else None

    def __iter__(self) -> Iterator[Wave]:
        return self._read() if self._held is None else iter(self._held)

    def _read(self) -> Iterator[Wave]:
        count = min(BLOCKS_A_WAVE, len(self._table.parts))
        for wave in np.unique(self._wave_of_row):
            rows = np.flatnonzero(self._wave_of_row == wave)
            source = self._table.subset(rows).as_tasks()
            hands = [np.arange(turn, len(rows), count) for turn in range(min(count, len(rows)))]
            parts = [call(stack_rows, source.subset(hand).as_tasks().parts) for hand in hands]
            blocks = RowBlocks(parts, np.cumsum([0, *map(len, hands)]))
            yield Wave(blocks.persist(), rows[np.concatenate(hands)])


def has_room(size: float) -> bool:
    """Whether the workers can hold so many bytes, a mixed copy of them, and a wave in passing."""
    return size <= current_resources().room / 3


def _deal(bounds: Array, classes: Array) -> Array:
    """Each row's wave. A block is split among as few waves as it takes to mix the classes."""
    n_waves, rows = math.ceil((len(bounds) - 1) / BLOCKS_A_WAVE), np.arange(len(classes))
    blocks = np.searchsorted(bounds, rows, side="right") - 1
    for reads in np.unique(np.minimum(READS_OF_A_BLOCK, n_waves)):
        waves = (blocks + rows % reads * n_waves // reads) % n_waves
        counts = contingency_matrix(waves, classes)
        if np.abs(counts - expected_freq(counts)).sum() / 2 <= MOST_SKEW * len(rows):
            break
    return waves
