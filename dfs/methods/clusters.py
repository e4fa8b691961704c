"""What the spectral methods share: a number of clusters, and eigenvectors to go with it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dfs.blocks.progress import stage
from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError
from dfs.graph.adjacency import Adjacency
from dfs.kernels.block import take_columns
from dfs.methods.embedding import embed, most_components, placed_for, with_spares
from dfs.parameters import check_count
from dfs.records import Array

USUAL_CLUSTERS = 10


@dataclass(frozen=True)
class ClusterOptions:
    n_clusters: int

    def cluster_count(self, n_rows: int) -> int:
        """The default gives way to small data."""
        check_count("n_clusters", self.n_clusters)
        if self.n_clusters > n_rows and self.n_clusters != USUAL_CLUSTERS:
            raise InputError(f"n_clusters={self.n_clusters} is more than n_samples={n_rows}.")
        return min(self.n_clusters, n_rows)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The lowest eigenpairs of L after the trivial one, in the order and blocks of `graph`."""

    graph: Adjacency
    values: Array
    vectors: RowBlocks

    @classmethod
    def of(cls, graph: Adjacency, count: int, seed: int) -> Spectrum:
        """`count` pairs: but at least one, and no more than the graph has."""
        with stage("embedding"):
            most, dtype = most_components(graph), graph.weights.dtype
            count = min(max(count, 1), most)
            width = min(with_spares(count), most)
            placed = placed_for(graph, width, dtype)
            pairs = embed(placed, count, width, 1e-3 if dtype == np.float32 else 1e-6, dtype, seed)
            vectors = pairs.vectors.map(take_columns, np.arange(count)).hold()
        return cls(placed, np.maximum(1 - pairs.values[:count], 0), vectors)
