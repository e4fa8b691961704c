"""Differences between given pairs of rows, in float64, for dense and CSR blocks."""

import numpy as np
from scipy import sparse

from dfs.kernels.compiled import kernel, summing_kernel
from dfs.records import Array, Block

Entries = tuple[Array, Array, Array]
"""A CSR block as a compiled kernel takes it."""


def pair_distances(left: Block, right: Block, rows: Array, others: Array, factor: Array) -> Array:
    """‖(left[rows] − right[others]) · factor‖² for each pair. CSR indices must be sorted."""
    if sparse.issparse(left):
        return _sparse_distances(entries(left), entries(right), rows, others, factor)
    return _dense_distances(left, right, rows, others, factor)


def column_distances(block: Block, columns: Array, others: Array) -> Array:
    """The squared distance from each of `columns` to the columns in its row of `others`."""
    turned = block.T.tocsr() if sparse.issparse(block) else np.ascontiguousarray(block.T)
    rows, ones = np.repeat(columns.astype(others.dtype), others.shape[1]), np.ones(block.shape[0])
    return pair_distances(turned, turned, rows, others.ravel(), ones).reshape(others.shape)


def roughness(weights: Block, values: Block) -> Array:
    """Σ_ij weights_ij · (values_i − values_j)² for each column of `values`."""
    if sparse.issparse(values):
        return np.maximum(_sparse_roughness(entries(weights), entries(values), values.shape[1]), 0)
    return _dense_roughness(entries(weights), values)


def entries(block: Block) -> Entries:
    return block.indptr, block.indices, block.data


@summing_kernel
def _dense_distances(left: Array, right: Array, rows: Array, others: Array, factor: Array) -> Array:
    distances = np.empty(len(rows))
    for pair in range(len(rows)):
        a, b, total = left[rows[pair]], right[others[pair]], 0.0
        for j in range(len(a)):
            total += ((np.float64(a[j]) - np.float64(b[j])) * factor[j]) ** 2
        distances[pair] = total
    return distances


@kernel
def _sparse_distances(
    left: Entries, right: Entries, rows: Array, others: Array, factor: Array
) -> Array:
    distances = np.empty(len(rows))
    for pair in range(len(rows)):
        a, a_end = left[0][rows[pair]], left[0][rows[pair] + 1]
        b, b_end = right[0][others[pair]], right[0][others[pair] + 1]
        total = 0.0
        while a < a_end or b < b_end:
            in_a = left[1][a] if a < a_end else len(factor)
            in_b = right[1][b] if b < b_end else len(factor)
            difference = 0.0
            if in_a <= in_b:
                difference += left[2][a]
                a += 1
            if in_b <= in_a:
                difference -= right[2][b]
                b += 1
            total += (difference * factor[min(in_a, in_b)]) ** 2
        distances[pair] = total
    return distances


@kernel
def _dense_roughness(graph: Entries, values: Array) -> Array:
    indptr, indices, weights = graph
    total = np.zeros(values.shape[1])
    for i in range(len(indptr) - 1):
        own = values[i]
        for edge in range(indptr[i], indptr[i + 1]):
            other, weight = values[indices[edge]], np.float64(weights[edge])
            for j in range(len(total)):
                total[j] += weight * np.float64(own[j] - other[j]) ** 2
    return total


@kernel
def _sparse_roughness(graph: Entries, values: Entries, width: int) -> Array:
    """(a − b)² = a² + b·(b − 2a), so each term needs only the entries of one row."""
    indptr, indices, weights = graph
    starts, columns, stored = values
    total, own = np.zeros(width), np.zeros(width)
    for i in range(len(indptr) - 1):
        degree = 0.0
        for at in range(starts[i], starts[i + 1]):
            own[columns[at]] = stored[at]
        for edge in range(indptr[i], indptr[i + 1]):
            degree += weights[edge]
            for at in range(starts[indices[edge]], starts[indices[edge] + 1]):
                j = columns[at]
                total[j] += weights[edge] * stored[at] * (stored[at] - 2 * own[j])
        for at in range(starts[i], starts[i + 1]):
            total[columns[at]] += degree * stored[at] ** 2
            own[columns[at]] = 0
    return total
