"""Two measures that follow from G = ZᵀZ, for every prefix of an order of columns."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from dfs.blocks.resources import block_bytes, even_bounds
from dfs.kernels.block import cross, gram_tile, reciprocal, sample_rows, take_columns
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.gram import correlation_among, gram_among
from dfs.types import Array, Block

SAMPLED_COLUMNS = 2048


def grams_of(data: PreparedData, orders: list[Array]) -> list[Array]:
    """G among the columns of each order, read together."""
    union = np.unique(np.concatenate(orders))
    gram = gram_among(data, union)
    return [gram[np.ix_(*[np.searchsorted(union, order)] * 2)] for order in orders]


def explained_variance(data: PreparedData, orders: list[Array], grams: list[Array]) -> list[Array]:
    """The share of Z's variance that least squares on the first 1, 2, … columns recovers.

    Each pick adds a direction q that is orthogonal to the earlier ones, and explains ‖Zᵀq‖².
    """
    union = np.unique(np.concatenate(orders))
    bases = [_orthonormaliser(gram, data.tolerance) for gram in grams]
    gains = [np.zeros(len(order)) for order in orders]
    for tile in _gram_rows(data, union):
        for gain, order, basis in zip(gains, orders, bases, strict=True):
            gain += np.square(tile[:, np.searchsorted(union, order)] @ basis).sum(axis=0)
    return [np.minimum(np.cumsum(gain) / data.squared_lengths.sum(), 1) for gain in gains]


def redundancy(gram: Array) -> Array:
    """The mean absolute correlation between two of the first 1, 2, … columns; 0 for one."""
    inverse = reciprocal(np.sqrt(np.maximum(gram.diagonal(), 0)))
    with_earlier = np.abs(np.tril(gram, -1)) @ inverse * inverse
    pairs = np.cumsum(np.arange(len(gram)))
    return np.minimum(np.cumsum(with_earlier) / np.maximum(pairs, 1), 1)


def redundancy_of_all(data: PreparedData, seed: int) -> float:
    """Among a sample of the columns, where G is too large to hold."""
    columns = np.flatnonzero(data.survey.active)
    if data.gram is None:
        columns = columns[sample_rows(len(columns), SAMPLED_COLUMNS, seed)]
    return float(redundancy(correlation_among(data, columns))[-1])


def _orthonormaliser(gram: Array, tolerance: float) -> Array:
    """Gram-Schmidt: a triangular B with BᵀGB = I, but for zeros where a column adds nothing."""
    basis = np.zeros_like(gram)
    for k, column in enumerate(gram):
        earlier = basis[:k, :k]
        overlaps = column[:k] @ earlier
        left = column[k] - overlaps @ overlaps
        if left > tolerance * abs(column[k]):
            basis[: k + 1, k] = np.append(-earlier @ overlaps, 1) / np.sqrt(left)
    return basis


def _gram_rows(data: PreparedData, columns: Array) -> Iterator[Array]:
    """G[:, columns] in runs of rows. Unless G is held, each run takes a pass."""
    if data.gram is not None:
        yield data.gram[:, columns]
        return
    most, offset = 2 * block_bytes() // (len(columns) * data.itemsize), data.offset
    for start, stop in pairwise(even_bounds(data.n_features, most).tolist()):
        products = data.blocks.reduce(_products, slice(start, stop), columns)
        yield gram_tile(products, offset[start:stop], offset[columns], data.n_rows)


def _products(block: Block, run: slice, columns: Array) -> Array:
    return cross(block[:, run], take_columns(block, columns))
