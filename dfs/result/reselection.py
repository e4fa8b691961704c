"""Another selection from a result's summary, with no data."""

from __future__ import annotations

from dataclasses import replace
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.blocks.job import logged_job
from dfs.dataset.dataset import one_hot_groups
from dfs.errors import InputError, redacted
from dfs.parameters import listed, plain_parameters
from dfs.registry import selector_class
from dfs.result.groups import check_has_groups
from dfs.result.record import summary_of
from dfs.selection.base_panel import has_base
from dfs.selection.columns import ColumnFinder
from dfs.selection.eligibility import Eligibility
from dfs.selection.expression import EXPRESSION_LIMITS, NO_COUNTS_SAVED, with_expression_limits
from dfs.selection.greedy import Picks
from dfs.selection.scores import ByScore
from dfs.selection.separation import Separation
from dfs.selection.summary import Summary, among_candidates
from dfs.types import Array

if TYPE_CHECKING:
    from dfs.result.result import Result

LIMITS = ("n_features_to_select", "budget", "min_r2")


def reselected(result: Result, given: dict[str, Any]) -> tuple[Summary, Picks, dict[str, Any]]:
    """Return the summary, the picks and the result's other changes, for the `given` options."""
    started, earlier, record = perf_counter(), summary_of(result), result._record
    with logged_job() as log:
        asked, covariance = changed_eligibility(earlier, result, given), earlier.covariance
        objective, base = earlier.criterion, asked.keep[:0]
        if isinstance(objective, Separation):  # which needs no products of the columns of a base
            base = asked.keep[has_base(asked) | np.isin(asked.keep, result.selected)]
        elif asked.limits_expression:
            raise InputError(NO_COUNTS_SAVED)
        allowed = among_candidates(asked, covariance, result.feature_names, base)
        objective.check(allowed, covariance, result.feature_names)
        if (first := _still_first(result, earlier, asked, given)) is not None:
            allowed = replace(allowed, keep=first)
        picks = objective.select(allowed, earlier.by_score, covariance)
    steps = record.reselected or {"from": result.parameters, "with": []}
    changes = {
        "parameters": _parameters(result, given, earlier.eligibility, asked),
        "diagnostics": result.diagnostics | {"resumed": []},
        "stage_seconds": {"selection": perf_counter() - started},
        "_record": replace(
            record,
            warnings=list(dict.fromkeys([*record.warnings, *map(redacted, log.warnings)])),
            reselected=steps | {"with": [*steps["with"], plain_parameters(given)]},
        ),
    }
    return replace(earlier, eligibility=asked), picks, changes


def measured(result: Result, data: Any) -> Result:
    """Return the result with its groups measured on the data, which is X or a pair (X, y)."""
    check_has_groups(result)
    X, y = data if isinstance(data, tuple) else (data, column_name(result._record.labels))
    batch = column_name(result._record.batch)
    return selector_class("separation")._measured(result, X, y, batch)


def column_name(recorded: str | None) -> str | None:
    """Return a column's name, or None for an array, which is recorded as "<ndarray>"."""
    return None if recorded is None or recorded.startswith("<") else recorded


def changed_eligibility(summary: Summary, result: Result, given: dict[str, Any]) -> Eligibility:
    earlier, names = summary.eligibility, result.feature_names
    options: dict[str, Any] = {"keep": earlier.keep, "exclude": np.flatnonzero(earlier.excluded)}
    finder = ColumnFinder(names, result._record.ids)
    for new, inherited in (("keep", "exclude"), ("exclude", "keep")):
        named = finder.named(new, given.get(new), earlier.groups)
        options[inherited] = options[inherited][~np.isin(options[inherited], named)]
    options |= {"column_groups": earlier.groups, "costs": earlier.costs}
    options = {name: given.get(name, value) for name, value in options.items()}
    options["one_hot"] = one_hot_groups(result._record.expanded)
    asked = Eligibility.of(names, result._record.set_aside, ids=result._record.ids, **options)
    asked = replace(without_unread(asked, summary, names), data_tiers=earlier.data_tiers)
    bounds = (given.get(name, getattr(earlier, name)) for name in EXPRESSION_LIMITS)
    asked = with_expression_limits(asked, *bounds)
    count, budget, min_r2 = (given.get(name) for name in LIMITS)
    if count is None and budget is None and min_r2 is None:
        budget, min_r2 = given.get("budget", earlier.budget), given.get("min_r2", earlier.min_r2)
        count = earlier.count
        if budget is None and min_r2 is None:
            count = earlier.n_picks(result.selected)
        count = count and min(count, asked.n_picks(~asked.barred))
    return asked.limited(count, budget, min_r2)


def without_unread(asked: Eligibility, summary: Summary, names: Array) -> Eligibility:
    """Return the constraints with the columns barred that the fit excluded, and never read."""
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
    result: Result, summary: Summary, asked: Eligibility, given: dict[str, Any]
) -> Array | None:
    """Return the earlier picks that the greedy order would begin with again.

    On wide data, an objective by score compared more columns than the summary holds. So the order
    of its fit is better than any that the summary can give.
    """
    earlier, count = summary.eligibility, asked.exact_count
    if summary.covariance.is_complete or not isinstance(summary.criterion, ByScore):
        return None
    lifts_a_bar = (earlier.barred & ~asked.barred).any()
    if given.keys() - {"n_features_to_select", "exclude"} or lifts_a_bar:
        return None
    if not (count and earlier.exact_count) or result._record.kept_picks:
        return None
    allowed = ~asked.with_groups(asked.barred | ~summary.covariance.is_candidate)
    first = result.selected[np.logical_and.accumulate(allowed[result.selected])]
    return asked.first_picks(first, count) if len(first) >= len(asked.keep) else None


def _parameters(
    result: Result, given: dict[str, Any], earlier: Eligibility, asked: Eligibility
) -> dict[str, Any]:
    limits = {"budget": asked.budget, "min_r2": asked.min_r2}
    if asked.min_r2 is None and "min_r2" not in result.parameters:
        del limits["min_r2"]
    parameters = result.parameters | plain_parameters(given) | limits
    if "exclude" in given or (earlier.excluded != asked.excluded).any():  # the fit's stay out
        parameters["exclude"] = result.feature_names[asked.excluded].tolist()
    if "keep" not in given and len(asked.keep) < len(earlier.keep):
        parameters["keep"] = result.feature_names[asked.keep].tolist()
    return parameters | {LIMITS[0]: asked.count} if asked.count or earlier.count else parameters
