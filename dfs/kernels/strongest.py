"""Thinning a tile of feature similarities as soon as it is made."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dfs.kernels.edges import Nearest, Within
from dfs.kernels.similarity import strips
from dfs.records import Array, Block, Payload

HISTOGRAM_BINS = 50
GROUPS_A_NEIGHBOR = 4
LARGEST_GROUP = 64
STRIP = 256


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

    def __getitem__(self, run: slice) -> Side:
        return Side(self.first + run.start, self.layers[run], self.counted[run])


def thin_tile(tile: Array, left: Side, right: Side, rule: Rule) -> tuple[Any, ...]:
    """What `thin_rows` gives for a tile's rows and, off the diagonal, for its columns."""
    rows = thin_rows(tile, left, right, rule)
    return (rows,) if left.first == right.first else (rows, thin_rows(tile.T, right, left, rule))


def thin_rows(tile: Array, left: Side, right: Side, rule: Rule) -> tuple[Nearest | Within, Array]:
    """The rows' edges, which cost minus their similarity; and a histogram above the diagonal."""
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
    """`Nearest` has a row for each layer of each column, and those are joined."""
    block, step = edges.to_csr(n), n_layers if isinstance(edges, Nearest) else 1
    joined = -block.data, block.indices, block.indptr[::step].copy()
    return sparse.csr_array(joined, shape=(block.shape[0] // step, n)).sorted_indices()


def _strongest(tile: Array, right: Side, rule: Rule) -> Nearest:
    strongest = Nearest.empty(len(tile) * rule.n_layers, rule.k, rule.tolerance)
    for layer in range(rule.n_layers):
        columns = np.flatnonzero(right.layers == layer)
        for strip in strips(len(tile), STRIP):
            values = tile[strip] if len(columns) == tile.shape[1] else tile[strip, columns]
            i, j, costs = _above(values, _floors(values, rule)[:, None])
            places = (strip.start + i) * rule.n_layers + layer
            strongest.offer(places, right.first + columns[j], costs)
    return strongest


def _above(tile: Array, floors: Array | float) -> tuple[Array, Array, Array]:
    """The rows, columns and costs of the values above their floor."""
    rows, columns = np.divmod(np.flatnonzero(tile > floors), tile.shape[1])
    return rows, columns, -tile[rows, columns].astype(np.float64)


def _floors(tile: Array, rule: Rule) -> Array:
    """For each row, a value just under its k best, so that few others are ever looked at.

    The maxima of k groups of columns are k of the row's values, so the k-th best is not below them.
    """
    groups = max(GROUPS_A_NEIGHBOR * rule.k, tile.shape[1] // LARGEST_GROUP)
    floors = np.zeros(len(tile), tile.dtype)
    if size := tile.shape[1] // groups:
        maxima = tile[:, : size * groups].reshape(len(tile), size, groups).max(axis=1)
        floors = np.partition(np.ascontiguousarray(maxima), -rule.k)[:, -rule.k]
    return np.maximum(floors * (1 - 4 * rule.tolerance), rule.threshold)
