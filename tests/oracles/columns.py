"""Scaling and correlation, in dense float64 and straight from the definitions."""

import numpy as np
from scipy import sparse


def dense(X):
    return np.array(X.toarray() if sparse.issparse(X) else X, dtype=np.float64)


def varying(X):
    return dense(X).min(axis=0) < dense(X).max(axis=0)


def unit_rows(X):
    lengths = np.linalg.norm(dense(X), axis=1, keepdims=True)
    return dense(X) / np.where(lengths > 0, lengths, 1)


def scaled(X, scale):
    """The centred matrix between whose rows the distances are measured."""
    values = unit_rows(X) if scale == "l2" else dense(X)
    centred = (values - values.mean(axis=0)) * varying(X)
    return centred / np.where(varying(X), centred.std(axis=0), 1) if scale == "zscore" else centred


def design(X, scale):
    """Z: the scaled matrix, whose varying columns have a mean squared length of 1."""
    values = scaled(X, scale)
    return values * np.sqrt(varying(X).sum() / np.square(values).sum())


def correlation(X):
    standard = scaled(X, "zscore")
    return standard.T @ standard / len(standard)
