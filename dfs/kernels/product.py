"""The sparse product on which every iteration spends its time."""

import numpy as np

from dfs.kernels.compiled import summing_kernel
from dfs.records import Array, Block


def scaled_product(matrix: Block, vectors: Array, left: Array, right: Array) -> Array:
    """diag(left) · matrix · diag(right) · vectors, in the precision of `vectors`."""
    columns = np.ascontiguousarray(vectors).reshape(len(vectors), -1)
    out = np.zeros((matrix.shape[0], columns.shape[1]), vectors.dtype)
    _accumulate(matrix.indptr, matrix.indices, matrix.data, left, right, columns, out)
    return out.reshape(-1, *vectors.shape[1:])


@summing_kernel
def _accumulate(
    indptr: Array, indices: Array, weights: Array, left: Array, right: Array, x: Array, out: Array
) -> None:
    for i in range(len(out)):
        total = out[i]
        for entry in range(indptr[i], indptr[i + 1]):
            other = indices[entry]
            weight = out.dtype.type(left[i] * weights[entry] * right[other])
            row = x[other]
            for j in range(len(total)):
                total[j] += weight * row[j]
