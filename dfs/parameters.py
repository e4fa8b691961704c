"""Checks of single parameters, with errors that say what each takes; and parameters as JSON."""

import math
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

from dfs.errors import InputError


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, at least {least}; got {value!r}.")


def check_number(name: str, value: Any, interval: str) -> None:
    """Require a finite number in an interval that is written like "(0, 1]" or "[0, inf)"."""
    low, high = map(float, interval[1:-1].split(","))
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    above = number >= low if interval[0] == "[" else number > low
    below = number <= high if interval[-1] == "]" else number < high
    if not (above and below):
        raise InputError(f"{name} must be a number in {interval}; got {value!r}.")


def listed(items: Collection[Any], most: int = 10, total: int = 0) -> str:
    """Return the first few items, for a message. They may be only the first of a `total`."""
    shown = ", ".join(str(item) for item, _ in zip(items, range(most), strict=False))
    more = max(len(items), total) - most
    return f"{shown} and {more} more" if more > 0 else shown


def plain(value: Any) -> Any:
    """Return a parameter as JSON can hold it. A graph or a generator is only named."""
    import numpy as np  # `dfs --help` does without it

    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple | set | range):
        return [plain(item) for item in value]
    if getattr(value, "ndim", 0) == 1:
        return [plain(item) for item in np.asarray(value)]
    return f"<{type(value).__name__}>"


def plain_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: {str(key): plain(item) for key, item in value.items()}
        if name in ("column_groups", "costs") and hasattr(value, "items")
        else plain(value)
        for name, value in parameters.items()
    }
