"""What a summary tells of some picks: why each column was left out, and what each pick is like."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfs.graph.graph import histogram
from dfs.kernels.block import reciprocal, sample_rows
from dfs.selection.backups import backups_of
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
FAR_BELOW_ZERO, MOST_UNDERSTATED = -0.25, 0.1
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


def are_compared(summary: Summary, picks: Picks) -> Array:
    """Return the mask of the picks that the figures rest on."""
    if isinstance(summary.criterion, Separation):
        return summary.criterion.are_compared(picks, summary.eligibility, summary.covariance)
    return summary.covariance.is_candidate[picks.columns]


def explain(summary: Summary, picks: Picks) -> Explanation:
    covariance, asked, real = summary.covariance, summary.eligibility, summary.of_real_values
    columns, compared = picks.columns, are_compared(summary, picks)
    figures, halves = figures_of(covariance, columns[compared]), real.covariance.halves
    r2, most = figures.r2.copy(), None if halves is None else most_testable_picks(halves)
    explained = np.full(len(columns), np.nan)
    explained[compared] = figures.explained
    if covariance.noise is None:
        r2[columns[real.covariance.diagonal[columns] > 0]] = 1
    assured, enough = figures.assured_r2, asked.min_r2
    if enough is None:
        assured, enough = np.minimum(r2, figures.usual_r2), REDUNDANT_R2
    tests = [
        np.isin(np.arange(len(r2)), columns),
        asked.tiers == Tier.BARRED,
        asked.tiers >= Tier.NEARLY_CONSTANT,
        asked.tiers == Tier.BATCH,
        assured >= enough - 2 * covariance.tolerance,
        ~covariance.is_candidate,
        np.ones(len(r2), bool),
    ]
    found = Explanation(
        status=np.argmax(tests, axis=0).astype(np.int8),
        r2=r2,
        closest_pick=_closest_picks(covariance, columns),
        gain=picks.gains,
        explained=explained,
        error=np.sqrt((1 - r2) * real.moments.scatter / real.moments.count) if halves else None,
        most_testable_picks=most,
    )
    if isinstance(summary.criterion, Separation):
        explained[compared] = _until_overfit(figures.explained, summary.moments.count)
        return _with_groups(found, summary.criterion, summary, columns, compared)
    return found


def _until_overfit(explained: Array, n_rows: int) -> Array:
    """Return the shares, with NaN for those that are far below 0 for lack of rows.

    Separation does not pick for least squares, so a base panel on few cells gets there. From half
    of n rows, k weights add about k / (n − k) of the error to that from all rows.
    """
    counts = np.arange(1, len(explained) + 1)
    is_understated = (1 - explained) * counts > MOST_UNDERSTATED * (n_rows - counts)
    return np.where((explained < FAR_BELOW_ZERO) & is_understated, np.nan, explained)


def _with_groups(
    found: Explanation, objective: Separation, summary: Summary, picks: Array, compared: Array
) -> Explanation:
    """Return the explanation with the group that each pick marks, and what any raw counts add."""
    asked, covariance, shown = summary.eligibility, summary.covariance, objective.as_shown
    marks = np.full(len(picks), None, object)
    if objective.raw_counts is None:
        means = shown.groups.means[:, covariance.places(picks[compared])]
        marks[compared] = shown.names[means.argmax(axis=0)]
        return replace(found, marks=marks)
    markers = Markers.among(picks, objective.raw_counts)
    is_marker = markers.stands_out.any(axis=0)
    marks[np.isin(picks, markers.genes[is_marker])] = shown.names[markers.marked[is_marker]]
    levels, status = Levels.of(objective.raw_counts, len(found.status)), found.status.copy()
    is_open = status >= STATUSES.index("redundant")
    status[is_open & levels.too_low(asked)] = STATUSES.index("too_low")
    status[is_open & levels.too_high(asked)] = STATUSES.index("too_high")
    backups = backups_of(objective, asked, covariance, picks, compared)
    return replace(found, status=status, marks=marks, levels=levels, backups=backups)


def _closest_picks(covariance: Covariance, picks: Array) -> Array:
    """Return the pick with the largest |r| for each column that was compared with all of them."""
    closest, measured = np.full(len(covariance.diagonal), NO_PICK), covariance.is_candidate[picks]
    if measured.any():
        known = covariance.is_candidate | covariance.knows_all_about(picks[measured])
        rows = np.setdiff1d(np.flatnonzero(known & (covariance.diagonal > 0)), picks)
        closest[rows] = picks[measured][_nearest(covariance, rows, picks[measured])[0]]
    closest[picks] = picks
    return closest


def _nearest(covariance: Covariance, rows: Array, picks: Array) -> tuple[Array, Array]:
    """Return the place of the pick that each of some columns correlates with most, and that r."""
    inverse = reciprocal(np.sqrt(covariance.diagonal))
    products = covariance.block(rows, picks) * inverse[picks]
    places = np.abs(products).argmax(axis=1)
    return places, np.clip(products[np.arange(len(rows)), places] * inverse[rows], -1, 1)


def review(summary: Summary, picks: Array) -> dict[str, Any]:
    """Return the diagnostics that depend on the picks, as plain values of bounded size."""
    covariance = summary.covariance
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
        "stands_for": _stands_for(summary, measured[:most], picks),
    }


def rounded(values: Array) -> list[Any]:
    """Return the values with three decimals, which keep a result's file short."""
    return values.astype(np.float64).round(3).tolist()


def _stands_for(summary: Summary, compared: Array, picks: Array) -> dict[str, Any]:
    """Assign each other column to the compared pick that it correlates with most, if enough."""
    if not len(compared):
        return {"least_correlation": 1.0, "counts": [], "columns": [], "correlations": []}
    covariance, width = summary.covariance, len(summary.scores)
    least = max(LEAST_CORRELATION, _largest_by_chance(width * len(compared), summary.moments.count))
    nearest, closest = np.zeros(width, np.int64), np.zeros(width)
    rows = np.setdiff1d(covariance.candidates, picks)
    nearest[rows], closest[rows] = _nearest(covariance, rows, compared)
    if len(anchored := np.flatnonzero(np.isin(compared, covariance.anchors))):
        rows = np.setdiff1d(np.flatnonzero(~covariance.is_candidate), picks)
        places, closest[rows] = _nearest(covariance, rows, compared[anchored])
        nearest[rows] = anchored[places]
    members = np.flatnonzero(np.abs(closest) >= least)
    members = members[np.lexsort((-np.abs(closest[members]), nearest[members]))]
    counts = np.bincount(nearest[members], minlength=len(compared))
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
