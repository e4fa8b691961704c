"""Noise with a few groups planted in it, three of them rare: for the demo and the benchmarks."""

from __future__ import annotations

from dataclasses import dataclass

import dask.array as da
import numpy as np

from dfs.types import Array

COLUMNS, CHUNK_ROWS = 512, 8192
COMMON_GROUPS, COMMON_COLUMNS, COMMON_SPREAD = 6, 64, 1.5
RARE_GROUPS, MARKERS, MARKER_HEIGHT = 3, 8, 4
MARKERS_TO_FIND = 2


@dataclass(frozen=True, eq=False)
class RareGroups:
    X: da.Array
    """Drawn afresh, with the same values, whenever it is read."""
    common: Array
    """The columns in which the common groups differ."""
    markers: Array
    """A row of columns for each rare group."""

    def n_found(self, picks: Array) -> int:
        return int((np.isin(self.markers, picks).sum(axis=1) >= MARKERS_TO_FIND).sum())

    def n_noise(self, picks: Array) -> int:
        return len(np.setdiff1d(picks, np.append(self.common, self.markers)))


def rare_groups(n_rows: int, share: float = 0.002, seed: int = 0) -> RareGroups:
    """Return data whose rare groups, each a `share` of the rows, differ only in their markers."""
    random = np.random.default_rng(seed)
    ends = COMMON_COLUMNS, COMMON_COLUMNS + RARE_GROUPS * MARKERS
    common, markers, _ = np.split(random.permutation(COLUMNS), ends)
    markers = markers.reshape(RARE_GROUPS, MARKERS)
    centres = np.zeros((COMMON_GROUPS, COLUMNS), np.float32)
    centres[:, common] = random.normal(0, COMMON_SPREAD, (COMMON_GROUPS, COMMON_COLUMNS))
    rare_rows = random.choice(n_rows, (RARE_GROUPS, round(share * n_rows)), replace=False)

    def chunk(numbers: Array) -> Array:
        start, size = int(numbers[0]), len(numbers)
        random = np.random.default_rng([seed, start, 1])
        values = random.standard_normal((size, COLUMNS), np.float32)
        groups = random.integers(COMMON_GROUPS, size=size)
        for group, (rows, columns) in enumerate(zip(rare_rows - start, markers, strict=True)):
            here = rows[(rows >= 0) & (rows < size)]
            groups[here] = group
            values[np.ix_(here, columns)] += MARKER_HEIGHT
        values += centres[groups]
        return values

    numbers = da.arange(n_rows, chunks=CHUNK_ROWS)
    X = numbers.map_blocks(chunk, new_axis=1, chunks=(*numbers.chunks, COLUMNS), meta=centres[:0])
    return RareGroups(X, common, markers)
