"""A method's scores of the columns, and the objectives on them: `top`, `threshold` and `cover`."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from dfs.errors import warn
from dfs.kernels.block import reciprocal
from dfs.selection.covariance import Covariance, Residual, orthonormaliser
from dfs.selection.eligibility import Eligibility
from dfs.selection.greedy import Gains, Objective, Picks
from dfs.types import Array

SELECTIONS = ("cover", "plain_cover", "top", "threshold")

CORRELATION_ROUNDING = 1e-6
"""An |r| that is this little above the limit meets it, or no column would meet a limit of 0."""
NEXT_TO_NOTHING = 1e-200

MOST_GREEDY_PICKS = 2000
LEAST_RIDGE, PLAIN_RIDGE = 0.05, 1.0
COPY = 0.999
ROUNDING = 1e-12

MOST_AHEAD, MOST_READY = 128, 256
PICKS_ONE_BY_ONE, PICKS_FOR_ONE_AHEAD = 50, 4
"""The first picks upset the order of the others most, so few are computed ahead."""
TAKEN = -1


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
    """The objective that a selector's `selection` names, applied to its method's scores.

    `top` picks the highest scores. `threshold` goes down the ranking too, but skips a column whose
    mean |r| with the picks is above the limit. `cover` picks the column that explains most of what
    the earlier picks left unexplained.
    """

    features: FeatureScores
    selection: str
    max_redundancy: float

    @property
    def _covers(self) -> bool:
        return self.selection in ("cover", "plain_cover")

    def start(self, covariance: Covariance, eligibility: Eligibility) -> Gains:
        if self._covers:
            return CoverGains(self.features, covariance, is_plain=self.selection == "plain_cover")
        # Under min_r2 nothing is skipped, since a skipped column might never be rebuilt.
        if self.selection == "top" or eligibility.min_r2 is not None:
            return ScoreGains(self.features, covariance)
        return ThresholdGains(self.features, covariance, self.max_redundancy, eligibility.is_kept)

    def most_greedy_picks(self, eligibility: Eligibility) -> float:
        if self.selection == "top" and eligibility.is_plain:
            return 0  # sorting is quicker than the loop
        return MOST_GREEDY_PICKS if self._covers else math.inf

    def reported(self, picks: Picks, n_filled: int, n_picks: int) -> Picks:
        if n_filled and self.selection == "threshold":
            warn(
                f"Only {n_picks - n_filled} columns meet max_redundancy={self.max_redundancy}, so "
                f"the other {n_filled} were filled in by rank."
            )
        return picks if self._covers else Picks(picks.columns, self.features.scores[picks.columns])


class ScoreGains(Gains):
    """The scores, shifted to be positive, so that they can be summed and divided by costs."""

    def __init__(self, features: FeatureScores, covariance: Covariance) -> None:
        self.columns = covariance.candidates
        scores = features.scores[self.columns]
        ranked = covariance.places(features.order(self.columns, covariance.tolerance))
        self._values = scores.astype(np.float64) - scores.min(initial=0)
        self._values[ranked] += NEXT_TO_NOTHING * np.arange(len(ranked), 0, -1)

    def gains(self) -> Array:
        return self._values

    def joint_gain(self, places: Array) -> float:
        return float(self.gains()[places].sum())

    def add(self, place: int) -> None:
        """Do nothing, since a score does not depend on the other picks."""


class ThresholdGains(ScoreGains):
    def __init__(
        self, features: FeatureScores, covariance: Covariance, limit: float, is_kept: Array
    ) -> None:
        super().__init__(features, covariance)
        self._gram, self._limit = covariance.among, limit + CORRELATION_ROUNDING
        self._inverse_lengths = reciprocal(np.sqrt(self._gram.diagonal()))
        self._kept, self._totals = is_kept[self.columns], np.zeros(len(self.columns))
        self._n_picks = 0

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


class CoverGains(Gains):
    """Column j gains (‖B_j‖² + Σ_{i≠j} u_i·C_ij² + v_j·max(C_jj − 1, 0)²) / (C_jj + λ_j).

    B is what is left of ZᵀY, and C of G. Leaving out i = j matters: pure noise, which explains only
    itself, would win the late picks. But a frequent word is useful even if no other goes with it,
    so a column's own variance counts as far as it is above the mean of 1.
    """

    def __init__(self, features: FeatureScores, covariance: Covariance, is_plain: bool) -> None:
        self.columns = columns = covariance.candidates
        ridges, weights = np.full(len(columns), PLAIN_RIDGE), np.zeros(len(columns))
        if features.noise is not None and not is_plain:
            ridges = np.clip(features.noise[columns], LEAST_RIDGE, PLAIN_RIDGE)
        if features.weights is not None and (features.target is None or not is_plain):
            weights = features.weights[columns]
        self._target = np.empty((0, len(columns)))
        if features.target is not None:
            self._target = features.target[columns].T.copy()  # long rows are quicker
        self._ridges, self._weights, self._own_weights = ridges, weights, weights * (not is_plain)
        self._gram, self._residual = covariance.among, Lookahead(covariance.among, ridges, weights)
        self._totals = np.einsum("ji,ji,i->j", self._gram, self._gram, weights)
        self._rounding, self._tolerance = ROUNDING * self._totals, covariance.tolerance
        self._inverse_lengths = reciprocal(np.sqrt(self._residual.diagonal))
        self._priority, self._copies = np.zeros(len(ridges)), np.zeros(len(ridges), bool)

    def gains(self) -> Array:
        of_others = self._totals - self._weights * self._residual.diagonal**2
        of_others *= of_others > self._rounding  # so that columns with nothing left tie
        of_target = np.einsum("ij,ij->j", self._target, self._target)
        return (of_target + of_others + self._of_itself()) / self._residual.pivots

    def _of_itself(self) -> Array:
        surplus = self._residual.diagonal - 1
        return np.where(surplus > self._tolerance, self._own_weights * surplus**2, 0)

    def joint_gain(self, places: Array) -> float:
        ridged = self._residual.among(places) + np.diag(self._ridges[places])
        mixing = orthonormaliser(ridged, np.zeros(len(places))).T
        of_target = np.square(mixing @ self._target.T[places]).sum()
        of_others = np.square(mixing @ self._residual.rows(places)).sum(axis=0)
        of_others[places] = 0
        of_itself = (self._of_itself() / self._residual.pivots)[places].sum()
        return float(of_target + of_others @ self._weights + of_itself)

    def prefetch(self, priority: Array) -> None:
        self._priority = priority

    def add(self, place: int) -> None:
        row, product = self._residual.take(place, self._priority)
        length, inverse = np.sqrt(self._residual.pivots[place]), self._inverse_lengths
        self._target -= np.outer(self._target[:, place] / length, row)
        self._totals += row * (row * ((self._weights * row) @ row) - 2 * product)
        self._residual.remove(row)
        self._copies |= np.abs(self._gram[place]) * inverse * inverse[place] > COPY

    def deferred(self) -> Array:
        """Return the mask of the picks' copies, which the ridge would leave something to gain."""
        return self._copies


