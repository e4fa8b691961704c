"""The basic operations on one block, dense or CSR.

Random draws depend on a seed and on row numbers, and never on how rows are blocked.
"""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np
from scipy import sparse

from dfs.kernels.compiling import kernel, summing_kernel
from dfs.kernels.intrinsics import PANEL_COLUMNS
from dfs.kernels.panels import self_cross_by_panels, times_by_panels
from dfs.types import Array, ArrayRecord, Block, Entries

DENSE_PIECE_ROWS = 1024
DENSE_PIECE_VALUES = 2**21
STRIP_VALUES, LOWEST_STRIP = 2**17, 256
BLAS_SPEEDUP = 16
"""The pairs of dense values that BLAS multiplies while `_sparse_cross` takes one."""


def working_dtype(dtype: Any) -> np.dtype[Any]:
    """Return float32 if it holds every value of `dtype` exactly, and float64 otherwise."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def as_float(block: Block) -> Block:
    """Return the block as contiguous floats, or as canonical CSR.

    CSR is always float64: it cannot be centred, so its products need the spare digits.
    """
    if not sparse.issparse(block):
        return np.ascontiguousarray(block, dtype=working_dtype(block.dtype))
    rows = widened(sparse.csr_array(block))
    if not _is_canonical(entries(rows)):
        rows = rows.copy()
        rows.sum_duplicates()
        rows.eliminate_zeros()
    return rows


def widened(block: Block) -> Block:
    """Return CSR in float64, and a dense block as it is."""
    if not sparse.issparse(block):
        return block
    return with_values(block, block.data.astype(np.float64, copy=False))


@kernel
def _is_canonical(block: Entries) -> bool:
    """Return whether each row's columns ascend, and no stored value is 0."""
    indptr, columns, stored = block
    flaws = False
    for entry in range(len(stored)):
        flaws |= stored[entry] == 0
    for i in range(len(indptr) - 1):
        row = columns[indptr[i] : indptr[i + 1]]
        for at in range(len(row) - 1):
            flaws |= row[at] >= row[at + 1]
    return not flaws


def as_dense(block: Block) -> Array:
    return block.toarray() if sparse.issparse(block) else block


def to_arrays(block: Block) -> dict[str, Array]:
    """Return a block as the plain arrays that a file can hold."""
    if not sparse.issparse(block):
        return {"values": block}
    shape = np.array(block.shape)
    return {"data": block.data, "indices": block.indices, "indptr": block.indptr, "shape": shape}


def from_arrays(arrays: dict[str, Array]) -> Block:
    if "values" in arrays:
        return arrays["values"]
    entries = arrays["data"], arrays["indices"], arrays["indptr"]
    return sparse.csr_array(entries, shape=tuple(arrays["shape"]))


def entries(block: Block) -> Entries:
    """Return the three arrays. Numba indexes faster by unsigned numbers, which cannot wrap.

    A kernel is given its large outputs: NumPy asks for huge pages, which fault far less often.
    """
    columns = block.indices
    return block.indptr, columns.view(np.uint32) if columns.itemsize == 4 else columns, block.data


def with_values(block: Block, values: Array) -> Block:
    """Return a CSR block with the same pattern and other values."""
    return sparse.csr_array((values, block.indices, block.indptr), shape=block.shape)


def only_entries(block: Block, kept: Array) -> Block:
    """Return a CSR block with only the stored values that a mask keeps."""
    indptr = np.append(0, np.cumsum(kept))[block.indptr].astype(block.indptr.dtype)
    return sparse.csr_array((block.data[kept], block.indices[kept], indptr), block.shape)


def entry_rows(block: Block) -> Array:
    """Return the row of each stored value of a CSR block."""
    return np.repeat(np.arange(block.shape[0], dtype=block.indices.dtype), np.diff(block.indptr))


