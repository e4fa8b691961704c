"""Neighbours and graphs, from whole n×n matrices."""

import numpy as np
from scipy.spatial.distance import cdist

from tests.oracles.columns import correlation, dense


def distances(X):
    """All Euclidean distances. A row is infinitely far from itself."""
    between = cdist(dense(X), dense(X))
    np.fill_diagonal(between, np.inf)
    return between


def neighbors(X, k):
    between = distances(X)
    indices = np.argsort(between, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(between, indices, axis=1), indices


def recall(found, truth):
    """The share of the true neighbours that are among those found."""
    return (truth[:, :, None] == np.asarray(found)[:, None, :]).any(axis=2).mean()


def sample_graph(X, k=None, *, radius=None, bandwidth="local", bandwidth_scale=1.0):
    between = distances(X)
    edges = _marked(neighbors(X, k)[1]) if radius is None else between <= radius
    spans = np.where(edges, between, 0)
    if bandwidth == "binary":
        return (edges | edges.T).astype(float)
    if bandwidth == "local":
        last = spans.max(axis=1)
        sigma = np.maximum(last, 1e-3 * np.median(last[last > 0]))
    else:
        one = np.median(spans[spans > 0]) if bandwidth == "median" else bandwidth
        sigma = np.full(len(spans), one)
    exponent = spans**2 / np.outer(sigma, sigma) / bandwidth_scale**2
    directed = edges * np.exp(-np.minimum(exponent, 10))
    return np.maximum(directed, directed.T)


def through_landmarks(X, landmarks, k, bandwidth="local", bandwidth_scale=1.0):
    between = cdist(dense(X), dense(landmarks))
    spans = np.sort(between, axis=1)[:, :k]
    named = {"local": spans[:, -1:], "median": np.median(spans), "binary": np.inf}
    sigma = named.get(bandwidth, bandwidth) * bandwidth_scale
    exponent = np.minimum((between**2 - spans[:, :1] ** 2) / sigma**2, 10)
    B = np.exp(-exponent) * (between <= spans[:, -1:])
    B /= B.sum(axis=1, keepdims=True)
    return B @ np.diag(1 / B.sum(axis=0)) @ B.T


def feature_graph(X, n_neighbors=None, threshold=None, quantile=None):
    similarity = np.abs(correlation(X))
    np.fill_diagonal(similarity, 0)
    if quantile is not None:
        threshold = np.quantile(similarity[np.triu_indices_from(similarity, 1)], quantile)
    if threshold is not None:
        return similarity * (similarity > threshold)
    edges = _marked(np.argsort(-similarity, axis=1, kind="stable")[:, :n_neighbors])
    return similarity * (edges | edges.T)


def _marked(indices):
    edges = np.zeros((len(indices), len(indices)), bool)
    np.put_along_axis(edges, indices, True, axis=1)
    return edges
