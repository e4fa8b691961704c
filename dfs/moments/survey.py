"""The first pass over X: bad values, constant columns, moments and, if it is small, XᵀX."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.blocks.checkpoint import resumable
from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError
from dfs.kernels.block import unit_rows
from dfs.kernels.draws import sample_rows
from dfs.kernels.moments import blank_columns, fill_bad_values
from dfs.kernels.tally import Tally, tally_block
from dfs.moments.identity import identity_of
from dfs.parameters import listed
from dfs.records import Array
from dfs.source.checks import check_two_rows

if TYPE_CHECKING:
    from dfs.source.matrix import Matrix

WIDEST_HELD_GRAM = 4096
SPECIMENS = 128
SPECIMEN_VALUES = 2**22


@dataclass(frozen=True, eq=False)
class Survey:
    """What a pass found, and the blocks that it describes.

    In `blocks`, excluded columns are zero, missing values are filled, and rows have unit length
    if `unit`.
    """

    matrix: Matrix
    blocks: RowBlocks
    tally: Tally
    unit: bool
    constant: Array
    excluded: Array
    filled: int
    identity: list[Any]
    """What a checkpoint that depends on `blocks` is keyed on."""

    @property
    def active(self) -> Array:
        """The mask of the columns that take part."""
        return ~(self.constant | self.excluded)


def survey(
    matrix: Matrix,
    *,
    unit: bool = False,
    with_comoment: bool = False,
    excluded: Array | None = None,
    nan_policy: str = "raise",
    seed: int = 0,
) -> Survey:
    """Read X once; and once more if it has values to fill, or constants that distort row norms."""
    check_two_rows(matrix.n_rows)
    width, blocks = matrix.n_features, matrix.blocks
    excluded = np.zeros(width, bool) if excluded is None else excluded
    specimens = sample_rows(matrix.n_rows, specimen_count(width), seed)
    options = specimens, unit, with_comoment and width <= WIDEST_HELD_GRAM
    identity = [identity_of(matrix), excluded, seed, *options[1:]]

    def tallied(rows: RowBlocks, which: str) -> Tally:
        def read() -> dict[str, Any]:
            return rows.reduce(tally_block, rows.row_numbers(), *options).flattened()

        return Tally.unflattened(resumable("moments", lambda: [identity, which], read))

    if excluded.any():
        blocks = blocks.map(blank_columns, excluded)
    tally = tallied(blocks, "as read")
    _check_values(tally, matrix, nan_policy)
    constant, filled = ~(tally.low < tally.high), int(tally.missing.sum())
    distorting = unit and bool(tally.high[constant].any())
    if filled:
        means = tally.total / np.maximum(matrix.n_rows - tally.missing, 1)
        blocks = blocks.map(fill_bad_values, means)
    if distorting:
        blocks = blocks.map(blank_columns, constant)
    if filled or distorting:
        tally = tallied(blocks, "mended")
    blocks = blocks.map(unit_rows) if unit else blocks
    return Survey(matrix, blocks, tally, unit, constant & ~excluded, excluded, filled, identity)


def specimen_count(n_features: int) -> int:
    return min(SPECIMENS, max(16, SPECIMEN_VALUES // n_features))


def without_comoment(found: Survey) -> Survey:
    moments = replace(found.tally.moments, comoment=None)
    return replace(found, tally=replace(found.tally, moments=moments))


def _check_values(tally: Tally, matrix: Matrix, nan_policy: str) -> None:
    if tally.infinite.any():
        raise InputError(
            f"X has infinity in these columns: {listed(matrix.feature_names[tally.infinite > 0])}. "
            "No nan_policy fills infinity: replace it, or exclude the columns."
        )
    if tally.missing.any() and nan_policy == "raise":
        raise InputError(
            f"X has NaN in these columns: {listed(matrix.feature_names[tally.missing > 0])}. A "
            "selector's nan_policy='mean' (--nan-policy mean) fills each with its column's mean."
        )
