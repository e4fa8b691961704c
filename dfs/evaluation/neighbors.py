"""How many of a row's nearest neighbours stay so when only some columns are left."""

from dataclasses import replace

import numpy as np

from dfs.blocks.resources import MIB
from dfs.graph.samples import points_of
from dfs.kernels.block import sample_rows, take_columns
from dfs.kernels.neighbors import NO_NEIGHBOR, Nearest, Points, SearchSpec, search_among
from dfs.preprocessing.data import PreparedData
from dfs.types import Array

NEIGHBORS = 10
SEARCHED_ROWS = 5000
"""Among millions of rows no selection keeps the ten nearest, and the measure would tell nothing."""
FEWEST_QUERIES, MOST_QUERIES = 16, 500
QUERY_BYTES = 16 * MIB


def neighbors_preserved(data: PreparedData, selections: list[Array], seed: int) -> list[float]:
    """For each selection, the share of true neighbours that it finds. One pass serves all."""
    points = points_of(data).subset(sample_rows(data.n_rows, SEARCHED_ROWS, seed))
    fitting = int(QUERY_BYTES / (data.cell_bytes * data.n_features))
    n_queries = min(max(fitting, FEWEST_QUERIES), MOST_QUERIES)
    queries = points.take(sample_rows(points.n_rows, n_queries, seed))
    k = min(NEIGHBORS, points.n_rows // 2)
    truth, *found = points.reduce(_search_each, queries, data.factor, tuple(selections), k)
    return [_share_found(truth.indices, nearest.indices) for nearest in found]


def _search_each(
    targets: Points, queries: Points, factor: Array, selections: tuple[Array, ...], k: int
) -> tuple[Nearest, ...]:
    """In all columns, and then in each selection."""

    def search(columns: Array) -> Nearest:
        among, asking = (
            replace(points, rows=take_columns(points.rows, columns))
            for points in (targets, queries)
        )
        return search_among(among, asking, SearchSpec(factor[columns], k))

    return search_among(targets, queries, SearchSpec(factor, k)), *map(search, selections)


def _share_found(truth: Array, found: Array) -> float:
    hits, real = (truth[:, :, None] == found[:, None, :]).any(axis=2), truth != NO_NEIGHBOR
    return float(hits[real].mean()) if real.any() else np.nan
