"""Similarities between two panels of columns, in two steps.

The first gives a tile of sums over the rows of a block, which add up over the blocks. The second
turns the total into similarities, and may overwrite it. Both get each panel's `traits`: a few
numbers for each column, whose meaning the function tells.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from dfs.kernels.block import as_dense, cross, reciprocal
from dfs.kernels.compiled import kernel, summing_kernel
from dfs.kernels.pairs import Entries, entries
from dfs.records import Array, Block

ROWS_IN_CACHE = 256

Sides = tuple[Array, Array]


def products(left: Block, right: Block, *traits: Array) -> Array:
    if not sparse.issparse(left):
        return cross(left, right)
    # SciPy would build a sparse product, only to expand it.
    out = np.zeros((left.shape[1], right.shape[1]))
    return _sparse_products(entries(left.tocsc()), entries(right), out)


def absolute_differences(left: Block, right: Block, ours: Array, theirs: Array) -> Array:
    """The trait is what is still to be subtracted from the column."""
    total = np.zeros((left.shape[1], right.shape[1]))
    for rows in strips(left.shape[0], ROWS_IN_CACHE):
        _add_differences(_columns(left[rows], ours), _columns(right[rows], theirs), total)
    return total


def strips(count: int, height: int) -> Iterator[slice]:
    return (slice(start, start + height) for start in range(0, count, height))


def finished(sums: Array, finish: Callable[..., Array], traits: Sides, idle: Sides) -> Array:
    """The second step, with 0 for the columns that take no part."""
    tile = finish(sums, *traits)
    tile[idle[0]] = tile[:, idle[1]] = 0
    return tile


def absolute_cosines(tile: Array, ours: Array, theirs: Array) -> Array:
    """From products. The traits are √n times the mean that is to be removed, and 1 / length."""
    _normalise(tile, *np.ascontiguousarray(ours.T), *np.ascontiguousarray(theirs.T))
    return tile


def jaccard(shared: Array, ours: Array, theirs: Array) -> Array:
    """From products of zeros and ones. The trait is the count of ones."""
    return shared * reciprocal(ours + theirs.T - shared)


def euclidean(tile: Array, ours: Array, theirs: Array, unit: float) -> Array:
    return 1 / (1 + unit * np.sqrt(_squared_distances(tile, ours, theirs)))


def gaussian(tile: Array, ours: Array, theirs: Array) -> Array:
    return np.exp(_squared_distances(tile, ours, theirs) / -2)


def manhattan(tile: Array, ours: Array, theirs: Array, unit: float) -> Array:
    return 1 / (1 + unit * tile)


def _squared_distances(tile: Array, ours: Array, theirs: Array) -> Array:
    """From products. The traits are the mean to remove, the squared length without it, and the
    mean to put back; both means times √n. Far from the origin, this order keeps the digits."""
    squares = ours[:, 1, None] + theirs[:, 1] - 2 * (tile - np.outer(ours[:, 0], theirs[:, 0]))
    return np.maximum(squares, 0) + (ours[:, 2, None] - theirs[:, 2]) ** 2


def _columns(rows: Block, offset: Array) -> Array:
    return np.ascontiguousarray(as_dense(rows).T - offset.astype(rows.dtype))


@kernel
def _sparse_products(columns: Entries, rows: Entries, out: Array) -> Array:
    for i in range(len(out)):
        totals = out[i]
        for a in range(columns[0][i], columns[0][i + 1]):
            row, value = columns[1][a], columns[2][a]
            # Unsigned indices spare Numba its test for negative ones.
            for b in range(np.uintp(rows[0][row]), np.uintp(rows[0][row + 1])):
                totals[np.uintp(rows[1][b])] += value * rows[2][b]
    return out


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
