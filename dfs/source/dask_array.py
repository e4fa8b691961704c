"""Dask arrays of any chunking, dense or sparse, as row blocks."""

import dask.array as da
import numpy as np
from scipy import sparse

from dfs.blocks.resources import aligned_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import call, chunks_of
from dfs.errors import InputError
from dfs.kernels.block import stack_columns, working_dtype
from dfs.types import Block

# The values in a sparse row cannot be counted without reading it.
ASSUMED_SPARSE_ROW_BYTES = 2048


def is_sparse(block: Block) -> bool:
    """Whether this is a matrix of SciPy's, or of the `sparse` package."""
    return hasattr(block, "tocsr")


def with_known_chunks(array: da.Array) -> da.Array:
    """After a row filter, only a pass over the array can tell its chunk sizes."""
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def dask_blocks(array: da.Array) -> RowBlocks:
    chunks, is_csr = chunks_of(array), is_sparse(array._meta)
    heights = np.array(array.chunks[0])
    chunk_bounds = np.cumsum([0, *heights[heights > 0]])
    row_bytes = array.shape[1] * working_dtype(array.dtype).itemsize
    bounds = aligned_bounds(
        chunk_bounds, min(row_bytes, ASSUMED_SPARSE_ROW_BYTES) if is_csr else row_bytes
    )
    strips = [
        RowBlocks(list(strip), chunk_bounds).map(plain_block, is_csr).reblock(bounds).parts
        for strip in chunks[heights > 0].T
    ]
    return RowBlocks([call(stack_columns, list(row)) for row in zip(*strips, strict=True)], bounds)


def plain_block(chunk: Block, is_csr: bool) -> Block:
    if is_csr:
        return sparse.csr_array(chunk.tocsr() if is_sparse(chunk) else chunk)
    if is_sparse(chunk):
        raise InputError(
            "This Dask array is declared dense, but has sparse chunks. Build it with "
            "meta=scipy.sparse.csr_array((0, 0))."
        )
    return (
        np.ma.filled(chunk.astype(float), np.nan) if np.ma.is_masked(chunk) else np.asarray(chunk)
    )
