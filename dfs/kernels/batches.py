"""Sums over the batches of a block's rows, and taking each batch's shift out of them."""

import numpy as np
from scipy import sparse

from dfs.kernels.block import as_dense
from dfs.types import Array, Block


def batch_sums(block: Block, codes: Array, n_batches: int) -> Block:
    """A row for each batch, in float64. They are sparse if the block is."""
    members = np.ones(len(codes)), (codes, np.arange(len(codes), dtype=codes.dtype))
    return sparse.csr_array(members, shape=(n_batches, len(codes))) @ block


def less_shifts(block: Block, codes: Array, shifts: Array) -> Array:
    """Each row less its batch's row of `shifts`. That makes a sparse block dense."""
    return np.subtract(as_dense(block), shifts[codes], out=np.empty(block.shape, block.dtype))
