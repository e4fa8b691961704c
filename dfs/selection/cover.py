"""Greedy forward selection: each pick explains the most of what earlier picks left.

The residual Gram matrix C starts as G, and a pick j makes it C − C_j·C_jᵀ / (C_jj + λ_j). It is
never formed: it is G − FᵀF, for a Cholesky factor F that grows by one row with each pick. The ridge
λ_j says how little column j is trusted: the larger it is, the more of j is left to explain again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from dfs.kernels.block import reciprocal
from dfs.records import Array
from dfs.selection.ranking import first_best

COPY = 0.999
ROUNDING = 1e-12


class Residual:
    def __init__(self, gram: Array, ridges: Array, most_picks: int) -> None:
        self._gram, self._ridges, self._rows = gram, ridges, np.empty((most_picks, len(gram)))
        self._factor = self._rows[:0]
        self.diagonal = np.diag(gram).astype(np.float64)

    @property
    def pivots(self) -> Array:
        return self.diagonal + self._ridges

    def times(self, vector: Array) -> Array:
        whole = self._gram @ vector.astype(self._gram.dtype, copy=False)
        return whole - (self._factor @ vector) @ self._factor

    def next_row(self, pick: int) -> Array:
        column = self._gram[pick] - self._factor[:, pick] @ self._factor
        return column / np.sqrt(self.pivots[pick])

    def remove(self, row: Array) -> None:
        self._factor = self._rows[: len(self._factor) + 1]
        self._factor[-1] = row
        self.diagonal -= row**2


class Goal(Protocol):
    """What the picks are to explain."""

    def gains(self, residual: Residual) -> Array: ...

    def remove(self, pick: int, row: Array, residual: Residual) -> None: ...


class Embedding:
    """Explain Y, known as B = ZᵀY. A column gains ‖B_j‖²."""

    def __init__(self, target: Array) -> None:
        self._target = target.copy()

    def gains(self, residual: Residual) -> Array:
        return np.einsum("ij,ij->i", self._target, self._target)

    def remove(self, pick: int, row: Array, residual: Residual) -> None:
        self._target -= np.outer(row, self._target[pick] / np.sqrt(residual.pivots[pick]))


class Columns:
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

    def remove(self, pick: int, row: Array, residual: Residual) -> None:
        weighted = self._weights * row
        self._totals += row * (row * (weighted @ row) - 2 * residual.times(weighted))


class Surplus:
    """Explain a column's own variance, as far as it is above the mean of 1: u_j·(C_jj − 1)².

    A frequent word is worth having even if no other goes with it. Z-scores have no surplus.
    """

    def __init__(self, weights: Array, tolerance: float) -> None:
        self._weights, self._tolerance = weights, tolerance

    def gains(self, residual: Residual) -> Array:
        surplus = residual.diagonal - 1
        return np.where(surplus > self._tolerance, self._weights * surplus**2, 0)

    def remove(self, pick: int, row: Array, residual: Residual) -> None:
        """The residual's diagonal holds all there is to know."""


def cover(
    gram: Array,
    ridges: Array,
    goals: Sequence[Goal],
    count: int,
    kept: Sequence[int],
    tolerance: float,
) -> list[int]:
    """`count` places of `gram` in the order picked, starting with those `kept`."""
    residual, picks = Residual(gram, ridges, count), []
    inverse_length = reciprocal(np.sqrt(residual.diagonal))
    free, original = np.ones((2, len(gram)), bool)
    for turn in range(count):
        if turn < len(kept):
            pick = kept[turn]
        else:
            # The ridge leaves a copy something to gain, so copies wait until all else is taken.
            allowed = free & original if (free & original).any() else free
            gains = sum(goal.gains(residual) for goal in goals) / residual.pivots
            pick = first_best(np.where(allowed, gains, -np.inf), tolerance)
        row = residual.next_row(pick)
        for goal in goals:
            goal.remove(pick, row, residual)
        residual.remove(row)
        free[pick] = False
        original &= np.abs(gram[pick]) * inverse_length * inverse_length[pick] <= COPY
        picks.append(pick)
    return picks
