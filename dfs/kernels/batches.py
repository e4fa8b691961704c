"""Sum the rows of a block by batch, and subtract each batch's shift."""

import numpy as np
from scipy import sparse

from dfs.kernels.block import as_dense
from dfs.types import Array, Block


def batch_sums(block: Block, codes: Array, n_batches: int) -> Block:
    """Return the column sums of each batch, in float64. They are sparse if the block is."""
    members = np.ones(len(codes)), (codes, np.arange(len(codes), dtype=codes.dtype))
    return sparse.csr_array(members, shape=(n_batches, len(codes))) @ block


def less_shifts(block: Block, codes: Array, shifts: Array) -> Array:
    """Subtract from each row its batch's row of `shifts`. The result is dense."""
    return np.subtract(as_dense(block), shifts[codes], out=np.empty(block.shape, block.dtype))
