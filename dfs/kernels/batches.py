"""Sum the rows of a block by batch, estimate each batch's shift, and subtract it."""

import numpy as np
from scipy import sparse

from dfs.kernels.block import as_dense, reciprocal
from dfs.types import Array, Block

FEWEST_SHARED_ROWS = 4
MOST_OVERLAP = 0.9


def batch_sums(block: Block, codes: Array, n_sums: int) -> Block:
    """Return the column sums for each code, in float64. They are sparse if the block is.

    `codes` has one entry for each row, or a row of several.
    """
    codes = np.atleast_2d(codes.T)
    rows = np.tile(np.arange(block.shape[0], dtype=codes.dtype), len(codes))
    members = np.ones(codes.size), (codes.ravel(), rows)
    return sparse.csr_array(members, shape=(n_sums, block.shape[0])) @ block


def batch_shifts(table: Array, by_batch: Array, by_class: Array) -> tuple[Array, bool]:
    """Fit value = class's mean + batch's shift by least squares, from the sums of both.

    `table` counts each class's rows in each batch. A difference between batches that nearly
    coincides with one between classes, and rests on a few rows, is left to the classes. Return the
    shifts, and whether there was such a difference.
    """
    batch_scale, class_scale = (reciprocal(np.sqrt(table.sum(axis=axis))) for axis in (0, 1))
    residuals = by_batch - (table.T * class_scale**2) @ by_class
    residuals *= batch_scale[:, None]
    # The singular values are the canonical correlations of classes and batches.
    _, correlations, contrasts = np.linalg.svd(
        class_scale[:, None] * table * batch_scale, full_matrices=False
    )
    free = 1 - correlations**2
    shared_rows = free / np.square(contrasts * batch_scale).max(axis=1)
    unknown = (free < 1 - MOST_OVERLAP) & (shared_rows < FEWEST_SHARED_ROWS)
    residuals += (contrasts.T * (reciprocal(free * ~unknown) - 1)) @ (contrasts @ residuals)
    residuals *= batch_scale[:, None]
    return residuals, bool(unknown.sum() > 1)  # the mean of all rows is always the classes'


def less_shifts(block: Block, codes: Array, shifts: Array) -> Array:
    """Subtract from each row its batch's row of `shifts`. The result is dense."""
    return np.subtract(as_dense(block), shifts[codes], out=np.empty(block.shape, block.dtype))
