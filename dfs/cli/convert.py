"""Write any input as a checksummed Zarr store with good chunks."""

from argparse import ArgumentParser, Namespace

import dfs
from dfs.cli.cluster import add_cluster_arguments, running_as_asked
from dfs.cli.files import (
    add_input_arguments,
    add_store_arguments,
    check_store,
    open_input,
    tell_written,
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT OUT.zarr [options]"
    add_input_arguments(parser)
    output = add_store_arguments(parser)
    output.add_argument("--dtype", choices=("float32", "float64"), help="(default: the input's)")
    add_cluster_arguments(parser)


def run(arguments: Namespace) -> None:
    check_store(arguments)
    with running_as_asked(arguments):
        store = dfs.convert(
            open_input(arguments),
            arguments.out,
            dtype=arguments.dtype,
            overwrite=arguments.overwrite,
        )
    tell_written(store, arguments.out)
