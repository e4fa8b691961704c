"""A method's scores of the columns, and the objectives `top` and `threshold` on them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from dfs.errors import warn
from dfs.kernels.block import reciprocal
from dfs.selection.covariance import Covariance
from dfs.selection.eligibility import Eligibility
from dfs.selection.greedy import Gains, Objective, Picks
from dfs.types import Array

CORRELATION_ROUNDING = 1e-6
"""An |r| that is this little above the limit meets it, or no column would meet a limit of 0."""
NEXT_TO_NOTHING = 1e-200


@dataclass(frozen=True, eq=False)
class FeatureScores:
    """A method's scores of the columns. `cover` also needs `weights`, a `target` or both."""

    scores: Array
    weights: Array | None = None
    """The weight of explaining each column."""
    target: Array | None = None
    """ZᵀY, for an embedding Y that is to be explained."""
    tiebreak: Array | None = None
    """Orders the columns whose score is 0."""
    noise: Array | None = None
    """The share of each column that is noise, if the method can tell. It is the column's ridge."""

    def order(self, columns: Array, tolerance: float) -> Array:
        """Return some columns, sorted from the highest score down."""
        ranked = columns[rank_order(self.scores[columns], tolerance)]
        if self.tiebreak is not None:
            at_zero = self.scores[ranked] == 0
            tied = ranked[at_zero]
            ranked[at_zero] = tied[rank_order(self.tiebreak[tied], tolerance)]
        return ranked


@dataclass(frozen=True, eq=False)
class ByScore(Objective):
    """An objective that a selector's `selection` names, applied to its method's scores."""

    features: FeatureScores
    selection: str
    max_redundancy: float


class Top(ByScore):
    """Pick the highest scores."""

    def start(self, covariance: Covariance, eligibility: Eligibility) -> FixedGains:
        """Shift the scores to be positive, so that they can be summed and divided by costs."""
        columns = covariance.candidates
        scores = self.features.scores[columns]
        ranked = self.features.order(columns, covariance.tolerance)
        values = scores.astype(np.float64) - scores.min(initial=0)
        values[covariance.places(ranked)] += NEXT_TO_NOTHING * np.arange(len(ranked), 0, -1)
        return FixedGains(columns, values)

    def most_greedy_picks(self, eligibility: Eligibility) -> float:
        return 0 if eligibility.is_plain else math.inf  # sorting is quicker than the loop

    def reported(self, picks: Picks, n_filled: int, n_picks: int) -> Picks:
        return Picks(picks.columns, self.features.scores[picks.columns])


class Threshold(Top):
    """Go down the ranking, and skip a column whose mean |r| with the picks is above the limit."""

    def start(self, covariance: Covariance, eligibility: Eligibility) -> FixedGains:
        top = super().start(covariance, eligibility)
        if eligibility.min_r2 is not None:  # a skipped column might never be rebuilt
            return top
        kept = np.isin(eligibility.leaders[top.columns], eligibility.leaders[eligibility.keep])
        return ThresholdGains(top, covariance.among, self.max_redundancy, kept)

    def most_greedy_picks(self, eligibility: Eligibility) -> float:
        return math.inf

    def reported(self, picks: Picks, n_filled: int, n_picks: int) -> Picks:
        if n_filled:
            warn(
                f"Only {n_picks - n_filled} columns meet max_redundancy={self.max_redundancy}, so "
                f"the other {n_filled} were filled in by rank."
            )
        return super().reported(picks, n_filled, n_picks)


class FixedGains(Gains):
    def __init__(self, columns: Array, values: Array) -> None:
        self.columns, self._values = columns, values

    def gains(self) -> Array:
        return self._values

    def joint_gain(self, places: Array) -> float:
        return float(self.gains()[places].sum())

    def add(self, place: int) -> None:
        """Do nothing, since a score does not depend on the other picks."""


class ThresholdGains(FixedGains):
    def __init__(self, top: FixedGains, gram: Array, limit: float, kept: Array) -> None:
        super().__init__(top.columns, top.gains())
        self._gram, self._limit, self._kept = gram, limit + CORRELATION_ROUNDING, kept
        self._inverse_lengths = reciprocal(np.sqrt(gram.diagonal()))
        self._totals, self._n_picks = np.zeros(len(gram)), 0

    def gains(self) -> Array:
        return np.where(self._totals <= self._limit * self._n_picks, self._values, -np.inf)

    def add(self, place: int) -> None:
        if not self._kept[place]:
            self._values[(self.gains() == -np.inf) & (self._values > self._values[place])] = -np.inf
        scale = self._inverse_lengths * self._inverse_lengths[place]
        self._totals += np.minimum(np.abs(self._gram[place]) * scale, 1)
        self._n_picks += 1


def rank_order(scores: Array, tolerance: float) -> Array:
    """Return places from the highest score down. Within `tolerance`, the lower place wins."""
    order = np.argsort(-scores, kind="stable")
    descending = scores[order]
    tie_ends = np.searchsorted(-descending, -descending + tolerance * np.abs(descending), "right")
    end = 0
    for start in np.flatnonzero(tie_ends > np.arange(1, len(order) + 1)).tolist():
        if start >= end:
            end = tie_ends[start]
            order[start:end].sort()
    return order
