"""What dense linear algebra says of a graph A."""

import numpy as np
from scipy import linalg


def transition(A):
    degrees = A.sum(axis=1, keepdims=True)
    return A / np.where(degrees > 0, degrees, 1)


def laplacian(A):
    roots = np.sqrt(np.where(A.any(axis=1), A.sum(axis=1), 1))
    return np.eye(len(A)) - A / np.outer(roots, roots)


def stationary(A, damping=0.85, prior=None):
    """π, from a linear solve. It needs a damping below 1."""
    restart = np.full(len(A), 1 / len(A)) if prior is None else prior / prior.sum()
    steps = transition(A * restart)
    steps[~steps.any(axis=1)] = restart
    return np.linalg.solve(np.eye(len(A)) - damping * steps.T, (1 - damping) * restart)


def eigenpairs(A, count):
    """The lowest of L on the nodes that have edges, orthogonal to D^½·1."""
    linked = A.any(axis=1)
    basis = np.eye(len(A))[:, linked] @ linalg.null_space(np.sqrt(A.sum(axis=1))[None, linked])
    values, vectors = np.linalg.eigh(basis.T @ laplacian(A) @ basis)
    return values[:count], basis @ vectors[:, :count]


def laplacian_scores(X, A):
    D, ones = np.diag(A.sum(axis=1)), np.ones(len(A))
    centred = [f - (f @ D @ ones) / (ones @ D @ ones) for f in X.T]
    return np.array([(f @ (D - A) @ f) / (f @ D @ f) for f in centred])
