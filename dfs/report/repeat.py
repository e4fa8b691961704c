"""The command, and the Python, that repeat a run."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from inspect import signature
from keyword import iskeyword
from typing import Any

from dfs.registry import SELECTORS, selector_class
from dfs.result.result import Result
from dfs.selection.columns import resolve_columns

COLUMN_LISTS = ("keep", "exclude")
LONGEST_LIST = 200


def command(result: Result) -> str | None:
    """For a POSIX shell. There is none if the input was no file, or a parameter fits no flag."""
    paths, parameters = _paths(result), _chosen_parameters(result)
    columns = _target(result)
    target = [columns.pop("y")] if "y" in columns else []
    parameters |= columns
    flat = target + [value for name, value in parameters.items() if name not in COLUMN_LISTS]
    if paths is None or result.method not in SELECTORS:
        return None
    if any(isinstance(value, list | dict) or not _is_literal(value) for value in flat):
        return None
    reading = _reading(result)
    # The command takes the first of its --labels for y.
    where = _where(result)
    aside = [name for name in reading.get("labels", []) if name not in (*where, *columns.values())]
    reading["labels"] = list(dict.fromkeys(target + aside))
    reading["where"] = [
        f"{name}={'' if value is None else value}" for name in where for value in where[name]
    ]
    count = parameters.pop("n_features_to_select", None)
    words = ["dfs", "select", *paths, "--method", result.method]
    words += [] if count is None else ["-k", str(count)]
    for name, value in (reading | parameters).items():
        words += _flags(name.replace("_", "-"), value)
    return shlex.join(words)


def python(result: Result) -> str:
    """`...` stands for whatever a result does not hold: an array, a graph or a model."""
    paths, selector = _paths(result), _selector_class(result)
    data = "...  # the same data"
    if paths is not None:
        place = paths[0] if len(paths) == 1 else paths
        data = f"dfs.open_dataset({', '.join([repr(place), *_keywords(_reading(result))])})"
        data += _where_call(_where(result))
    name = "..." if selector is None else f"dfs.{selector.__name__}"
    call = f"{name}({', '.join(_keywords(_chosen_parameters(result)))})"
    given = ", ".join(["data", *_keywords(_target(result))])
    return f"import dfs\n\ndata = {data}\nselector = {call}.fit({given})"


def _paths(result: Result) -> list[str] | None:
    found = result.diagnostics.get("input")
    if not found or "view" in found["reading"]:  # no option takes a view's rows
        return None
    return found["paths"] if len(found["paths"]) == found["files"] else None


def _reading(result: Result) -> dict[str, Any]:
    reading = result.diagnostics["input"]["reading"]
    return {
        name: value
        for name, value in reading.items()
        if name not in ("where", "rows") and (name, value) != ("key", "")
    }


def _where(result: Result) -> dict[str, list[Any]]:
    return dict(result.diagnostics["input"]["reading"].get("where", ()))


def _where_call(conditions: dict[str, list[Any]]) -> str:
    if not conditions:
        return ""
    if all(name.isidentifier() and not iskeyword(name) for name in conditions):
        return f".where({', '.join(f'{name}={values!r}' for name, values in conditions.items())})"
    return f".where(**{conditions!r})"


def _target(result: Result) -> dict[str, Any]:
    """The arguments of `fit` besides X."""
    found = result.diagnostics
    return {name: found[key] for name, key in (("y", "labels"), ("batch", "batch")) if key in found}


def _selector_class(result: Result) -> Any:
    """None for a user's own selector."""
    return selector_class(result.method) if result.method in SELECTORS else None


def _chosen_parameters(result: Result) -> dict[str, Any]:
    """Those that differ from the defaults, with columns given by name."""
    selector = _selector_class(result)
    known = {} if selector is None else signature(selector).parameters
    chosen = {
        name: value
        for name, value in result.parameters.items()
        if name not in known or value != known[name].default
    }
    for name in chosen.keys() & COLUMN_LISTS:
        columns = resolve_columns(name, chosen[name], result.feature_names)
        chosen[name] = result.feature_names[columns].tolist()
    return chosen


def _flags(flag: str, value: Any) -> Iterator[str]:
    if flag == "header":
        yield "--header" if value else "--no-header"
        return
    for item in value if isinstance(value, list) else [value]:
        text = str(item).lower() if isinstance(item, bool) else str(item)
        yield from [f"--{flag}={text}"] if text.startswith("-") else [f"--{flag}", text]


def _keywords(values: dict[str, Any]) -> list[str]:
    return [
        f"{name}={value!r}"
        if value is None or name in COLUMN_LISTS or _is_literal(value)
        else f"{name}=..."
        for name, value in values.items()
    ]


def _is_literal(value: Any) -> bool:
    """A result only names an object, as "<Graph>"."""
    if isinstance(value, list):
        return len(value) <= LONGEST_LIST and all(map(_is_literal, value))
    if isinstance(value, str):
        return not (value.startswith("<") and value.endswith(">") and value[1:-1].isidentifier())
    return value is not None