def stack_rows(blocks: Sequence[Any]) -> Any:
    """Join arrays, CSR blocks, or records that have a `stack` of their own."""
    if len(blocks) == 1:
        return blocks[0]
    if sparse.issparse(blocks[0]):
        return sparse.vstack(blocks, format="csr")
    if hasattr(blocks[0], "schema"):
        import pyarrow

        return pyarrow.concat_tables(blocks)
    return getattr(type(blocks[0]), "stack", np.concatenate)(blocks)


def stack_columns(blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    return sparse.hstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.hstack(blocks)


def strips(count: int, height: int) -> Iterator[slice]:
    return (slice(start, start + height) for start in range(0, count, height))


def take_rows(block: Block, rows: Array) -> Block:
    if isinstance(block, np.ndarray):
        return block.take(rows, axis=0)
    return block.take(rows) if hasattr(block, "schema") else block[rows]  # Arrow's has no indexing


def take_columns(block: Block, columns: Array) -> Block:
    if not sparse.issparse(block):
        if ascend(columns) and columns[-1] - columns[0] < len(columns):
            return block[:, columns[0] : columns[-1] + 1].copy()  # several times as quick
        return block.take(columns, axis=1)
    if not ascend(columns) or block.format != "csr" or block.dtype != np.float64:
        return block[:, columns]
    return rewritten(block, len(columns), _renumber, column_places(columns, block.shape[1]), -1)


def ascend(columns: Array) -> bool:
    return len(columns) > 1 and columns[0] >= 0 and bool(np.less(columns[:-1], columns[1:]).all())


def column_places(columns: Array, width: int) -> Array:
    """Return each column's place among some, or −1."""
    places = np.full(width, -1, np.int32)
    places[columns] = np.arange(len(columns))
    return places


def rewritten(block: Block, width: int, write: Callable[..., None], *arguments: Any) -> Block:
    """Return the CSR block that a kernel writes, with at most one more value in each row."""
    size = block.nnz + block.shape[0]
    indptr, columns = np.zeros_like(block.indptr), np.empty(size, block.indices.dtype)
    write(entries(block), *arguments, (indptr, columns, values := np.empty(size)))
    for array in (values, columns):
        array.resize(indptr[-1], refcheck=False)
    return sparse.csr_array((values, columns, indptr), (block.shape[0], width))


def thinned(block: Block, columns: Array, with_totals: bool) -> Block:
    """Return a CSR block with values in these columns only, which are not all.

    `with_totals`, one other column gets the sum of the rest, so that each row keeps its total.
    """
    places = np.full(block.shape[1], -1, np.int32)
    places[columns] = columns
    spare = int(places.argmin()) if with_totals else -1
    return rewritten(block, block.shape[1], _renumber, places, spare)


@summing_kernel
def finite_total(values: Array) -> float:
    total = 0.0
    for entry in range(len(values)):
        total += values[entry] if abs(values[entry]) < np.inf else 0.0
    return total


@kernel
def _renumber(block: Entries, places: Array, spare: int, out: Entries) -> None:
    (indptr, columns, stored), (starts, kept, values), at = block, out, np.uint64(0)
    for i in range(len(indptr) - 1):
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            place = places[columns[entry]]
            values[at], kept[at] = stored[entry], place
            at += np.uint64(place >= 0)  # a branch would often be mispredicted
        if spare >= 0:
            total = finite_total(stored[indptr[i] : indptr[i + 1]])
            values[at], kept[at] = total - finite_total(values[starts[i] : at]), spare
            at += np.uint64(1)
        starts[i + 1] = at


def packed_rows(block: Block) -> tuple[Array, ...]:
    """Return a CSR block's arrays in the smallest types that hold them exactly, and its shape."""
    stored = block.data
    with np.errstate(all="ignore"):
        narrower = (_mapped(stored, it) for it in (np.uint16, np.float32, stored.dtype))
        values = next(it for it in narrower if it.dtype == stored.dtype or (it == stored).all())
    columns = _mapped(block.indices, np.min_scalar_type(block.shape[1]))
    return values, columns, block.indptr, np.array(block.shape)


def _mapped(values: Array, dtype: Any) -> Array:
    """Return a copy in pages of its own. In the heap, neither spilling nor freeing returns them."""
    pages = mmap.mmap(-1, np.dtype(dtype).itemsize * len(values) or 1, access=mmap.ACCESS_COPY)
    copy: Array = np.ndarray(len(values), dtype, pages)
    copy[:] = values
    return copy


def unpacked_rows(packed: tuple[Array, ...]) -> Block:
    """Return the CSR block, whose values are still in their small type."""
    values, columns, indptr, shape = packed
    return sparse.csr_array((values, columns.astype(indptr.dtype), indptr), tuple(shape))


def squared_norms(block: Block) -> Array:
    """Return the squared length of each row, in float64."""
    if sparse.issparse(block):
        return _squared_norms(block.data, block.indptr)
    return _squared_norms(block.ravel(), np.arange(len(block) + 1) * block.shape[1])


def scale_rows(block: Block, factors: Array) -> Block:
    if sparse.issparse(block):
        values = np.repeat(factors, np.diff(block.indptr)).astype(
            np.result_type(factors, block.dtype), copy=False
        )
        return with_values(block, np.multiply(values, block.data, out=values))
    return (block.T * factors.astype(block.dtype, copy=False)).T


def reciprocal(values: Array) -> Array:
    """Return 1 / values, and 0 for 0."""
    return np.divide(1.0, values, out=np.zeros_like(values), where=values != 0)


def unit_rows(block: Block) -> Block:
    """Scale each row to length 1. A row of zeros stays as it is."""
    return scale_rows(block, reciprocal(np.sqrt(squared_norms(block))))


def standardise(block: Block, shift: Array, factor: Array) -> Block:
    """Return (block − shift) · factor by column. CSR is not shifted, so that it stays sparse."""
    if sparse.issparse(block):
        return with_values(block, _stored_scaled(entries(block), factor, np.empty(block.nnz)))
    return _dense_standardise(block, shift, factor, np.empty(block.shape, block.dtype))


def times(block: Block, matrix: Array) -> Array:
    """Return block · matrix, in the block's precision."""
    if _suits_panels(block, matrix):
        return times_by_panels(entries(block.tocsr()), matrix)
    return block @ matrix.astype(block.dtype, copy=False)


def _suits_panels(block: Block, matrix: Block) -> bool:
    """Return whether there are enough products to repay copying the matrix into panels."""
    if not sparse.issparse(block) or sparse.issparse(matrix) or block.dtype != np.float64:
        return False
    return matrix[0].size >= PANEL_COLUMNS // 2 and block.nnz > 8 * max(block.shape)


def cross(left: Block, right: Block) -> Array:
    """Return leftᵀ · right as a dense array, in the precision of `left`."""
    if not (sparse.issparse(left) and sparse.issparse(right)):
        return as_dense(times(left.T, right))
    right, widths = right.astype(left.dtype, copy=False).tocsr(), (left.shape[1], right.shape[1])
    filled = np.diff(left.indptr) if left.format == "csr" else np.bincount(left.indices)
    pairs = filled.astype(np.float64) @ np.diff(right.indptr)[: len(filled)]
    if pairs <= left.shape[0] * (widths[0] * widths[1] / BLAS_SPEEDUP + 2 * sum(widths)):
        return _sparse_cross(entries(left.tocsc()), entries(right), widths[1])
    left, step = left.tocsr(), DENSE_PIECE_VALUES // sum(widths) + 1
    total = left[:step].toarray().T @ right[:step].toarray()
    for start in range(step, left.shape[0], step):
        total += left[start : start + step].toarray().T @ right[start : start + step].toarray()
    return total


class Buffer:
    """Memory that is reused for each result of a loop.

    On Dask's workers every array above 128 kB gets fresh pages, which can cost more than a product.
    """

    def __init__(self) -> None:
        self._bytes = np.empty(0, np.uint8)

    def product(self, left: Block, right: Block) -> Array:
        """Return left · rightᵀ, which is valid until the next call."""
        if sparse.issparse(left):
            return cross(left.T, right.T)
        return np.matmul(left, right.T, out=self._array(len(left), len(right), left.dtype))

    def rows(self, block: Block, rows: Array) -> Block:
        if sparse.issparse(block):
            return block[rows]
        # With the usual mode, NumPy would copy through an array of its own.
        return block.take(rows, 0, self._array(len(rows), block.shape[1], block.dtype), "clip")

    def _array(self, height: int, width: int, dtype: np.dtype[Any]) -> Array:
        if len(self._bytes) < height * width * dtype.itemsize:
            self._bytes = np.empty(height * width * dtype.itemsize, np.uint8)
        return np.ndarray((height, width), dtype, self._bytes)


@kernel
def _sparse_cross(by_column: Entries, by_row: Entries, width: int) -> Array:
    """Multiply sparse matrices straight into a dense result, which SciPy cannot do."""
    (starts, rows, values), (indptr, columns, stored) = by_column, by_row
    products = np.zeros((len(starts) - 1, width), values.dtype)
    for j, sums in enumerate(products):
        for entry in range(starts[j], starts[j + 1]):
            i, value = rows[entry], values[entry]
            for other in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                sums[columns[other]] += value * stored[other]
    return products


def weighted_sums(block: Block, weights: Array) -> tuple[Array, Array]:
    """Return Σ_i w_i·x_i and Σ_i w_i·x_i² for each column, in float64."""
    if sparse.issparse(block):
        return _stored_weighted_sums(entries(block), weights, block.shape[1])
    return _dense_weighted_sums(block, weights)


@kernel
def _dense_weighted_sums(block: Array, weights: Array) -> tuple[Array, Array]:
    sums, squares = np.zeros(block.shape[1]), np.zeros(block.shape[1])
    for i in range(block.shape[0]):
        for j in range(block.shape[1]):
            weighted = np.float64(weights[i]) * block[i, j]
            sums[j] += weighted
            squares[j] += weighted * block[i, j]
    return sums, squares


@kernel
def _stored_weighted_sums(block: Entries, weights: Array, width: int) -> tuple[Array, Array]:
    indptr, columns, stored = block
    sums, squares = np.zeros(width), np.zeros(width)
    for i, weight in enumerate(weights):
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            j, x = columns[entry], stored[entry]
            sums[j] += weight * x
            squares[j] += weight * x * x
    return sums, squares


@summing_kernel
def _squared_norms(values: Array, starts: Array) -> Array:
    norms = np.empty(len(starts) - 1)
    for i in range(len(norms)):
        total = 0.0
        for entry in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            total += np.float64(values[entry]) ** 2
        norms[i] = total
    return norms


@kernel
def _stored_scaled(block: Entries, factor: Array, out: Array) -> Array:
    _, columns, stored = block
    for entry in range(len(stored)):
        out[entry] = stored[entry] * factor[columns[entry]]
    return out


@kernel
def _dense_standardise(block: Array, shift: Array, factor: Array, out: Array) -> Array:
    for i in range(block.shape[0]):
        for j in range(block.shape[1]):
            out[i, j] = (block[i, j] - shift[j]) * factor[j]
    return out


def pooled_array(shape: tuple[int, ...], dtype: Any) -> Array:
    """Return an empty array from Arrow's pool. NumPy's large ones get fresh pages every time."""
    import pyarrow

    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, pyarrow.allocate_buffer(size))


