"""Select the most informative columns of a matrix."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from dfs.cli.cluster import add_cluster_arguments, running_as_asked
from dfs.cli.files import add_input_arguments, check_destination, open_input
from dfs.cli.methods import add_method_arguments, given_parameters, make_selector
from dfs.cli.terminal import print_table, tell, tell_stage_times

if TYPE_CHECKING:
    from dfs.result.result import Result


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT [-k M] [--method NAME] [--out RUN] [options]"
    add_input_arguments(parser)
    output = parser.add_argument_group("output")
    output.add_argument("--out", metavar="RUN", help="save the result in this new or empty folder")
    output.add_argument("--overwrite", action="store_true", help="replace an earlier result there")
    printed = output.add_mutually_exclusive_group()
    printed.add_argument("--json", action="store_true", help="print one JSON object, not a table")
    printed.add_argument("--csv", action="store_true", help="print every column's rank, as CSV")
    add_cluster_arguments(parser)
    add_method_arguments(parser)


def run(arguments: Namespace) -> None:
    _check_destinations(arguments)
    with running_as_asked(arguments):  # the input's blocks are sized for its workers
        data = open_input(arguments)
        selector = make_selector(
            arguments.method, **given_parameters(arguments, data.feature_names)
        )
        labels = next(iter(arguments.labels or ()), None)  # any others are only set aside
        n_rows, n_features = data.shape
        tell(f"Selecting by {arguments.method} from {n_rows:,} rows and {n_features:,} columns")
        result = selector.fit(data, labels).result_
    tell_stage_times(result.stage_seconds)
    try:
        if arguments.out is not None:
            result.save(arguments.out, overwrite=arguments.overwrite)
            tell(f"Saved in {arguments.out}")
    finally:  # a full disk must not cost the user the answer
        if arguments.json or arguments.csv:
            print(result.to_json() if arguments.json else result.to_csv(), end="")
        else:
            _print_picks(result)


def _check_destinations(arguments: Namespace) -> None:
    from dfs.result.result import result_folder

    source = {"the input": arguments.input}
    check_destination("--out", arguments.out, outside=source)
    check_destination(
        "--work-dir", arguments.work_dir, outside={**source, "--out": [arguments.out]}
    )
    if arguments.out is not None:
        result_folder(arguments.out).check_writable(arguments.overwrite)


def _print_picks(result: Result) -> None:
    rows = (
        (rank, column, f"{result.scores[column]:#.4g}", result.feature_names[column])
        for rank, column in enumerate(result.selected, start=1)
    )
    print_table(("rank", "column", "score", "name"), rows, align=">>><")
