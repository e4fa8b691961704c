"""Separation's pair loss on recoded columns. A column's scores are picked together.

A pair's loss is 1 / (1 + D²/4), which bounds its error for any distribution. Scores are far from
normal, so a pair that is far apart on average may still overlap in its tails.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from dfs.kernels.bins import MISSING, Recoding, bin_counts, pooled_scatter
from dfs.kernels.block import kernel, reciprocal
from dfs.kernels.groups import GroupMoments
from dfs.kernels.optimal_scaling import carried_over, optimal_recoding, row_weights
from dfs.kernels.sample import GroupSample
from dfs.selection.covariance import SYMMETRIC, Covariance, Residual
from dfs.selection.eligibility import Eligibility
from dfs.selection.greedy import Gains
from dfs.selection.separation import (
    OWN_SPREAD,
    Separation,
    compared_pairs,
)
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
        scores = self._scores()
        return ScoresLoss(covariance.candidates, scores, self._pairs(compared_pairs(scores.means)))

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

    def _scores(self) -> Scores:
        sizes, recoding = self.groups.sizes, self.recoding
        within = self.scatter / (np.maximum(sizes - 1, 0) @ row_weights(sizes) or 1)
        own = recoding.variances(self.counts) * (sizes / np.maximum(sizes - 1, 1))[:, None]
        trust = (OWN_SPREAD * sizes * row_weights(sizes))[:, None]
        spreads = 1 - trust + trust * own / np.maximum(within.diagonal(), 1e-12)
        # Among N groups and columns, the luckiest is about √(2·ln N) standard errors above.
        luck = (np.sqrt(self.freedom) + math.sqrt(2 * math.log(self.counts[..., 0].size))) ** 2
        means = recoding.means(self.counts)
        return Scores(recoding.owners, within, means, spreads, self.freedom, luck)

    def _pairs(self, pairs: Array) -> Pairs:
        sizes = self.groups.sizes
        weights = (sizes * row_weights(sizes))[pairs]
        errors = (1 / np.maximum(sizes, 1))[pairs].sum(axis=1)
        return Pairs(pairs, weights.prod(axis=1) / weights.prod(axis=1).sum(), errors)


@dataclass(frozen=True, eq=False)
class Scores:
    owners: Array
    within: Array
    means: Array
    spreads: Array
    """Each group's variance, as a multiple of the pooled one."""
    freedom: Array
    luck: Array
    """In squared standard errors: the mean and the largest D² that chance gives."""

    def of_columns(self, places: Array) -> Scores:
        """Return the scores of these columns, which are numbered in this order."""
        own = [np.flatnonzero(self.owners == place) for place in places]
        taken = np.concatenate([np.empty(0, np.int64), *own])
        return Scores(
            np.repeat(np.arange(len(own)), list(map(len, own))),
            self.within[np.ix_(taken, taken)],
            *(table[..., taken] for table in (self.means, self.spreads, self.freedom, self.luck)),
        )


@dataclass(frozen=True, eq=False)
class Pairs:
    groups: Array
    weights: Array
    errors: Array
    """The squared standard error of a difference between the two means, at a variance of 1."""


class ScoresLoss(Gains):
    """Holds each pair's D², and what the picks leave of the scores' covariance and means."""

    def __init__(
        self, columns: Array, scores: Scores, pairs: Pairs, distances: Array | None = None
    ) -> None:
        self.columns, self._scores, self._pairs = columns, scores, pairs
        self._distances = np.zeros(len(pairs.weights)) if distances is None else distances
        self._residual, self._means = Residual(scores.within, RIDGE), scores.means.copy()
        self._starts = np.searchsorted(scores.owners, np.arange(len(columns) + 1))
        most = np.diff(self._starts).max(initial=1)
        # Each score's place, and that of the later scores of its column. Any more are never read.
        self._later = np.minimum(
            np.arange(len(scores.owners))[:, None] + np.arange(most), len(scores.owners) - 1
        )
        self._bands = np.take_along_axis(scores.within, self._later, axis=1)

    def gains(self) -> Array:
        width = max(1, MOST_STEPS // len(self._distances))
        cuts = [*range(0, len(self.columns), width), len(self.columns)]
        return np.concatenate([self._fall(self._steps(*span)) for span in pairwise(cuts)])

    def joint_gain(self, places: Array) -> float:
        left = replace(self._scores, means=self._means).of_columns(places)
        taken = np.concatenate([np.arange(*self._starts[place : place + 2]) for place in places])
        left = replace(left, within=self._residual.among(taken))
        return float(self._fall(ScoresLoss(places, left, self._pairs).with_all()))

    def add(self, place: int) -> None:
        self._distances = self._distances + self._steps(place, place + 1)[0]
        for score in range(*self._starts[place : place + 2]):
            row = self._residual.next_row(score)
            along = self._means[:, score] / np.sqrt(self._residual.pivots[score])
            self._means -= np.outer(along, row)
            self._bands -= row[:, None] * row[self._later]
            self._residual.remove(row)

    def with_all(self) -> Array:
        """Pick every column in turn, and return each pair's D²."""
        for place in range(len(self.columns)):
            self.add(place)
        return self._distances

    def _steps(self, first: int, end: int) -> Array:
        scores, pairs = self._scores, self._pairs
        chance = scores.freedom, scores.luck, pairs.errors
        starts = self._starts[first : end + 1]
        return _steps(starts, self._bands, self._means, scores.spreads, pairs.groups, *chance)

    def _fall(self, steps: Array) -> Array:
        """Return the fall in the loss, in a form in which nothing cancels."""
        shifted = HALF_LOSS + self._distances
        return (steps / (shifted + steps)) @ (self._pairs.weights * HALF_LOSS / shifted)


@kernel
def _steps(
    starts: Array,
    bands: Array,
    means: Array,
    spreads: Array,
    pairs: Array,
    freedom: Array,
    luck: Array,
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
