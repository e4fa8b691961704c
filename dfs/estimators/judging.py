"""The verdict on a separation's groups: after a fit, after more rows, or again on given data."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from dfs.kernels.counts import holds_counts
from dfs.kernels.sample import GroupSample
from dfs.methods.base import FitContext
from dfs.preprocessing.data import PreparedData
from dfs.result.record import explanation_of, summary_of
from dfs.result.result import Result
from dfs.selection.explanation import are_compared
from dfs.selection.greedy import Picks
from dfs.selection.separation import Separation
from dfs.selection.verdict import FEWEST_ROWS, Trial, picks_without
from dfs.types import Array


def judged(
    result: Result,
    data: PreparedData,
    context: FitContext,
    sample: GroupSample,
    *,
    earlier: Result | None = None,
    is_own: bool = True,
) -> Result:
    """Return the result with a verdict, if the sample allows one.

    The sample `is_own` if its rows are in the summary. After an `earlier` result, they are new.
    """
    summary, objective = summary_of(result), _objective(result)
    shown, candidates = objective.as_shown, summary.covariance.candidates
    names, sizes = shown.names, shown.groups.sizes
    joined = np.arange(len(names)) if objective.joined is None else objective.joined
    is_category = np.zeros(len(result.feature_names), bool)
    if categories := result._record.categories:
        is_category = np.isin(result.feature_names, categories)
    of_counts = bool(result._record.normalize) or (
        sparse.issparse(sample.raw) and holds_counts(sample.raw)
    )
    labels = names if context.target is None else context.target.in_own_type(names)
    trial = Trial(sample, candidates, labels, is_category, of_counts, summary.seed, joined)
    has_all = (
        np.bincount(joined[sample.groups], minlength=len(names)) >= np.minimum(sizes, FEWEST_ROWS)
    ).all()
    picks = Picks(result.selected, explanation_of(result).gain)
    read = result.selected[are_compared(summary, picks)]
    if earlier and (verdict := earlier._verdict):
        is_same = set(earlier.selected) == set(result.selected)
        if is_same and (len(verdict.labels) == len(names) or not has_all):
            places = np.searchsorted(names, _objective(earlier).as_shown.names)
            rows = trial.of_picks(sample, verdict.picks)
            return replace(result, _verdict=verdict.with_rows(rows, places, labels))
    if (earlier and not has_all) or not len(read):
        return result
    shifts = None if data.centring is None else data.centring.shifts[:, candidates]
    by_labels = _chosen_by_labels(data, candidates) & (context.target is not None)
    again = partial(picks_without, summary, shifts, by_labels) if is_own else None
    return replace(result, _verdict=trial.verdict(read, trial.folds(len(result.selected)), again))


def _chosen_by_labels(data: PreparedData, candidates: Array) -> Array:
    """Return the mask of the candidates that are not among the most variable columns anyway."""
    if len(candidates) == data.n_features:
        return np.zeros(len(candidates), bool)
    usual = data.stats.moments.scatter if data.deviance is None else data.deviance
    return ~np.isin(candidates, np.argsort(-usual, kind="stable")[: len(candidates) // 2])


def _objective(result: Result) -> Separation:
    objective = summary_of(result).criterion
    assert isinstance(objective, Separation)
    return objective
