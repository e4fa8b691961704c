"""How many of the true neighbours a search found."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from dfs.types import Array

SAMPLED_ROWS = 1_000


class TrueNeighbors:
    """The k neighbours of a sample of rows, by brute force in float64."""

    def __init__(self, X: Array, k: int) -> None:
        self.rows = np.random.default_rng(0).permutation(len(X))[:SAMPLED_ROWS]
        exact = X.astype(np.float64)
        search = NearestNeighbors(n_neighbors=k + 1, algorithm="brute").fit(exact)
        self.indices = search.kneighbors(exact[self.rows], return_distance=False)[:, 1:]

    def recall(self, found: Array) -> float:
        matches = self.indices[:, :, None] == np.asarray(found)[self.rows, None, :]
        return float(matches.any(axis=2).mean())
