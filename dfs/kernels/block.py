"""The operations in which dense and CSR blocks differ. Code above this treats them alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from dfs.kernels.compiled import kernel, summing_kernel
from dfs.records import Array, Block


def working_dtype(dtype: Any) -> np.dtype[Any]:
    """float32 where it holds every value of `dtype` exactly, and float64 otherwise."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def as_float(block: Block) -> Block:
    """The block as contiguous floats, or as canonical CSR.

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
    """A block as the plain arrays that a file can hold."""
    if not sparse.issparse(block):
        return {"values": block}
    shape = np.array(block.shape)
    return {"data": block.data, "indices": block.indices, "indptr": block.indptr, "shape": shape}


def from_arrays(arrays: dict[str, Array]) -> Block:
    if "values" in arrays:
        return arrays["values"]
    entries = arrays["data"], arrays["indices"], arrays["indptr"]
    return sparse.csr_array(entries, shape=tuple(arrays["shape"]))


def with_values(block: Block, values: Array) -> Block:
    """A CSR block with the same pattern and other values."""
    return sparse.csr_array((values, block.indices, block.indptr), shape=block.shape)


def entry_rows(block: Block) -> Array:
    """The row of each stored value of a CSR block."""
    return np.repeat(np.arange(block.shape[0], dtype=block.indices.dtype), np.diff(block.indptr))


def stack_rows(blocks: Sequence[Any]) -> Any:
    """Join arrays, CSR blocks, or records that have a `stack` of their own."""
    if len(blocks) == 1:
        return blocks[0]
    if sparse.issparse(blocks[0]):
        return sparse.vstack(blocks, format="csr")
    return getattr(type(blocks[0]), "stack", np.concatenate)(blocks)


def stack_columns(blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    return sparse.hstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.hstack(blocks)


def take_rows(block: Block, rows: Array) -> Block:
    return block.take(rows, axis=0) if isinstance(block, np.ndarray) else block[rows]


def take_columns(block: Block, columns: Array) -> Block:
    return block[:, columns] if sparse.issparse(block) else block.take(columns, axis=1)


def squared_norms(block: Block) -> Array:
    """The squared length of each row, in float64."""
    if sparse.issparse(block):
        return np.bincount(entry_rows(block), block.data**2, block.shape[0]).astype(np.float64)
    return _dense_squared_norms(block)


def scale_rows(block: Block, factors: Array) -> Block:
    if sparse.issparse(block):
        return with_values(block, block.data * factors[entry_rows(block)])
    return (block.T * factors.astype(block.dtype, copy=False)).T


def reciprocal(values: Array) -> Array:
    """1 / values, and 0 for 0."""
    return np.divide(1.0, values, out=np.zeros_like(values), where=values != 0)


def unit_rows(block: Block) -> Block:
    """Each row at length 1. A row of zeros stays as it is."""
    return scale_rows(block, reciprocal(np.sqrt(squared_norms(block))))


def standardise(block: Block, shift: Array, factor: Array) -> Block:
    """(block − shift) · factor by column. CSR is not shifted, so that it stays sparse."""
    if sparse.issparse(block):
        return with_values(block, block.data * factor[block.indices])
    return _dense_standardise(block, shift, factor, np.empty(block.shape, block.dtype))


def times(block: Block, matrix: Array) -> Array:
    """block · matrix, in the block's precision."""
    return block @ matrix.astype(block.dtype, copy=False)


def cross(left: Block, right: Block) -> Array:
    """leftᵀ · right as a dense array, in the precision of `left`."""
    return as_dense(left.T @ right.astype(left.dtype, copy=False))


def weighted_sums(block: Block, weights: Array) -> tuple[Array, Array]:
    """Σ_i w_i·x_i and Σ_i w_i·x_i² for each column, in float64."""
    if sparse.issparse(block):
        return weights @ block, weights @ block.power(2)
    return np.einsum("i,ij->j", weights, block), np.einsum("i,ij,ij->j", weights, block, block)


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
