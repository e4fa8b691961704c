"""The selector behind a saved result."""

import re
from collections.abc import Iterable
from typing import Any

from dfs.errors import InputError
from dfs.estimators.base import Selector
from dfs.registry import SELECTORS, parameters_of, selector_class
from dfs.result.record import summary_of
from dfs.result.result import Result
from dfs.result.views import joins_columns

ONLY_NAMED = re.compile(r"<\w+>")
"""How a result records a parameter that JSON cannot hold, such as a model."""


def selector_of(result: Result) -> Selector:
    """Return the selector that made the result, fitted as far as new rows need it."""
    summary, names = summary_of(result), result.feature_names
    if result.method not in SELECTORS:
        raise InputError(f"The result was made by {result.method}, which is no method of dfs.")
    kind, asked = selector_class(result.method), summary.eligibility
    known = parameters_of(result.method)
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
