"""A table's rows, mixed and dealt out a few blocks at a time.

Files are often sorted by class, and a model that learns from one class at a time forgets the rest.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dfs.blocks.rows import RowBlocks
from dfs.blocks.settings import current_resources
from dfs.blocks.tasks import call
from dfs.kernels.block import stack_rows
from dfs.records import Array

BLOCKS_A_WAVE = 8


@dataclass(frozen=True, eq=False)
class Wave:
    """Held blocks, each with rows from all over the table, and the numbers of those rows."""

    blocks: RowBlocks
    rows: Array


class Waves:
    """Each iteration goes through all rows. It reads the table again unless the workers hold it."""

    def __init__(self, table: RowBlocks, row_bytes: float, seed: int) -> None:
        count = math.ceil(len(table.parts) / BLOCKS_A_WAVE)
        self._table, self._firsts = table, np.random.default_rng(seed).permutation(count).tolist()
        self._held = list(self._read()) if has_room(table.n_rows * row_bytes) else None

    def __iter__(self) -> Iterator[Wave]:
        return self._read() if self._held is None else iter(self._held)

    def _read(self) -> Iterator[Wave]:
        for first in self._firsts:
            spans = self._table.spans[first :: len(self._firsts)]
            rows = np.concatenate([np.arange(*span) for span in spans])
            source = self._table.subset(rows).as_tasks()
            hands = [np.arange(turn, len(rows), len(spans)) for turn in range(len(spans))]
            parts = [call(stack_rows, source.subset(hand).as_tasks().parts) for hand in hands]
            blocks = RowBlocks(parts, np.cumsum([0, *map(len, hands)]))
            yield Wave(blocks.hold(), rows[np.concatenate(hands)])


def has_room(size: float) -> bool:
    """Whether the workers can hold so many bytes, a mixed copy of them, and a wave in passing."""
    return size <= current_resources().room / 3
