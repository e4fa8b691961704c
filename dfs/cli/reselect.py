"""Select again from a saved result, with other options and no data."""

from argparse import ArgumentParser, Namespace

import dfs
from dfs.cli.cluster import add_cluster_arguments, running_as_asked
from dfs.cli.files import add_input_arguments
from dfs.cli.methods import add_options, given_parameters
from dfs.cli.new_rows import open_new_rows
from dfs.cli.options import OPTIONS
from dfs.cli.picks import (
    add_result_arguments,
    add_run_argument,
    check_result_destination,
    save_and_print,
)

CHANGEABLE = (
    "n_features_to_select keep exclude column_groups costs budget min_r2 "
    "min_expression max_expression"
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN [-k M] [--exclude COLUMNS] [--out RUN2] [options]"
    add_run_argument(parser)
    add_result_arguments(parser)
    group = parser.add_argument_group(
        "selection", "An option that is omitted is inherited. With none, the result is printed."
    )
    add_options(group, [OPTIONS[name] for name in CHANGEABLE.split()])
    add_input_arguments(parser, flag="--data")
    add_cluster_arguments(parser)
    parser.set_defaults(batch=None)


def run(arguments: Namespace) -> None:
    result = dfs.load_result(arguments.run)
    check_result_destination(arguments, arguments.input or ())
    result = result.reselect(**given_parameters(arguments, result))
    if arguments.input:
        with running_as_asked(arguments):
            data, labels, _ = open_new_rows(arguments, result)
            result = result.reselect(data=(data, labels))
    save_and_print(result, arguments)
