"""Opening new rows as those of a saved result were opened."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

import dfs
from dfs.cli.files import add_input_arguments, open_input
from dfs.cli.picks import add_run_argument

if TYPE_CHECKING:
    from dfs.dataset.dataset import Dataset
    from dfs.result.result import Result

NOT_INHERITED = {"format", "labels", "join", "where", "names"}


def add_new_rows_arguments(parser: ArgumentParser) -> None:
    add_run_argument(parser)
    add_input_arguments(parser)
    parser.add_argument("--batch", metavar="NAME", help="the label column (default: the run's)")
    parser.add_argument(
        "--nan-policy", metavar="HOW", help="raise, mean or drop_empty (default: the run's)"
    )


def load_run(arguments: Namespace) -> Result:
    """Load the result with any --nan-policy, since only the new rows may have missing values."""
    result = dfs.load_result(arguments.run)
    if arguments.nan_policy is None:
        return result
    return replace(result, parameters=result.parameters | {"nan_policy": arguments.nan_policy})


def open_new_rows(arguments: Namespace, result: Result) -> tuple[Dataset, str | None, str | None]:
    """Return the data, and the names of its y and its batch. Omitted options are the run's."""
    from dfs.result.reselection import column_name

    record = result._record
    batch = arguments.batch or column_name(record.batch)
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
