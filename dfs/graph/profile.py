"""What a graph looks like, in a few plain numbers however large it is."""

from typing import Any

import numpy as np

from dfs.blocks.sparse import LocalRows
from dfs.graph.adjacency import Adjacency
from dfs.graph.pieces import component_labels
from dfs.kernels.draws import sample_rows
from dfs.records import Array

BINS = 50
SAMPLED_NODES = 100_000
MOST_NODES_FOR_COMPONENTS = 2**22
"""Counting components takes a few numbers for every node, in each task and in the client."""
LISTED_COMPONENTS = 10


def histogram(similarities: Array) -> Array:
    """Counts in equal bins from 0 to 1. The last also has whatever is larger."""
    bins = (np.minimum(similarities, 1) * BINS).astype(np.uint8)
    return np.bincount(np.minimum(bins, BINS - 1), minlength=BINS)


def profile_of(graph: Adjacency, seed: int) -> dict[str, Any]:
    degrees = graph.degrees.take(sample_rows(graph.n_nodes, SAMPLED_NODES, seed))
    profile = graph.summary() | {
        "degree_deciles": np.quantile(degrees, np.arange(11) / 10).tolist(),
        "weight_histogram": graph.weights.blocks.reduce(_weight_histogram).tolist(),
    }
    if graph.n_nodes <= MOST_NODES_FOR_COMPONENTS:
        sizes = np.sort(np.bincount(component_labels(graph)))[::-1]
        profile["connected_components"] = len(sizes)
        profile["component_sizes"] = sizes[:LISTED_COMPONENTS].tolist()
    return profile


def _weight_histogram(rows: LocalRows) -> Array:
    return histogram(rows.matrix.data)
