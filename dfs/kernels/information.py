"""Mutual information between binned columns.

A column's bins are numbered from the one that holds 0, so that a sparse block stays sparse. What
falls in bin 0 is never counted: it is what the other bins leave of the total.
"""

import numpy as np
from scipy import sparse
from scipy.special import entr

from dfs.kernels.block import reciprocal, with_values
from dfs.kernels.classes import UNLABELLED
from dfs.kernels.moments import Moments
from dfs.kernels.similarity import products, strips
from dfs.records import Array, Block

BINS = 8
COUNTED = np.arange(1, BINS)
DEVIATIONS = 3
ROWS_EXPANDED = 1024


def bin_ranges(moments: Moments) -> Array:
    """Where each column's equal bins start, and how many go into a unit.

    They end three standard deviations from the mean, or one outlier would empty all but two.
    """
    reach = DEVIATIONS * np.sqrt(moments.scatter / moments.count)
    low = np.maximum(moments.low, moments.mean - reach)
    high = np.minimum(moments.high, moments.mean + reach)
    return np.array([low, BINS * reciprocal(np.maximum(high - low, 0))])


def binned(block: Block, ranges: Array) -> Block:
    of_zero = _bin(np.zeros(block.shape[1]), *ranges)
    if not sparse.issparse(block):
        bins = np.empty(block.shape, np.uint8)
        for rows in strips(len(block), -(-len(block) // 8)):  # `_bin` works in float64
            bins[rows] = (_bin(block[rows], *ranges) - of_zero) % BINS
        return bins
    columns = block.indices
    return with_values(block, (_bin(block.data, *ranges[:, columns]) - of_zero[columns]) % BINS)


def bin_counts(bins: Block) -> Array:
    """For each column, the rows in each bin."""
    counted = np.stack([(bins == code).sum(axis=0) for code in COUNTED], axis=1)
    return np.column_stack([bins.shape[0] - counted.sum(axis=1), counted])


def class_bin_counts(bins: Block, codes: Array, n_classes: int) -> Array:
    counts = np.zeros((n_classes, bins.shape[1], BINS))
    for code in np.unique(codes[codes != UNLABELLED]):
        counts[code] = bin_counts(bins[np.flatnonzero(codes == code)])
    return counts


def joint_counts(left: Block, right: Block, *traits: Array) -> Array:
    """The rows in each pair of counted bins, for each pair of columns."""
    total = np.zeros((left.shape[1] * len(COUNTED), right.shape[1] * len(COUNTED)))
    height = left.shape[0] if sparse.issparse(left) else ROWS_EXPANDED
    for rows in strips(left.shape[0], height):
        ours = _indicators(left[rows])
        total += products(ours, ours if right is left else _indicators(right[rows]))
    return total


def normalised_information(tile: Array, ours: Array, theirs: Array) -> Array:
    """From joint counts, over the mean of the two entropies. The traits are the bin counts."""
    n = ours[0].sum()
    joint = tile.reshape(len(ours), len(COUNTED), len(theirs), len(COUNTED))
    only_ours = ours[:, 1:, None] - joint.sum(axis=3)
    only_theirs = theirs[:, 1:] - joint.sum(axis=1)
    neither = ours[:, :1] - only_theirs.sum(axis=2)
    together = (
        entr(joint / n).sum(axis=(1, 3))
        + entr(only_ours / n).sum(axis=1)
        + entr(only_theirs / n).sum(axis=2)
        + entr(neither / n)
    )
    apart = entr(ours / n).sum(axis=1)[:, None] + entr(theirs / n).sum(axis=1)
    return np.clip(2 * (apart - together) * reciprocal(apart), 0, 1)


def class_information(counts: Array) -> Array:
    """Each column's mutual information with the classes, from counts by class, column and bin."""
    shares = counts / counts[:, 0].sum()
    apart = entr(shares.sum(axis=0)).sum(axis=1) + entr(shares[:, 0].sum(axis=1)).sum()
    return np.maximum(apart - entr(shares).sum(axis=(0, 2)), 0)


def _bin(values: Array, low: Array, density: Array) -> Array:
    return np.clip((values - low) * density, 0, BINS - 1).astype(np.uint8)


def _indicators(bins: Block) -> Block:
    """A column of zeros and ones for each counted bin of each column."""
    shape = bins.shape[0], bins.shape[1] * len(COUNTED)
    if not sparse.issparse(bins):
        return (bins[:, :, None] == COUNTED.astype(np.uint8)).reshape(shape).astype(np.float32)
    columns = bins.indices * len(COUNTED) + np.maximum(bins.data, 1) - 1
    return sparse.csr_array(((bins.data > 0).astype(float), columns, bins.indptr), shape=shape)
