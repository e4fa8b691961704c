"""SPEC, MCFS, UDFS and NDFS as their papers state them, with whole n×n matrices."""

import numpy as np
from scipy import linalg
from sklearn.linear_model import lars_path

from tests.oracles import graphs, spectra


def spec(Z, A, n_clusters):
    """φ1, φ2 and φ3, from every eigenvector of a connected graph."""
    values, vectors = np.linalg.eigh(spectra.laplacian(A))
    weighted = np.sqrt(A.sum(axis=1))[:, None] * Z
    squares = (weighted.T @ vectors / np.linalg.norm(weighted, axis=0)[:, None]) ** 2
    return {
        "phi1": squares @ values,
        "phi2": squares[:, 1:] @ values[1:] / squares[:, 1:].sum(axis=1),
        "phi3": squares[:, 1:n_clusters] @ (2 - values[1:n_clusters]),
    }


def lasso_with(Z, y, count):
    """The point of the path just before it first uses more than `count` columns."""
    path = lars_path(Z, y, method="lasso")[2].T
    in_use = (np.abs(path[:-1] + path[1:]) > 1e-12).sum(axis=1)
    return path[np.argmax(np.append(in_use > count, True))]


def mcfs(Z, A, n_clusters, count):
    D = np.diag(A.sum(axis=1))
    solutions = linalg.eigh(D - A, D)[1][:, 1 : n_clusters + 1]
    return np.abs([lasso_with(Z, y, count) for y in solutions.T]).max(axis=0)


def udfs_matrix(X, groups, ridge):
    """M = Xᵀ·(Σ_i S_i·H·B_i·H·S_iᵀ)·X, scaled to a mean diagonal of 1."""
    inner = np.zeros((len(X), len(X)))
    for group in groups:
        S, H = np.eye(len(X))[:, group], np.eye(len(group)) - 1 / len(group)
        local = X.T @ S @ H
        B = np.linalg.inv(local.T @ local + ridge * np.eye(len(group)))
        inner += S @ H @ B @ H @ S.T
    M = X.T @ inner @ X
    return M / np.diag(M).mean()


def neighborhoods(X, k):
    return np.c_[np.arange(len(X)), graphs.neighbors(X, k)[1]]


def udfs(M, n_clusters, gamma, rounds):
    """The rows' lengths and the objective."""
    D = np.eye(len(M))
    for _ in range(rounds):
        W = np.linalg.eigh(M + gamma * D)[1][:, :n_clusters]
        lengths = np.linalg.norm(W, axis=1)
        D = np.diag(1 / (2 * np.maximum(lengths, 1e-8)))
    return lengths, np.trace(W.T @ M @ W) + gamma * lengths.sum()


def ndfs_objective(Z, A, F, W, alpha, penalty, gamma):
    fit = np.square(Z @ W - F).sum() + penalty * np.linalg.norm(W, axis=1).sum()
    skew = np.square(F.T @ F - np.eye(F.shape[1])).sum()
    return np.trace(F.T @ spectra.laplacian(A) @ F) + alpha * fit + gamma / 2 * skew


def ndfs_step(Z, A, F, W, alpha, gamma):
    """The paper's update of F, given the W that belongs to F."""
    MF = spectra.laplacian(A) @ F + alpha * (F - Z @ W)
    return F * gamma * F / (MF + gamma * F @ F.T @ F)
