"""Ordering columns by score, in a way that rounding cannot change."""

import numpy as np

from dfs.records import Array


def rank_order(scores: Array, tolerance: float) -> Array:
    """Places from the highest score down. Scores within `tolerance` tie; the lower place wins."""
    order = np.argsort(-scores, kind="stable")
    descending = scores[order]
    tie_ends = np.searchsorted(-descending, -descending + tolerance * np.abs(descending), "right")
    start = 0
    while start < len(order):
        order[start : tie_ends[start]].sort()
        start = tie_ends[start]
    return order


def first_best(values: Array, tolerance: float) -> int:
    """The lowest place whose value ties with the highest."""
    best = values.max()
    return int(np.argmax(values >= best - tolerance * abs(best)))
