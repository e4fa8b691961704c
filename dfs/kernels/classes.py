"""Column statistics within each class of rows, and how those of two blocks combine."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dfs.kernels.block import reciprocal, take_rows
from dfs.kernels.moments import block_moments
from dfs.records import Array, Block, Payload

UNLABELLED = -1


@dataclass(frozen=True)
class ClassMoments(Payload):
    """The rows in each of K classes, and their K×d means."""

    counts: Array
    means: Array
    within: Array
    """By column: the squared deviations from each row's class mean, summed over all classes."""

    def __add__(self, other: ClassMoments) -> ClassMoments:
        counts, delta = self.counts + other.counts, other.means - self.means
        share = other.counts * reciprocal(counts)
        within = self.within + other.within + (self.counts * share) @ delta**2
        return ClassMoments(counts, self.means + share[:, None] * delta, within)

    @property
    def sums(self) -> Array:
        return self.counts[:, None] * self.means

    @property
    def between(self) -> Array:
        """By column: Σ_k n_k·(mean_k − mean)²."""
        shifted = self.means - self.means[0]  # equal means then give exactly 0
        return self.counts @ (shifted - self.counts @ shifted / self.counts.sum()) ** 2

    @property
    def separation(self) -> Array:
        """between / within, the Fisher score. It is capped where the classes have no spread."""
        between = self.between
        return between * reciprocal(np.maximum(self.within, np.finfo(float).eps * between))


def is_labelled(labels: Array) -> Array:
    """A missing number is NaN, and a missing text is empty."""
    return labels != "" if labels.dtype == object else ~np.isnan(labels)


def block_class_moments(block: Block, codes: Array, n_classes: int) -> ClassMoments:
    counts, means = np.zeros(n_classes), np.zeros((n_classes, block.shape[1]))
    within = np.zeros(block.shape[1])
    for code in np.unique(codes[codes != UNLABELLED]):
        moments = block_moments(take_rows(block, np.flatnonzero(codes == code)))
        counts[code], means[code] = moments.count, moments.mean
        within += moments.scatter
    return ClassMoments(counts, means, within)
