"""All that the first pass learns from a block."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfs.kernels.block import squared_norms, stack_rows, unit_rows
from dfs.kernels.moments import (
    Moments,
    block_comoment,
    block_moments,
    count_bad_values,
    fill_bad_values,
)
from dfs.kernels.search import Points
from dfs.records import Array, Block, Payload, size_of


@dataclass(frozen=True)
class Tally(Payload):
    """By column: the range and `total` of the finite values as read, and counts of the others.

    `moments` and the `specimens`, a few whole rows, are taken after any scaling to unit rows.
    """

    low: Array
    high: Array
    total: Array
    missing: Array
    infinite: Array
    empty_rows: int
    nbytes_read: int
    moments: Moments
    specimens: Points

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.total + other.total,
            self.missing + other.missing,
            self.infinite + other.infinite,
            self.empty_rows + other.empty_rows,
            self.nbytes_read + other.nbytes_read,
            self.moments + other.moments,
            stack_rows([self.specimens, other.specimens]),
        )

    def flattened(self) -> dict[str, Any]:
        """The fields by name, with those of the inner records as "moments.mean" and so on."""
        flat = dict(vars(self))
        for record in ("moments", "specimens"):
            flat |= {f"{record}.{name}": value for name, value in vars(flat.pop(record)).items()}
        return flat

    @classmethod
    def unflattened(cls, flat: dict[str, Any]) -> Tally:
        records: dict[str, dict[str, Any]] = {"": {}, "moments": {}, "specimens": {}}
        for key, value in flat.items():
            record, _, name = key.rpartition(".")
            records[record][name] = value
        moments, specimens = Moments(**records["moments"]), Points(**records["specimens"])
        return cls(**records[""], moments=moments, specimens=specimens)


def as_points(block: Block, rows: Array, unit: bool) -> Points:
    """Among unit rows, a row of zeros is equally near to all, so it stays out of the search."""
    return Points(rows, block, squared_norms(block) > 0 if unit else np.ones(len(rows), bool))


def tally_block(
    block: Block, rows: Array, specimens: Array, unit: bool, with_comoment: bool
) -> Tally:
    width = block.shape[1]
    moments = block_moments(block)
    low, high = moments.low, moments.high
    missing = infinite = np.zeros(width, np.int64)
    if not np.isfinite(moments.mean).all():
        missing, infinite = count_bad_values(block)
        low = block_moments(fill_bad_values(block, np.full(width, np.inf))).low
        high = block_moments(fill_bad_values(block, np.full(width, -np.inf))).high
        block = fill_bad_values(block, np.zeros(width))
        moments = block_moments(block)
    total = moments.mean * moments.count
    if unit:
        block = unit_rows(block)
        moments = block_moments(block)
    if with_comoment:
        moments = replace(moments, comoment=block_comoment(block, moments))
    points = as_points(block, rows, unit)
    empty_rows = int((~points.present).sum())
    chosen = points[np.flatnonzero(np.isin(rows, specimens))]
    return Tally(low, high, total, missing, infinite, empty_rows, size_of(block), moments, chosen)
