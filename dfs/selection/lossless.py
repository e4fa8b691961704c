"""The picks that it takes to rebuild every eligible column with R² of at least `min_r2`."""

from __future__ import annotations

import numpy as np

from dfs.selection.covariance import Covariance
from dfs.selection.eligibility import Eligibility, Tier
from dfs.selection.greedy import Offer
from dfs.selection.residual import Residual
from dfs.types import Array


class Shortfall:
    """Follows the picks, and tells when no candidate is left short of `min_r2`."""

    def __init__(self, covariance: Covariance, eligibility: Eligibility) -> None:
        self._residual = Residual(covariance.among, tolerance=covariance.tolerance)
        self._allowed = _allowed_residuals(covariance, eligibility)

    def ends_with(self, places: Array) -> bool:
        for place in places:
            self._residual.remove(self._residual.next_row(place))
        return bool((self._residual.diagonal <= self._allowed).all())


def needed(picks: Array, covariance: Covariance, eligibility: Eligibility) -> Array:
    """The picks without those that later ones made needless, tried from the last to the first."""
    offer, basis = Offer(covariance.candidates, eligibility), covariance.basis(picks)
    loadings = covariance.block(covariance.candidates, picks) @ basis
    slack = _allowed_residuals(covariance, eligibility) - covariance.among.diagonal()
    slack += np.square(loadings).sum(axis=1)
    # The regression's weights, and the inverse of G among the picks.
    weights, inverse = basis @ loadings.T, basis @ basis.T
    stays, kept = np.ones(len(picks), bool), set(offer.firsts(eligibility.keep))
    for first in reversed([first for first in offer.firsts(picks) if first not in kept]):
        members = np.isin(picks, covariance.candidates[offer.members(first)])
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
