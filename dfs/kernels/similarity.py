"""Similarities between two panels of columns, and the edges that a tile of them gives.

A similarity has two steps. The first gives a tile of sums over the rows of a block, which add up
over the blocks. The second turns the total into similarities, and may overwrite it. Both get each
panel's `stats`: a few numbers for each column, whose meaning the function tells.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import entr

from dfs.kernels.block import as_dense, cross, reciprocal, strips, with_values
from dfs.kernels.compiling import summing_kernel
from dfs.kernels.moments import UNLABELLED, Moments
from dfs.kernels.neighbors import Nearest, Within
from dfs.types import Array, ArrayRecord, Block

ROWS_IN_CACHE = 256

Sides = tuple[Array, Array]

BINS = 8
COUNTED = np.arange(1, BINS)
DEVIATIONS = 3
ROWS_EXPANDED = 1024

HISTOGRAM_BINS = 50
GROUPS_PER_NEIGHBOR = 4
LARGEST_GROUP = 64
STRIP = 256


def products(left: Block, right: Block, *stats: Array) -> Array:
    return cross(left, right)


def absolute_differences(left: Block, right: Block, ours: Array, theirs: Array) -> Array:
    """Return Σ|a − b| for each pair of columns, after subtracting each column's statistic."""
    total = np.zeros((left.shape[1], right.shape[1]))
    for rows in strips(left.shape[0], ROWS_IN_CACHE):
        _add_differences(_columns(left[rows], ours), _columns(right[rows], theirs), total)
    return total


def finished(sums: Array, finish: Callable[..., Array], stats: Sides, inactive: Sides) -> Array:
    """Turn a tile of sums into similarities, with 0 for inactive columns."""
    tile = finish(sums, *stats)
    tile[inactive[0]] = tile[:, inactive[1]] = 0
    return tile


def absolute_cosines(tile: Array, ours: Array, theirs: Array) -> Array:
    """Turn products into |cosines|. The stats are √n times the mean to remove, and 1 / length.

    Any further stats are the two factors of the batches' products, which are removed too.
    """
    if rank := ours.shape[1] // 2 - 1:
        tile -= ours[:, 2:-rank] @ theirs[:, -rank:].T
    _normalise(tile, *np.ascontiguousarray(ours.T[:2]), *np.ascontiguousarray(theirs.T[:2]))
    return tile


def jaccard(shared: Array, ours: Array, theirs: Array) -> Array:
    """Turn products of 0/1 columns into Jaccard indices. The statistic is the count of ones."""
    return shared * reciprocal(ours + theirs.T - shared)


def euclidean(tile: Array, ours: Array, theirs: Array, unit: float) -> Array:
    return 1 / (1 + unit * np.sqrt(_squared_distances(tile, ours, theirs)))


def gaussian(tile: Array, ours: Array, theirs: Array) -> Array:
    return np.exp(_squared_distances(tile, ours, theirs) / -2)


def manhattan(tile: Array, ours: Array, theirs: Array, unit: float) -> Array:
    return 1 / (1 + unit * tile)


def _squared_distances(tile: Array, ours: Array, theirs: Array) -> Array:
    """Turn products into squared distances, in an order that keeps digits far from the origin.

    The stats are √n times the mean to remove, the centred squared length, and √n times the mean to
    put back.
    """
    squares = ours[:, 1, None] + theirs[:, 1] - 2 * (tile - np.outer(ours[:, 0], theirs[:, 0]))
    return np.maximum(squares, 0) + (ours[:, 2, None] - theirs[:, 2]) ** 2


def _columns(rows: Block, offset: Array) -> Array:
    return np.ascontiguousarray(as_dense(rows).T - offset.astype(rows.dtype))


@summing_kernel
def _add_differences(left: Array, right: Array, out: Array) -> None:
    for i in range(len(left)):
        for j in range(len(right)):
            total = left.dtype.type(0)
            for row in range(left.shape[1]):
                total += abs(left[i, row] - right[j, row])
            out[i, j] += total


