"""The objective of balanced spectral feature selection, term by term."""

import numpy as np
from scipy import linalg
from sklearn.linear_model import MultiTaskElasticNet

from tests.oracles.spectra import eigenpairs, laplacian


def vanishing_penalty(Z, A, n_components):
    """β_max, from the centred and orthonormal embedding."""
    vectors = eigenpairs(A, n_components)[1]
    start = linalg.polar(vectors - vectors.mean(axis=0))[0]
    return 2 * np.linalg.norm(Z.T @ start, axis=1).max()


def cluster_cost(Y, labels, n_clusters, balance):
    means = np.array([Y[labels == label].mean(axis=0) for label in labels])
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return np.square(Y - means).sum() + balance * (shares * np.log(n_clusters * shares)).sum()


def regression_cost(Z, Y, W, penalty, ridge):
    squares = np.square(Y - Z @ W).sum() + ridge * np.square(W).sum()
    return squares + penalty * np.linalg.norm(W, axis=1).sum()


def best_weights(Z, Y, penalty, ridge):
    """The W that minimises `regression_cost`, by scikit-learn's coordinate descent."""
    net = MultiTaskElasticNet(
        alpha=(penalty / 2 + ridge) / len(Z),
        l1_ratio=penalty / (penalty + 2 * ridge),
        fit_intercept=False,
        tol=1e-12,
        max_iter=100_000,
    )
    return net.fit(Z, Y).coef_.T


def objective(
    Z, A, Y, W, labels, *, n_clusters, alpha=10, beta=0.3, gamma=5, balance=5, ridge=1e-4
):
    penalty = beta * vanishing_penalty(Z, A, Y.shape[1])
    return (
        alpha * np.trace(Y.T @ laplacian(A) @ Y)
        + regression_cost(Z, Y, W, penalty, ridge)
        + gamma * cluster_cost(Y, labels, n_clusters, balance)
    )
