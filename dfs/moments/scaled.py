"""Z, the scaled and centred matrix, which is never written out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError
from dfs.kernels.block import reciprocal
from dfs.kernels.scaling import Scaling, scaled, scaled_cross, scaled_gram_times, scaled_times
from dfs.moments.survey import Survey, survey, without_comoment
from dfs.parameters import check_choice, listed
from dfs.records import Array

if TYPE_CHECKING:  # it imports scikit-learn, which a worker can do without
    from dfs.source.matrix import Matrix

SCALES = ("auto", "zscore", "center", "none", "l2", "whiten")
LEAST_SPAN = 1e-145


@dataclass(frozen=True, eq=False)
class Scaled:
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
        return Scaling(self.survey.tally.moments.mean, self.factor * self.gain)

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
        return self.survey.tally.moments.scatter * self.scaling.factor**2

    @property
    def cell_bytes(self) -> float:
        """The memory that one entry of Z takes, on average."""
        return self.survey.tally.nbytes_read / (self.n_rows * self.n_features)

    @property
    def itemsize(self) -> int:
        matrix = self.survey.matrix
        return 8 if matrix.is_sparse else matrix.dtype.itemsize

    @property
    def tolerance(self) -> float:
        """Values that differ by less than this share are equal but for rounding."""
        return 1e-5 if self.survey.matrix.dtype == np.float32 else 1e-10

    def with_unit_columns(self) -> Scaled:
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


def scale_matrix(
    matrix: Matrix,
    scale: str,
    *,
    with_gram: bool = True,
    excluded: Array | None = None,
    nan_policy: str = "raise",
    seed: int = 0,
) -> Scaled:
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
    moments = found.tally.moments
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
    return Scaled(without_comoment(found), scale, factor, gain, gram)


def _check_spans(found: Survey) -> None:
    spans = np.subtract(found.tally.high, found.tally.low, dtype=np.float64)
    if (faint := found.active & (spans < LEAST_SPAN)).any():
        raise InputError(
            "X varies too little to square in float64 in these columns: "
            f"{listed(found.matrix.feature_names[faint])}. Rescale or exclude them."
        )
