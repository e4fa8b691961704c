"""The residual's products for the likely next picks, computed many at a time."""

from __future__ import annotations

import numpy as np

from dfs.selection.residual import Residual
from dfs.types import Array

MOST_AHEAD, MOST_READY = 96, 256
ARRAYS_OF_READY_ROWS = 6
PICKS_FOR_ONE_AHEAD = 4
"""The first picks upset the order of the others most, so few are worth computing ahead."""


class Lookahead(Residual):
    """A residual that has some rows of C and of C·U·C ready, for the diagonal U of `weights`.

    One such row reads all of G and F, which for a single pick is bound by the memory's speed.
    The ready rows are those of C₀, which is C as it was when they were last renewed. The factor's
    rows since then, R, bring them up to date: C = C₀ − RᵀR.
    """

    def __init__(self, gram: Array, ridges: Array, weights: Array) -> None:
        super().__init__(gram, ridges)
        self._weights, self._ready = weights, np.empty(0, np.int64)
        self._ready_rows = self._ready_products = np.empty((0, len(gram)))
        self._recent_products = np.empty((MOST_READY, len(gram)))
        """R·U·C₀."""
        self._n_recent = 0

    def take(self, pick: int, standing: Array) -> tuple[Array, Array]:
        """The pick's row r of the factor, and C·U·r. The highest in `standing` may be next."""
        if pick not in self._ready:
            self._renew(pick, standing)
        rows, products = self._from_ready(self._ready == pick)
        self._ready[self._ready == pick] = -1
        length = np.sqrt(self.pivots[pick])
        self._recent_products[self._n_recent] = products[0] / length
        return rows[0] / length, self._up_to_date(rows, products)[0] / length

    def remove(self, row: Array) -> None:
        super().remove(row)
        self._n_recent += 1

    @property
    def _recent(self) -> Array:
        return self._factor.rows[len(self._factor.rows) - self._n_recent :]

    def _from_ready(self, mask: Array) -> tuple[Array, Array]:
        """Rows of C and of C·U·C₀."""
        overlaps = self._recent[:, self._ready[mask]].T
        products = self._ready_products[mask] - overlaps @ self._recent_products[: self._n_recent]
        return self._ready_rows[mask] - overlaps @ self._recent, products

    def _up_to_date(self, rows: Array, products: Array) -> Array:
        return products - ((rows * self._weights) @ self._recent.T) @ self._recent

    def _renew(self, pick: int, standing: Array) -> None:
        count = min(len(self._factor.rows) // PICKS_FOR_ONE_AHEAD, MOST_AHEAD)
        best = np.argsort(-standing)[: min(3 * count, MOST_READY - 1)]
        stays = np.isin(self._ready, best)
        new = np.append(best[~np.isin(best, [pick, *self._ready])][:count], pick)
        rows, products = self._from_ready(stays)
        new_rows, factor = self.rows(new), self._factor.rows
        weighted = new_rows * self._weights
        of_gram = self._gram @ weighted.T.astype(self._gram.dtype)
        self._ready_rows = np.vstack([rows, new_rows])
        self._ready_products = np.vstack(
            [self._up_to_date(rows, products), of_gram.T - weighted @ factor.T @ factor]
        )
        self._ready, self._n_recent = np.append(self._ready[stays], new), 0
