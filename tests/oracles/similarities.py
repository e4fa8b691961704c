"""Whole similarity matrices between columns, from SciPy and scikit-learn."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics import normalized_mutual_info_score


def bins(column):
    reach = 3 * column.std()
    low, high = max(column.min(), column.mean() - reach), min(column.max(), column.mean() + reach)
    return np.digitize(column, np.linspace(low, high, 9)[1:-1])


def similarities(X, name):
    columns, n = X.T, len(X)
    if name == "mutual_info":
        codes = [bins(column) for column in columns]
        found = np.array([[normalized_mutual_info_score(a, b) for a in codes] for b in codes])
    else:
        found = {
            "pearson": lambda: np.abs(np.corrcoef(columns)),
            "cosine": lambda: np.abs(1 - cdist(columns, columns, "cosine")),
            "euclidean": lambda: 1 / (1 + cdist(columns, columns) / np.sqrt(n)),
            "manhattan": lambda: 1 / (1 + cdist(columns, columns, "cityblock") / n),
            "gaussian": lambda: np.exp(-(cdist(columns, columns) ** 2) / (2 * n * X.var(0).mean())),
            "jaccard": lambda: 1 - cdist(columns != 0, columns != 0, "jaccard"),
        }[name]()
    np.fill_diagonal(found, 0)
    return found


def strongest(similarity, k, layers=None):
    """Each column's k best edges in each layer, made symmetric. Ties go to the lower index."""
    layers = np.zeros(len(similarity)) if layers is None else layers
    edges = np.zeros(similarity.shape, bool)
    for layer in np.unique(layers):
        order = np.argsort(-(similarity * (layers == layer)).round(12), axis=1, kind="stable")
        marked = np.zeros_like(edges)
        np.put_along_axis(marked, order[:, :k], True, axis=1)
        edges |= marked & (layers == layer)
    return similarity * (edges | edges.T)
