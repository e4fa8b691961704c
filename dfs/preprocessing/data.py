"""Z: the prepared matrix, which is never written out."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dfs.blocks.checkpoint import digest
from dfs.blocks.resources import Resources, current_resources
from dfs.blocks.rows import RowBlocks
from dfs.dataset.dataset import Dataset
from dfs.errors import InputError
from dfs.kernels.batches import batch_sums, less_shifts
from dfs.kernels.block import (
    Scaling,
    cross,
    gram_tile,
    packed_rows,
    reciprocal,
    scaled_cross,
    scaled_gram_times,
    scaled_times,
    take_columns,
    thinned,
    unpacked_rows,
)
from dfs.kernels.moments import ColumnStats, HalfSums
from dfs.kernels.screening import RowSketch
from dfs.parameters import check_choice, listed
from dfs.preprocessing.batches import Centring
from dfs.preprocessing.repairs import DroppedRows
from dfs.preprocessing.steps import (
    BlankConstant,
    BlankEmpty,
    Exclude,
    Preparation,
    Standardise,
    UnitRows,
)
from dfs.types import Array, Block, size_of

WIDEST_HELD_GRAM = 4096

SCALES = ("auto", "zscore", "center", "none", "l2", "whiten", "rank")
LEAST_SPAN = 1e-145


@dataclass(frozen=True, eq=False)
class Findings:
    """The problems found in the first pass, for warnings. The arrays are masks of columns."""

    dropped: DroppedRows | None = None
    rounding: Array | None = None
    raw_counts: bool = False
    """Whether X holds whole numbers of genes, and they were left as they are."""
    count_totals: Array | None = None
    """Each column's sum as it was read, if X was normalised as counts."""
    spoilt_counts: str | None = None
    """Why values that are nearly all counts were not normalised."""
    fractional_counts: bool = False
    logged_twice: bool = False
    sketch: RowSketch | None = None
    """Of all rows as they were read."""
    sample: Block | None = None
    """The rows that were screened, as they were read."""
    tally: Array | None = None
    """The rows of each group, column and bin, if they were counted."""


