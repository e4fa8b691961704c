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
    scaled_cross,
    scaled_gram_times,
    scaled_times,
)
from dfs.kernels.moments import ColumnStats, block_stats
from dfs.parameters import check_choice, listed
from dfs.preprocessing.steps import (
    BlankConstant,
    Exclude,
    FillMissing,
    Preparation,
    Standardise,
    UnitRows,
    matrix_fingerprint,
)
from dfs.types import Array

if TYPE_CHECKING:
    from dfs.io.matrix import Matrix

WIDEST_HELD_GRAM = 4096
SAMPLE_ROWS = 128
SAMPLE_VALUES = 2**22

SCALES = ("auto", "zscore", "center", "none", "l2", "whiten")
LEAST_SPAN = 1e-145


@dataclass(frozen=True, eq=False)
class PreparedData:
    """Z = (X − mean) · factor · gain. A column that takes no part has factor 0.

    Distances between rows are measured with `factor` alone. The one number `gain` gives the
    columns of Z a mean squared length of 1, so that no parameter depends on n or on units.
    """

    matrix: Matrix
    preparation: Preparation
    unscaled: RowBlocks
    """X after the preparation's steps, but before its columns are centred and scaled."""
    stats: ColumnStats
    """Of `unscaled`."""
    constant: Array
    excluded: Array
    filled: int
    """How many missing values were filled."""
    scale: str
    factor: Array
    gain: float
    gram: Array | None
    """G = ZᵀZ, where it is small enough to have come from the first pass."""

    @property
    def n_rows(self) -> int:
        return self.matrix.n_rows

    @property
    def n_features(self) -> int:
        return len(self.factor)

    @property
    def active(self) -> Array:
        """The mask of the columns that take part."""
        return ~(self.constant | self.excluded)

    @property
    def unit(self) -> bool:
        return self.preparation.has(UnitRows)

    @property
    def fingerprint(self) -> list[Any]:
        return [self.preparation.fingerprint, self.scale]

    @property
    def scaling(self) -> Scaling:
        return Scaling(self.stats.moments.mean, self.factor * self.gain)

    @property
    def blocks(self) -> RowBlocks:
        """Z, except that CSR blocks still have `offset` in each row."""
        return Standardise(self.scaling).apply(self.unscaled)

    @property
    def in_own_units(self) -> RowBlocks:
        """X with neither rows nor columns scaled, and zeros in columns that take no part."""
        steps = self.preparation.without(UnitRows, Exclude, BlankConstant)
        return steps.then(Exclude(~self.active)).apply(self.matrix.blocks)

    @property
    def offset(self) -> Array:
        return self.scaling.mean * self.scaling.factor * self.matrix.is_sparse

    @property
    def squared_lengths(self) -> Array:
        """The diagonal of G."""
        return self.stats.moments.scatter * self.scaling.factor**2

    @property
    def cell_bytes(self) -> float:
        """The memory that one entry of Z takes, on average."""
        return self.stats.nbytes_read / (self.n_rows * self.n_features)

    @property
    def itemsize(self) -> int:
        return 8 if self.matrix.is_sparse else self.matrix.dtype.itemsize

    @property
    def tolerance(self) -> float:
        """Values that differ by less than this share are equal but for rounding."""
        return 1e-5 if self.matrix.dtype == np.float32 else 1e-10

    def with_unit_columns(self) -> PreparedData:
        """The scaling under which G is the correlation matrix."""
        inverse = reciprocal(np.sqrt(self.squared_lengths))
        gram = None if self.gram is None else self.gram * inverse * inverse[:, None]
        return replace(self, scale="zscore", factor=self.factor * inverse, gram=gram)

    def times(self, matrix: Array) -> RowBlocks:
        return self.unscaled.map(scaled_times, self.scaling, matrix)

    def cross(self, vectors: RowBlocks) -> Array:
        """Zᵀ · vectors, in one pass."""
        return self.unscaled.reduce(scaled_cross, self.scaling, vectors)

    def gram_times(self, matrix: Array) -> Array:
        """G · matrix, in one pass unless G is held."""
        if self.gram is not None:
            return self.gram @ matrix
        return self.unscaled.reduce(scaled_gram_times, self.scaling, matrix)


