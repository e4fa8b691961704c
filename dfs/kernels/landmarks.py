"""Join the rows of one block to their nearest landmarks."""

import numpy as np
from scipy import sparse

from dfs.kernels.block import Buffer, kernel, squared_norms
from dfs.kernels.neighbors import LARGEST_EXPONENT, Points
from dfs.types import Array, Block

ROWS_AT_ONCE = 256
"""The products of this many rows with the landmarks fit in the processor's cache."""


def nearest_landmarks(rows: Array, landmarks: Array, count: int) -> tuple[Array, Array]:
    """Return each row's squared distances to its nearest landmarks, and their indices."""
    landmarks = landmarks.astype(rows.dtype)
    doubled, norms = -2 * landmarks, squared_norms(landmarks).astype(rows.dtype)
    costs, numbers = np.empty((len(rows), count), rows.dtype), np.zeros((len(rows), count), "i4")
    tile = Buffer()
    for start in range(0, len(rows), ROWS_AT_ONCE):
        part = slice(start, start + ROWS_AT_ONCE)
        _keep_lowest(tile.product(rows[part], doubled), norms, costs[part], numbers[part])
    return np.maximum(costs + squared_norms(rows)[:, None], 0), numbers


@kernel
def _keep_lowest(products: Array, norms: Array, costs: Array, numbers: Array) -> None:
    last = costs.shape[1] - 1
    for i in range(len(products)):
        row, lowest, found = products[i], costs[i], numbers[i]
        lowest[:] = np.inf
        for j in range(len(row)):
            cost = row[j] + norms[j]
            if cost < lowest[last]:
                at = last
                while at and lowest[at - 1] > cost:
                    lowest[at], found[at] = lowest[at - 1], found[at - 1]
                    at -= 1
                lowest[at], found[at] = cost, j


def link(points: Points, landmarks: Array, count: int, sigma: float | None, scale: float) -> Block:
    """Return the rows of B: exp(−d²/σ²), summing to 1. The default σ is a row's largest d."""
    rows = points.rows if points.present.all() else points.rows[points.present]
    squares, numbers = nearest_landmarks(rows, landmarks, count)
    spans = np.sqrt(squares[:, -1:]) if sigma is None else sigma
    with np.errstate(over="ignore"):
        spans = np.maximum(spans * scale, np.finfo(float).tiny)
        exponents = (squares - squares[:, :1]) / spans / spans
    weights = np.exp(-np.minimum(exponents, LARGEST_EXPONENT))
    weights /= weights.sum(axis=1, keepdims=True)
    starts = np.append(0, np.cumsum(points.present * count))
    entries = weights.astype(rows.dtype).ravel(), numbers.ravel(), starts.astype(np.int32)
    return sparse.csr_array(entries, shape=(len(points), len(landmarks))).sorted_indices()
