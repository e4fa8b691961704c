"""Another selection from a result's summary, with no data."""

from __future__ import annotations

from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from dfs.dataset.dataset import one_hot_groups
from dfs.errors import InputError, collecting_warnings, redacted
from dfs.parameters import listed, plain_parameters
from dfs.result.record import Record, summary_of
from dfs.selection.eligibility import Eligibility
from dfs.selection.review import review
from dfs.selection.summary import Summary, ranked
from dfs.types import Array

LIMITS = ("n_features_to_select", "budget", "min_r2")


def reselected(result: Record, given: dict[str, Any]) -> dict[str, Any]:
    """The fields of the result that change, for the options that were `given`."""
    started, earlier, names = perf_counter(), summary_of(result), result.feature_names
    with collecting_warnings() as heard:
        summary = replace(earlier, eligibility=changed_eligibility(earlier, result, given))
        picks = summary.select(names, _still_first(result, earlier, summary.eligibility, given))
    order = ranked(picks.columns, summary.by_score, summary.eligibility)
    warnings = dict.fromkeys([*result.diagnostics.get("warnings", ()), *map(redacted, heard)])
    diagnostics = review(summary, picks.columns) | {"warnings": list(warnings), "resumed": []}
    steps = result.diagnostics.get("reselected", {"from": result.parameters, "with": []})
    diagnostics["reselected"] = steps | {"with": [*steps["with"], plain_parameters(given)]}
    return {
        "selected": picks.columns,
        "ranking": np.argsort(order) + 1,
        "parameters": _parameters(result, given, summary.eligibility),
        "diagnostics": result.diagnostics | diagnostics,
        "_explanation": summary.explanation(picks),
        "_summary": summary,
        "stage_seconds": {"selection": perf_counter() - started},
    }


def changed_eligibility(summary: Summary, result: Record, given: dict[str, Any]) -> Eligibility:
    earlier, names = summary.eligibility, result.feature_names
    inherited = {
        "keep": earlier.keep,
        "exclude": earlier.excluded,
        "column_groups": earlier.groups,
        "costs": earlier.costs,
    }
    options = {name: given.get(name, value) for name, value in inherited.items()}
    options["one_hot"] = one_hot_groups(result.diagnostics.get("expanded", {}))
    asked = Eligibility.of(names, result.diagnostics.get("set_aside", ()), **options)
    asked = replace(without_unread(asked, summary, names), data_tiers=earlier.data_tiers)
    count, budget, min_r2 = (given.get(name) for name in LIMITS)
    if count is None and budget is None and min_r2 is None:
        budget, min_r2 = given.get("budget", earlier.budget), given.get("min_r2", earlier.min_r2)
        count = min(earlier.n_picks(result.selected), asked.n_picks(~asked.barred))
    return asked.limited(count, budget, min_r2)


def without_unread(asked: Eligibility, summary: Summary, names: Array) -> Eligibility:
    """The columns that the fit excluded stay out, whatever is asked now."""
    asked = replace(asked, excluded=asked.excluded | summary.excluded)
    if len(gone := asked.keep[asked.barred[asked.keep]]):
        raise InputError(
            f"keep has columns that the fit excluded, and so never read: {listed(names[gone])}. "
            "Fit again to bring them back."
        )
    if asked.barred.all():
        raise InputError(f"exclude leaves none of the {len(names)} columns.")
    return asked


def _still_first(
    result: Record, summary: Summary, asked: Eligibility, given: dict[str, Any]
) -> Array | None:
    """The earlier picks that the greedy order would begin with again."""
    earlier = summary.eligibility
    lifts_a_bar = (earlier.barred & ~asked.barred).any()
    if given.keys() - {"n_features_to_select", "exclude"} or lifts_a_bar or not earlier.count:
        return None
    allowed = ~asked.with_groups(asked.barred | ~summary.covariance.is_candidate)
    first = result.selected[np.logical_and.accumulate(allowed[result.selected])]
    return first if len(first) >= len(asked.keep) else None


def _parameters(result: Record, given: dict[str, Any], asked: Eligibility) -> dict[str, Any]:
    limits = {"budget": asked.budget, "min_r2": asked.min_r2}
    if asked.min_r2 is None and "min_r2" not in result.parameters:
        del limits["min_r2"]
    parameters = result.parameters | plain_parameters(given) | limits
    if "exclude" in given:  # those of the fit stay out
        parameters["exclude"] = result.feature_names[asked.excluded].tolist()
    return parameters if asked.count is None else parameters | {LIMITS[0]: asked.count}
