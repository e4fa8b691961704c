"""NumPy, SciPy and Dask arrays as row blocks."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np
from scipy import sparse

from dfs.blocks.resources import block_bounds, block_bytes, gather_limit
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import lazy
from dfs.source.arrays.choice import sample_axis
from dfs.source.checks import check_matrix
from dfs.source.dask_array import dask_blocks, is_sparse, plain_block, with_known_chunks
from dfs.source.dataset import Dataset, dataset_of
from dfs.types import Block, size_of

MOST_ROWS_WITHOUT_DASK = 4096


def array_dataset(array: Any, sample_dim: Any = None) -> Dataset:
    if isinstance(array, da.Array):
        array = _samples_first(with_known_chunks(array), sample_dim)
        return dataset_of(dask_blocks(array), array.shape[1], array.dtype, is_sparse(array._meta))
    values = plain_block(array, is_sparse(array))
    values = plain_block(_samples_first(values, sample_dim), is_sparse(array))
    dataset = dataset_of(blocks_of(values), values.shape[1], values.dtype, sparse.issparse(values))
    return replace(dataset, _nnz=getattr(values, "nnz", None))


def blocks_of(values: Block) -> RowBlocks:
    """Small data is one plain block, and never meets Dask."""
    n_rows, size = values.shape[0], size_of(values)
    if n_rows <= MOST_ROWS_WITHOUT_DASK and size < min(block_bytes(), gather_limit()):
        return RowBlocks.of(values)
    bounds = block_bounds(n_rows, size / n_rows * max(1, 4 / values.dtype.itemsize))
    return RowBlocks([lazy(values[start:stop]) for start, stop in pairwise(bounds)], bounds)


def _samples_first(array: Any, sample_dim: Any) -> Any:
    axis = sample_axis(array.shape, sample_dim)
    if array.ndim > 2:
        array = np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
    elif axis == 1:
        array = array.T
    check_matrix(array.shape, array.dtype)
    return array
