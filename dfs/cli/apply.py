"""Write the columns that a saved result selected, with their names and the labels."""

from argparse import ArgumentParser, Namespace

import dfs
from dfs.cli.cluster import add_cluster_arguments, running_as_asked
from dfs.cli.files import (
    add_input_arguments,
    add_store_arguments,
    check_destination,
    check_store,
    open_input,
    tell_written,
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN INPUT OUT.zarr [options]"
    parser.add_argument("run", metavar="RUN", help="the folder that `dfs select --out` wrote")
    add_input_arguments(parser)
    add_store_arguments(parser)
    add_cluster_arguments(parser)


def run(arguments: Namespace) -> None:
    result = dfs.load_result(arguments.run)
    check_destination("The output", arguments.out, outside={"the result": [arguments.run]})
    check_store(arguments)
    with running_as_asked(arguments):
        data = open_input(arguments)
        store = dfs.apply(result, data, arguments.out, overwrite=arguments.overwrite)
    tell_written(store, arguments.out)
