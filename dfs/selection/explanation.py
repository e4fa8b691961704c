"""How well least squares on the picks rebuilds each column, and so why each was left out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dfs.kernels.block import reciprocal
from dfs.selection.covariance import Covariance
from dfs.selection.eligibility import Eligibility, Tier
from dfs.selection.greedy import Picks
from dfs.selection.residual import divided, independent_factor
from dfs.types import Array

STATUSES = ("picked", "excluded", "constant", "batch", "redundant", "not_candidate", "unexplained")
"""A column has the first of these that applies to it."""
REDUNDANT_R2 = 0.5
NO_PICK = -1


@dataclass(frozen=True, eq=False)
class Explanation:
    """For each column: `status`, `r2` and `closest_pick`. For each pick: the rest."""

    status: Array
    """Places in `STATUSES`."""
    r2: Array
    closest_pick: Array
    gain: Array
    explained: Array
    marks: Array | None = None

    def columns_that_are(self, status: str) -> Array:
        return np.flatnonzero(self.status == STATUSES.index(status))


def explain(
    covariance: Covariance, eligibility: Eligibility, picks: Picks, marks: Array | None
) -> Explanation:
    width, is_candidate = len(covariance.diagonal), covariance.is_candidate
    is_measured = is_candidate[picks.columns]
    measured = picks.columns[is_measured]
    r2, shares = rebuilt_by(covariance, measured)
    explained = np.full(len(picks.columns), np.nan)
    explained[is_measured] = np.minimum(np.cumsum(shares), 1)
    r2[picks.columns[covariance.diagonal[picks.columns] > 0]] = 1
    closest = np.full(width, NO_PICK)
    if len(measured):
        closest = np.where(np.isnan(r2), NO_PICK, _closest_picks(covariance, measured))
    closest[picks.columns] = picks.columns
    least_r2 = REDUNDANT_R2 if eligibility.min_r2 is None else eligibility.min_r2
    tests = [
        np.isin(np.arange(width), picks.columns),
        eligibility.tiers == Tier.BARRED,
        eligibility.tiers >= Tier.NEARLY_CONSTANT,
        eligibility.tiers == Tier.BATCH,
        r2 >= least_r2 - 2 * covariance.tolerance,
        ~is_candidate,
        np.ones(width, bool),
    ]
    status = np.argmax(tests, axis=0).astype(np.int8)
    return Explanation(status, r2, closest, picks.gains, explained, marks)


def rebuilt_by(covariance: Covariance, picks: Array) -> tuple[Array, Array]:
    """Each column's R² from the picks, or NaN; and the share of Z's variance that each pick adds.

    A pick adds a direction q that is orthogonal to the earlier ones, and explains ‖Zᵀq‖².
    """
    diagonal, knows_all = covariance.diagonal, covariance.knows_all_about(picks)
    least = covariance.tolerance * diagonal[picks]
    adds, factor = independent_factor(covariance.block(picks, picks), least)
    directions = picks[adds]
    known = np.arange(len(diagonal)) if knows_all else covariance.candidates
    rest = np.setdiff1d(known, directions)
    if knows_all:
        products = covariance.known_products(directions)[rest]
    else:
        products = covariance.block(rest, directions)
    squares = np.square(divided(products, factor))
    rebuilt, shares = np.full(len(diagonal), np.nan), np.zeros(len(picks))
    rebuilt[rest], rebuilt[directions] = squares.sum(axis=1), diagonal[directions]
    shares[adds] = squares.sum(axis=0) + np.square(factor).sum(axis=1)
    if not knows_all:
        others, overlaps = covariance.through_anchors(directions, covariance.anchors)
        overlaps = divided(overlaps, factor)
        shares[adds] += (overlaps * (others.T @ others @ overlaps)).sum(axis=0)
    r2 = np.where(diagonal > 0, np.minimum(rebuilt * reciprocal(diagonal), 1), np.nan)
    return r2, shares / (diagonal.sum() or 1)


def _closest_picks(covariance: Covariance, picks: Array) -> Array:
    """For the other columns, the pick with the largest |r|."""
    inverse = reciprocal(np.sqrt(covariance.diagonal[picks]))
    if covariance.knows_all_about(picks):
        return picks[np.abs(covariance.known_products(picks) * inverse).argmax(axis=1)]
    closest, rows = np.full(len(covariance.diagonal), NO_PICK), covariance.candidates
    rows = np.setdiff1d(rows, picks)
    closest[rows] = picks[np.abs(covariance.block(rows, picks) * inverse).argmax(axis=1)]
    return closest
