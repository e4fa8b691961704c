"""What a summary tells of some picks: why each column was left out, and what each pick is like."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfs.graph.graph import histogram
from dfs.kernels.block import reciprocal, sample_rows
from dfs.selection.covariance import Covariance, least_r2, rebuilt_by
from dfs.selection.eligibility import Tier
from dfs.selection.greedy import Picks
from dfs.selection.summary import MOST_ANCHORS, Summary, anchor_count
from dfs.types import Array

STATUSES = ("picked", "excluded", "constant", "batch", "redundant", "not_candidate", "unexplained")
"""A column has the first of these that applies to it."""
REDUNDANT_R2 = 0.5
NO_PICK = -1

COMPARED = 40
SAMPLED_COLUMNS = 256

MOST_COMPARED_PICKS = 2000
LISTED_FOR_A_PICK = 10
LEAST_CORRELATION = 0.5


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


def explain(summary: Summary, picks: Picks) -> Explanation:
    covariance, eligibility = summary.covariance, summary.eligibility
    width, is_candidate = len(covariance.diagonal), covariance.is_candidate
    is_measured = is_candidate[picks.columns]
    measured = picks.columns[is_measured]
    r2, shares = rebuilt_by(covariance.of_real_values, measured)
    if covariance.plain is not None:
        r2 = least_r2(covariance, measured)
    explained = np.full(len(picks.columns), np.nan)
    explained[is_measured] = np.minimum(np.cumsum(shares), 1)
    r2[picks.columns[covariance.diagonal[picks.columns] > 0]] = 1
    closest = np.full(width, NO_PICK)
    if len(measured):
        closest = np.where(np.isnan(r2), NO_PICK, _closest_picks(covariance, measured))
    closest[picks.columns] = picks.columns
    enough = REDUNDANT_R2 if eligibility.min_r2 is None else eligibility.min_r2
    tests = [
        np.isin(np.arange(width), picks.columns),
        eligibility.tiers == Tier.BARRED,
        eligibility.tiers >= Tier.NEARLY_CONSTANT,
        eligibility.tiers == Tier.BATCH,
        r2 >= enough - 2 * covariance.tolerance,
        ~is_candidate,
        np.ones(width, bool),
    ]
    status = np.argmax(tests, axis=0).astype(np.int8)
    marks = None
    if (known := summary.criterion.marks(covariance, measured)) is not None:
        marks = np.full(len(is_measured), None, object)
        marks[is_measured] = known
    return Explanation(status, r2, closest, picks.gains, explained, marks)


def _closest_picks(covariance: Covariance, picks: Array) -> Array:
    """Return the pick with the largest |r| for each of the other columns."""
    inverse = reciprocal(np.sqrt(covariance.diagonal[picks]))
    if covariance.knows_all_about(picks):
        return picks[np.abs(covariance.known_products(picks) * inverse).argmax(axis=1)]
    closest, rows = np.full(len(covariance.diagonal), NO_PICK), covariance.candidates
    rows = np.setdiff1d(rows, picks)
    closest[rows] = picks[np.abs(covariance.block(rows, picks) * inverse).argmax(axis=1)]
    return closest


def review(summary: Summary, picks: Array) -> dict[str, Any]:
    """Return the diagnostics that depend on the picks, as plain values of bounded size."""
    covariance, n_rows = summary.covariance, summary.moments.count
    usable = covariance.is_candidate & (covariance.diagonal > 0)
    measured = picks[np.logical_and.accumulate(covariance.is_candidate[picks])]
    first, sampled = measured[:COMPARED], np.flatnonzero(usable)
    top = summary.by_score[usable[summary.by_score]][: len(first)]
    sampled = sampled[sample_rows(len(sampled), SAMPLED_COLUMNS, summary.seed)]
    most = MOST_COMPARED_PICKS if covariance.is_complete else MOST_ANCHORS
    most = anchor_count(len(usable), len(picks), most)

    def among(columns: Array) -> Array:
        inverse = reciprocal(np.sqrt(covariance.diagonal[columns]))
        return np.clip(covariance.block(columns, columns) * inverse * inverse[:, None], -1, 1)

    pairs = np.abs(among(sampled)[~np.tri(len(sampled), dtype=bool)])
    return {
        "nearly_constant_picks": np.intersect1d(picks, summary.flat).tolist(),
        "correlation_histogram": histogram(pairs).tolist(),
        "redundancy": {
            "among_picks": rounded(among(first)),
            "top_scored": top.tolist(),
            "among_top_scored": rounded(among(top)),
        },
        "stands_for": _stands_for(covariance.correlations(measured[:most]), picks, n_rows),
    }


def rounded(values: Array) -> list[Any]:
    """Return the values with three decimals, which keep a result's file short."""
    return values.astype(np.float64).round(3).tolist()


def _stands_for(correlations: Array, picks: Array, n_rows: int) -> dict[str, Any]:
    """Assign each other column to the pick that it correlates with most, if enough."""
    if not correlations.size:
        return {"least_correlation": 1.0, "counts": [], "columns": [], "correlations": []}
    least = max(LEAST_CORRELATION, _largest_by_chance(correlations.size, n_rows))
    nearest = np.abs(correlations).argmax(axis=1)
    closest = correlations[np.arange(len(nearest)), nearest]
    closest[picks] = 0
    members = np.flatnonzero(np.abs(closest) >= least)
    members = members[np.lexsort((-np.abs(closest[members]), nearest[members]))]
    counts = np.bincount(nearest[members], minlength=correlations.shape[1])
    groups = [group[:LISTED_FOR_A_PICK] for group in np.split(members, np.cumsum(counts)[:-1])]
    return {
        "least_correlation": least,
        "counts": counts.tolist(),
        "columns": [group.tolist() for group in groups],
        "correlations": [rounded(closest[group]) for group in groups],
    }


def _largest_by_chance(n_pairs: int, n_rows: int) -> float:
    """Return about the largest |r| in so many pairs of unrelated columns, by Fisher's z."""
    return math.tanh(math.sqrt(2 * math.log(n_pairs) / max(n_rows - 3, 1)))
