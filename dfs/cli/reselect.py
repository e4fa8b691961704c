"""Select again from a saved result, with other options and no data."""

from argparse import ArgumentParser, Namespace

import dfs
from dfs.cli.methods import add_options, given_parameters
from dfs.cli.options import OPTIONS
from dfs.cli.picks import (
    add_result_arguments,
    add_run_argument,
    check_result_destination,
    save_and_print,
)

CHANGEABLE = "n_features_to_select keep exclude column_groups costs budget min_r2"


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN [-k M] [--exclude COLUMNS] [--out RUN2] [options]"
    add_run_argument(parser)
    add_result_arguments(parser)
    group = parser.add_argument_group(
        "selection", "An option that is omitted is inherited. With none, the result is printed."
    )
    add_options(group, [OPTIONS[name] for name in CHANGEABLE.split()])


def run(arguments: Namespace) -> None:
    result = dfs.load_result(arguments.run)
    check_result_destination(arguments)
    save_and_print(result.reselect(**given_parameters(arguments, result)), arguments)
