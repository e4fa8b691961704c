"""Row-sparse regression by iteratively reweighted least squares, from G = ZᵀZ and B = ZᵀY.

It minimises ‖Y − ZW‖² + ridge · ‖W‖² + penalty · Σ_j ‖W_j‖. IRLS neither reaches zero nor leaves
it, so rows are dropped and admitted by the optimality test 2‖g_j‖ ≤ penalty, with g = B − GW.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from dfs.types import Array

WORKING_SET = 4096
SCREENING_SHARE = 0.5
"""A row starts in the working set if, at W = 0, its 2‖g‖ is above this share of the penalty."""
STEPS = 12
DROP_BELOW = (0.3, 0.03, 1e-3, 1e-6)
"""Rows are dropped below the first of these shares of the longest that does not raise the cost."""


@dataclass(frozen=True, eq=False)
class Design:
    """The design matrix Z, as far as the regression needs it."""

    n_rows: int
    squared_lengths: Array
    gram_among: Callable[[Array], Array]
    gram_times: Callable[[Array], Array]


def row_norms(matrix: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", matrix, matrix))


class SparseRegression:
    """The weights W, which are non-zero only on a working set of rows. No step raises the cost."""

    def __init__(
        self,
        design: Design,
        target: Array,
        penalty: float,
        ridge: float,
        start: Array | None = None,
    ) -> None:
        """Start W at `start` or else at B, since IRLS cannot leave zero."""
        self._design, self._penalty, self._ridge = design, penalty, ridge
        if start is None:
            start = target * (2 * row_norms(target) > SCREENING_SHARE * penalty)[:, None]
        norms = row_norms(start)
        self._support = np.sort(_largest(norms, np.flatnonzero(norms), WORKING_SET))
        self._rows = start[self._support]
        self._gram = design.gram_among(self._support)
        self._fitted: Array | None = None

    @property
    def weights(self) -> Array:
        weights = np.zeros((len(self._design.squared_lengths), self._rows.shape[1]))
        weights[self._support] = self._rows
        return weights

    def cost(self, target: Array) -> float:
        """Return the objective minus ‖Y‖²."""
        return self._cost(self._rows, target[self._support])

    def gradient(self, target: Array) -> Array:
        """Return g = Zᵀ(Y − ZW), for all columns."""
        if self._fitted is None:
            self._fitted = self._design.gram_times(self.weights)
        return target - self._fitted

    def improve(self, target: Array, tol: float) -> None:
        """Reweight until a step gains less than `tol`, or for `STEPS` steps."""
        self._fitted = None
        cost = self.cost(target)
        for _ in range(STEPS):
            if not len(self._support):
                return
            earlier, cost = cost, self._reweight(target[self._support], cost)
            cost = self._drop(target[self._support], cost)
            if earlier - cost <= tol:
                return

    def admit(self, target: Array) -> None:
        """Start each zero row that fails the test, along g, halving until the cost falls."""
        gradient = self.gradient(target)
        norms = row_norms(gradient)
        failing = np.setdiff1d(
            np.flatnonzero(2 * norms > self._penalty * (1 + 1e-6)), self._support
        )
        new = _largest(norms, failing, WORKING_SET - len(self._support))
        if not len(new):
            return
        cost = self.cost(target)
        lengths = (norms[new] - self._penalty / 2) / (
            self._design.squared_lengths[new] + self._ridge
        )
        step = gradient[new] * (lengths / norms[new])[:, None]
        earlier, self._support = self._rows, np.concatenate([self._support, new])
        del self._gram  # before its successor takes as much memory again
        self._gram, self._fitted = self._design.gram_among(self._support), None
        for _ in range(60):
            self._rows = np.concatenate([earlier, step])
            if self.cost(target) <= cost:
                return
            step /= 2

    def _cost(self, rows: Array, target: Array) -> float:
        smooth = np.vdot(rows, self._gram @ rows + self._ridge * rows - 2 * target)
        return float(smooth + self._penalty * row_norms(rows).sum())

    def _reweight(self, target: Array, cost: float) -> float:
        """Set W = s·(s·G·s + I)⁻¹·s·B, which never divides by a vanishing row. Return the cost."""
        norms = row_norms(self._rows)
        scale = np.sqrt(2 * norms / (self._penalty + 2 * self._ridge * norms))[:, None]
        rows = scale * _solve(self._gram, scale, scale * target, self._design.n_rows)
        if (lower := self._cost(rows, target)) > cost:  # only rounding is left
            return cost
        self._rows = rows
        return lower

    def _drop(self, target: Array, cost: float) -> float:
        norms = row_norms(self._rows)
        without = target - self._gram @ self._rows + np.diag(self._gram)[:, None] * self._rows
        inactive = 2 * row_norms(without) <= self._penalty
        for share in DROP_BELOW:
            kept = ~(inactive & (norms <= share * norms.max()))
            if kept.all():
                break
            if (lower := self._cost(self._rows * kept[:, None], target)) <= cost:
                self._support, self._rows = self._support[kept], self._rows[kept]
                self._gram = self._gram[np.ix_(kept, kept)]
                return lower
        return cost


def _solve(gram: Array, scale: Array, right: Array, n_rows: int) -> Array:
    """Return (s·G·s + I)⁻¹ · right, through the dual problem if G has a low rank."""
    system = gram * scale
    system *= scale.T
    if 4 * n_rows < len(gram):
        pivoted, order, rank, _ = linalg.lapack.dpstrf(system.T, tol=1e-7, overwrite_a=True)
        factor = np.triu(pivoted[:rank])[:, np.argsort(order)]
        return right - factor.T @ np.linalg.solve(factor @ factor.T + np.eye(rank), factor @ right)
    system.flat[:: len(system) + 1] += 1
    cholesky = linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
    return linalg.cho_solve(cholesky, right, check_finite=False)


def _largest(norms: Array, among: Array, count: int) -> Array:
    return among[np.argsort(-norms[among], kind="stable")[:count]]