def prepare_data(
    matrix: Matrix,
    scale: str,
    *,
    with_gram: bool = True,
    excluded: Array | None = None,
    nan_policy: str = "raise",
    seed: int = 0,
) -> PreparedData:
    """Read X once; and once more if it has values to fill, or constants that distort row norms."""
    check_two_rows(matrix.n_rows)
    scale, width = resolve_scale(scale, matrix.is_sparse), matrix.n_features
    excluded = np.zeros(width, bool) if excluded is None else excluded
    sample = sample_rows(matrix.n_rows, sample_row_count(width), seed)
    unit, with_gram = scale == "l2", with_gram and width <= WIDEST_HELD_GRAM
    settings = excluded, seed, unit, with_gram

    first = steps = Preparation(matrix_fingerprint(matrix), settings, (Exclude(excluded),))
    stats = _column_stats(matrix, steps, "as read", sample, unit, with_gram)
    _check_values(stats, matrix, nan_policy)
    constant, filled = ~(stats.low < stats.high), int(stats.missing.sum())
    if filled:
        steps = steps.then(FillMissing(stats.total / np.maximum(matrix.n_rows - stats.missing, 1)))
    if unit and stats.high[constant].any():
        steps = steps.then(BlankConstant(constant))
    if steps is not first:
        stats = _column_stats(matrix, steps, "mended", sample, unit, with_gram)
    if unit:
        steps = steps.then(UnitRows())

    factor, gain = _column_factors(matrix, stats, ~(constant | excluded), scale)
    gram = stats.moments.comoment
    if gram is not None:
        gram *= (factor * gain)[:, None]
        gram *= factor * gain
    return PreparedData(
        matrix,
        steps,
        steps.apply(matrix.blocks),
        replace(stats, moments=replace(stats.moments, comoment=None)),
        constant & ~excluded,
        excluded,
        filled,
        scale,
        factor,
        gain,
        gram,
    )


def resolve_scale(scale: str, is_sparse: bool) -> str:
    check_choice("scale", scale, SCALES)
    return {"auto": "l2" if is_sparse else "zscore", "none": "center"}.get(scale, scale)


def sample_row_count(n_features: int) -> int:
    return min(SAMPLE_ROWS, max(16, SAMPLE_VALUES // n_features))


def _column_stats(
    matrix: Matrix, steps: Preparation, which: str, sample: Array, unit: bool, with_gram: bool
) -> ColumnStats:
    """One pass. The kernel makes the unit rows itself, since it needs the ranges before that."""

    def read() -> dict[str, Any]:
        blocks = steps.apply(matrix.blocks)
        return blocks.reduce(block_stats, blocks.row_numbers(), sample, unit, with_gram).flattened()

    return ColumnStats.unflattened(resumable("moments", lambda: [steps.fingerprint, which], read))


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


def _column_factors(
    matrix: Matrix, stats: ColumnStats, active: Array, scale: str
) -> tuple[Array, float]:
    """Each column's factor, and the gain that they share."""
    moments, factor = stats.moments, active.astype(np.float64)
    if not np.isfinite(moments.scatter).all():
        raise InputError("X has values too large to square in float64. Rescale those columns.")
    if scale in ("zscore", "whiten"):  # they differ only in the graph between rows
        spans = np.subtract(stats.high, stats.low, dtype=np.float64)
        if (faint := active & (spans < LEAST_SPAN)).any():
            raise InputError(
                "X varies too little to square in float64 in these columns: "
                f"{listed(matrix.feature_names[faint])}. Rescale or exclude them."
            )
        factor *= reciprocal(np.sqrt(moments.scatter / moments.count))
    total = float(moments.scatter @ factor**2)
    return factor, float(np.sqrt(active.sum() / total)) if total else 1.0
