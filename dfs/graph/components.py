"""The connected components of a graph, in one sweep over its blocks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dfs.blocks.exchange import LocalRows
from dfs.graph.graph import Adjacency
from dfs.types import Array, ArrayRecord


@dataclass(frozen=True)
class Components(ArrayRecord):
    """The component of each node, by some of the edges. A sum goes by the edges of both."""

    labels: Array

    def __add__(self, other: Components) -> Components:
        n = len(self.labels)
        links = np.ones(n, bool), (self.labels, n + other.labels)
        joined = connected_components(sparse.csr_array(links, shape=(2 * n, 2 * n)))[1]
        return Components(_numbered(joined[self.labels]))


def component_labels(graph: Adjacency) -> Array:
    """Each node's component, from 0, in the graph's order. Edges count in both directions."""
    return graph.weights.blocks.reduce(_block_components, graph.n_nodes).labels


def _block_components(rows: LocalRows, n_nodes: int) -> Components:
    edges = rows.in_full(n_nodes)
    indptr = np.pad(edges.indptr, (rows.start, n_nodes - rows.start - edges.shape[0]), "edge")
    square = sparse.csr_array((edges.data, edges.indices, indptr), shape=(n_nodes, n_nodes))
    return Components(connected_components(square)[1])


def _numbered(labels: Array) -> Array:
    """The same groups, with no number left out."""
    return (np.cumsum(np.bincount(labels) > 0, dtype=np.int32) - 1)[labels]
