"""The commands, and the Python, that repeat a run: its fit, any updates, and any reselections."""

import csv
import shlex
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from io import StringIO
from itertools import accumulate, groupby, pairwise
from keyword import iskeyword
from typing import Any

from dfs.estimators.saved import ONLY_NAMED, costs_as_given
from dfs.registry import SELECTORS, parameters_of, selector_class
from dfs.result.groups import has_groups
from dfs.result.record import summary_of
from dfs.result.result import Result
from dfs.selection.columns import resolve_columns
from dfs.types import Array

COLUMN_LISTS = ("keep", "exclude")
TABLES = ("column_groups", "costs")
LONGEST_LIST = 200


def command(result: Result) -> str | None:
    """Return commands for Bash or Zsh, or None if the input was no file or a flag is lacking."""
    parts, parameters, steps = _paths(result), _chosen_parameters(result), _reselections(result)
    target = _target(result)
    if parts is None or result.method not in SELECTORS:
        return None
    if not all(_fits_a_flag(*item) for it in (parameters, target, *steps) for item in it.items()):
        return None
    reading, where = _reading(result), _where(result)
    aside = [name for name in reading.get("labels", []) if name not in (*where, *target.values())]
    # The command takes the first of its --labels for y.
    if "y" not in target and has_groups(result):
        if reading.get("format") in ("csv", "parquet"):  # elsewhere, labels are never features
            parameters["exclude"] = [*parameters.get("exclude", ()), *aside]
        aside = []
    reading["labels"] = [target.pop("y"), *aside] if "y" in target else aside
    rows = [f"{name}={'' if it is None else it}" for name in where for it in where[name]]
    options = {"method": result.method} | parameters | reading | {"where": rows} | target
    lines = [_line(["select", *parts[0]], options, result)]
    kept = result._record.kept_picks
    turns = [-1] * (len(parts) - 1 - len(kept)) + kept
    later = [
        (turn, "update", paths, {"where": rows, "reselect": turn < 0})
        for turn, paths in zip(turns, parts[1:], strict=True)
    ]
    for turn, step in enumerate(steps):
        emptied = {name: [""] for name in COLUMN_LISTS if step.get(name) == []}
        later.append((turn, "reselect", [], step | emptied))
    for _, verb, paths, given in sorted(later, key=lambda it: it[0]):
        lines.append(_line([verb, f"run{len(lines)}", *paths], given, result))
    saved = (f"{line} --out run{number}" for number, line in enumerate(lines[:-1], 1))
    return "\n".join([*saved, lines[-1]])


def python(result: Result) -> str:
    """Return the Python. `...` stands for what a result does not hold, such as an array."""
    parts = _paths(result)
    data = ["...  # the same data"] if parts is None else [_opened(it, result) for it in parts]
    name = f"dfs.{selector_class(result.method).__name__}" if result.method in SELECTORS else "..."
    call = f"{name}({', '.join(_keywords(_chosen_parameters(result)))})"
    given = ", ".join(["data", *_keywords(_target(result))])
    lines = ["import dfs\n", f"data = {data[0]}", f"selector = {call}.fit({given})"]
    for more in data[1:]:
        lines += [f"data = {more}", f"selector.partial_fit({given})"]
    steps = _reselections(result)
    if len(steps) in result._record.kept_picks:  # which `partial_fit` does not do
        count = summary_of(result).eligibility.n_picks(result.selected)
        steps.append({"n_features_to_select": count, "keep": result.names})
    if calls := [f".reselect({', '.join(_keywords(step))})" for step in steps]:
        lines.append(f"result = selector.result_{''.join(calls)}")
    return "\n".join(lines)


def _opened(paths: list[str], result: Result) -> str:
    arguments = [repr(paths[0] if len(paths) == 1 else paths), *_keywords(_reading(result))]
    call, where = f"dfs.open_dataset({', '.join(arguments)})", _where(result)
    if not all(name.isidentifier() and not iskeyword(name) for name in where):
        return f"{call}.where(**{where!r})"
    conditions = ", ".join(f"{name}={values!r}" for name, values in where.items())
    return f"{call}.where({conditions})" if where else call


def _paths(result: Result) -> list[list[str]] | None:
    """Return the paths of the fit, and then those of each update."""
    found, added = result._record.input, result._record.added_files
    if not found or "view" in found.reading:  # no option takes a view's rows
        return None
    ends = accumulate([0, found.files - sum(added), *added])
    parts = [found.paths[start:stop] for start, stop in pairwise(ends)]
    return parts if len(found.paths) == found.files else None


def _reading(result: Result) -> dict[str, Any]:
    return {
        name: value
        for name, value in result._record.reading.items()
        if name not in ("where", "rows") and (name, value) != ("key", "")
    }


def _where(result: Result) -> dict[str, list[Any]]:
    return dict(result._record.reading.get("where", ()))


