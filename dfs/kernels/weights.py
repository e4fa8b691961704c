"""From neighbours' distances to the weights of a sample graph."""

from typing import Any

import numpy as np

from dfs.kernels.block import entry_rows, with_values
from dfs.records import Array, Block

LARGEST_EXPONENT = 10.0


def as_distances(edges: Any, n: int) -> Block:
    """`Nearest` or `Within` squared distances, as CSR distances.

    A duplicate row is stored at the least positive float, because SciPy drops a stored zero.
    """
    block = edges.to_csr(n).sorted_indices()
    return with_values(block, np.maximum(np.sqrt(block.data), np.finfo(block.dtype).tiny))


def union(block: Block, mirrored: Block) -> Block:
    """The maximum of a block and the same rows of the transpose."""
    return block.maximum(mirrored)


def farthest(block: Block) -> Array:
    return block.max(axis=1).toarray().ravel()


def positive_median(distances: Array) -> float:
    """The median without duplicates' distances; 1 if there are no others."""
    positive = distances[distances > np.finfo(distances.dtype).tiny]
    return float(np.median(positive)) if len(positive) else 1.0


def heat_weights(distances: Block, sigma: Array) -> Block:
    """exp(−d² / (σ_i·σ_j)). The exponent is capped, or an outlier would become a component."""
    spans = distances.data
    with np.errstate(over="ignore"):
        exponent = (spans / sigma[entry_rows(distances)]) * (spans / sigma[distances.indices])
    return with_values(distances, np.exp(-np.minimum(exponent, LARGEST_EXPONENT)))