def ready_row_count(n_picks: int) -> int:
    """Return how many rows `Lookahead` holds, counting the copies that a renewal makes."""
    return 6 * min(n_picks, MOST_READY) * (n_picks > PICKS_ONE_BY_ONE)


class Lookahead(Residual):
    """A residual that has some rows of C and of C·U·C ready, for the diagonal U of `weights`.

    One such row reads all of G and F, which for a single pick is bound by the memory's speed.
    The ready rows are those of C₀, which is C as it was when they were last renewed. The factor's
    rows since then, R, bring them up to date: C = C₀ − RᵀR. All are in the precision of G.
    """

    def __init__(self, gram: Array, ridges: Array, weights: Array) -> None:
        super().__init__(gram, ridges, removed=gram[:0])
        self._weights, self._ready = weights.astype(gram.dtype), np.empty(0, np.int64)
        self._ready_rows = self._ready_products = gram[:0]
        self._recent_products = np.empty((MOST_READY, len(gram)), gram.dtype)
        """R·U·C₀."""
        self._renewed_at = 0

    def take(self, pick: int, priority: Array) -> tuple[Array, Array]:
        """Return the pick's row r of the factor, and C·U·r. A high `priority` may come next."""
        if pick not in self._ready:
            self._renew(pick, priority)
        rows, products = self._from_ready(self._ready == pick)
        length, product = np.sqrt(self.pivots[pick]), self._up_to_date(rows, products)[0]
        self._ready[self._ready == pick] = TAKEN
        self._recent_products[len(self._recent)] = products[0] / length
        return rows[0] / length, product / length

    @property
    def _recent(self) -> Array:
        return self.factor[self._renewed_at :]

    def _from_ready(self, mask: Array) -> tuple[Array, Array]:
        """Return rows of C and of C·U·C₀."""
        overlaps = self._recent[:, self._ready[mask]].T
        products = self._ready_products[mask] - overlaps @ self._recent_products[: len(overlaps.T)]
        return self._ready_rows[mask] - overlaps @ self._recent, products

    def _up_to_date(self, rows: Array, products: Array) -> Array:
        return products - ((rows * self._weights) @ self._recent.T) @ self._recent

    def _renew(self, pick: int, priority: Array) -> None:
        factor = self.factor
        count = min(len(factor) // PICKS_FOR_ONE_AHEAD, MOST_AHEAD)
        count *= len(factor) >= PICKS_ONE_BY_ONE
        best = np.argsort(-priority)[: min(3 * count, MOST_READY - 1)]
        stays = np.isin(self._ready, best)
        new = np.append(best[~np.isin(best, [pick, *self._ready])][:count], pick)
        (rows, products), new_rows = self._from_ready(stays), self.rows(new)
        weighted = new_rows * self._weights
        # G is symmetric, but sums along its rows lose fewer digits than those down its columns.
        new_products = weighted @ self._gram.T - weighted @ factor.T @ factor
        self._ready_rows = np.vstack([rows, new_rows])
        self._ready_products = np.vstack([self._up_to_date(rows, products), new_products])
        self._ready, self._renewed_at = np.append(self._ready[stays], new), len(factor)
