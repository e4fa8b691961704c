"""Small seeded matrices whose right columns are known."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse


class Planted(NamedTuple):
    X: Any
    labels: np.ndarray
    """The group of each row."""
    informative: np.ndarray
    """The columns that tell the groups apart, ascending. The others are noise."""


def clusters(n_rows=120, n_columns=16, n_informative=6, n_clusters=3, *, seed=0, dtype=np.float64):
    """Gaussian clusters of equal size, in columns that differ in unit and offset."""
    random = np.random.default_rng(seed)
    labels = random.permutation(n_rows) % n_clusters
    informative = np.sort(random.choice(n_columns, n_informative, replace=False))
    X = random.standard_normal((n_rows, n_columns))
    for turn, column in enumerate(informative):
        X[:, column] += 5.0 * (labels == turn % n_clusters)
    X = X * random.uniform(0.5, 2, n_columns) + random.uniform(-3, 3, n_columns)
    return Planted(X.astype(dtype), labels, informative)


def documents(n_rows=120, n_columns=30, n_informative=6, n_clusters=3, *, seed=0, dtype=np.float64):
    """Word weights as CSR: each topic has words of its own, and the rest occur anywhere."""
    random = np.random.default_rng(seed)
    labels = random.permutation(n_rows) % n_clusters
    informative = np.sort(random.choice(n_columns, n_informative, replace=False))
    X = random.random((n_rows, n_columns)) * (random.random((n_rows, n_columns)) < 0.15)
    for turn, column in enumerate(informative):
        X[:, column] = random.uniform(1, 2, n_rows) * (labels == turn % n_clusters)
    return Planted(sparse.csr_array(X.astype(dtype)), labels, informative)


def factors(n_rows=60, n_columns=12, n_factors=3, *, seed=0):
    """Correlated columns without clusters, so that no two distances or similarities tie."""
    random = np.random.default_rng(seed)
    loadings = random.standard_normal((n_factors, n_columns))
    noise = random.standard_normal((n_rows, n_columns))
    return random.standard_normal((n_rows, n_factors)) @ loadings + noise + 2.0


def with_zeros(X, *, seed=0):
    """X with two fifths of its values set to zero, which makes it worth storing as CSR."""
    return X * (np.random.default_rng(seed).random(X.shape) < 0.6)


def widened(X):
    """X and then columns of zeros: more than those for which a fit keeps all products, G."""
    return np.pad(X, ((0, 0), (0, 4100 - X.shape[1])))


def weights(n_nodes=40, *, density=0.2, directed=False, seed=0):
    """A dense adjacency matrix with random weights, which a ring keeps connected."""
    random = np.random.default_rng(seed)
    ring = np.roll(np.eye(n_nodes, dtype=bool), 1, axis=1)
    edges = (random.random(ring.shape) < density) | ring
    np.fill_diagonal(edges, False)
    A = random.uniform(0.1, 1, ring.shape) * edges
    return A if directed else np.maximum(A, A.T)


def path(n_nodes):
    """The graph 0–1–…, as CSR."""
    return sparse.csr_array(np.eye(n_nodes, k=1) + np.eye(n_nodes, k=-1))
