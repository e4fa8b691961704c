"""The basic operations on one block, dense or CSR, and how kernels are compiled.

Parallelism comes from tasks, so a kernel is serial and releases the GIL. Numba's own thread pool
can abort a process in which two threads enter it. Random draws depend on a seed and on row numbers,
and never on how rows are blocked.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np
from numba import njit
from scipy import sparse

from dfs.types import Array, ArrayRecord, Block

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
Entries = tuple[Array, Array, Array]
"""A CSR block as a compiled kernel takes it."""

DENSE_PIECE_ROWS = 1024
PANEL_COLUMNS = 64
PANEL_ROWS = 4096
"""The rows of a panel. Each writes a whole strip of G, so shorter panels are slower."""
DENSE_PIECE_VALUES = 2**21
STRIP_VALUES, LOWEST_STRIP = 2**17, 256
BLAS_SPEEDUP = 16
"""The pairs of dense values that BLAS multiplies while `_sparse_cross` takes one."""


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile a function with Numba, and cache the code on disk if any folder is writable."""
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # Numba found no writable folder, as in a read-only container
        return njit(**options)(function)


def summing_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a kernel that may reorder sums to vectorise them. NaN and infinity still count."""
    return kernel(function, fastmath={"reassoc", "contract"})


def working_dtype(dtype: Any) -> np.dtype[Any]:
    """Return float32 if it holds every value of `dtype` exactly, and float64 otherwise."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def as_float(block: Block) -> Block:
    """Return the block as contiguous floats, or as canonical CSR.

    CSR is always float64: it cannot be centred, so its products need the spare digits.
    """
    if not sparse.issparse(block):
        return np.ascontiguousarray(block, dtype=working_dtype(block.dtype))
    rows = sparse.csr_array(block, dtype=np.float64, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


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
    return block.indptr, block.indices, block.data


def with_values(block: Block, values: Array) -> Block:
    """Return a CSR block with the same pattern and other values."""
    return sparse.csr_array((values, block.indices, block.indptr), shape=block.shape)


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
    ascend = len(columns) > 1 and columns[0] >= 0 and np.less(columns[:-1], columns[1:]).all()
    if not sparse.issparse(block):
        if ascend and columns[-1] - columns[0] < len(columns):
            return block[:, columns[0] : columns[-1] + 1].copy()  # several times as quick
        return block.take(columns, axis=1)
    if not ascend or block.format != "csr" or block.dtype != np.float64:
        return block[:, columns]
    places = np.full(block.shape[1], -1, block.indices.dtype)
    places[columns] = np.arange(len(columns))
    return sparse.csr_array(_renumbered(entries(block), places), (block.shape[0], len(columns)))


@kernel
def _renumbered(block: Entries, places: Array) -> tuple[Array, Array, Array]:
    """Return CSR entries with new column numbers, dropping those at −1 without a slow branch."""
    indptr, columns, stored = block
    count = 0
    for j in columns:
        count += places[np.uint64(j)] >= 0
    values, kept = np.empty(count + 1), np.empty(count + 1, columns.dtype)
    starts, at = np.zeros_like(indptr), np.uint64(0)
    for i in range(len(indptr) - 1):
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            place = places[np.uint64(columns[entry])]
            values[at], kept[at] = stored[entry], place
            at += np.uint64(place >= 0)
        starts[i + 1] = at
    return values[:count], kept[:count], starts


def squared_norms(block: Block) -> Array:
    """Return the squared length of each row, in float64."""
    if sparse.issparse(block):
        return with_values(block, block.data**2) @ np.ones(block.shape[1])
    return _dense_squared_norms(block)


def scale_rows(block: Block, factors: Array) -> Block:
    if sparse.issparse(block):
        return with_values(block, block.data * np.repeat(factors, np.diff(block.indptr)))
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
        return with_values(block, block.data * factor[block.indices])
    return _dense_standardise(block, shift, factor, np.empty(block.shape, block.dtype))


def times(block: Block, matrix: Array) -> Array:
    """Return block · matrix, in the block's precision."""
    return block @ matrix.astype(block.dtype, copy=False)


def cross(left: Block, right: Block) -> Array:
    """Return leftᵀ · right as a dense array, in the precision of `left`."""
    right = right.astype(left.dtype, copy=False)
    if not (sparse.issparse(left) and sparse.issparse(right)):
        return as_dense(left.T @ right)
    right, widths = right.tocsr(), (left.shape[1], right.shape[1])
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
                sums[np.uint64(columns[other])] += value * stored[other]  # unsigned: no wrapping
    return products


def weighted_sums(block: Block, weights: Array) -> tuple[Array, Array]:
    """Return Σ_i w_i·x_i and Σ_i w_i·x_i² for each column, in float64."""
    if sparse.issparse(block):
        return weights @ block, weights @ block.power(2)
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


@summing_kernel
def _dense_squared_norms(block: Array) -> Array:
    norms = np.empty(block.shape[0])
    for i in range(block.shape[0]):
        total = 0.0
        for j in range(block.shape[1]):
            total += np.float64(block[i, j]) ** 2
        norms[i] = total
    return norms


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


def float64_self_cross(block: Block, scaling: Scaling) -> Array:
    """Return the products of all pairs of scaled columns, computed in float64."""
    if block.dtype == np.float64:
        return self_cross(scaling.apply(block))
    return reduce(iadd, (self_cross(scaling.apply(rows)) for rows in float64_pieces(block)))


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


def self_cross(block: Block) -> Array:
    """Return blockᵀ · block, in half the work of a general product.

    For a pair of values SciPy's sparse product takes about 100 times as long as BLAS, and
    `_add_panels` 4 times. The first skips a pair with any zero, and the last the sparser column's.
    """
    if not sparse.issparse(block) or not block.nnz:
        return cross(block, block)
    count, width = block.shape
    filled = np.bincount(block.indices, minlength=width)
    order = np.argsort(-filled, kind="stable")
    in_scipy = 100 * np.square(np.diff(block.indptr), dtype=np.float64).sum()
    in_panels = 4 * 2 * float(filled[order] @ np.arange(PANEL_COLUMNS, width + PANEL_COLUMNS))
    in_blas = count * width**2
    if in_scipy < min(in_panels, in_blas):
        return cross(block, block)
    total = np.zeros((width, width))
    step = DENSE_PIECE_ROWS if in_blas < in_panels else PANEL_ROWS
    for start in range(0, count, step):
        piece = block[start : start + step]
        if in_blas < in_panels:
            total += self_cross(piece.toarray())
        else:
            _add_panels(entries(piece.tocsc()), piece.shape[0], order, total)
    return total if in_blas < in_panels else _mirrored(total, np.argsort(order))


@summing_kernel
def _add_panels(by_column: Entries, n_rows: int, order: Array, lower: Array) -> None:
    """Make a few columns dense, and multiply them with every column from there on in the order."""
    starts, rows, values = by_column
    panel = np.empty((n_rows, PANEL_COLUMNS))
    for first in range(0, len(order), PANEL_COLUMNS):
        panel[:] = 0
        for at, j in enumerate(order[first : first + PANEL_COLUMNS]):
            for entry in range(starts[j], starts[j + 1]):
                panel[rows[entry], at] = values[entry]
        for place in range(first, len(order)):
            sums = lower[place, first : first + PANEL_COLUMNS]
            start, stop = starts[order[place]], starts[order[place] + 1]
            rest = stop - (stop - start) % 4
            for e in range(start, rest, 4):  # four at once spare most writes
                a, b, c, d = rows[e], rows[e + 1], rows[e + 2], rows[e + 3]
                w, x, y, z = values[e], values[e + 1], values[e + 2], values[e + 3]
                for k in range(len(sums)):
                    sums[k] += w * panel[a, k] + x * panel[b, k] + y * panel[c, k] + z * panel[d, k]
            for e in range(rest, stop):
                a, w = rows[e], values[e]
                for k in range(len(sums)):
                    sums[k] += w * panel[a, k]


@kernel
def _mirrored(lower: Array, places: Array) -> Array:
    """Return the whole of a symmetric matrix, with its rows and columns taken from these places."""
    for first in range(0, len(lower), PANEL_COLUMNS):
        for i in range(first, len(lower)):
            for j in range(first, min(first + PANEL_COLUMNS, i)):
                lower[j, i] = lower[i, j]
    whole = np.empty_like(lower)
    for i in range(len(lower)):
        row = lower[places[i]]
        for j in range(len(lower)):
            whole[i, j] = row[places[j]]
    return whole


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
