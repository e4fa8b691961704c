"""The two halves of the rows, by which least squares is tested on rows that it did not see.

Neighbours in time are near-copies, so the halves take turns in runs. Each doubling of the row
number has four runs, and most rows lie in about ten. A row's half thus depends on its number alone,
and stays the same when rows are added.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dfs.kernels.block import take_rows
from dfs.types import Array, ArrayRecord, Block

SIGNS = (-1, 1)
"""What the rows of each half are multiplied by in a difference."""
MOST_FLOAT64_VALUES = 2**22


def half_of(rows: Array) -> Array:
    """Return 0 or 1 for each row number: its third binary digit, or its last if it has fewer."""
    return (rows >> np.maximum(np.frexp(rows)[1] - 3, 0)) & 1


def in_halves(block: Block, rows: Array) -> Iterator[tuple[int, Block]]:
    """Yield each half that the block has rows of, and those rows."""
    halves = half_of(rows)
    for half in np.unique(halves).tolist():
        places = np.flatnonzero(halves == half)
        if len(places) == len(rows):
            yield half, block
        else:  # one run of a dense block needs no copy
            is_run = places[-1] - places[0] < len(places)
            yield half, block[places[0] : places[-1] + 1] if is_run else take_rows(block, places)


def compact(difference: Array) -> Array:
    """Return a difference of products in float32 if it is large."""
    is_large = difference.size > MOST_FLOAT64_VALUES
    return difference.astype(np.float32 if is_large else np.float64, copy=False)


def add_outer(matrix: Array, left: Array, right: Array) -> None:
    """Add left·rightᵀ in place, without making a second matrix."""
    for start in range(0, len(left), 256):
        matrix[start : start + 256] += np.outer(left[start : start + 256], right)


@dataclass(frozen=True, eq=False)
class HalfSums(ArrayRecord):
    """The second half's sums less the first's, of columns with mean 0 and length 1."""

    counts: Array
    sums: Array
    products: Array