def places_of(wanted: Array, ascending: Array) -> Array:
    """Return the places of those of the `wanted` numbers that are there."""
    places = np.searchsorted(ascending, wanted)
    return places[ascending.take(places, mode="clip") == wanted]


def places_by_value(values: Array) -> dict[int, Array]:
    """Return the places of each distinct value. Both the values and the places ascend."""
    order = np.argsort(values, kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts)[1:], strict=True))


def sample_rows(n_rows: int, size: int, seed: int) -> Array:
    """Return at most `size` distinct random row numbers, ascending."""
    if size >= n_rows:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(seed).choice(n_rows, size, replace=False))


def row_noise(rows: Array, width: int, seed: int, dtype: np.dtype) -> Array:
    """Return `width` uniform numbers in [−1, 1) for each row number, by the SplitMix64 hash."""
    keys = np.random.SeedSequence(seed).generate_state(width, np.uint64)
    return _hashed(rows, keys, np.empty((len(rows), width), dtype))


@kernel
def _hashed(rows: Array, keys: Array, noise: Array) -> Array:
    for i, row in enumerate(rows):
        for j, key in enumerate(keys):
            bits = np.uint64(row) * np.uint64(0x9E3779B97F4A7C15) + key
            bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            noise[i, j] = (bits ^ (bits >> np.uint64(31))) / 2.0**63 - 1
    return noise


