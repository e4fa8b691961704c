"""The residual's products for the likely next picks, computed many at a time."""

from __future__ import annotations

import numpy as np

from dfs.selection.residual import Residual
from dfs.types import Array

MOST_AHEAD, MOST_READY = 128, 256
PICKS_ONE_BY_ONE, PICKS_FOR_ONE_AHEAD = 50, 4
"""The first picks upset the order of the others most, so few are worth computing ahead."""
TAKEN = -1


def ready_row_count(n_picks: int) -> int:
    """With the copies that a renewal makes."""
    return 6 * min(n_picks, MOST_READY) * (n_picks > PICKS_ONE_BY_ONE)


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
        self._renewed_at = PICKS_ONE_BY_ONE

    def take(self, pick: int, standing: Array) -> tuple[Array, Array]:
        """The pick's row r of the factor, and C·U·r. The highest in `standing` may be next."""
        if len(self._factor.rows) < PICKS_ONE_BY_ONE:
            row = self.next_row(pick)
            return row, self._product(row)
        if pick not in self._ready:
            self._renew(pick, standing)
        rows, products = self._from_ready(self._ready == pick)
        length, product = np.sqrt(self.pivots[pick]), self._up_to_date(rows, products)[0]
        self._ready[self._ready == pick] = TAKEN
        self._recent_products[len(self._recent)] = products[0] / length
        return rows[0] / length, product / length

    @property
    def _recent(self) -> Array:
        return self._factor.rows[self._renewed_at :]

    def _product(self, rows: Array) -> Array:
        """rows·U·C."""
        weighted, factor = rows * self._weights, self._factor.rows
        return (self._gram @ weighted.T.astype(self._gram.dtype)).T - weighted @ factor.T @ factor

    def _from_ready(self, mask: Array) -> tuple[Array, Array]:
        """Rows of C and of C·U·C₀."""
        overlaps = self._recent[:, self._ready[mask]].T
        products = self._ready_products[mask] - overlaps @ self._recent_products[: len(overlaps.T)]
        return self._ready_rows[mask] - overlaps @ self._recent, products

    def _up_to_date(self, rows: Array, products: Array) -> Array:
        return products - ((rows * self._weights) @ self._recent.T) @ self._recent

    def _renew(self, pick: int, standing: Array) -> None:
        count = min(len(self._factor.rows) // PICKS_FOR_ONE_AHEAD, MOST_AHEAD)
        best = np.argsort(-standing)[: min(3 * count, MOST_READY - 1)]
        stays = np.isin(self._ready, best)
        new = np.append(best[~np.isin(best, [pick, *self._ready])][:count], pick)
        (rows, products), new_rows = self._from_ready(stays), self.rows(new)
        products = self._up_to_date(rows, products)
        self._ready_rows = np.vstack([rows, new_rows])
        self._ready_products = np.vstack([products, self._product(new_rows)])
        self._ready, self._renewed_at = np.append(self._ready[stays], new), len(self._factor.rows)
