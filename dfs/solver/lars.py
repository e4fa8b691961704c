"""The lasso path by least angle regression (Efron, Hastie, Johnstone and Tibshirani, 2004).

From G = ZᵀZ and b = Zᵀy, it follows the minimum of ½‖y − Za‖² + level·‖a‖₁ as the level falls. The
columns in use have |b − Ga| = level, and no other has more.

scikit-learn's `lars_path_gram` leaves that path where columns are copies or one-hot categories.
"""

from __future__ import annotations

import numpy as np
from scipy import linalg

from dfs.types import Array

STEPS_PER_COLUMN = 20


class ActiveSet:
    """The columns in use, their rows of G, and the Cholesky factor of G among them."""

    def __init__(self, gram: Array, most: int) -> None:
        self._gram, self._rows = gram, np.empty((most, len(gram)))
        self._factor = np.empty((0, 0))
        self.columns: list[int] = []

    def new_share(self, column: int) -> float:
        """Return how much of a column's squared length lies outside the span of those in use."""
        return float(1 - np.square(self._within(column)).sum() / self._gram[column, column])

    def add(self, column: int) -> None:
        within = self._within(column)
        self._factor = np.pad(self._factor, (0, 1))
        self._factor[-1] = *within, np.sqrt(self._gram[column, column] - within @ within)
        self._rows[len(self.columns)] = self._gram[column]
        self.columns.append(column)

    def remove(self, place: int) -> None:
        identity = np.eye(len(self.columns))
        del self.columns[place]
        self._rows[place : len(self.columns)] = self._gram[self.columns[place:]]
        self._factor = linalg.qr_delete(identity, self._factor.T, place, which="col")[1][:-1].T

    def direction(self, signs: Array) -> tuple[Array, Array]:
        """Return how fast the coefficients grow, and all correlations fall, as the level falls."""
        growth = linalg.cho_solve((self._factor, True), signs, check_finite=False)
        return growth, growth @ self._rows[: len(growth)]

    def _within(self, column: int) -> Array:
        overlaps = self._gram[column, self.columns]
        if not self.columns:
            return overlaps
        return linalg.solve_triangular(self._factor, overlaps, lower=True, check_finite=False)


def lasso_with(gram: Array, target: Array, count: int, tolerance: float) -> tuple[Array, float]:
    """Return the coefficients and the level at which a column beyond `count` would first come in.

    The path ends sooner if y is explained. A column that those in use span, to within `tolerance`,
    stays out, so of equal columns only the first is used.
    """
    weights, correlations = np.zeros(len(gram)), target.copy()
    level, active = float(np.abs(target).max()), ActiveSet(gram, count)
    floor, eligible = tolerance * level, gram.diagonal() > 0
    growth, slopes = np.empty(0), np.zeros(len(gram))
    for _ in range(STEPS_PER_COLUMN * count + len(gram)):
        steps = _steps_to_enter(level, correlations, slopes, tolerance)
        entries = np.where(eligible, steps, np.inf)
        used = weights[active.columns]
        exits = _quotients(np.abs(used), -growth * np.sign(used), 0)
        step = min(entries.min(), exits.min(initial=level))
        weights[active.columns] += step * growth
        correlations -= step * slopes
        level -= step
        if level <= floor:
            break
        if step < entries.min():
            weights[active.columns[exits.argmin()]] = 0
            active.remove(int(exits.argmin()))
            eligible = gram.diagonal() > 0
            eligible[active.columns] = False
        else:
            column = int(np.argmax(entries <= step + tolerance * level))
            eligible[column] = False
            if active.new_share(column) <= tolerance:
                continue
            if len(active.columns) == count:
                break
            active.add(column)
        growth, slopes = active.direction(np.sign(correlations[active.columns]))
    return weights, level


def _steps_to_enter(level: float, correlations: Array, slopes: Array, tolerance: float) -> Array:
    """Return how far the level must fall to meet each correlation, from above or from below."""
    return np.minimum(
        _quotients(level - correlations, 1 - slopes, tolerance),
        _quotients(level + correlations, 1 + slopes, tolerance),
    )


def _quotients(gaps: Array, speeds: Array, least_speed: float) -> Array:
    """Return the time at which each gap closes, which is infinite if it does not shrink."""
    never = np.full(len(gaps), np.inf)
    return np.divide(np.maximum(gaps, 0), speeds, out=never, where=speeds > least_speed)
