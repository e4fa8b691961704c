"""Write the columns that a saved result selected, with their names and the labels."""

from argparse import ArgumentParser, Namespace

import dfs
from dfs.cli.cluster import add_cluster_arguments, running_as_asked
from dfs.cli.files import add_input_arguments, check_destination, open_input, tell_written


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN INPUT OUT [options]"
    parser.add_argument("run", metavar="RUN", help="the folder that `dfs select --out` wrote")
    add_input_arguments(parser)
    output = parser.add_argument_group("output")
    output.add_argument(
        "out", metavar="OUT", help="a path or URL that ends in .zarr, .parquet or .h5ad"
    )
    output.add_argument(
        "-k", "--n-features-to-select", type=int, metavar="M", help="only the first M picks"
    )
    output.add_argument("--overwrite", action="store_true", help="replace an earlier output of dfs")
    add_cluster_arguments(parser)


def run(arguments: Namespace) -> None:
    from dfs import applying
    from dfs.files import File
    from dfs.io.writing import check_output, file_writer

    result, count = dfs.load_result(arguments.run), arguments.n_features_to_select
    applying.first_picks(result, count)
    output = File.at(arguments.out)
    others = {"the result": [arguments.run], "the input": arguments.input}
    is_file = file_writer(output) is not None
    check_destination("The output", arguments.out, outside=others, is_file=is_file)
    check_output(output, arguments.overwrite)
    with running_as_asked(arguments):
        data = open_input(arguments, result)
        written = dfs.apply(
            result, data, arguments.out, n_features_to_select=count, overwrite=arguments.overwrite
        )
    tell_written(written, arguments.out)
