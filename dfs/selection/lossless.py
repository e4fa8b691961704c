"""The picks that it takes to rebuild every eligible column with R² of at least `min_r2`."""

from __future__ import annotations

import numpy as np

from dfs.errors import warn
from dfs.selection.covariance import Covariance, Residual
from dfs.selection.eligibility import Choices, Eligibility, Tier
from dfs.types import Array


class Shortfall:
    """The candidates that the picks so far do not rebuild with `min_r2`."""

    def __init__(self, covariance: Covariance, eligibility: Eligibility) -> None:
        self._residual = Residual(covariance.among, tolerance=covariance.tolerance)
        self._allowed = _allowed_residuals(covariance, eligibility)

    def ends_with(self, places: Array) -> bool:
        for place in places:
            self._residual.remove(self._residual.next_row(place))
        return not self.count

    @property
    def count(self) -> int:
        return int((self._residual.diagonal > self._allowed).sum())


def warn_of_shortfall(n_columns: int, eligibility: Eligibility) -> None:
    """Warn if the count ended the picks while some columns were still below `min_r2`."""
    if eligibility.count is not None and n_columns:
        warn(
            f"{eligibility.count:,} picks are too few to rebuild every column with "
            f"min_r2={eligibility.min_r2:g}. To meet it, leave out n_features_to_select (-k)."
        )


def needed(picks: Array, covariance: Covariance, eligibility: Eligibility) -> Array:
    """Return the picks without those that later ones made needless, tried from the last."""
    choices, basis = Choices(covariance.candidates, eligibility), covariance.basis(picks)
    loadings = covariance.block(covariance.candidates, picks) @ basis
    slack = _allowed_residuals(covariance, eligibility) - covariance.among.diagonal()
    slack += np.square(loadings).sum(axis=1)
    # The regression's weights, and the inverse of G among the picks.
    weights, inverse = basis @ loadings.T, basis @ basis.T
    stays, kept = np.ones(len(picks), bool), set(choices.firsts(eligibility.keep))
    for first in reversed([first for first in choices.firsts(picks) if first not in kept]):
        members = np.isin(picks, covariance.candidates[choices.members(first)])
        own = np.flatnonzero(members & (basis.diagonal() > 0))
        factor = np.linalg.cholesky(inverse[np.ix_(own, own)])
        lost, shared = np.linalg.solve(factor, weights[own]), np.linalg.solve(factor, inverse[own])
        if ((loss := np.square(lost).sum(axis=0)) <= slack).all():
            stays[members] = False
            slack -= loss
            weights -= shared.T @ lost
            inverse -= shared.T @ shared
    return picks[stays]


def _allowed_residuals(covariance: Covariance, eligibility: Eligibility) -> Array:
    assert eligibility.min_r2 is not None
    share = max(1 - eligibility.min_r2, covariance.tolerance)
    counts = eligibility.tiers[covariance.candidates] < Tier.BATCH
    return np.where(counts, share * covariance.among.diagonal(), np.inf)