@dataclass(frozen=True)
class Scaling(ArrayRecord):
    """The centring and scaling of columns: Z = (block − mean) · factor.

    A CSR block cannot be centred, so its mean enters each product as a rank-one correction.
    """

    mean: Array
    factor: Array

    def offset(self, block: Block) -> Array:
        """Return what must still be subtracted from each row after `apply`."""
        return self.mean * self.factor * sparse.issparse(block)

    def apply(self, block: Block) -> Block:
        return standardise(block, self.mean, self.factor)


def _scaled_strips(
    block: Block, scaling: Scaling, lowest: int = LOWEST_STRIP
) -> Iterator[tuple[slice, Block]]:
    """Yield Z in strips of rows. Dense ones overwrite each other, and so stay in the cache."""
    if sparse.issparse(block) or not len(block):
        yield slice(None), scaling.apply(block)
        return
    height = min(len(block), max(STRIP_VALUES // block.shape[1], lowest))
    out = np.empty((height, block.shape[1]), block.dtype)
    for strip in strips(len(block), height):
        rows = block[strip]
        yield strip, _dense_standardise(rows, scaling.mean, scaling.factor, out[: len(rows)])


def scaled_times(block: Block, scaling: Scaling, matrix: Array) -> Array:
    """Return Z · matrix."""
    offset, matrix = scaling.offset(block), matrix.astype(block.dtype, copy=False)
    return stack_rows([_times(rows, offset, matrix) for _, rows in _scaled_strips(block, scaling)])


def float64_pieces(block: Array) -> Iterator[Array]:
    """Yield a dense block's rows in float64, a few at a time so that no whole copy is made."""
    step = max(DENSE_PIECE_VALUES // block.shape[1], DENSE_PIECE_ROWS)
    for start in range(0, len(block), step):
        yield block[start : start + step].astype(np.float64, copy=False)


def float64_self_cross(block: Block, scaling: Scaling, packed: bool = False) -> Array:
    """Return `self_cross` of the scaled columns, computed in float64."""
    if block.dtype == np.float64:
        return self_cross(scaling.apply(block), packed)
    products = reduce(iadd, (self_cross(scaling.apply(rows)) for rows in float64_pieces(block)))
    return packed_triangle(products) if packed else products


def float64_times(block: Block, scaling: Scaling, matrix: Array) -> Array:
    """Return Z · matrix, computed in float64."""
    pieces = [block] if block.dtype == np.float64 else float64_pieces(block)
    return stack_rows([scaled_times(rows, scaling, matrix) for rows in pieces])


def scaled_cross(block: Block, scaling: Scaling, vectors: Array) -> Array:
    """Return Zᵀ · vectors."""
    # Each strip gives a whole result, which must be small beside the strip.
    lowest = max(LOWEST_STRIP, 32 * vectors.shape[-1]) if vectors.ndim > 1 else LOWEST_STRIP
    offset, pieces = scaling.offset(block), _scaled_strips(block, scaling, lowest)
    return reduce(iadd, (_cross(rows, offset, vectors[strip]) for strip, rows in pieces))


def scaled_squares(block: Block, scaling: Scaling, weights: Array) -> Array:
    """Return Σ_i w_i·z_i² for each column of Z."""
    (total, squares), offset = weighted_sums(scaling.apply(block), weights), scaling.offset(block)
    return squares - 2 * offset * total + offset**2 * weights.sum()


def scaled_gram_times(block: Block, scaling: Scaling, matrix: Array) -> Array:
    """Return ZᵀZ · matrix."""
    rows, offset = scaling.apply(block), scaling.offset(block)
    return _cross(rows, offset, _times(rows, offset, matrix))


def project(block: Block, scaling: Scaling, basis: Array) -> Array:
    return scaled_times(block, scaling, basis).astype(np.float32, copy=False)


def self_cross(block: Block, packed: bool = False) -> Array:
    """Return blockᵀ · block, or if `packed` its lower triangle, in half the work of `cross`.

    For a pair of values the product of two sparse matrices takes about 50 times as long as BLAS,
    and `_add_panels` 2 times. The first skips a pair with any zero, the last the sparser column's.
    """
    count, width = block.shape
    if sparse.issparse(block) and block.nnz:
        filled = _stored_per_column(entries(block), width)
        order = np.argsort(-filled, kind="stable")
        in_pairs = 50 * np.square(np.diff(block.indptr), dtype=np.float64).sum()
        in_panels = 2 * 2 * float(filled[order] @ np.arange(PANEL_COLUMNS, width + PANEL_COLUMNS))
        if count * width**2 < min(in_pairs, in_panels):
            starts = range(0, count, DENSE_PIECE_ROWS)
            pieces = (block[start : start + DENSE_PIECE_ROWS].toarray() for start in starts)
            return reduce(iadd, (self_cross(piece, packed) for piece in pieces))
        if in_panels < in_pairs:
            return self_cross_by_panels(entries(block), np.argsort(order), packed)
    products = cross(block, block)
    return packed_triangle(products) if packed else products


def packed_triangle(symmetric: Array) -> Array:
    """Return the lower triangle, row by row."""
    return symmetric[np.tri(len(symmetric), dtype=bool)]


def unpacked_triangle(triangle: Array) -> Array:
    side = math.isqrt(2 * len(triangle))
    symmetric, lower = np.empty((side, side), triangle.dtype), np.tri(side, dtype=bool)
    symmetric[lower] = symmetric.T[lower] = triangle
    return symmetric


@kernel
def _stored_per_column(block: Entries, width: int) -> Array:
    filled = np.zeros(width, np.int64)
    for j in block[1]:
        filled[j] += 1
    return filled


def panel_cross(block: Block, left: slice, right: slice) -> Array:
    """Return the products of one run of columns with another."""
    if left == right:
        return self_cross(block[:, left])
    return cross(block[:, left], block[:, right])


def gram_tile(products: Array, left_offset: Array, right_offset: Array, n_rows: int) -> Array:
    """Centre the products of two panels of columns, summed over all rows."""
    if left_offset.any() and right_offset.any():
        centred = np.outer(-n_rows * left_offset, right_offset)
        centred += products
        return centred
    return products


def _times(rows: Block, offset: Array, matrix: Array) -> Array:
    product = times(rows, matrix)
    return product - offset @ matrix if offset.any() else product


def _cross(rows: Block, offset: Array, vectors: Array) -> Array:
    product = cross(rows, vectors).astype(np.float64, copy=False)
    return product - np.outer(offset, vectors.sum(axis=0)) if offset.any() else product
