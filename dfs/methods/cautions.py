"""The cases in which BSFS runs, but is a poor fit."""

import warnings

import numpy as np

from dfs.errors import SelectionWarning
from dfs.moments.scaled import Scaled

MOST_COLUMNS_A_ROW = 10


def caution_on_data(data: Scaled) -> None:
    """For a graph that is built from this data."""
    n, d = data.n_rows, int(data.survey.active.sum())
    if d > MOST_COLUMNS_A_ROW * n:
        _warn(
            f"BSFS has only {n} rows for {d} columns, so the graph between rows is unreliable. "
            "Check how stable the selection is, or compare it with the Markov method's."
        )
    if _share_of_flags(data) > 0.5:
        _warn(
            "The columns are mostly one-hot or other 0/1 flags. Many rows are then equally far "
            "apart, so the graph of BSFS is arbitrary. Try the Markov method with "
            "similarity='jaccard' or 'mutual_info'."
        )


def caution_on_count(data: Scaled, n_picks: int, n_components: int) -> None:
    if n_picks < min(n_components, data.survey.active.sum()):
        _warn(
            f"BSFS selects {n_picks} columns for an embedding of {n_components} dimensions, which "
            "so few cannot span: some groups may merge. Select more, or expect fewer clusters."
        )


def _share_of_flags(data: Scaled) -> float:
    """Of Z's variance, so that the words that occur once in a corpus count for little."""
    tally = data.survey.tally
    moments, lengths = tally.moments, data.squared_lengths
    # The variance reaches this bound only if every value is the lowest or the highest.
    bound = moments.count * (moments.mean - moments.low) * (moments.high - moments.mean)
    flags = (tally.low == 0) & (tally.high == 1) & np.isclose(moments.scatter, bound, 1e-4, 0)
    return float(lengths[flags].sum() / (lengths.sum() or 1))


def _warn(message: str) -> None:
    warnings.warn(message, SelectionWarning, stacklevel=3)
