"""Column statistics of a block, and how those of two blocks combine.

Every block is centred on its own mean, and blocks are merged in float64 by the pairwise update of
Chan, Golub and LeVeque. Sums of raw squares would lose all digits on data far from the origin.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from dfs.kernels.batches import batch_sums
from dfs.kernels.block import (
    Scaling,
    entries,
    float64_self_cross,
    places_of,
    reciprocal,
    self_cross,
    squared_norms,
    stack_rows,
    take_columns,
    take_rows,
    unit_rows,
    with_values,
)
from dfs.kernels.compiling import kernel
from dfs.kernels.neighbors import Points
from dfs.types import Array, ArrayRecord, Block, Entries, size_of

UNLABELLED = -1
SIGNS = (-1, 1)
"""What the rows of each half are multiplied by in a difference."""
MOST_FLOAT64_VALUES = 2**22


@dataclass(frozen=True)
class Moments(ArrayRecord):
    """Each column's range, mean, and sum of squared deviations (`scatter`)."""

    count: int
    low: Array
    high: Array
    mean: Array
    scatter: Array
    comoment: Array | None = None
    """The d×d sums of products of deviations, where they were asked for."""

    def __add__(self, other: Moments) -> Moments:
        count = self.count + other.count
        delta = other.mean - self.mean
        weight = self.count * other.count / count
        comoment = None
        if self.comoment is not None and other.comoment is not None:
            comoment = np.empty(self.comoment.shape)
            _merged(self.comoment, other.comoment, weight, delta, comoment)
        return Moments(
            count,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.mean + delta * (other.count / count),
            self.scatter + other.scatter + weight * delta**2,
            comoment,
        )


def block_moments(block: Block) -> Moments:
    """Return the moments of a float block.

    A NaN or infinity leaves its column's mean not finite.
    """
    if sparse.issparse(block):
        return Moments(block.shape[0], *_sparse_summary(entries(block), *block.shape))
    return Moments(block.shape[0], *_dense_summary(block))


def block_comoment(block: Block, moments: Moments, in_float64: bool) -> Array:
    if sparse.issparse(block):
        add_outer(products := self_cross(block), -moments.count * moments.mean, moments.mean)
        return products
    # Columns of about unit length can neither overflow nor underflow in float32.
    length = np.sqrt(moments.scatter)
    scaling = Scaling(moments.mean, reciprocal(length))
    products = (
        float64_self_cross(block, scaling) if in_float64 else self_cross(scaling.apply(block))
    )
    return _rescaled(products, length, products if in_float64 else np.empty(products.shape))


def count_bad_values(block: Block) -> tuple[Array, Array]:
    """Return how many NaNs and how many infinities each column has."""
    if not sparse.issparse(block):
        return np.isnan(block).sum(axis=0), np.isinf(block).sum(axis=0)
    width = block.shape[1]
    return (
        np.bincount(block.indices[np.isnan(block.data)], minlength=width),
        np.bincount(block.indices[np.isinf(block.data)], minlength=width),
    )


def fill_bad_values(block: Block, fill: Array) -> Block:
    """Replace each NaN and infinity with its column's entry in `fill`."""
    if sparse.issparse(block):
        return with_values(
            block, np.where(np.isfinite(block.data), block.data, fill[block.indices])
        )
    return np.where(np.isfinite(block), block, fill.astype(block.dtype))


def blank_columns(block: Block, blank: Array) -> Block:
    """Set the columns in the mask `blank` to zero, whatever they hold."""
    if sparse.issparse(block):
        return with_values(block, np.where(blank[block.indices], 0, block.data))
    return np.where(blank, 0, block)


@kernel
def _dense_summary(block: Array) -> tuple[Array, Array, Array, Array]:
    count, width = block.shape
    origin = block[0].astype(np.float64)
    low, high = block[0].copy(), block[0].copy()
    total, squares = np.zeros(width), np.zeros(width)
    for i in range(count):
        row = block[i]
        for j in range(width):
            low[j] = row[j] if row[j] < low[j] else low[j]
            high[j] = row[j] if row[j] > high[j] else high[j]
        for j in range(width):
            deviation = row[j] - origin[j]
            total[j] += deviation
            squares[j] += deviation * deviation
    return low, high, origin + total / count, np.maximum(squares - total * total / count, 0)


