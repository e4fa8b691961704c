"""The rules that turn a method's scores into picks: top, threshold and cover."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dfs.kernels.block import reciprocal
from dfs.parameters import check_choice, check_number
from dfs.selection.covariance import Covariance
from dfs.selection.cover import Cover, ExplainColumns, ExplainEmbedding, ExplainSurplus, Goal
from dfs.selection.criterion import Criterion
from dfs.selection.eligibility import Eligibility
from dfs.selection.greedy import Objective, Picks, pick_greedily
from dfs.types import Array

RULES = ("cover", "plain_cover", "top", "threshold")
LEAST_RIDGE, PLAIN_RIDGE = 0.05, 1.0

CORRELATION_ROUNDING = 1e-6
"""An |r| that is this little above the limit meets it, or no column would meet a limit of 0."""
NEXT_TO_NOTHING = 1e-200


@dataclass(frozen=True, eq=False)
class FeatureScores:
    """What a method thinks of the columns. `cover` needs `weights`, a `target` or both."""

    scores: Array
    weights: Array | None = None
    """How much each column is worth explaining."""
    target: Array | None = None
    """ZᵀY, for an embedding Y that is to be explained."""
    tiebreak: Array | None = None
    """Orders the columns whose score is 0."""
    noise: Array | None = None
    """The share of each column that is noise, if the method can tell. It is the column's ridge."""

    def order(self, columns: Array, tolerance: float) -> Array:
        """Some columns, from the highest score down."""
        ranked = columns[rank_order(self.scores[columns], tolerance)]
        if self.tiebreak is not None:
            at_zero = self.scores[ranked] == 0
            tied = ranked[at_zero]
            ranked[at_zero] = tied[rank_order(self.tiebreak[tied], tolerance)]
        return ranked


@dataclass(frozen=True, eq=False)
class SelectionRule:
    """What a fit is asked for."""

    selection: str
    max_redundancy: float
    eligibility: Eligibility

    def __post_init__(self) -> None:
        check_choice("selection", self.selection, RULES)
        check_number("max_redundancy", self.max_redundancy, "[0, 1]")

    @property
    def count(self) -> int:
        return self.eligibility.most_picks

    @property
    def compares_columns(self) -> bool:
        return self.selection != "top"

    def applied_to(self, features: FeatureScores) -> ByScore:
        return ByScore(features, self.selection, self.max_redundancy)


@dataclass(frozen=True, eq=False)
class ByScore(Criterion):
    features: FeatureScores
    selection: str
    max_redundancy: float

    def objective(self, covariance: Covariance) -> Objective:
        if self.selection in ("top", "threshold"):
            return Top(self.worth(covariance.candidates, covariance.tolerance))
        features, columns, gram = self.features, covariance.candidates, covariance.among
        plain, ridges = self.selection == "plain_cover", np.full(len(columns), PLAIN_RIDGE)
        if features.noise is not None and not plain:
            ridges = np.clip(features.noise[columns], LEAST_RIDGE, PLAIN_RIDGE)
        goals: list[Goal] = []
        if features.target is not None:
            goals.append(ExplainEmbedding(features.target[columns]))
        weights = np.zeros(len(columns))
        if features.weights is not None:
            weights = features.weights[columns]
            goals += [ExplainColumns(gram, weights), ExplainSurplus(weights, covariance.tolerance)]
        return Cover(gram, ridges, weights, goals[:1] if plain else goals)

    def pick(self, covariance: Covariance, eligibility: Eligibility) -> Picks:
        columns, tolerance = covariance.candidates, covariance.tolerance
        if eligibility.min_r2 is not None or self.selection not in ("top", "threshold"):
            return super().pick(covariance, eligibility)
        if self.selection == "top":
            return self.pick_top(columns, eligibility, tolerance)
        kept = np.isin(eligibility.leaders[columns], eligibility.leaders[eligibility.keep])
        worth = self.worth(columns, tolerance)
        objective = Threshold(worth, covariance.among, self.max_redundancy, kept)
        return pick_greedily(objective, columns, eligibility, tolerance)

    def pick_top(self, columns: Array, eligibility: Eligibility, tolerance: float) -> Picks:
        """It needs no covariance. Plain picks are left to be filled in by score, which is quick."""
        if eligibility.is_plain:
            return Picks(eligibility.keep, self.features.scores[eligibility.keep])
        return pick_greedily(Top(self.worth(columns, tolerance)), columns, eligibility, tolerance)

    def worth(self, columns: Array, tolerance: float) -> Array:
        """The scores, lifted to be positive so that they can be added up and divided by costs."""
        scores, ranked = self.features.scores[columns], self.features.order(columns, tolerance)
        worth = scores - scores.min(initial=0)
        worth[np.searchsorted(columns, ranked)] += NEXT_TO_NOTHING * np.arange(len(ranked), 0, -1)
        return worth

    def gains_of(self, picks: Picks) -> Array:
        by_score = self.selection in ("top", "threshold")
        return self.features.scores[picks.columns] if by_score else picks.gains


class Top(Objective):
    def __init__(self, worth: Array) -> None:
        self._worth = worth.astype(np.float64)

    def gains(self) -> Array:
        return self._worth

    def joint_gain(self, places: Array) -> float:
        return float(self.gains()[places].sum())

    def add(self, place: int) -> None:
        """A score does not depend on the other picks."""


class Threshold(Top):
    """Go down the ranking, past each column whose mean |r| with the picks is above the limit."""

    def __init__(self, worth: Array, gram: Array, limit: float, kept: Array) -> None:
        super().__init__(worth)
        self._gram, self._limit, self._kept = gram, limit + CORRELATION_ROUNDING, kept
        self._inverse_lengths = reciprocal(np.sqrt(gram.diagonal()))
        self._totals, self._n_picks = np.zeros(len(worth)), 0

    def gains(self) -> Array:
        return np.where(self._totals <= self._limit * self._n_picks, self._worth, -np.inf)

    def add(self, place: int) -> None:
        if not self._kept[place]:
            self._worth[(self.gains() == -np.inf) & (self._worth > self._worth[place])] = -np.inf
        scale = self._inverse_lengths * self._inverse_lengths[place]
        self._totals += np.minimum(np.abs(self._gram[place]) * scale, 1)
        self._n_picks += 1


def rank_order(scores: Array, tolerance: float) -> Array:
    """Places from the highest score down. Scores within `tolerance` tie; the lower place wins."""
    order = np.argsort(-scores, kind="stable")
    descending = scores[order]
    tie_ends = np.searchsorted(-descending, -descending + tolerance * np.abs(descending), "right")
    end = 0
    for start in np.flatnonzero(tie_ends > np.arange(1, len(order) + 1)).tolist():
        if start >= end:
            end = tie_ends[start]
            order[start:end].sort()
    return order
