"""What is left of some columns' products once earlier picks are regressed out."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
from scipy import linalg

from dfs.types import Array


class GrowingRows:
    """A matrix that gains one row at a time."""

    def __init__(self, width: int) -> None:
        self._buffer = np.empty((16, width))
        self.rows = self._buffer[:0]

    def append(self, row: Array) -> None:
        count = len(self.rows)
        if count == len(self._buffer):
            self._buffer = np.empty((2 * count, len(row)))
            self._buffer[:count] = self.rows
        self._buffer[count] = row
        self.rows = self._buffer[: count + 1]


class Residual:
    """C = G − FᵀF, for the Cholesky factor F of the picks, which grows by a row with each.

    Without a ridge, a column that has less than `tolerance` of its variance left adds nothing.
    """

    def __init__(self, gram: Array, ridges: Any = 0.0, tolerance: float = 0.0) -> None:
        self._gram, self._ridges, self._factor = gram, ridges, GrowingRows(len(gram))
        self.diagonal = gram.diagonal().astype(np.float64)
        self._least_pivots = tolerance * self.diagonal

    @property
    def factor(self) -> Array:
        return self._factor.rows

    @property
    def pivots(self) -> Array:
        return self.diagonal + self._ridges

    def rows(self, places: Any) -> Array:
        return self._gram[places] - self._factor.rows[:, places].T @ self._factor.rows

    def among(self, places: Array) -> Array:
        factor = self._factor.rows[:, places]
        return self._gram[np.ix_(places, places)] - factor.T @ factor

    def next_row(self, pick: int) -> Array:
        pivot = self.pivots[pick]
        if pivot <= self._least_pivots[pick]:
            return np.zeros(len(self.diagonal))
        return self.rows(pick) / np.sqrt(pivot)

    def remove(self, row: Array) -> None:
        self._factor.append(row)
        self.diagonal -= row**2


def independent_factor(gram: Array, least_pivots: Array) -> tuple[Array, Array]:
    """The places of the columns that add something, and the upper Cholesky factor of their G.

    A column adds nothing if the earlier ones leave it no more than its entry of `least_pivots`.
    """
    gram = gram.astype(np.float64, copy=False)
    with suppress(linalg.LinAlgError):
        factor = np.linalg.cholesky(gram)
        if (factor.diagonal() ** 2 > least_pivots).all():
            return np.arange(len(gram)), factor.T
    residual, independent = Residual(gram), []
    for place, least in enumerate(least_pivots):
        if residual.diagonal[place] > least:
            independent.append(place)
            residual.remove(residual.next_row(place))
    return np.array(independent, np.int64), np.triu(residual.factor[:, independent])


def divided(rows: Array, factor: Array) -> Array:
    """rows · factor⁻¹, for an upper triangular factor."""
    if not rows.size:  # the oldest SciPy solves no empty system
        return rows
    return linalg.solve_triangular(factor, rows.T, trans="T", check_finite=False).T


def orthonormaliser(gram: Array, least_pivots: Array) -> Array:
    """Gram-Schmidt: a triangular B with BᵀGB = I, but for zeros where a column adds nothing."""
    independent, factor = independent_factor(gram, least_pivots)
    basis = np.zeros(gram.shape)
    basis[np.ix_(independent, independent)] = divided(np.eye(len(factor)), factor)
    return basis
