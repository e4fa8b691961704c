"""Thinning a tile of feature similarities as soon as it is made."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from dfs.kernels.edges import Nearest, Within
from dfs.kernels.similarity import strips
from dfs.records import Array, Block, Payload

HISTOGRAM_BINS = 50
GROUPS_A_NEIGHBOR = 4
STRIP = 64


@dataclass(frozen=True)
class Rule:
    """Keep the edges above `threshold`: all if `k` is 0, else a column's k best in each layer."""

    k: int
    threshold: float
    tolerance: float
    n_layers: int = 1


@dataclass(frozen=True)
class Side(Payload):
    """The columns along one side of a tile, which are numbered from `first`."""

    first: int
    layers: Array
    counted: Array
    """The mask of those that go into the histogram."""


def thin_tile(tile: Array, left: Side, right: Side, rule: Rule) -> tuple[Any, ...]:
    """The edges of a tile's rows and, off the diagonal, of its columns, each with a histogram.

    An edge costs minus its similarity.
    """
    diagonal = left.first == right.first
    if diagonal:
        np.fill_diagonal(tile, 0)
    sample = tile[np.ix_(left.counted, right.counted)]
    counts = histogram(sample[np.triu_indices(len(sample), 1)] if diagonal else sample)
    edges = (_strongest if rule.k else _all_above)(tile, left, right, rule)
    return ((edges[0], counts),) if diagonal else ((edges[0], counts), (edges[1], 0 * counts))


def histogram(similarities: Array) -> Array:
    return np.histogram(similarities, HISTOGRAM_BINS, (0, 1))[0]


def as_similarities(edges: Any, n: int, n_layers: int = 1) -> Block:
    """`Nearest` has a row for each layer of each column, and those are joined."""
    block, step = edges.to_csr(n), n_layers if isinstance(edges, Nearest) else 1
    joined = -block.data, block.indices, block.indptr[::step].copy()
    return sparse.csr_array(joined, shape=(block.shape[0] // step, n)).sorted_indices()


def _all_above(tile: Array, left: Side, right: Side, rule: Rule) -> tuple[Within, Within]:
    rows, columns = np.divmod(np.flatnonzero(tile > rule.threshold), tile.shape[1])
    costs = -tile[rows, columns].astype(np.float64)
    return (
        Within(tile.shape[0], rows, right.first + columns, costs),
        Within(tile.shape[1], columns, left.first + rows, costs),
    )


def _strongest(tile: Array, left: Side, right: Side, rule: Rule) -> tuple[Nearest, Nearest]:
    width = rule.n_layers
    ours, theirs = (Nearest.empty(size * width, rule.k, rule.tolerance) for size in tile.shape)
    for a, b in product(np.unique(left.layers), np.unique(right.layers)):
        rows, columns = np.flatnonzero(left.layers == a), np.flatnonzero(right.layers == b)
        part = tile if (len(rows), len(columns)) == tile.shape else tile[np.ix_(rows, columns)]
        row_floors, column_floors = _floors(part, rule)[:, None], _floors(part.T, rule)
        for strip in strips(len(part), STRIP):
            values = part[strip]
            hopeful = (values > row_floors[strip]) | (values > column_floors)
            i, j = np.divmod(np.flatnonzero(hopeful), len(columns))
            costs, i, j = -values[i, j].astype(np.float64), rows[strip][i], columns[j]
            ours.offer(i * width + b, right.first + j, costs)
            theirs.offer(j * width + a, left.first + i, costs)
    return ours, theirs


def _floors(tile: Array, rule: Rule) -> Array:
    """For each row, a value just under its k best, so that few others are ever looked at.

    The maxima of k groups of columns are k of the row's values, so the k-th best is not below them.
    """
    groups = GROUPS_A_NEIGHBOR * rule.k
    floors = np.zeros(len(tile), tile.dtype)
    if size := tile.shape[1] // groups:
        maxima = tile[:, : size * groups].reshape(len(tile), size, groups).max(axis=1)
        floors = np.partition(np.ascontiguousarray(maxima), -rule.k)[:, -rule.k]
    return np.maximum(floors * (1 - 4 * rule.tolerance), rule.threshold)