@kernel
def _sparse_summary(block: Entries, count: int, width: int) -> tuple[Array, Array, Array, Array]:
    """Sum the deviations from the first row, as `_dense_summary` does."""
    indptr, columns, stored = block
    table = np.zeros((width, 6))  # a column's numbers lie side by side
    origin, low, high, filled, total, squares = 0, 1, 2, 3, 4, 5
    table[:, low], table[:, high] = np.inf, -np.inf
    for entry in range(indptr[1]):
        table[columns[entry], origin] = stored[entry]
    for entry in range(len(stored)):
        j, x = columns[entry], stored[entry]
        table[j, low] = x if x < table[j, low] else table[j, low]
        table[j, high] = x if x > table[j, high] else table[j, high]
        deviation = x - table[j, origin]
        table[j, filled] += 1
        table[j, total] += deviation
        table[j, squares] += deviation * deviation
    origins, lows, highs, zeros = (
        table[:, origin],
        table[:, low],
        table[:, high],
        count - table[:, filled],
    )
    totals = table[:, total] - zeros * origins
    scatter = table[:, squares] + zeros * origins * origins - totals * totals / count
    lows = np.where(zeros > 0, np.minimum(lows, 0), lows)
    highs = np.where(zeros > 0, np.maximum(highs, 0), highs)
    return lows, highs, origins + totals / count, np.maximum(scatter, 0)


@kernel
def _rescaled(products: Array, length: Array, out: Array) -> Array:
    for i in range(len(length)):
        for j in range(len(length)):
            out[i, j] = products[i, j] * (length[i] * length[j])
    return out


@kernel
def _merged(left: Array, right: Array, weight: float, delta: Array, out: Array) -> Array:
    for i in range(len(delta)):
        for j in range(len(delta)):
            out[i, j] = weight * (delta[i] * delta[j]) + left[i, j] + right[i, j]
    return out


@dataclass(frozen=True)
class ColumnStats(ArrayRecord):
    """Each column's range and `total` of finite values as read, and its counts of other values.

    `moments` and the `sample`, a few whole rows, are taken after any scaling to unit rows.
    """

    low: Array
    high: Array
    total: Array
    missing: Array
    infinite: Array
    empty_rows: int
    nbytes_read: int
    moments: Moments
    sample: Points
    batch_sums: Block | None = None
    first_half: Moments | None = None
    second_half: Moments | None = None
    """With their co-moments, if those were asked for, and until `joined` makes G of them."""

    def __add__(self, other: ColumnStats) -> ColumnStats:
        return ColumnStats(
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.total + other.total,
            self.missing + other.missing,
            self.infinite + other.infinite,
            self.empty_rows + other.empty_rows,
            self.nbytes_read + other.nbytes_read,
            self.moments + other.moments,
            stack_rows([self.sample, other.sample]),
            None if self.batch_sums is None else self.batch_sums + other.batch_sums,
            _either_or_sum(self.first_half, other.first_half),
            _either_or_sum(self.second_half, other.second_half),
        )

    def joined(self) -> tuple[Array | None, HalfSums | None]:
        """Return the co-moments of all rows, and the halves' difference. It uses up the halves."""
        halves, whole = [self.first_half, self.second_half], self.moments
        counts, sums, signed = np.zeros(2, np.int64), np.zeros(len(whole.mean)), []
        for half, moments in enumerate(halves):
            if moments is not None and moments.comoment is not None:
                gap, counts[half] = moments.mean - whole.mean, moments.count
                add_outer(moments.comoment, *[np.sqrt(moments.count) * gap] * 2)
                sums += SIGNS[half] * moments.count * gap
                signed.append(moments.comoment)
        if not signed:
            return None, None
        if len(signed) == 1:
            total, difference = signed[0], signed[0] * SIGNS[counts.argmax()]
        else:
            total, difference = signed
            total += difference
            difference *= 2
            difference -= total
        inverse = reciprocal(np.sqrt(whole.scatter))
        difference *= inverse
        difference *= inverse[:, None]
        return total, HalfSums(counts, sums * inverse, compact(difference))

    def of_columns(self, columns: Array) -> ColumnStats:
        """Return the statistics of some columns. Their bytes are estimated from the sample."""
        whole, rows = self.moments, take_columns(self.sample.rows, columns)
        by_column = whole.low, whole.high, whole.mean, whole.scatter
        moments = Moments(whole.count, *(values[columns] for values in by_column))
        low, high, total, missing, infinite = (
            values[columns]
            for values in (self.low, self.high, self.total, self.missing, self.infinite)
        )
        nbytes = self.nbytes_read * size_of(rows) // size_of(self.sample.rows)
        sample = as_points(rows, self.sample.ids, unit=False)
        return ColumnStats(low, high, total, missing, infinite, 0, nbytes, moments, sample)


