"""Separation's pair loss on recoded columns. A column's scores are picked together.

A pair's loss is 1 / (1 + D²/4), which bounds its error for any distribution. Scores are far from
normal, so a pair that is far apart on average may still overlap in its tails.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from dfs.kernels.bins import MISSING, Recoding, bin_counts, pooled_scatter
from dfs.kernels.block import reciprocal
from dfs.kernels.compiling import kernel
from dfs.kernels.groups import GroupMoments
from dfs.kernels.optimal_scaling import carried_over, optimal_recoding, row_weights
from dfs.kernels.sample import GroupSample
from dfs.selection.covariance import SYMMETRIC, Covariance, Residual
from dfs.selection.eligibility import Eligibility
from dfs.selection.greedy import Gains
from dfs.selection.separation import OWN_SPREAD, Separation, compared_pairs
from dfs.types import Array

HALF_LOSS = 4.0
RIDGE = 0.01
"""A score has a variance of 1, so this bounds D² where the groups have no spread."""
WITHIN_CHANCE = 1e-3
"""A difference that may be luck counts for this share, which only orders the late picks."""
MOST_STEPS = 2**20


@dataclass(frozen=True, eq=False, kw_only=True)
class RecodedSeparation(Separation):
    """The inherited fields describe the columns as numbers, for `marks` and the pictures."""

    recoding: Recoding
    """Of the candidates."""
    freedom: Array
    """Each score's degrees of freedom."""
    counts: Array
    """The rows of each group, candidate and bin."""
    scatter: Array = field(metadata=SYMMETRIC)
    """Of the scores about their groups' means, with `row_weights`."""

    @classmethod
    def of(
        cls, names: Array, recoding: Recoding, freedom: Array, counts: Array, scatter: Array
    ) -> RecodedSeparation:
        """Return the objective, which describes each column to the user by its first score."""
        sizes, width = counts[:, 0].sum(axis=1).round(), counts.shape[1]
        first = np.searchsorted(recoding.owners, np.arange(width))
        zeros = counts[:, np.arange(width), recoding.bins(np.zeros((1, width)))[0]]
        zeros *= ~recoding.bins.is_category
        scatters = sizes[:, None] * recoding.variances(counts)[:, first]
        nonzeros = np.maximum(sizes[:, None] - zeros - counts[:, :, MISSING], 0)
        groups = GroupMoments(sizes, recoding.means(counts)[:, first], scatters, nonzeros)
        return cls(
            names,
            groups,
            np.ones(width),
            recoding=recoding,
            freedom=freedom,
            counts=counts,
            scatter=scatter,
        )

    def start(self, covariance: Covariance, eligibility: Eligibility) -> ScoresLoss:  # type: ignore[override]
        return ScoresLoss(covariance.candidates, self)

    def without(
        self, rows: GroupSample, shifts: Array | None, covariance: Covariance
    ) -> tuple[Separation, Covariance]:
        """Return the objective as it would be without some rows, with its scores made again."""
        old, weights = self.recoding, row_weights(self.groups.sizes)
        taken = bin_counts(rows.raw, old.bins, rows.groups, len(self.names))
        sizes = self.groups.sizes - taken[:, 0].sum(axis=1)
        counts, scatter = np.maximum(self.counts - taken, 0), self.scatter
        counts *= (sizes[:, None] * reciprocal(counts.sum(axis=2)))[..., None]
        if rows.batches is None:  # with batches, the rows are not as they were counted
            means = old.means(self.counts)
            scatter = scatter - pooled_scatter(rows, old, means, weights)
            moved = old.means(counts) - means
            scatter -= (moved.T * sizes * weights) @ moved
        counts, stay = counts[sizes > 0], sizes > 0
        recoding, freedom, _ = optimal_recoding(old.bins, counts)
        scatter = scatter * (sizes @ row_weights(sizes)) / (sizes @ weights)
        scatter = carried_over(scatter, old, recoding, counts, row_weights(sizes[stay]))
        return self.of(self.names[stay], recoding, freedom, counts, scatter), covariance


