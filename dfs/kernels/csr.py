"""Rewrite the entries of a CSR block in one loop, and pack them to be kept."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from dfs.kernels.compiling import kernel, summing_kernel
from dfs.types import Array, Block

Entries = tuple[Array, Array, Array]
"""A CSR block as a compiled kernel takes it."""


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


def ascending_columns(block: Block, columns: Array) -> Block:
    return rewritten(block, len(columns), _renumber, column_places(columns, block.shape[1]), -1)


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
    with np.errstate(all="ignore"):
        narrower = (block.data.astype(it, copy=False) for it in (np.uint16, np.float32))
        values = next((it for it in narrower if np.array_equal(it, block.data)), block.data)
    columns = block.indices.astype(np.min_scalar_type(block.shape[1]))
    return values, columns, block.indptr, np.array(block.shape)


def unpacked_rows(packed: tuple[Array, ...]) -> Block:
    """Return the CSR block, whose values are still in their small type."""
    values, columns, indptr, shape = packed
    return sparse.csr_array((values, columns.astype(indptr.dtype), indptr), tuple(shape))
