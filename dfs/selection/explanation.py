"""What a summary tells of some picks: why each column was left out, and what each pick is like."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfs.graph.graph import histogram
from dfs.kernels.block import reciprocal, sample_rows
from dfs.selection.backups import backups_of
from dfs.selection.base_panel import are_compared
from dfs.selection.covariance import Covariance
from dfs.selection.eligibility import Tier
from dfs.selection.expression import Levels, Markers
from dfs.selection.greedy import Picks
from dfs.selection.held_out import figures_of, most_testable_picks
from dfs.selection.separation import Separation
from dfs.selection.summary import MOST_ANCHORS, Summary, anchor_count
from dfs.types import Array

STATUSES = (
    *("picked", "excluded", "constant", "batch", "redundant", "not_candidate", "unexplained"),
    *("too_low", "too_high"),
)
"""A column has the first of these that applies to it, but the limits come before "redundant"."""
REDUNDANT_R2 = 0.5
NO_PICK = -1

COMPARED = 40
SAMPLED_COLUMNS = 256

MOST_COMPARED_PICKS = 2000
LISTED_FOR_A_PICK = 10
LEAST_CORRELATION = 0.5


@dataclass(frozen=True, eq=False)
class Explanation:
    """For each column: `status`, `r2`, `error` and `closest_pick`. For each pick: the rest."""

    status: Array
    """Places in `STATUSES`."""
    r2: Array
    closest_pick: Array
    gain: Array
    explained: Array
    marks: Array | None = None
    error: Array | None = None
    """None for a summary without halves, whose `r2` and `explained` are in sample."""
    most_testable_picks: int | None = None
    levels: Levels | None = None
    backups: Array | None = None
    """Both only for separation on counts."""

    @property
    def is_held_out(self) -> bool:
        return self.error is not None

    def columns_that_are(self, status: str) -> Array:
        return np.flatnonzero(self.status == STATUSES.index(status))


def explain(summary: Summary, picks: Picks) -> Explanation:
    covariance, eligibility = summary.covariance, summary.eligibility
    width, is_candidate = len(covariance.diagonal), covariance.is_candidate
    is_measured = is_candidate[picks.columns]
    if isinstance(objective := summary.criterion, Separation):
        is_measured = are_compared(picks, eligibility, covariance)
    measured = picks.columns[is_measured]
    real, figures = summary.of_real_values, figures_of(covariance, measured)
    r2, explained = figures.r2.copy(), np.full(len(picks.columns), np.nan)
    explained[is_measured], varies = figures.explained, real.covariance.diagonal > 0
    if covariance.noise is None:
        r2[picks.columns[varies[picks.columns]]] = 1
    closest = np.full(width, NO_PICK)
    if len(measured):
        closest = np.where(covariance.diagonal > 0, _closest_picks(covariance, measured), NO_PICK)
    closest[picks.columns] = picks.columns
    assured, enough = figures.assured_r2, eligibility.min_r2
    if enough is None:
        assured, enough = np.minimum(r2, figures.usual_r2), REDUNDANT_R2
    tests = [
        np.isin(np.arange(width), picks.columns),
        eligibility.tiers == Tier.BARRED,
        eligibility.tiers >= Tier.NEARLY_CONSTANT,
        eligibility.tiers == Tier.BATCH,
        assured >= enough - 2 * covariance.tolerance,
        ~is_candidate,
        np.ones(width, bool),
    ]
    status = np.argmax(tests, axis=0).astype(np.int8)
    marks = None
    if (known := summary.criterion.marks(covariance, measured)) is not None:
        marks = np.full(len(is_measured), None, object)
        marks[is_measured] = known
    error, most = None, None
    if (halves := real.covariance.halves) is not None:
        error = np.sqrt((1 - r2) * real.moments.scatter / real.moments.count)
        most = most_testable_picks(halves)
    found = Explanation(status, r2, closest, picks.gains, explained, marks, error, most)
    if isinstance(objective, Separation) and objective.raw_counts is not None:
        return _of_genes(found, summary, picks.columns, is_measured)
    return found


def _of_genes(found: Explanation, summary: Summary, picks: Array, compared: Array) -> Explanation:
    """Return the explanation with what the groups' raw counts add to it."""
    objective, asked = summary.criterion, summary.eligibility
    assert isinstance(objective, Separation)
    assert objective.raw_counts is not None
    levels, status = Levels.of(objective.raw_counts, len(found.status)), found.status.copy()
    is_open = status >= STATUSES.index("redundant")
    status[is_open & levels.too_low(asked)] = STATUSES.index("too_low")
    status[is_open & levels.too_high(asked)] = STATUSES.index("too_high")
    marked = Markers.among(picks, objective.raw_counts).marks(objective.as_shown.names)
    marks = np.array([marked.get(pick) for pick in picks.tolist()], object)
    backups = backups_of(objective, asked, summary.covariance, picks, compared)
    return replace(found, status=status, marks=marks, levels=levels, backups=backups)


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
