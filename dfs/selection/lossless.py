"""The picks that it takes to rebuild every eligible column with R² of at least `min_r2`."""

from __future__ import annotations

from functools import partial
from itertools import product

import numpy as np

from dfs.errors import warn
from dfs.kernels.block import reciprocal
from dfs.selection.covariance import Covariance, Residual
from dfs.selection.eligibility import Choices, Eligibility, Tier
from dfs.types import Array


class Shortfall:
    """The candidates that the picks so far do not rebuild with `min_r2`."""

    def __init__(self, covariance: Covariance, eligibility: Eligibility) -> None:
        self._residuals = [Residual(it.among, tolerance=it.tolerance) for it in covariance.views]
        self._n_short = partial(_n_short, covariance, eligibility)

    def ends_with(self, places: Array) -> bool:
        for residual, place in product(self._residuals, places):
            residual.remove(residual.next_row(place))
        return not self.count

    @property
    def count(self) -> int:
        return self._n_short([residual.diagonal for residual in self._residuals])


def warn_of_shortfall(n_columns: int, eligibility: Eligibility) -> None:
    """Warn if the count ended the picks while some columns were still below `min_r2`."""
    if eligibility.count is not None and n_columns:
        warn(
            f"{eligibility.count:,} picks are too few to rebuild every column with "
            f"min_r2={eligibility.min_r2:g}. To meet it, leave out n_features_to_select (-k)."
        )


def needed(picks: Array, covariance: Covariance, eligibility: Eligibility) -> Array:
    """Return the picks without those that later ones made needless, tried from the last."""
    choices = Choices(covariance.candidates, eligibility)
    fits = [_LeastSquares(picks, view) for view in covariance.views]
    stays, kept = np.ones(len(picks), bool), set(choices.firsts(eligibility.keep))
    for first in reversed([first for first in choices.firsts(picks) if first not in kept]):
        members = np.isin(picks, covariance.candidates[choices.members(first)])
        if not _n_short(covariance, eligibility, [fit.left_without(members) for fit in fits]):
            stays[members] = False
            for fit in fits:
                fit.drop(members)
    return picks[stays]


class _LeastSquares:
    """The regression of the candidates on the picks, from which picks can be taken out."""

    def __init__(self, picks: Array, covariance: Covariance) -> None:
        basis = covariance.basis(picks)
        loadings = covariance.block(covariance.candidates, picks) @ basis
        self._left = covariance.among.diagonal() - np.square(loadings).sum(axis=1)
        self._weights, self._inverse_gram = basis @ loadings.T, basis @ basis.T
        self._adds = basis.diagonal() > 0

    def left_without(self, members: Array) -> Array:
        return self._left + np.square(self._part(members, self._weights)).sum(axis=0)

    def drop(self, members: Array) -> None:
        lost, shared = self._part(members, self._weights), self._part(members, self._inverse_gram)
        self._left += np.square(lost).sum(axis=0)
        self._weights -= shared.T @ lost
        self._inverse_gram -= shared.T @ shared

    def _part(self, members: Array, rows: Array) -> Array:
        own = np.flatnonzero(members & self._adds)
        return np.linalg.solve(np.linalg.cholesky(self._inverse_gram[np.ix_(own, own)]), rows[own])


def _n_short(covariance: Covariance, eligibility: Eligibility, residuals: list[Array]) -> int:
    """Return how many eligible candidates miss `min_r2`, given their residuals in each view."""
    assert eligibility.min_r2 is not None
    columns, views = covariance.candidates, zip(residuals, covariance.views, strict=True)
    shares = [left * reciprocal(view.among.diagonal()) for left, view in views]
    most = max(1 - eligibility.min_r2, covariance.tolerance)
    is_short = covariance.share_left(shares, columns) > most
    return int((is_short & (eligibility.tiers[columns] < Tier.BATCH)).sum())
