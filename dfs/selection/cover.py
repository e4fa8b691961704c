"""Forward selection for a ridge regression of an embedding and of weighted columns on the picks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from dfs.kernels.block import reciprocal
from dfs.selection.greedy import Objective
from dfs.selection.lookahead import Lookahead
from dfs.selection.residual import Residual, orthonormaliser
from dfs.types import Array

MOST_GREEDY_PICKS = 2000
COPY = 0.999
ROUNDING = 1e-12


class Goal(Protocol):
    """What the picks are to explain."""

    def gains(self, residual: Residual) -> Array: ...

    def remove(self, pick: int, row: Array, product: Array, residual: Residual) -> None:
        """Before C loses the pick's `row` r of the Cholesky factor. The `product` is C·U·r."""

    def joint_gain(self, places: Array, mixing: Array, residual: Residual) -> float:
        """Of a group, whose rows of the Cholesky factor are `mixing` times its rows of C."""


class ExplainEmbedding:
    """Explain Y, known as B = ZᵀY. A column gains ‖B_j‖²."""

    def __init__(self, target: Array) -> None:
        self._target = target.T.copy()  # long rows are quicker

    def gains(self, residual: Residual) -> Array:
        return np.einsum("ij,ij->j", self._target, self._target)

    def remove(self, pick: int, row: Array, product: Array, residual: Residual) -> None:
        self._target -= np.outer(self._target[:, pick] / np.sqrt(residual.pivots[pick]), row)

    def joint_gain(self, places: Array, mixing: Array, residual: Residual) -> float:
        return float(np.square(mixing @ self._target.T[places]).sum())


class ExplainColumns:
    """Explain the other columns, by weight. A column gains Σ_{i≠j} u_i·C_ij².

    Leaving out i = j matters: pure noise, which explains only itself, would win the late picks.
    """

    def __init__(self, gram: Array, weights: Array) -> None:
        self._weights = weights
        self._totals = np.einsum("ji,ji,i->j", gram, gram, weights)
        self._noise = ROUNDING * self._totals

    def gains(self, residual: Residual) -> Array:
        """What is left of a gain of 0 after rounding is cleared, so that such columns tie."""
        gains = self._totals - self._weights * residual.diagonal**2
        return np.where(gains > self._noise, gains, 0)

    def remove(self, pick: int, row: Array, product: Array, residual: Residual) -> None:
        self._totals += row * (row * ((self._weights * row) @ row) - 2 * product)

    def joint_gain(self, places: Array, mixing: Array, residual: Residual) -> float:
        explained = np.square(mixing @ residual.rows(places)).sum(axis=0)
        explained[places] = 0
        return float(explained @ self._weights)


class ExplainSurplus:
    """Explain a column's own variance, as far as it is above the mean of 1: u_j·(C_jj − 1)².

    A frequent word is worth having even if no other goes with it. Z-scores have no surplus.
    """

    def __init__(self, weights: Array, tolerance: float) -> None:
        self._weights, self._tolerance = weights, tolerance

    def gains(self, residual: Residual) -> Array:
        surplus = residual.diagonal - 1
        return np.where(surplus > self._tolerance, self._weights * surplus**2, 0)

    def remove(self, pick: int, row: Array, product: Array, residual: Residual) -> None:
        """The residual's diagonal holds all there is to know."""

    def joint_gain(self, places: Array, mixing: Array, residual: Residual) -> float:
        return float((self.gains(residual) / residual.pivots)[places].sum())


class Cover(Objective):
    most_picks = MOST_GREEDY_PICKS

    def __init__(self, gram: Array, ridges: Array, weights: Array, goals: Sequence[Goal]) -> None:
        self._gram, self._ridges, self._goals = gram, ridges, goals
        self._residual = Lookahead(gram, ridges, weights)
        self._standing = np.zeros(len(gram))
        self._inverse_lengths = reciprocal(np.sqrt(self._residual.diagonal))
        self._copies = np.zeros(len(gram), bool)

    def gains(self) -> Array:
        return sum(goal.gains(self._residual) for goal in self._goals) / self._residual.pivots

    def joint_gain(self, places: Array) -> float:
        ridged = self._residual.among(places) + np.diag(self._ridges[places])
        mixing = orthonormaliser(ridged, np.zeros(len(places))).T
        return sum(goal.joint_gain(places, mixing, self._residual) for goal in self._goals)

    def foresee(self, standing: Array) -> None:
        self._standing = standing

    def add(self, place: int) -> None:
        row, product = self._residual.take(place, self._standing)
        for goal in self._goals:
            goal.remove(place, row, product, self._residual)
        self._residual.remove(row)
        inverse = self._inverse_lengths
        self._copies |= np.abs(self._gram[place]) * inverse * inverse[place] > COPY

    def waiting(self) -> Array:
        """The ridge leaves a pick's copy something to gain."""
        return self._copies