def _either_or_sum(left: Moments | None, right: Moments | None) -> Moments | None:
    return left + right if left and right else left or right


def as_points(block: Block, rows: Array, unit: bool) -> Points:
    """Wrap rows as `Points`. Among unit rows, a zero row is equally near all, so it is absent."""
    return Points(rows, block, squared_norms(block) > 0 if unit else np.ones(len(rows), bool))


def block_stats(
    block: Block,
    rows: Array,
    sample: Array,
    unit: bool,
    with_comoment: bool,
    in_float64: bool = False,
    batches: Array | None = None,
    n_batches: int = 0,
    first_row: int = 0,
) -> ColumnStats:
    """Return the statistics of a block, given its row numbers and each row's batch, if any.

    `first_row` is the number of rows that an earlier fit has had.
    """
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
    halves: list[Moments | None] = [None, None]
    for half, part in in_halves(block, rows + first_row) if with_comoment else ():
        own = moments if part is block else block_moments(part)
        halves[half] = replace(own, comoment=block_comoment(part, own, in_float64))
    points = as_points(block, rows, unit)
    empty_rows = int((~points.present).sum())
    chosen = points[places_of(sample, rows)]
    sums = None if batches is None else batch_sums(block, batches, n_batches)
    return ColumnStats(
        low,
        high,
        total,
        missing,
        infinite,
        empty_rows,
        size_of(block),
        moments,
        chosen,
        sums,
        *halves,
    )


@dataclass(frozen=True)
class ClassMoments(ArrayRecord):
    """The number of rows in each of K classes, and their K×d means."""

    counts: Array
    means: Array
    within: Array
    """Each column's squared deviations from the class means, summed over all classes."""

    def __add__(self, other: ClassMoments) -> ClassMoments:
        counts, delta = self.counts + other.counts, other.means - self.means
        share = other.counts * reciprocal(counts)
        within = self.within + other.within + (self.counts * share) @ delta**2
        return ClassMoments(counts, self.means + share[:, None] * delta, within)

    @property
    def sums(self) -> Array:
        return self.counts[:, None] * self.means

    @property
    def between(self) -> Array:
        """Return Σ_k n_k·(mean_k − mean)² for each column."""
        shifted = self.means - self.means[0]  # equal means then give exactly 0
        return self.counts @ (shifted - self.counts @ shifted / self.counts.sum()) ** 2

    @property
    def separation(self) -> Array:
        """Return the Fisher score, between / within. It is capped if classes have no spread."""
        between = self.between
        return between * reciprocal(np.maximum(self.within, np.finfo(float).eps * between))


def is_labelled(labels: Array) -> Array:
    """Return the mask of the rows that have a label, which is neither NaN nor empty text."""
    return labels != "" if labels.dtype == object else ~np.isnan(labels)


def block_class_moments(block: Block, codes: Array, n_classes: int) -> ClassMoments:
    counts, means = np.zeros(n_classes), np.zeros((n_classes, block.shape[1]))
    within = np.zeros(block.shape[1])
    for code in np.unique(codes[codes != UNLABELLED]):
        moments = block_moments(take_rows(block, np.flatnonzero(codes == code)))
        counts[code], means[code] = moments.count, moments.mean
        within += moments.scatter
    return ClassMoments(counts, means, within)


def half_of(rows: Array) -> Array:
    """Return 0 or 1 for each row number: its third binary digit, or its last if it has fewer.

    Least squares is tested on the half that it did not see. Neighbours in time are near-copies, so
    the halves take turns in runs: four to each doubling of the row number, and most rows lie in
    about ten. A row's half thus depends on its number alone, and stays when rows are added.
    """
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
