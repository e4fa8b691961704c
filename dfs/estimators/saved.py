"""The selector behind a saved result, and whether its picks still hold on new rows."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np

from dfs.errors import InputError, warn
from dfs.estimators.base import Selector
from dfs.parameters import listed
from dfs.registry import SELECTORS, selector_class
from dfs.result.record import explanation_of, summary_of
from dfs.result.result import Result
from dfs.result.views import joins_columns
from dfs.types import Array

ONLY_NAMED = re.compile(r"<\w+>")
"""How a result records a parameter that JSON cannot hold, such as a model."""
LEAST_ROWS, ROWS_A_PICK = 100, 5
LEAST_DROP = 0.05


def selector_of(result: Result) -> Selector:
    """Return the selector that made the result, fitted as far as new rows need it."""
    summary, names = summary_of(result), result.feature_names
    if result.method not in SELECTORS:
        raise InputError(f"The result was made by {result.method}, which is no method of dfs.")
    kind, asked = selector_class(result.method), summary.eligibility
    known = signature(kind).parameters
    parameters = {name: value for name, value in result.parameters.items() if name in known}
    parameters["random_state"] = summary.seed
    if "graph" in known and not joins_columns(result):  # it joined the earlier rows
        parameters["graph"] = None
    if asked.count is None:  # releases 1 and 2 recorded a count that they ignored
        parameters["n_features_to_select"] = kind.n_features_to_select
    if asked.min_r2 is not None and "min_r2" not in known:
        parameters["n_features_to_select"] = asked.n_picks(result.selected)
    if isinstance(costs := parameters["costs"], dict):
        parameters["costs"] = costs_as_given(costs, [*names, *asked.group_names])
    for name, value in parameters.items():
        if isinstance(value, str) and ONLY_NAMED.fullmatch(value):
            raise InputError(
                f"A saved result does not hold its {name}, which was a {value[1:-1]}. "
                "Work with the selector itself, in Python."
            )
    selector = kind(**parameters)
    selector.result_, selector.n_features_in_ = result, len(names)
    return selector


def costs_as_given(costs: dict[str, Any], names: Iterable[str]) -> dict[Any, Any]:
    """Restore the column numbers that JSON made text. `names` are the columns' and groups'."""
    texts = set(names)
    return {
        int(key) if key.isdecimal() and key not in texts else key: cost
        for key, cost in costs.items()
    }


@dataclass(frozen=True, eq=False)
class Drift:
    """What a selection achieves on new rows, and what a fresh selection on them does."""

    measure: str
    achieved: float
    fresh: float
    worse: list[tuple[str, float, float]]
    """The columns or pairs that lost most: each one's name, what was expected, and what it has."""
    n_rows: int


def drift(result: Result, X: Any, y: Any = None, batch: Any = None) -> Drift:
    """Compare the picks with fresh ones by quality. Names would differ among near-copies."""
    fresh = selector_of(result)._fit(X, y, batch, like=result).result_
    summary = summary_of(fresh)
    if fresh.n_samples < max(LEAST_ROWS, ROWS_A_PICK * len(result.selected)):
        warn(
            f"{fresh.n_samples:,} rows are few for {len(result.selected):,} picks, so both figures "
            "are too high, and the check can err either way."
        )
    was, now = (it.covariance.diagonal > 0 for it in (summary_of(result), summary))
    if len(stuck := result.selected[(was & ~now)[result.selected]]):
        warn(f"These picks do not vary in the new rows: {listed(result.feature_names[stuck])}.")
    old, new = (
        summary.criterion.quality(summary.covariance, it.selected) for it in (result, fresh)
    )
    # Groups of rows may be found anew, so a pair has no earlier figure to go by.
    by_column = old.names is None
    # A constant was rebuilt exactly, by its mean.
    expected = np.where(was, explanation_of(result).r2, 1) if by_column else new.parts
    names = result.feature_names if by_column else old.names
    chance = 2 / math.sqrt(fresh.n_samples) * by_column
    worse = _worse(names, expected, old.parts, LEAST_DROP + chance)
    return Drift(old.measure, old.overall, new.overall, worse, fresh.n_samples)


def _worse(names: Any, expected: Array, found: Array, by: float) -> list[tuple[str, float, float]]:
    places = np.flatnonzero(expected - found > by)
    places = places[np.argsort((found - expected)[places], kind="stable")]
    return [(str(names[at]), float(expected[at]), float(found[at])) for at in places]