@summing_kernel
def _normalise(tile: Array, mean: Array, factor: Array, means: Array, factors: Array) -> None:
    for i in range(len(mean)):
        row, own_mean, own_factor = tile[i], mean[i], factor[i]
        for j in range(len(row)):
            cosine = abs(row[j] - own_mean * means[j]) * (own_factor * factors[j])
            row[j] = cosine if cosine < 1 else 1


def bin_ranges(moments: Moments) -> Array:
    """Return the start of each column's equal bins, and the number of bins per unit.

    They end three standard deviations from the mean, or one outlier would empty all but two.
    """
    half_width = DEVIATIONS * np.sqrt(moments.scatter / moments.count)
    low = np.maximum(moments.low, moments.mean - half_width)
    high = np.minimum(moments.high, moments.mean + half_width)
    return np.array([low, BINS * reciprocal(np.maximum(high - low, 0))])


def binned(block: Block, ranges: Array) -> Block:
    """Return each value's bin, numbered from the one that holds 0, so that CSR stays sparse.

    Bin 0 is never counted: it is what the other bins leave of the total.
    """
    of_zero = _bin(np.zeros(block.shape[1]), *ranges)
    if not sparse.issparse(block):
        bins = np.empty(block.shape, np.uint8)
        for rows in strips(len(block), -(-len(block) // 8)):  # `_bin` works in float64
            bins[rows] = (_bin(block[rows], *ranges) - of_zero) % BINS
        return bins
    columns = block.indices
    return with_values(block, (_bin(block.data, *ranges[:, columns]) - of_zero[columns]) % BINS)


def bin_counts(bins: Block) -> Array:
    """Return the number of rows in each bin, for each column."""
    counted = np.stack([(bins == code).sum(axis=0) for code in COUNTED], axis=1)
    return np.column_stack([bins.shape[0] - counted.sum(axis=1), counted])


def class_bin_counts(bins: Block, codes: Array, n_classes: int) -> Array:
    counts = np.zeros((n_classes, bins.shape[1], BINS))
    for code in np.unique(codes[codes != UNLABELLED]):
        counts[code] = bin_counts(bins[np.flatnonzero(codes == code)])
    return counts


def joint_counts(left: Block, right: Block, *stats: Array) -> Array:
    """Return the number of rows in each pair of counted bins, for each pair of columns."""
    total = np.zeros((left.shape[1] * len(COUNTED), right.shape[1] * len(COUNTED)))
    height = left.shape[0] if sparse.issparse(left) else ROWS_EXPANDED
    for rows in strips(left.shape[0], height):
        ours = _indicators(left[rows])
        total += products(ours, ours if right is left else _indicators(right[rows]))
    return total


def normalised_information(tile: Array, ours: Array, theirs: Array) -> Array:
    """Turn joint counts into mutual information over mean entropy. The stats are bin counts."""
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
    """Return each column's mutual information with the classes, from `class_bin_counts`."""
    shares = counts / counts[:, 0].sum()
    apart = entr(shares.sum(axis=0)).sum(axis=1) + entr(shares[:, 0].sum(axis=1)).sum()
    return np.maximum(apart - entr(shares).sum(axis=(0, 2)), 0)


def _bin(values: Array, low: Array, density: Array) -> Array:
    return np.clip((values - low) * density, 0, BINS - 1).astype(np.uint8)


def _indicators(bins: Block) -> Block:
    """Return a column of zeros and ones for each counted bin of each column."""
    shape = bins.shape[0], bins.shape[1] * len(COUNTED)
    if not sparse.issparse(bins):
        return (bins[:, :, None] == COUNTED.astype(np.uint8)).reshape(shape).astype(np.float32)
    columns = bins.indices * len(COUNTED) + np.maximum(bins.data, 1) - 1
    return sparse.csr_array(((bins.data > 0).astype(float), columns, bins.indptr), shape=shape)


@dataclass(frozen=True)
class EdgeRule:
    """Which edges above `threshold` to keep: all if `k` is 0, else a column's k best per layer."""

    k: int
    threshold: float
    tolerance: float
    n_layers: int = 1


@dataclass(frozen=True)
class TileSide(ArrayRecord):
    """The columns along one side of a tile, which are numbered from `first`."""

    first: int
    layers: Array
    counted: Array
    """The mask of those that go into the histogram."""

    def __getitem__(self, run: slice) -> TileSide:
        return TileSide(self.first + run.start, self.layers[run], self.counted[run])


def thin_tile(tile: Array, left: TileSide, right: TileSide, rule: EdgeRule) -> tuple[Any, ...]:
    """Apply `thin_rows` to a tile's rows and, off the diagonal, to its columns."""
    rows = thin_rows(tile, left, right, rule)
    return (rows,) if left.first == right.first else (rows, thin_rows(tile.T, right, left, rule))


def thin_rows(
    tile: Array, left: TileSide, right: TileSide, rule: EdgeRule
) -> tuple[Nearest | Within, Array]:
    """Return the rows' edges, at cost −similarity, and a histogram above the diagonal."""
    shift = left.first - right.first
    if shift >= 0:
        np.fill_diagonal(tile[:, shift:], 0)
    rows, columns = np.flatnonzero(left.counted), np.flatnonzero(right.counted)
    sample = tile[np.ix_(rows, columns)][shift + rows[:, None] < columns]
    counts = np.histogram(sample, HISTOGRAM_BINS, (0, 1))[0]
    if rule.k:
        return _strongest(tile, right, rule), counts
    rows, columns, costs = _above(tile, rule.threshold)
    return Within(len(tile), rows, right.first + columns, costs), counts


def as_similarities(edges: Any, n: int, n_layers: int = 1) -> Block:
    """Return edges as CSR similarities, joining the rows that a column has for each layer."""
    block, step = edges.to_csr(n), n_layers if isinstance(edges, Nearest) else 1
    joined = -block.data, block.indices, block.indptr[::step].copy()
    return sparse.csr_array(joined, shape=(block.shape[0] // step, n)).sorted_indices()


def _strongest(tile: Array, right: TileSide, rule: EdgeRule) -> Nearest:
    strongest = Nearest.empty(len(tile) * rule.n_layers, rule.k, rule.tolerance)
    for layer in range(rule.n_layers):
        columns = np.flatnonzero(right.layers == layer)
        for strip in strips(len(tile), STRIP):
            values = tile[strip] if len(columns) == tile.shape[1] else tile[strip, columns]
            i, j, costs = _above(values, _floors(values, rule)[:, None])
            places = (strip.start + i) * rule.n_layers + layer
            strongest.insert(places, right.first + columns[j], costs)
    return strongest


def _above(tile: Array, floors: Array | float) -> tuple[Array, Array, Array]:
    """Return the rows, columns and costs of the values above their floor."""
    rows, columns = np.divmod(np.flatnonzero(tile > floors), tile.shape[1])
    return rows, columns, -tile[rows, columns].astype(np.float64)


def _floors(tile: Array, rule: EdgeRule) -> Array:
    """Return a value just under each row's k best, so that few others need a look.

    The maxima of k groups of columns are k of the row's values, so the k-th best is not below them.
    """
    groups = max(GROUPS_PER_NEIGHBOR * rule.k, tile.shape[1] // LARGEST_GROUP)
    floors = np.zeros(len(tile), tile.dtype)
    if size := tile.shape[1] // groups:
        maxima = tile[:, : size * groups].reshape(len(tile), size, groups).max(axis=1)
        floors = np.partition(np.ascontiguousarray(maxima), -rule.k)[:, -rule.k]
    return np.maximum(floors * (1 - 4 * rule.tolerance), rule.threshold)
