"""The measures that need no labels: explained variance, redundancy and preserved neighbours."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from dfs.blocks.resources import MIB, block_bytes, even_bounds
from dfs.graph.samples import points_of
from dfs.kernels.block import reciprocal, sample_rows, take_columns
from dfs.kernels.neighbors import NO_NEIGHBOR, Nearest, Points, SearchSpec, search_among
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.gram import correlation_among, gram_among
from dfs.selection.covariance import orthonormaliser
from dfs.types import Array

SAMPLED_COLUMNS = 2048

NEIGHBORS = 10
SEARCHED_ROWS = 5000
"""Among millions of rows no selection keeps the ten nearest, and the measure would tell nothing."""
FEWEST_QUERIES, MOST_QUERIES = 16, 500
QUERY_BYTES = 16 * MIB


def grams_of(data: PreparedData, orders: list[Array]) -> list[Array]:
    """Return G among the columns of each order, read together."""
    union = np.unique(np.concatenate(orders))
    gram = gram_among(data, union)
    return [gram[np.ix_(*[np.searchsorted(union, order)] * 2)] for order in orders]


def explained_variance(data: PreparedData, orders: list[Array], grams: list[Array]) -> list[Array]:
    """Return the share of Z's variance that least squares on the first 1, 2, … columns recovers.

    Each pick adds a direction q that is orthogonal to the earlier ones, and explains ‖Zᵀq‖².
    """
    union = np.unique(np.concatenate(orders))
    bases = [orthonormaliser(gram, data.tolerance * np.abs(gram.diagonal())) for gram in grams]
    gains = [np.zeros(len(order)) for order in orders]
    for tile in _gram_rows(data, union):
        for gain, order, basis in zip(gains, orders, bases, strict=True):
            gain += np.square(tile[:, np.searchsorted(union, order)] @ basis).sum(axis=0)
    return [np.minimum(np.cumsum(gain) / data.squared_lengths.sum(), 1) for gain in gains]


def redundancy(gram: Array) -> Array:
    """Return the mean absolute correlation between two of the first 1, 2, … columns; 0 for one."""
    inverse = reciprocal(np.sqrt(np.maximum(gram.diagonal(), 0)))
    with_earlier = np.abs(np.tril(gram, -1)) @ inverse * inverse
    pairs = np.cumsum(np.arange(len(gram)))
    return np.minimum(np.cumsum(with_earlier) / np.maximum(pairs, 1), 1)


def redundancy_of_all(data: PreparedData, seed: int) -> float:
    """Return the redundancy of all columns, or of a sample if G is too large to hold."""
    columns = np.flatnonzero(data.active)
    if data.gram is None:
        columns = columns[sample_rows(len(columns), SAMPLED_COLUMNS, seed)]
    return float(redundancy(correlation_among(data, columns))[-1])


def _gram_rows(data: PreparedData, columns: Array) -> Iterator[Array]:
    """Yield G[:, columns] in runs of rows. Unless G is held, each run takes a pass."""
    most = 2 * block_bytes() // (len(columns) * data.itemsize)
    for span in pairwise(
        even_bounds(data.n_features, most if data.gram is None else len(data.gram)).tolist()
    ):
        yield data.gram_columns(columns, slice(*span))


def neighbors_preserved(data: PreparedData, selections: list[Array], seed: int) -> list[float]:
    """Return the share of true neighbours that each selection finds. One pass serves all."""
    points = points_of(data).subset(sample_rows(data.n_rows, SEARCHED_ROWS, seed))
    fitting = int(QUERY_BYTES / (data.cell_bytes * data.n_features))
    n_queries = min(max(fitting, FEWEST_QUERIES), MOST_QUERIES)
    queries = points.take(sample_rows(points.n_rows, n_queries, seed))
    k = min(NEIGHBORS, points.n_rows // 2)
    exact, *found = points.reduce(_search_each, queries, data.factor, tuple(selections), k)
    return [_share_found(exact.indices, nearest.indices) for nearest in found]


def _search_each(
    targets: Points, queries: Points, factor: Array, selections: tuple[Array, ...], k: int
) -> tuple[Nearest, ...]:
    """Search in all columns, and then in each selection."""
    found = [search_among(targets, queries, SearchSpec(factor, k))]
    for columns in selections:
        among = replace(targets, rows=take_columns(targets.rows, columns))
        of = replace(queries, rows=take_columns(queries.rows, columns))
        found.append(search_among(among, of, SearchSpec(factor[columns], k)))
    return tuple(found)


def _share_found(exact: Array, found: Array) -> float:
    hits, real = (exact[:, :, None] == found[:, None, :]).any(axis=2), exact != NO_NEIGHBOR
    return float(hits[real].mean()) if real.any() else np.nan
