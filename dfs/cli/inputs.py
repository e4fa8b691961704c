"""Opening a command's input: as the flags say, and as the input of a saved result was opened."""

from argparse import Namespace
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import dfs
from dfs.cli.options import INPUT, TEXT
from dfs.dataset.dataset import Dataset
from dfs.io import opening
from dfs.io.options import KnownColumns, ReadOptions
from dfs.result.matching import reading_like
from dfs.result.reselection import column_name
from dfs.result.result import Result

NOT_INHERITED = {"format", "labels", "join", "where", "names"}


def open_input(arguments: Namespace, *like: Result, takes_categories: bool = False) -> Dataset:
    """Open the input. A table's columns take the roles that they had in the fits of results."""
    given = {flag.name: getattr(arguments, flag.name) for flag in (*INPUT, *TEXT)}
    options = {name: value for name, value in given.items() if value is not None}
    conditions: dict[str, list[str]] = {name: [] for name, _ in arguments.where or ()}
    if conditions:  # a table's column of numbers is a label only if named as one
        options["labels"] = list(dict.fromkeys([*options.get("labels", ()), *conditions]))
    roles = [reading_like(result).known for result in like]
    features = {name for it in roles for name in it.features}
    expanded = {name: how for it in roles for name, how in it.expanded.items()}
    # A column that any of the fits read must be a feature, though another set it aside.
    labels = {name for it in roles for name in it.labels} - features - expanded.keys()
    labels |= {name for it in ("batch", "split_by") if (name := vars(arguments).get(it))}
    needs_numbers = not takes_categories and all(it.needs_numbers for it in roles)
    known = KnownColumns(features, labels, expanded, needs_numbers)
    data = opening.open_input(arguments.input, ReadOptions(**options, known=known))
    for name, text in arguments.where or ():
        conditions[name] += _values(text, data, name)
    return data.where(**conditions)


def _values(text: str, data: Dataset, name: str) -> list[str]:
    """Split the text at commas, unless a row has all of it, as in "CD4-positive, naive"."""
    if "," not in text:
        return [text]
    label = data.labels(name)
    is_one = label.dtype == object and (label == text).any().compute()
    return [text] if is_one else [value.strip() for value in text.split(",")]


def load_run(arguments: Namespace) -> Result:
    """Load the result with any --nan-policy, since only the new rows may have missing values."""
    result = dfs.load_result(arguments.run)
    if arguments.nan_policy is None:
        return result
    return replace(result, parameters=result.parameters | {"nan_policy": arguments.nan_policy})


def open_new_rows(arguments: Namespace, result: Result) -> tuple[Dataset, str | None, str | None]:
    """Return the data, and the names of its y and its batch. Omitted options are the run's."""
    record = result._record
    batch = vars(arguments).get("batch") or column_name(record.batch)
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    options = vars(arguments) | _earlier_reading(result, arguments.input) | given | {"batch": batch}
    data = open_input(Namespace(**options), result)
    if not arguments.where:  # a file that lacks the label holds only such rows
        conditions = record.reading.get("where", ())
        data = data.where(**{name: among for name, among in conditions if name in data.label_names})
    labels = column_name(record.labels)
    if arguments.labels and labels not in data.label_names:  # else they only set columns aside
        labels = arguments.labels[0]
    return data, labels if record.labels else None, batch


def _earlier_reading(result: Result, paths: list[str]) -> dict[str, Any]:
    """Return the run's reading options. For another kind of file, only `as_features` applies."""
    if not (earlier := result._record.input):
        return {}
    alike = PurePosixPath(earlier.paths[0]).suffix == PurePosixPath(paths[0]).suffix
    names = earlier.reading.keys() - NOT_INHERITED if alike else {"as_features"}
    return {name: value for name, value in earlier.reading.items() if name in names}
