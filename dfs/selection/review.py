"""The diagnostics that follow from a summary and some picks, as plain values of bounded size."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dfs.kernels.block import reciprocal, sample_rows
from dfs.selection.summary import MOST_ANCHORS, Summary, anchor_count
from dfs.types import Array

COMPARED = 40
SAMPLED_COLUMNS = 256
HISTOGRAM_BINS = 50

MOST_COMPARED_PICKS = 2000
LISTED_FOR_A_PICK = 10
LEAST_CORRELATION = 0.5


def review(summary: Summary, picks: Array) -> dict[str, Any]:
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


def histogram(similarities: Array) -> Array:
    """Counts in equal bins from 0 to 1. The last also has whatever is larger."""
    bins = (np.minimum(similarities, 1) * HISTOGRAM_BINS).astype(np.uint8)
    return np.bincount(np.minimum(bins, HISTOGRAM_BINS - 1), minlength=HISTOGRAM_BINS)


def rounded(values: Array) -> list[Any]:
    """Three decimals, which keep a result's file short."""
    return values.astype(np.float64).round(3).tolist()


def _stands_for(correlations: Array, picks: Array, n_rows: int) -> dict[str, Any]:
    """A column that was not picked goes to the pick that it is most like, if it is like any."""
    if not correlations.size:
        return {"least_correlation": 1.0, "counts": [], "columns": [], "correlations": []}
    least = max(LEAST_CORRELATION, _reached_by_chance(correlations.size, n_rows))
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


def _reached_by_chance(n_pairs: int, n_rows: int) -> float:
    """About the largest |r| in so many pairs of unrelated columns, by Fisher's z."""
    return math.tanh(math.sqrt(2 * math.log(n_pairs) / max(n_rows - 3, 1)))