def _target(result: Result) -> dict[str, Any]:
    """Return the arguments of `fit` other than X."""
    given = {"y": result._record.labels, "batch": result._record.batch}
    return {name: value for name, value in given.items() if value is not None}


def _chosen_parameters(result: Result) -> dict[str, Any]:
    """Return the fit's parameters that differ from the defaults."""
    known = parameters_of(result.method) if result.method in SELECTORS else {}
    fitted = result._record.reselected.get("from", result.parameters)
    if "nan_policy" in fitted:  # an update may have changed it
        fitted = fitted | {"nan_policy": result.parameters["nan_policy"]}
    chosen = {
        name: value
        for name, value in fitted.items()
        if name not in known or value != known[name].default
    }
    return _by_name(chosen, result)


def _reselections(result: Result) -> list[dict[str, Any]]:
    steps = result._record.reselected.get("with", [])
    return [_by_name(step, result) for step in steps]


def _by_name(options: dict[str, Any], result: Result) -> dict[str, Any]:
    """Replace numbers and masks with names. Patterns stay as they were typed."""
    names, named = result.feature_names, dict(options)
    for option in options.keys() & COLUMN_LISTS:
        named[option] = _named(options[option], names)
    if isinstance(groups := options.get("column_groups"), dict):
        named["column_groups"] = {name: _named(it, names) for name, it in groups.items()}
    if isinstance(costs := options.get("costs"), list):
        named["costs"] = dict(zip(names, costs, strict=True))
    elif isinstance(costs, dict):
        given = costs_as_given(costs, [*names, *(result.parameters.get("column_groups") or ())])
        named["costs"] = {_named(key, names)[0]: cost for key, cost in given.items()}
    return named


def _named(columns: Any, names: Array) -> list[str]:
    items = columns if isinstance(columns, list) else [] if columns is None else [columns]
    if all(isinstance(item, bool) for item in items):
        return names[resolve_columns("A mask", items, names)].tolist()
    return [item if isinstance(item, str) else str(names[item]) for item in items]


def _fits_a_flag(name: str, value: Any) -> bool:
    if name in TABLES:
        return isinstance(value, dict) and bool(value)
    is_single = not isinstance(value, list | dict)
    return name in (*COLUMN_LISTS, "normalize") or (is_single and _is_literal(value))


def _line(words: Sequence[str], options: dict[str, Any], result: Result) -> str:
    flags = (_flags(name, value, result.feature_names) for name, value in options.items())
    return " ".join([shlex.join(["dfs", *words]), *(word for some in flags for word in some)])


def _flags(name: str, value: Any, names: Array) -> Iterator[str]:
    """Yield an option's flags, quoted for the shell."""
    flag = "-k" if name == "n_features_to_select" else f"--{name.replace('_', '-')}"
    if name == "header":
        yield "--header" if value else "--no-header"
    elif name == "reselect":
        yield from [flag] * value
    elif name in TABLES:  # a pipe in place of a file, so that no file is written over
        printing = shlex.join(["printf", r"%s\n", *_csv_lines(value)])
        yield f"{flag} <({printing})"
    else:
        items = value if isinstance(value, list) else [value]
        for item in _joined(items, names) if name in COLUMN_LISTS else items:
            text = str(item).lower() if item is None or isinstance(item, bool) else str(item)
            yield shlex.join([f"{flag}={text}"] if text.startswith("-") else [flag, text])


def _joined(given: list[str], names: Array) -> Iterator[str]:
    """Join a long list with commas, since thousands of flags are slow to parse. Its order stays."""
    known, items = set(names), []
    for item in given:  # a pattern with a comma is spelt out, since the command would split it
        is_whole = "," not in item or item in known
        items += [item] if is_whole else [name for name in names if fnmatchcase(name, item)]
    size = LONGEST_LIST if len(items) > LONGEST_LIST else 1
    for has_comma, some in groupby(items, lambda item: "," in item):
        run, step = list(some), 1 if has_comma else size
        yield from (",".join(run[start : start + step]) for start in range(0, len(run), step))


def _csv_lines(table: dict[str, Any]) -> Iterator[str]:
    for key, values in table.items():
        for value in values if isinstance(values, list) else [values]:
            line = StringIO()
            csv.writer(line, quoting=csv.QUOTE_NONNUMERIC, lineterminator="").writerow([key, value])
            yield line.getvalue()


def _keywords(values: dict[str, Any]) -> list[str]:
    return [
        f"{name}={value!r}"
        if value is None or name in COLUMN_LISTS or _is_literal(value)
        else f"{name}=..."
        for name, value in values.items()
    ]


def _is_literal(value: Any) -> bool:
    """Return whether a value can be typed. A result only names an object, as "<Graph>"."""
    if isinstance(value, list):
        return len(value) <= LONGEST_LIST and all(map(_is_literal, value))
    if isinstance(value, str):
        return not ONLY_NAMED.fullmatch(value)
    return value is not None
