"""The leading principal directions of Z."""

import numpy as np
from scipy import linalg

from dfs.moments.scaled import Scaled
from dfs.records import Array

SKETCH_PASSES = 3
SKETCH_SPARE = 8
WIDEST_FULL_EIGENPROBLEM = 1024
ROUNDS_ON_HELD_GRAM = 12


def principal_components(data: Scaled, count: int, seed: int) -> tuple[Array, Array]:
    """G's leading eigenvectors and eigenvalues; from a randomised sketch unless G is small."""
    width = data.n_features
    if data.gram is not None and width <= WIDEST_FULL_EIGENPROBLEM:
        values, vectors = linalg.eigh(data.gram, subset_by_index=(width - count, width - 1))
        return vectors, np.maximum(values, 0)
    image = np.random.default_rng(seed).standard_normal((width, count + SKETCH_SPARE), np.float32)
    for _ in range(SKETCH_PASSES if data.gram is None else ROUNDS_ON_HELD_GRAM):
        image = data.gram_times(linalg.qr(image, mode="economic")[0]).astype(np.float32)
    vectors, values, _ = linalg.svd(image, full_matrices=False)
    return np.ascontiguousarray(vectors[:, :count]), values[:count]