@dataclass(frozen=True, eq=False)
class PreparedData:
    """The matrix Z = (X − mean) · factor · gain. An inactive column has factor 0.

    Distances between rows are measured with `factor` alone. The one number `gain` gives the
    columns of Z a mean squared length of 1, so that no parameter depends on n or on units.
    """

    dataset: Dataset
    """X without the rows that were dropped."""
    preparation: Preparation
    unscaled: RowBlocks
    """X after the steps and the batches' centring, before its columns are centred and scaled."""
    stats: ColumnStats
    """The statistics of `unscaled`."""
    constant: Array
    excluded: Array
    missing: Array
    """The number of missing values in each column."""
    scale: str
    factor: Array
    gain: float
    gram: Array | None
    """G = ZᵀZ, where it is small enough to have come from the first pass."""
    centring: Centring | None
    batch_columns: Array
    """The mask of the columns that the batches explain too well to be picked."""
    nearly_constant: Array
    """The mask of the columns that are inactive because they vary in very few rows."""
    deviance: Array | None = None
    """Each column's deviance, if X was taken as counts."""
    findings: Findings = field(default_factory=Findings)
    float64_gram: bool = False
    """Whether G is computed in float64 even if X is float32."""
    plain: PreparedData | None = None
    """The real values of the same rows, if tails were compressed or batches centred."""
    halves: HalfSums | None = None
    """It comes with the `gram` of the real values."""
    first_row: int = 0
    """The number of rows that an earlier fit has had."""
    kept: RowBlocks | None = None
    """X as it was read, `thinned` to the columns that later passes need."""

    @property
    def n_rows(self) -> int:
        return self.dataset.n_rows

    @property
    def n_features(self) -> int:
        return len(self.factor)

    @property
    def active(self) -> Array:
        """Return the mask of the columns that the fit uses."""
        return ~(self.constant | self.excluded | self.nearly_constant)

    @property
    def empty(self) -> Array:
        """Return the mask of the columns that have no value at all."""
        return self.missing == self.n_rows

    @property
    def filled(self) -> int:
        return int(self.missing[~self.empty].sum())

    @property
    def normalize(self) -> str | None:
        return None if self.deviance is None else "counts"

    @property
    def batch_variance(self) -> Array:
        """Return the share of each column's variance that the batches explained."""
        if self.centring is None:
            return np.zeros(self.n_features)
        return self.centring.variance_explained(self.stats.moments.scatter) * ~self.excluded

    @property
    def is_sparse(self) -> bool:
        """Return whether the blocks are CSR."""
        return self.dataset.is_sparse and self.centring is None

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
        """Return the blocks of Z. From CSR blocks, `offset` must still be subtracted."""
        return Standardise(self.scaling).apply(self.unscaled)

    @property
    def in_own_units(self) -> RowBlocks:
        """Return X with neither rows nor columns scaled, and zeros in inactive columns."""
        steps = self.preparation.without(UnitRows, Exclude, BlankConstant, BlankEmpty)
        return steps.then(Exclude(~self.active)).apply(self.dataset.blocks)

    @property
    def centred_in_own_units(self) -> RowBlocks:
        """Return `in_own_units`, centred within any batches. With unit rows, this takes a pass."""
        blocks, centring = self.in_own_units, self.centring
        if centring is not None and self.unit:
            batches = replace(centring.batches, earlier=None)  # whose means are of unit rows
            sums = blocks.reduce(batch_sums, batches.memberships, batches.n_sums)
            centring = Centring.of(batches, sums)
        return centring.apply(blocks, self.dataset.is_sparse) if centring else blocks

    @property
    def offset(self) -> Array:
        return self.scaling.mean * self.scaling.factor * self.is_sparse

    @property
    def squared_lengths(self) -> Array:
        """Return the diagonal of G."""
        return self.stats.moments.scatter * self.scaling.factor**2

    @property
    def stretch(self) -> Array | None:
        """Return each column's variance in `plain`, as a multiple of that here."""
        if self.plain is None:
            return None
        return self.plain.stats.moments.scatter * reciprocal(self.stats.moments.scatter)

    @property
    def centring_loses_digits(self) -> bool:
        """Return whether taking the batches' share from G leaves under three correct digits."""
        assert self.centring is not None
        rounding = np.finfo(np.float64 if self.dataset.is_sparse else self.dataset.dtype).eps
        is_lost = rounding * self.centring.removed > 1e-3 * self.stats.moments.scatter
        return bool(is_lost[self.active].any())

    def centred_products(self, of_plain: Array, rows: Any, columns: Any) -> Array:
        """Return G[rows, columns], given the same part of the G of `plain`."""
        assert self.plain is not None
        assert self.centring is not None
        factor = self.scaling.factor
        ratios = factor * reciprocal(self.plain.scaling.factor)
        left, _ = self.centring.of_columns(rows).factors(factor[rows])
        _, right = self.centring.of_columns(columns).factors(factor[columns])
        products = of_plain * ratios[columns]
        products *= ratios[rows, None]
        products -= left.T @ right
        return products

    @property
    def cell_bytes(self) -> float:
        """Return the memory that one entry of Z takes, on average."""
        return 8 if self.is_low_rank else self.stats.nbytes_read / (self.n_rows * self.n_features)

    @property
    def itemsize(self) -> int:
        return 8 if self.dataset.is_sparse else self.dataset.dtype.itemsize

    @property
    def tolerance(self) -> float:
        """Return the relative difference below which values count as equal."""
        return 1e-5 if self.dataset.dtype == np.float32 else 1e-10

    def with_unit_columns(self) -> PreparedData:
        """Return the data scaled so that G is the correlation matrix."""
        inverse = reciprocal(np.sqrt(self.squared_lengths))
        return self._with_factors("zscore", self.factor * inverse, self.gain)

    def rescaled(self, scale: str) -> PreparedData:
        """Return the same rows, with the columns scaled another way. It takes no pass."""
        moments, factor = self.stats.moments, self.active.astype(np.float64)
        if scale in ("zscore", "whiten", "rank"):  # they differ in the rows, or in their graph
            spans = np.subtract(self.stats.high, self.stats.low, dtype=np.float64)
            if (faint := self.active & (spans < LEAST_SPAN)).any():
                raise InputError(
                    "X varies too little to square in float64 in these columns: "
                    f"{listed(self.dataset.feature_names[faint])}. Rescale or exclude them."
                )
            factor *= reciprocal(np.sqrt(moments.scatter / moments.count))
        total = float(moments.scatter @ factor**2)
        gain = float(np.sqrt(self.active.sum() / total)) if total else 1.0
        return self._with_factors(scale, factor, gain)

    def with_damped_zscores(self, n_rows: float) -> PreparedData:
        """Return z-scores, as if `n_rows` more rows had each column's most extreme value.

        A column that a handful of rows hold would otherwise put those rows far from all others.
        """
        stats, moments = self.stats, self.stats.moments
        scatter = moments.scatter + n_rows * np.square(stats.high - stats.low, dtype=np.float64)
        factor = self.active * reciprocal(np.sqrt(scatter / moments.count))
        return self._with_factors("damped", factor, 1 / np.sqrt(moments.count))

    def _with_factors(self, scale: str, factor: Array, gain: float) -> PreparedData:
        ratio = factor * gain * reciprocal(self.scaling.factor)
        gram = None if self.gram is None else self.gram * ratio
        if gram is not None:
            gram *= ratio[:, None]
        return replace(self, scale=scale, factor=factor, gain=gain, gram=gram)

    def without_nearly_constant(self, nearly_constant: Array) -> PreparedData:
        if not nearly_constant.any():
            return self
        steps = replace(self.preparation, source=digest([self.preparation.source, nearly_constant]))
        plain = self.plain and self.plain.without_nearly_constant(nearly_constant)
        aside = replace(self, preparation=steps, nearly_constant=nearly_constant, plain=plain)
        return aside.rescaled(self.scale)

    def row_bytes_of(self, columns: Array) -> float:
        """Return about the memory that some columns of one row take."""
        return self.stats.of_columns(columns).nbytes_read / self.n_rows

    def keeping(self, columns: Array, with_totals: bool) -> PreparedData:
        """Return the data for several passes, whose `prepared_columns` are all among these.

        If X is sparse, the first pass leaves them on the workers, as far as those have room.
        """
        if self.unit or not can_keep(self.dataset, len(columns), self.scale):
            return self
        real = self.plain or self  # a centred sample is dense, and would mislead
        sample = real.stats.sample.rows if self.findings.sample is None else self.findings.sample
        row_bytes = real.row_bytes_of(columns)
        packed_bytes = row_bytes * sum(map(size_of, packed_rows(sample))) / size_of(sample)
        rows = room_to_keep(current_resources()) / max(packed_bytes, 1)
        kept = self.dataset.blocks.map(thinned, columns, with_totals).joined(row_bytes)
        kept = kept.cached(packed_rows, unpacked_rows, rows)
        return replace(self, kept=kept, plain=self.plain and replace(self.plain, kept=kept))

    def prepared_columns(self, columns: Array) -> RowBlocks:
        """Return some columns of X after the steps, and before any centring."""
        return (self.kept or self.dataset.blocks).map(_of_columns, self.preparation, columns)

    def narrowed(self, columns: Array) -> PreparedData:
        """Return some columns of Z. It takes no pass."""
        rows = self.prepared_columns(columns)
        centring = self.centring and self.centring.of_columns(columns)
        return replace(
            self,
            dataset=replace(self.dataset.take_columns(columns), blocks=rows, nnz=None),
            preparation=Preparation(digest([self.fingerprint, columns]), ()),
            unscaled=centring.apply(rows, self.dataset.is_sparse) if centring else rows,
            stats=self.stats.of_columns(columns),
            gram=None if self.gram is None else self.gram[np.ix_(columns, columns)],
            centring=centring,
            deviance=None if self.deviance is None else self.deviance[columns],
            findings=Findings(),
            plain=None,
            halves=None,
            kept=None,
            **{name: getattr(self, name)[columns] for name in BY_COLUMN},
        )

    @property
    def is_low_rank(self) -> bool:
        """Return whether Z is sparse but for its batches' shifts.

        Products then never make it dense.
        """
        return self.dataset.is_sparse and self.centring is not None

    @property
    def sparse_part(self) -> PreparedData:
        """Return Z with the batches' shifts left in, if subtracting them would make it dense."""
        if not self.is_low_rank:
            return self
        rows = self.preparation.apply(self.dataset.blocks)
        return replace(self, unscaled=rows, centring=None, gram=None)

    @property
    def before_centring(self) -> tuple[RowBlocks, RowBlocks | None, Array | None]:
        """Return the rows, their batches and the shifts, for a kernel that centres them itself."""
        rows, centring = self.preparation.apply(self.dataset.blocks), self.centring
        return (rows, centring.batches.codes, centring.shifts) if centring else (rows, None, None)

    def between(self, columns: Array | slice = slice(None)) -> tuple[Array, Array]:
        """Return L and R, such that G is that of `sparse_part` minus LᵀR. They may have no rows."""
        factor = self.scaling.factor[columns]
        if self.centring is None or not self.is_low_rank:
            return np.empty((0, len(factor))), np.empty((0, len(factor)))
        return self.centring.of_columns(columns).factors(factor)

    def times(self, matrix: Array) -> RowBlocks:
        product = self.sparse_part.unscaled.map(scaled_times, self.scaling, matrix)
        if self.centring is None or not self.is_low_rank:
            return product
        shifts = self.centring.shifts @ (matrix.T * self.scaling.factor).T
        return product.map(less_shifts, self.centring.batches.codes, shifts)

    def cross(self, vectors: RowBlocks) -> Array:
        """Return Zᵀ · vectors, from one pass."""
        product = self.sparse_part.unscaled.reduce(scaled_cross, self.scaling, vectors)
        if self.centring is None or not self.is_low_rank:
            return product
        batches = self.centring.batches
        sums = vectors.reduce(batch_sums, batches.codes, len(batches.sizes))
        return product - (sums.T @ self.centring.shifts * self.scaling.factor).T

    def gram_columns(self, columns: Array, rows: slice = slice(None)) -> Array:
        """Return G[rows, columns]. This takes one pass unless G is in memory."""
        if self.gram is not None:
            return self.gram[rows, columns]
        sparse, (left, right) = self.sparse_part, self.between()
        products, offset = sparse.blocks.reduce(_products, rows, columns), sparse.offset
        products = gram_tile(products, offset[rows], offset[columns], self.n_rows)
        return products - left[:, rows].T @ right[:, columns] if len(left) else products

    def gram_times(self, matrix: Array) -> Array:
        """Return G · matrix. This takes one pass unless G is in memory."""
        if self.gram is not None:
            return self.gram @ matrix
        product = self.sparse_part.unscaled.reduce(scaled_gram_times, self.scaling, matrix)
        left, right = self.between()
        return product - left.T @ (right @ matrix) if len(left) else product


BY_COLUMN = ("constant", "excluded", "missing", "factor", "batch_columns", "nearly_constant")


def can_keep(dataset: Dataset, n_columns: int, scale: str) -> bool:
    """Return whether keeping so many columns spares reading. A unit row needs all of its own."""
    is_narrower = dataset.is_sparse and n_columns < dataset.n_features
    return is_narrower and scale != "l2" and not dataset.blocks.is_loaded


def room_to_keep(resources: Resources) -> float:
    """Return the bytes for kept columns. The stages that read them need room of their own."""
    return 0.75 * resources.room


def _of_columns(block: Block, steps: Preparation, columns: Array) -> Block:
    return steps.of_columns(block, columns)


def _products(block: Block, run: slice, columns: Array) -> Array:
    return cross(block if run == slice(None) else block[:, run], take_columns(block, columns))


def resolve_scale(scale: str, is_sparse: bool) -> str:
    check_choice("scale", scale, SCALES)
    return {"auto": "l2" if is_sparse else "zscore", "none": "center"}.get(scale, scale)
