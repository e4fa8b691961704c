"""The first pass over X, and Z: the prepared matrix, which is never written out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.blocks.checkpoint import resumable
from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError
from dfs.io.dataset import check_two_rows
from dfs.kernels.block import (
    Scaling,
    reciprocal,
    sample_rows,
    scaled,
    scaled_cross,
    scaled_gram_times,
    scaled_times,
    unit_rows,
)
from dfs.kernels.moments import ColumnStats, blank_columns, block_stats, fill_bad_values
from dfs.parameters import check_choice, listed
from dfs.preprocessing.steps import matrix_fingerprint
from dfs.types import Array

if TYPE_CHECKING:
    from dfs.io.matrix import Matrix

WIDEST_HELD_GRAM = 4096
SAMPLE_ROWS = 128
SAMPLE_VALUES = 2**22

SCALES = ("auto", "zscore", "center", "none", "l2", "whiten")
LEAST_SPAN = 1e-145


@dataclass(frozen=True, eq=False)
class Survey:
    """What a pass found, and the blocks that it describes.

    In `blocks`, excluded columns are zero, missing values are filled, and rows have unit length
    if `unit`.
    """

    matrix: Matrix
    blocks: RowBlocks
    stats: ColumnStats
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
    sample = sample_rows(matrix.n_rows, sample_row_count(width), seed)
    options = sample, unit, with_comoment and width <= WIDEST_HELD_GRAM
    identity = [matrix_fingerprint(matrix), excluded, seed, *options[1:]]

    def tallied(rows: RowBlocks, which: str) -> ColumnStats:
        def read() -> dict[str, Any]:
            return rows.reduce(block_stats, rows.row_numbers(), *options).flattened()

        return ColumnStats.unflattened(resumable("moments", lambda: [identity, which], read))

    if excluded.any():
        blocks = blocks.map(blank_columns, excluded)
    stats = tallied(blocks, "as read")
    _check_values(stats, matrix, nan_policy)
    constant, filled = ~(stats.low < stats.high), int(stats.missing.sum())
    distorting = unit and bool(stats.high[constant].any())
    if filled:
        means = stats.total / np.maximum(matrix.n_rows - stats.missing, 1)
        blocks = blocks.map(fill_bad_values, means)
    if distorting:
        blocks = blocks.map(blank_columns, constant)
    if filled or distorting:
        stats = tallied(blocks, "mended")
    blocks = blocks.map(unit_rows) if unit else blocks
    return Survey(matrix, blocks, stats, unit, constant & ~excluded, excluded, filled, identity)


def sample_row_count(n_features: int) -> int:
    return min(SAMPLE_ROWS, max(16, SAMPLE_VALUES // n_features))


def without_comoment(found: Survey) -> Survey:
    moments = replace(found.stats.moments, comoment=None)
    return replace(found, stats=replace(found.stats, moments=moments))


def _check_values(stats: ColumnStats, matrix: Matrix, nan_policy: str) -> None:
    if stats.infinite.any():
        raise InputError(
            f"X has infinity in these columns: {listed(matrix.feature_names[stats.infinite > 0])}. "
            "No nan_policy fills infinity: replace it, or exclude the columns."
        )
    if stats.missing.any() and nan_policy == "raise":
        raise InputError(
            f"X has NaN in these columns: {listed(matrix.feature_names[stats.missing > 0])}. A "
            "selector's nan_policy='mean' (--nan-policy mean) fills each with its column's mean."
        )


@dataclass(frozen=True, eq=False)
class PreparedData:
    """Z = (X − mean) · factor · gain. A column that takes no part has factor 0.

    Distances between rows are measured with `factor` alone. The one number `gain` gives the
    columns of Z a mean squared length of 1, so that no parameter depends on n or on units.
    """

    survey: Survey
    scale: str
    factor: Array
    gain: float
    gram: Array | None
    """G = ZᵀZ, where it is small enough to have come from the first pass."""

    @property
    def n_rows(self) -> int:
        return self.survey.matrix.n_rows

    @property
    def n_features(self) -> int:
        return len(self.factor)

    @property
    def identity(self) -> list[Any]:
        return [self.survey.identity, self.scale]

    @property
    def scaling(self) -> Scaling:
        return Scaling(self.survey.stats.moments.mean, self.factor * self.gain)

    @property
    def blocks(self) -> RowBlocks:
        """Z, except that CSR blocks still have `offset` in each row."""
        return self.survey.blocks.map(scaled, self.scaling)

    @property
    def offset(self) -> Array:
        return self.scaling.mean * self.scaling.factor * self.survey.matrix.is_sparse

    @property
    def squared_lengths(self) -> Array:
        """The diagonal of G."""
        return self.survey.stats.moments.scatter * self.scaling.factor**2

    @property
    def cell_bytes(self) -> float:
        """The memory that one entry of Z takes, on average."""
        return self.survey.stats.nbytes_read / (self.n_rows * self.n_features)

    @property
    def itemsize(self) -> int:
        matrix = self.survey.matrix
        return 8 if matrix.is_sparse else matrix.dtype.itemsize

    @property
    def tolerance(self) -> float:
        """Values that differ by less than this share are equal but for rounding."""
        return 1e-5 if self.survey.matrix.dtype == np.float32 else 1e-10

    def with_unit_columns(self) -> PreparedData:
        """The scaling under which G is the correlation matrix."""
        inverse = reciprocal(np.sqrt(self.squared_lengths))
        gram = None if self.gram is None else self.gram * inverse * inverse[:, None]
        return replace(self, scale="zscore", factor=self.factor * inverse, gram=gram)

    def times(self, matrix: Array) -> RowBlocks:
        return self.survey.blocks.map(scaled_times, self.scaling, matrix)

    def cross(self, vectors: RowBlocks) -> Array:
        """Zᵀ · vectors, in one pass."""
        return self.survey.blocks.reduce(scaled_cross, self.scaling, vectors)

    def gram_times(self, matrix: Array) -> Array:
        """G · matrix, in one pass unless G is held."""
        if self.gram is not None:
            return self.gram @ matrix
        return self.survey.blocks.reduce(scaled_gram_times, self.scaling, matrix)


def prepare_data(
    matrix: Matrix,
    scale: str,
    *,
    with_gram: bool = True,
    excluded: Array | None = None,
    nan_policy: str = "raise",
    seed: int = 0,
) -> PreparedData:
    """Survey X, and settle how its columns are scaled."""
    check_choice("scale", scale, SCALES)
    scale = {"auto": "l2" if matrix.is_sparse else "zscore", "none": "center"}.get(scale, scale)
    found = survey(
        matrix,
        unit=scale == "l2",
        with_comoment=with_gram,
        excluded=excluded,
        nan_policy=nan_policy,
        seed=seed,
    )
    moments = found.stats.moments
    if not np.isfinite(moments.scatter).all():
        raise InputError("X has values too large to square in float64. Rescale those columns.")
    factor = found.active.astype(np.float64)
    if scale in ("zscore", "whiten"):  # they differ only in the graph between rows
        _check_spans(found)
        factor *= reciprocal(np.sqrt(moments.scatter / moments.count))
    total = float(moments.scatter @ factor**2)
    gain = float(np.sqrt(found.active.sum() / total)) if total else 1.0
    gram = moments.comoment
    if gram is not None:
        gram *= (factor * gain)[:, None]
        gram *= factor * gain
    return PreparedData(without_comoment(found), scale, factor, gain, gram)


def _check_spans(found: Survey) -> None:
    spans = np.subtract(found.stats.high, found.stats.low, dtype=np.float64)
    if (faint := found.active & (spans < LEAST_SPAN)).any():
        raise InputError(
            "X varies too little to square in float64 in these columns: "
            f"{listed(found.matrix.feature_names[faint])}. Rescale or exclude them."
        )
