"""Thinning a tile of feature similarities as soon as it is made."""

from typing import Any

import numpy as np

from dfs.kernels.compiled import kernel
from dfs.kernels.edges import Nearest, Within
from dfs.records import Array, Block


def thin_tile(
    gram: Array,
    inverse_lengths: tuple[Array, Array],
    starts: tuple[int, int],
    k: int,
    threshold: float,
    tolerance: float,
) -> tuple[Any, ...]:
    """The edges of a tile's rows and, off the diagonal, of its columns. A cost is −|r|.

    They are the `k` strongest or, where `k` is 0, all above `threshold`.
    """
    costs = _costs(gram, *inverse_lengths, threshold)
    sides = [(costs, starts[1]), (costs.T, starts[0])]
    if starts[0] == starts[1]:
        np.fill_diagonal(costs, np.nan)
        del sides[1]
    return tuple(_thin(tile, first, k, tolerance) for tile, first in sides)


def as_similarities(edges: Any, n: int) -> Block:
    return -edges.to_csr(n).sorted_indices()


def _thin(costs: Array, first: int, k: int, tolerance: float) -> Nearest | Within:
    if k == 0:
        rows, columns = np.nonzero(costs < 0)
        return Within(len(costs), rows, first + columns, costs[rows, columns].astype(np.float64))
    strongest = Nearest.empty(len(costs), k, tolerance)
    strongest.offer_tile(costs, first)
    return strongest


@kernel
def _costs(gram: Array, left: Array, right: Array, threshold: float) -> Array:
    costs = np.empty(gram.shape, gram.dtype)
    for i in range(len(left)):
        for j in range(len(right)):
            similarity = min(abs(gram[i, j]) * (left[i] * right[j]), 1.0)
            costs[i, j] = -similarity if similarity > threshold else np.nan
    return costs
