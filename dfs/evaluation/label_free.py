"""The measures that need no labels: explained variance, redundancy and preserved neighbours."""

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


def measures_of(
    data: PreparedData, orders: list[Array], counts: list[list[int]], names: list[str], seed: int
) -> dict[str, list[float]]:
    """Return each named measure at each order's counts, and then for all columns."""
    prefixes = [(place, count) for place, own in enumerate(counts) for count in own]
    found, union = {}, np.unique(np.concatenate(orders))
    if {"explained_variance", "redundancy"} & set(names):
        gram = gram_among(data, union)
        grams = [gram[np.ix_(*[np.searchsorted(union, order)] * 2)] for order in orders]
        del gram
    if "explained_variance" in names:
        curves = explained_variance(data, orders, grams)
        found["explained_variance"] = [*(curves[it][m - 1] for it, m in prefixes), 1.0]
    if "redundancy" in names:
        curves, of_all = list(map(redundancy, grams)), redundancy_of_all(data, seed)
        found["redundancy"] = [*(curves[it][m - 1] for it, m in prefixes), of_all]
    if "neighbors_preserved" in names:
        selections = [orders[it][:m] for it, m in prefixes]
        found["neighbors_preserved"] = [*neighbors_preserved(data, selections, seed), 1.0]
    return found


def explained_variance(data: PreparedData, orders: list[Array], grams: list[Array]) -> list[Array]:
    """Return the share of Z's variance that least squares on the first 1, 2, … columns recovers.

    Each pick adds a direction q that is orthogonal to the earlier ones, and explains ‖Zᵀq‖².
    """
    union = np.unique(np.concatenate(orders))
    bases = [orthonormaliser(gram, data.tolerance * np.abs(gram.diagonal())) for gram in grams]
    gains = [np.zeros(len(order)) for order in orders]
    most = (
        2 * block_bytes() // (len(union) * data.itemsize) if data.gram is None else len(data.gram)
    )
    for span in pairwise(even_bounds(data.n_features, most).tolist()):
        tile = data.gram_columns(union, slice(*span))  # which takes a pass, unless G is held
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
