"""The picks that it takes to rebuild every eligible column with R² of at least `min_r2`."""

from __future__ import annotations

from itertools import product

import numpy as np

from dfs.errors import warn
from dfs.kernels.block import reciprocal
from dfs.selection.covariance import Covariance, Residual
from dfs.selection.eligibility import Choices, Eligibility, Tier
from dfs.selection.held_out import Fold, figures_of, most_testable_picks, worse_share
from dfs.types import Array


class Shortfall:
    """The candidates that the picks so far do not rebuild with `min_r2`.

    Once all are rebuilt in sample, the picks go on among those that fail on either half.
    """

    def __init__(self, covariance: Covariance, eligibility: Eligibility) -> None:
        self._covariance, self._eligibility = covariance, eligibility
        self._residuals = [Residual(it.among, tolerance=it.tolerance) for it in covariance.views]
        self._picks: list[int] = []
        self._next_test = 0
        self.needless: Array | None = None
        """The mask of the places that held on both halves, when they were last tested."""

    def ends_with(self, places: Array) -> bool:
        self._picks += self._covariance.candidates[places].tolist()
        if self.needless is None:
            for residual, place in product(self._residuals, places):
                residual.remove(residual.next_row(place))
            left = [residual.diagonal for residual in self._residuals]
            if _any_short(self._covariance, self._eligibility, left):
                return False
        elif len(self._picks) < self._next_test:
            return False
        short, choices = self._short(), Choices(self._covariance.candidates, self._eligibility)
        self.needless = np.ones(len(choices.tiers), bool)
        self.needless[choices.firsts(short)] = False
        self._next_test = len(self._picks) + len(short) // 4  # a test costs a whole regression
        return not len(short)

    def warn(self) -> None:
        """Warn if the count or the rows were too few to meet `min_r2`."""
        if self._eligibility.count is not None:
            warn_of_shortfall(self.needless is None or len(self._short()), self._eligibility)
        halves = self._covariance.of_real_values.halves
        if halves is not None and len(self._picks) > (most := most_testable_picks(halves)):
            warn(
                f"{halves.counts.sum():,} rows can test at most {most:,} picks, and min_r2 needs "
                "more. So no column is known to be redundant. Give more rows, or a lower min_r2."
            )

    def _short(self) -> Array:
        covariance, picks = self._covariance, np.array(self._picks)
        r2 = figures_of(covariance, picks, everywhere=False).assured_r2
        is_short = falls_short(r2, covariance, self._eligibility) & covariance.is_candidate
        return np.setdiff1d(np.flatnonzero(is_short), picks)


def falls_short(r2: Array, covariance: Covariance, eligibility: Eligibility) -> Array:
    """Return the mask of the eligible columns that are not known to reach `min_r2`."""
    assert eligibility.min_r2 is not None
    reaches = r2 >= min(eligibility.min_r2, 1 - covariance.tolerance)
    return ~reaches & (eligibility.tiers < Tier.BATCH) & (covariance.diagonal > 0)


def warn_of_shortfall(n_columns: int, eligibility: Eligibility) -> None:
    """Warn if the count ended the picks while some columns were still below `min_r2`."""
    if eligibility.count is not None and n_columns:
        warn(
            f"{eligibility.count:,} picks are too few to rebuild every column with "
            f"min_r2={eligibility.min_r2:g}. To meet it, leave out n_features_to_select (-k)."
        )


def needed(picks: Array, covariance: Covariance, eligibility: Eligibility) -> Array:
    """Return the picks without those that later ones made needless, tried from the last."""
    real, columns = covariance.of_real_values, covariance.candidates
    if real.halves is not None and len(picks) > most_testable_picks(real.halves):
        return picks
    choices, folds = Choices(columns, eligibility), Fold.both(real) if real.halves else []
    fits = [_LeastSquares.of(picks, view) for view in covariance.views]
    tests = [_Tested(picks, fold) for fold in folds]
    stays, kept = np.ones(len(picks), bool), set(choices.firsts(eligibility.keep))

    def holds_without(members: Array) -> bool:
        if _any_short(covariance, eligibility, [fit.left_without(members) for fit in fits]):
            return False
        if not folds:
            return True
        errors = np.zeros((2, len(real.diagonal)))
        errors[:, columns] = [test.left_without(members) for test in tests]
        errors[:, picks[stays & ~members]] = 0
        return not falls_short(1 - worse_share(folds, list(errors)), real, eligibility).any()

    for first in reversed([first for first in choices.firsts(picks) if first not in kept]):
        members = np.isin(picks, columns[choices.members(first)])
        if (stays & ~members).any() and holds_without(members):
            stays[members] = False
            for fit in (*fits, *tests):
                fit.drop(members)
    return picks[stays]


class _LeastSquares:
    """The regression of the candidates on the picks, from which picks can be taken out."""

    def __init__(self, basis: Array, products: Array, diagonal: Array) -> None:
        loadings = products @ basis
        self._left = diagonal - np.square(loadings).sum(axis=1)
        self._weights, self._inverse_gram = basis @ loadings.T, basis @ basis.T
        self._adds = basis.diagonal() > 0

    @classmethod
    def of(cls, picks: Array, covariance: Covariance) -> _LeastSquares:
        products = covariance.block(covariance.candidates, picks)
        return cls(covariance.basis(picks), products, covariance.among.diagonal())

    def left_without(self, members: Array) -> Array:
        return self._left + np.square(self._part(members, self._weights)).sum(axis=0)

    def drop(self, members: Array) -> None:
        self._left = self.left_without(members)
        lost, shared = self._part(members, self._weights), self._part(members, self._inverse_gram)
        self._weights -= shared.T @ lost
        self._inverse_gram -= shared.T @ shared

    def _part(self, members: Array, rows: Array) -> Array:
        own = np.flatnonzero(members & self._adds)
        return np.linalg.solve(np.linalg.cholesky(self._inverse_gram[np.ix_(own, own)]), rows[own])


class _Tested(_LeastSquares):
    """The same regression from one half, whose errors are those on the other half."""

    def __init__(self, picks: Array, fold: Fold) -> None:
        columns = fold.covariance.candidates
        learnt, self._products = fold.products(columns, picks)
        basis, self._gram = fold.of_readings(picks)
        super().__init__(basis, learnt, fold.scatter[columns])
        change = self._weights * (self._gram @ self._weights - 2 * self._products.T)
        self._left = fold.errors_without_picks[columns] + change.sum(axis=0)

    def left_without(self, members: Array) -> Array:
        lost, shared = self._part(members, self._weights), self._part(members, self._inverse_gram)
        seen = shared @ self._gram
        with_errors = shared @ self._products.T - seen @ self._weights
        return self._left + (lost * (2 * with_errors + seen @ shared.T @ lost)).sum(axis=0)


def _any_short(covariance: Covariance, eligibility: Eligibility, residuals: list[Array]) -> bool:
    """Return whether any candidate misses `min_r2` in sample, given the residuals in each view."""
    columns, views = covariance.candidates, zip(residuals, covariance.views, strict=True)
    shares = [left * reciprocal(view.among.diagonal()) for left, view in views]
    r2 = np.ones(len(covariance.diagonal))
    r2[columns] -= covariance.share_left(shares, columns)
    return bool(falls_short(r2, covariance, eligibility).any())
