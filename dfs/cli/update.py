"""Add rows to a saved result, and select again. Only the new rows are read."""

from argparse import ArgumentParser, Namespace

from dfs.cli.cluster import add_cluster_arguments, running_as_asked
from dfs.cli.new_rows import add_new_rows_arguments, load_run, open_new_rows
from dfs.cli.picks import add_result_arguments, check_result_destination, save_and_print
from dfs.cli.terminal import tell, tell_stage_times
from dfs.errors import InputError, warn
from dfs.parameters import listed
from dfs.registry import METHODS, selector_class


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN NEW_ROWS --out RUN2 [options]"
    add_new_rows_arguments(parser)
    add_result_arguments(parser)
    add_cluster_arguments(parser)


def run(arguments: Namespace) -> None:
    from dfs.estimators.saved import selector_of

    earlier = load_run(arguments)
    able = [method for method in METHODS if hasattr(selector_class(method)(), "partial_fit")]
    if earlier.method not in able or not hasattr(selector := selector_of(earlier), "partial_fit"):
        raise InputError(
            f"This run by {earlier.method} cannot take more rows. The methods that can are "
            f"{listed(able)}; markov only with Pearson's similarity and no labels. Select again "
            "on all rows, or see with `dfs check` whether the picks still hold."
        )
    check_result_destination(arguments, arguments.input)
    with running_as_asked(arguments):
        data, labels, batch = open_new_rows(arguments, earlier)
        tell(f"Adding {data.shape[0]:,} rows to {earlier.n_samples:,}")
        result = selector.partial_fit(data, labels, batch=batch).result_
    tell_stage_times(result.stage_seconds)
    if (min_r2 := earlier.parameters.get("min_r2")) and not hasattr(selector, "min_r2"):
        result = result.reselect(min_r2=min_r2)  # which only a reselection had given this method
    paths = result._record.input.paths if result._record.input else []
    if again := [path for path in dict.fromkeys(paths) if paths.count(path) > 1]:
        warn(
            f"These were read before, and any rows that they had then count twice: {listed(again)}."
        )
    if new := [name for name in result.names if name not in earlier.names]:
        tell(f"New among the picks: {listed(new)}.")
    save_and_print(result, arguments)
