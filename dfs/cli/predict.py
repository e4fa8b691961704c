"""Write each row's group, as told by the picked columns alone."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import dfs
from dfs.cli.cluster import add_cluster_arguments, running_as_asked
from dfs.cli.files import add_input_arguments, check_destination, open_input
from dfs.cli.picks import add_run_argument
from dfs.cli.terminal import tell


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN INPUT --out FILE [options]"
    add_run_argument(parser)
    add_input_arguments(parser)
    output = parser.add_argument_group("output")
    output.add_argument(
        "--out",
        required=True,
        metavar="FILE",
        help="a new .csv or .parquet, for each row's name, group and confidence",
    )
    output.add_argument("--overwrite", action="store_true", help="replace an earlier output of dfs")
    add_cluster_arguments(parser)


def run(arguments: Namespace) -> None:
    from dfs.files import File
    from dfs.result.groups import verdict_of
    from dfs.result.prediction import check_prediction_file, write_predictions

    result, output = dfs.load_result(arguments.run), File.at(arguments.out)
    verdict_of(result)
    others = {"the result": [arguments.run], "the input": arguments.input}
    check_destination("--out", arguments.out, outside=others, is_file=True)
    check_prediction_file(output, arguments.overwrite)
    with running_as_asked(arguments):
        data = open_input(arguments, result)
        write_predictions(result, data, output, arguments.overwrite)
    tell(f"Wrote the groups of {data.n_rows:,} rows to {arguments.out}")
