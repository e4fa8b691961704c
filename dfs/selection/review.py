"""A second look at the picks: what each stands for, how alike they are, which hardly vary."""

import math
from typing import Any

import numpy as np

from dfs.graph.profile import histogram
from dfs.kernels.block import as_dense, take_columns
from dfs.kernels.draws import sample_rows
from dfs.moments.likeness import likeness
from dfs.moments.scaled import Scaled
from dfs.records import Array

COMPARED = 40
SAMPLED_COLUMNS = 256
LISTED_FOR_A_PICK = 10
LEAST_CORRELATION = 0.5
FEW_DENSE_SHARE = 0.02
FEW_SPARSE_ROWS = 5


def review(data: Scaled, scores: Array, picks: Array, seed: int) -> dict[str, Any]:
    """Plain values, of a size that is bounded whatever the shape of X."""
    active = np.flatnonzero(data.survey.active)
    first = picks[:COMPARED]
    top = active[np.argsort(-scores[active], kind="stable")[: len(first)]]
    sampled = active[sample_rows(len(active), SAMPLED_COLUMNS, seed)]
    others = np.unique(np.concatenate([first, top, sampled]))
    found = likeness(data, picks, others)

    def among(columns: Array) -> Array:
        places = np.searchsorted(others, columns)
        return found.among_others[np.ix_(places, places)]

    pairs = np.abs(among(sampled)[~np.tri(len(sampled), dtype=bool)])
    return {
        "nearly_constant_picks": _nearly_constant(data, picks).tolist(),
        "correlation_histogram": histogram(pairs).tolist(),
        "redundancy": {
            "among_picks": rounded(among(first)),
            "top_scored": top.tolist(),
            "among_top_scored": rounded(among(top)),
        },
        "stands_for": _stands_for(found.with_picks, picks, data.n_rows),
    }


def rounded(values: Array) -> list[Any]:
    """Three decimals, which keep a result's file short."""
    return values.astype(np.float64).round(3).tolist()


def _stands_for(correlations: Array, picks: Array, n_rows: int) -> dict[str, Any]:
    """A column that was not picked goes to the pick that it is most like, if it is like any."""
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


def _nearly_constant(data: Scaled, picks: Array) -> Array:
    """Those in which only a few rows differ from the rest, or all differ only by rounding."""
    picks, tally = picks[data.survey.active[picks]], data.survey.tally
    span = np.subtract(tally.moments.high, tally.moments.low, dtype=np.float64)[picks]
    few = FEW_DENSE_SHARE * data.n_rows
    if data.survey.matrix.is_sparse:  # where most columns are zero in most rows
        few = min(few, FEW_SPARSE_ROWS)
    # scatter / span² counts the ones of a rare flag. A long tail makes it small as well, so the
    # rows that the first pass kept must agree.
    suspects = picks[tally.moments.scatter[picks] < few * span**2]
    values = as_dense(take_columns(tally.specimens.rows, suspects))
    flags = suspects[(values == np.median(values, axis=0)).mean(axis=0) >= 0.9]
    return np.union1d(flags, picks[span <= data.tolerance * np.abs(tally.moments.mean[picks])])
