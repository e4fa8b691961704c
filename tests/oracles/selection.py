"""The selection rules, with the whole residual matrix rewritten after each pick."""

import numpy as np


def top(scores, count):
    return sorted(range(len(scores)), key=lambda column: -scores[column])[:count]


def threshold(scores, correlation, count, max_redundancy, keep=()):
    picks, ranked = list(keep), top(scores, len(scores))
    for column in ranked:
        alike = np.abs(correlation[column, picks]).mean() if picks else 0
        if column not in picks and alike <= max_redundancy:
            picks.append(column)
    return (picks + [column for column in ranked if column not in picks])[:count]


def cover(Z, count, *, weights=None, embedding=None, keep=(), noise=1.0, surplus=True):
    """Explain an `embedding`, the other columns by their `weights`, or both."""
    C, picks, ridges = Z.T @ Z, [], np.clip(noise * np.ones(Z.shape[1]), 0.05, 1)
    B = None if embedding is None else Z.T @ embedding
    copies = np.abs(np.corrcoef(Z.T)) > 0.999
    for turn in range(count):
        explained = 0 if B is None else np.square(B).sum(axis=1)
        if weights is not None:
            own = np.maximum(np.diag(C) - 1, 0) * surplus
            explained = explained + weights @ (C - np.diag(np.diag(C) - own)) ** 2
        gains = explained / (np.diag(C) + ridges)
        free = [column for column in range(len(C)) if column not in picks]
        originals = [column for column in free if not copies[column, picks].any()]
        j = keep[turn] if turn < len(keep) else max(originals or free, key=gains.__getitem__)
        if B is not None:
            B = B - np.outer(C[j], B[j]) / (C[j, j] + ridges[j])
        C = C - np.outer(C[j], C[j]) / (C[j, j] + ridges[j])
        picks.append(j)
    return picks
