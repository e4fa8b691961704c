"""Select the most informative columns of a matrix."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from dfs.cli.cluster import add_cluster_arguments, running_as_asked
from dfs.cli.files import add_input_arguments, open_input
from dfs.cli.methods import add_method_arguments, given_parameters, make_selector
from dfs.cli.picks import add_result_arguments, check_result_destination, save_and_print
from dfs.cli.terminal import tell, tell_stage_times
from dfs.parameters import listed


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT [-k M] [--method NAME] [--out RUN] [options]"
    add_input_arguments(parser)
    add_result_arguments(parser)
    add_cluster_arguments(parser)
    add_method_arguments(parser)


def run(arguments: Namespace) -> None:
    check_result_destination(arguments, arguments.input)
    with running_as_asked(arguments):  # the input's blocks are sized for its workers
        data = open_input(arguments)
        selector = make_selector(arguments.method, **given_parameters(arguments, data))
        labels = next(iter(arguments.labels or ()), None)  # any others are only set aside
        n_rows, n_features = data.shape
        tell(f"Selecting by {arguments.method} from {n_rows:,} rows and {n_features:,} columns")
        if arguments.method == "separation":
            tell(_source_of_groups(labels, data.label_names))
        result = selector.fit(data, labels, batch=arguments.batch).result_
    tell_stage_times(result.stage_seconds)
    save_and_print(result, arguments)


def _source_of_groups(label: str | None, known: Sequence[str]) -> str:
    from dfs.dataset.table import ROW_NAMES

    if label is not None:
        return f"The groups are the values of the label {label!r}"
    known = [name for name in known if name != ROW_NAMES]
    hint = f"; --labels NAME takes known groups, from: {listed(known)}" if known else ""
    return f"No label is used, so groups are found in the data{hint}"
