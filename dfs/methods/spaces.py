"""Where the embedding Y of BSFS may move: anywhere, or in the span of a few eigenvectors.

Both spaces give the alternation the same few products, each in the space's own coordinates.
"""

from __future__ import annotations

from typing import Protocol

import numpy as np

from dfs.blocks.rows import RowBlocks
from dfs.graph.adjacency import Adjacency
from dfs.kernels.block import take_columns, times
from dfs.kernels.kmeans import cluster_totals
from dfs.moments.scaled import Scaled
from dfs.records import Array
from dfs.solver.orthogonal import inner, polar


class Space(Protocol):
    start: RowBlocks
    """Y₀: the embedding, centred and orthonormal."""
    ones: RowBlocks
    """The constant vector, to which Y must stay orthogonal."""

    def smooth(self, embedding: RowBlocks) -> RowBlocks:
        """S·Y."""

    def predict(self, weights: Array) -> RowBlocks:
        """Z·W."""

    def correlate(self, embedding: RowBlocks) -> Array:
        """Zᵀ·Y."""

    def members(self, labels: RowBlocks, n_clusters: int) -> tuple[RowBlocks, Array]:
        """The n×K matrix that marks each row's cluster, and the clusters' sizes."""

    def rows(self, embedding: RowBlocks) -> RowBlocks:
        """Y itself, in the graph's order."""


class FullSpace:
    """Coordinates are rows. Each product with Z is a pass over X."""

    def __init__(self, data: Scaled, graph: Adjacency, vectors: RowBlocks, count: int) -> None:
        self._data, self._layout, self._normalised = data, graph.layout, graph.normalised(8 * count)
        self.ones = graph.degrees.map(np.ones_like).hold()
        self.start = polar(vectors.map(take_columns, np.arange(count)), self.ones)

    def smooth(self, embedding: RowBlocks) -> RowBlocks:
        return self._normalised.apply(embedding)

    def predict(self, weights: Array) -> RowBlocks:
        return self._layout.arrange(self._data.times(weights))

    def correlate(self, embedding: RowBlocks) -> Array:
        return self._data.cross(self._layout.restore(embedding))

    def members(self, labels: RowBlocks, n_clusters: int) -> tuple[RowBlocks, Array]:
        return labels.map(_one_hot, n_clusters), labels.reduce(np.bincount, None, n_clusters)

    def rows(self, embedding: RowBlocks) -> RowBlocks:
        return embedding


class Subspace:
    """Y = V·A for a fixed V, and coordinates are the small A. One pass over X gives ZᵀV."""

    def __init__(self, data: Scaled, graph: Adjacency, vectors: RowBlocks, count: int) -> None:
        self._basis = basis = polar(vectors, graph.degrees.map(np.ones_like))
        row_bytes = 3 * count * graph.weights.dtype.itemsize
        self._normalised = graph.normalised(row_bytes).apply(basis).reduce(inner, basis)
        self._correlations = data.cross(graph.layout.restore(basis))
        self.ones = RowBlocks.of(np.zeros(len(self._normalised)))  # V is centred already
        self.start = polar(RowBlocks.of(basis.reduce(inner, vectors)[:, :count]), self.ones)

    def smooth(self, embedding: RowBlocks) -> RowBlocks:
        return RowBlocks.of(self._normalised @ embedding.gather())

    def predict(self, weights: Array) -> RowBlocks:
        return RowBlocks.of(self._correlations.T @ weights)

    def correlate(self, embedding: RowBlocks) -> Array:
        return self._correlations @ embedding.gather()

    def members(self, labels: RowBlocks, n_clusters: int) -> tuple[RowBlocks, Array]:
        sums, counts = self._basis.reduce(cluster_totals, labels, n_clusters)
        return RowBlocks.of(sums.T), counts

    def rows(self, embedding: RowBlocks) -> RowBlocks:
        return self._basis.map(times, embedding.gather())


def _one_hot(labels: Array, n_clusters: int) -> Array:
    return (labels[:, None] == np.arange(n_clusters)).astype(np.float64)