class ScoresLoss(Gains):
    """Holds each pair's D², and what the picks leave of the scores' covariance and means."""

    def __init__(self, columns: Array, objective: RecodedSeparation) -> None:
        recoding, counts, sizes = objective.recoding, objective.counts, objective.groups.sizes
        weights = sizes * row_weights(sizes)
        self.columns, self._means = columns, recoding.means(counts)
        self._starts = np.searchsorted(recoding.owners, np.arange(len(columns) + 1))

        within = objective.scatter / (np.maximum(sizes - 1, 0) @ row_weights(sizes) or 1)
        self._residual = Residual(within, RIDGE)
        self._later = _later_places(len(within), np.diff(self._starts).max(initial=1))
        self._bands = np.take_along_axis(within, self._later, axis=1)

        # A spread is a group's variance, as a multiple of the pooled one.
        own = recoding.variances(counts) * (sizes / np.maximum(sizes - 1, 1))[:, None]
        trust = OWN_SPREAD * weights[:, None]
        self._spreads = 1 - trust + trust * own / np.maximum(within.diagonal(), 1e-12)

        # The mean and the largest D² that chance gives, in squared standard errors. Among N groups
        # and columns, the luckiest is about √(2·ln N) standard errors above.
        self._freedom, reach = objective.freedom, math.sqrt(2 * math.log(counts[..., 0].size))
        self._luck = (np.sqrt(self._freedom) + reach) ** 2

        self._pairs = compared_pairs(self._means)
        self._errors = (1 / np.maximum(sizes, 1))[self._pairs].sum(axis=1)
        self._weights = weights[self._pairs].prod(axis=1)
        self._weights /= self._weights.sum()
        self._distances = np.zeros(len(self._pairs))

    def gains(self) -> Array:
        width = max(1, MOST_STEPS // len(self._pairs))
        runs = (self._starts[at : at + width + 1] for at in range(0, len(self.columns), width))
        return np.concatenate([self._fall(self._steps(starts, self._bands)) for starts in runs])

    def joint_gain(self, places: Array) -> float:
        """Return the gain of these columns, as though one column had all their scores."""
        taken = np.concatenate([np.arange(*self._starts[place : place + 2]) for place in places])
        later = _later_places(len(taken), len(taken))
        bands = np.take_along_axis(self._residual.among(taken), later, axis=1)
        return float(self._fall(self._steps(np.array([0, len(taken)]), bands, taken))[0])

    def add(self, place: int) -> None:
        starts = self._starts[place : place + 2]
        self._distances += self._steps(starts, self._bands)[0]
        for score in range(*starts):
            row = self._residual.next_row(score)
            along = self._means[:, score] / np.sqrt(self._residual.pivots[score])
            self._means -= np.outer(along, row)
            self._bands -= row[:, None] * row[self._later]
            self._residual.remove(row)

    def _steps(self, starts: Array, bands: Array, taken: Array | slice = slice(None)) -> Array:
        tables = self._means, self._spreads, self._freedom, self._luck
        by_score = (np.ascontiguousarray(table[..., taken]) for table in tables)
        return _steps(starts, bands, *by_score, self._pairs, self._errors)

    def _fall(self, steps: Array) -> Array:
        """Return the fall in the loss, in a form in which nothing cancels."""
        shifted = HALF_LOSS + self._distances
        return (steps / (shifted + steps)) @ (self._weights * HALF_LOSS / shifted)


def _later_places(n_scores: int, most: int) -> Array:
    """Return each score's place and the next ones. Those past its column's last are never read."""
    return np.minimum(np.arange(n_scores)[:, None] + np.arange(most), n_scores - 1)


@kernel
def _steps(
    starts: Array,
    bands: Array,
    means: Array,
    spreads: Array,
    freedom: Array,
    luck: Array,
    pairs: Array,
    errors: Array,
) -> Array:
    """Return what each column adds to each pair's D². Its scores are regressed out in turn."""
    steps = np.zeros((len(starts) - 1, len(pairs)))
    for column in range(len(starts) - 1):
        first, end = starts[column], starts[column + 1]
        band, centres = bands[first:end].copy(), means[:, first:end].T.copy()
        for own, score in enumerate(range(first, end)):
            left, spread = max(band[own, 0], 0.0), spreads[:, score].copy()
            for pair in range(len(pairs)):
                a, b = pairs[pair, 0], pairs[pair, 1]
                variance = left * (spread[a] + spread[b]) / 2 + RIDGE
                distance = (centres[own, a] - centres[own, b]) ** 2 / variance
                excess = max(distance - freedom[score] * errors[pair], 0.0)
                is_real = distance > luck[score] * errors[pair]
                steps[column, pair] += excess if is_real else WITHIN_CHANCE * excess
            for ahead in range(1, end - score):
                slope = band[own, ahead] / (left + RIDGE)
                centres[own + ahead] -= slope * centres[own]
                for further in range(ahead, end - score):
                    band[own + ahead, further - ahead] -= slope * band[own, further]
    return steps
