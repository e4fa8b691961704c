"""Join the found groups that are only parts of one cloud of rows, for the user to see."""

from __future__ import annotations

import numpy as np

from dfs.kernels.block import reciprocal
from dfs.types import Array

DISTINCT = 3.5
"""In standard deviations along the line between two centres. A normal cloud's halves are at 2.7."""


def joined_groups(points: Array, groups: Array, sizes: Array) -> Array:
    """Return each group's number after the closest have been joined, counting from the largest.

    The `points` are a sample of the rows, and the groups have these `sizes` among all rows.
    """
    homes, sizes, width = np.arange(len(sizes)), sizes.astype(np.float64), points.shape[1]
    means, covariances = np.zeros((len(sizes), width)), np.zeros((len(sizes), width, width))
    for group in np.unique(groups):
        members = points[groups == group].astype(np.float64)
        means[group], covariances[group] = members.mean(axis=0), np.cov(members.T, bias=True)
    while len(living := np.unique(homes)) > 2:
        gaps = means[living, None] - means[living]
        along = ((gaps @ covariances[living]) * gaps).sum(axis=2)
        shares = sizes[living, None] * reciprocal(sizes[living, None] + sizes[living])
        pooled = along * shares + (along * shares).T  # or a cloud's thin edge would stand apart
        closeness = pooled * reciprocal(np.square(gaps).sum(axis=2) ** 2)
        if closeness.max() < DISTINCT**-2:
            break
        a, b = living[list(np.unravel_index(closeness.argmax(), closeness.shape))]
        share, gap = sizes[b] / (sizes[a] + sizes[b]), means[b] - means[a]
        covariances[a] += share * (
            covariances[b] - covariances[a] + (1 - share) * np.outer(gap, gap)
        )
        means[a] += share * gap
        sizes[a], sizes[b], homes[homes == b] = sizes[a] + sizes[b], 0, a
    return np.argsort(np.argsort(-sizes, kind="stable"))[homes]
