"""Pick the columns from which least squares best rebuilds all: greedily, and then by swaps."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from scipy.linalg.blas import dger

from dfs.selection.covariance import Covariance, GrowingRows, orthonormaliser
from dfs.selection.eligibility import Choices, Eligibility, Tier
from dfs.selection.greedy import Gains, Objective, first_best
from dfs.types import Array

MOST_SWAPPED = 300
"""A turn of swaps costs the cube of the picks, and among more than these it gains little."""
MOST_TURNS = 50
LEAST_IMPROVEMENT = 1e-8
STALE = 1e-6
"""A sum that updates have brought below this share of its value is computed afresh."""


@dataclass(frozen=True, eq=False)
class Reconstruction(Objective):
    """Gains are shares of the variance of all columns."""

    anchors: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """Those through which the columns that are no candidates are seen."""

    def start(self, covariance: Covariance, eligibility: Eligibility) -> Rebuild:
        columns, is_exact = covariance.candidates, covariance.noise is None
        gram = covariance.among if is_exact else covariance.of_readings(columns)
        return self._among(columns, gram, covariance)

    def start_among(self, picks: Array, covariance: Covariance, eligibility: Eligibility) -> Gains:
        columns = np.sort(picks)
        return self._among(columns, covariance.of_readings(columns), covariance)

    def _among(self, columns: Array, gram: Array, covariance: Covariance) -> Rebuild:
        targets, total = covariance.targets(columns, self.anchors), covariance.diagonal.sum()
        return Rebuild(columns, gram, targets, total, covariance.tolerance)


class Rebuild(Gains):
    """Column j gains ‖B_j‖²/C_jj, where C and B are what is left of ZᵀZ and of ZᵀT, for targets T.

    Neither is formed. For each orthonormal direction q in the span of the picks, one row holds
    Zᵀq, Tᵀq and ZᵀT·Tᵀq side by side. Those rows are linear in q, so any direction can be taken
    out again, which is what a swap needs.
    """

    def __init__(
        self, columns: Array, gram: Array, targets: Array, total: float, tolerance: float
    ) -> None:
        self.columns, self._gram, self._total, self._tolerance = columns, gram, total, tolerance
        self._targets = targets.astype(np.float64, copy=False)
        count, width = targets.shape
        self._parts = slice(count), slice(count, count + width), slice(count + width, None)
        self._directions = GrowingRows(np.empty((0, 2 * count + width)))
        self._spanning: list[int] = []
        self._pivots = gram.diagonal().astype(np.float64)
        self._least_pivots = tolerance * self._pivots
        self._lengths = np.einsum("ij,ij->i", self._targets, self._targets)
        self._least_lengths = STALE * self._lengths

    def gains(self) -> Array:
        return self._gains(self._lengths, self._pivots)

    def joint_gain(self, places: Array) -> float:
        factor = self._directions.rows[:, places]
        among = self._gram[np.ix_(places, places)] - factor.T @ factor
        basis = orthonormaliser(among, self._least_pivots[places])
        return float(np.square(basis.T @ self._left_of_targets(places)).sum() / self._total)

    def add(self, place: int) -> None:
        if self._pivots[place] > self._least_pivots[place]:
            self._directions.append(self._take(place))
            self._spanning.append(place)
            self._refresh()

    def improved(self, picks: Array, eligibility: Eligibility) -> Array | None:
        """Replace each pick in turn by the best column given the rest, until none changes.

        `keep` and groups stay, and a replacement costs no more than the pick did.
        """
        if not 0 < len(picks) <= MOST_SWAPPED:
            return None
        choices = Choices(self.columns, eligibility)
        single = choices.tiers <= Tier.BATCH
        single[[*choices.groups, *choices.firsts(eligibility.keep)]] = False
        spanning, picked = self._spanning, np.isin(self.columns, picks)
        slots = [slot for slot, place in enumerate(spanning) if single[place]]
        unchanged, inverse = 0, None
        for slot in slots * MOST_TURNS:
            if inverse is None:
                inverse = np.linalg.inv(self._directions.rows[:, spanning])
            # The direction that is orthogonal to all other picks.
            old, weights = spanning[slot], inverse[slot] / np.linalg.norm(inverse[slot])
            rivals = single & ~picked & (choices.costs <= choices.costs[old])
            new = self._swap(weights, rivals & (choices.tiers <= choices.tiers[old]))
            if new is not None:
                picked[old], picked[new], spanning[slot] = False, True, new
                unchanged, inverse = 0, None
            if (unchanged := unchanged + 1) == len(slots):
                break
        return self.columns[picked]

    def _swap(self, weights: Array, rivals: Array) -> int | None:
        """Put the best rival in the place of a direction, if it gains more."""
        rows = self._directions.rows
        dropped = weights @ rows
        columns, targets, _ = (dropped[part] for part in self._parts)
        lengths, pivots = self._lengths + self._change(dropped, 1), self._pivots + columns**2
        gains = self._gains(lengths, pivots) * rivals
        margin = 1 + max(self._tolerance, LEAST_IMPROVEMENT)
        if gains.max() <= margin * (targets @ targets) / self._total:
            return None
        place, self._lengths, self._pivots = first_best(gains, self._tolerance), lengths, pivots
        dger(-1.0, dropped, weights, a=rows.T, overwrite_a=True)
        dger(1.0, self._take(place), weights, a=rows.T, overwrite_a=True)
        self._refresh()
        return place

    def _gains(self, lengths: Array, pivots: Array) -> Array:
        adds = (pivots > self._least_pivots) & (lengths > 0)
        return np.divide(lengths, self._total * pivots, out=np.zeros(len(pivots)), where=adds)

    def _take(self, place: int) -> Array:
        """Return the row of the direction that a column adds, which is regressed out."""
        rows, (of_columns, of_targets, _) = self._directions.rows, self._parts
        row = np.concatenate([self._gram[place], self._targets[place]])
        row -= rows[:, place] @ rows[:, : of_targets.stop]
        row /= np.sqrt(self._pivots[place])
        row = np.concatenate([row, self._targets @ row[of_targets]])
        self._lengths += self._change(row, -1)
        self._pivots -= row[of_columns] ** 2
        return row

    def _change(self, row: Array, sign: int) -> Array:
        """Return the change in each ‖B_j‖² when a direction is restored (+1) or removed (−1)."""
        rows, (of_columns, of_targets, _) = self._directions.rows, self._parts
        columns, targets, products = (row[part] for part in self._parts)
        left = products - (rows[:, of_targets] @ targets) @ rows[:, of_columns]
        return columns * (columns * (targets @ targets) + 2 * sign * left)

    def _left_of_targets(self, places: Array) -> Array:
        rows = self._directions.rows
        return self._targets[places] - rows[:, places].T @ rows[:, self._parts[1]]

    def _refresh(self) -> None:
        """Recompute stale sums, or large units would leave only rounding for small ones."""
        stale = (self._lengths < self._least_lengths) & (self._pivots > self._least_pivots)
        if stale.any():
            places = np.flatnonzero(stale)
            self._lengths[places] = np.square(self._left_of_targets(places)).sum(axis=1)
            self._least_lengths[places] = STALE * self._lengths[places]
