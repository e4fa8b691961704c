"""Add rows to a saved result, and update its figures. Only the new rows are read."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from dfs.cli.cluster import add_cluster_arguments, running_as_asked
from dfs.cli.new_rows import add_new_rows_arguments, load_run, open_new_rows
from dfs.cli.picks import add_result_arguments, check_result_destination, save_and_print
from dfs.cli.terminal import tell, tell_stage_times
from dfs.errors import InputError
from dfs.parameters import listed
from dfs.registry import METHODS, selector_class

if TYPE_CHECKING:
    from dfs.result.result import Result
    from dfs.selection.greedy import Picks


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN NEW_ROWS --out RUN2 [--reselect] [options]"
    add_new_rows_arguments(parser)
    parser.add_argument(
        "--reselect", action="store_true", help="take the best picks for all rows, not the run's"
    )
    add_result_arguments(parser)
    add_cluster_arguments(parser)


def run(arguments: Namespace) -> None:
    from dfs.estimators.incremental import Incremental
    from dfs.estimators.saved import selector_of

    earlier = load_run(arguments)
    able = [method for method in METHODS if hasattr(selector_class(method)(), "partial_fit")]
    if earlier.method not in able or not hasattr(selector := selector_of(earlier), "partial_fit"):
        raise InputError(
            f"This run by {earlier.method} cannot take more rows. The methods that can are "
            f"{listed(able)}; markov only with Pearson's similarity and no labels. Select again "
            "on all rows, or see with `dfs check` whether the picks still hold."
        )
    assert isinstance(selector, Incremental)
    check_result_destination(arguments, arguments.input)
    with running_as_asked(arguments):
        data, labels, batch = open_new_rows(arguments, earlier)
        tell(f"Adding {data.shape[0]:,} rows to {earlier.n_samples:,}")
        picks = selector._add_rows(earlier, data, labels, batch, not arguments.reselect)
    result = selector.result_
    tell_stage_times(result.stage_seconds)
    if not arguments.reselect:
        tell(_comparison(result, picks))
    else:
        if (min_r2 := earlier.parameters.get("min_r2")) and not hasattr(selector, "min_r2"):
            result = result.reselect(min_r2=min_r2)  # which only a reselection gave this method
        if new := [name for name in result.names if name not in earlier.names]:
            tell(f"New among the picks: {listed(new)}.")
    save_and_print(result, arguments)


def _comparison(result: Result, kept: Picks) -> str:
    """Say whether other picks would be better, and by how much."""
    import numpy as np

    from dfs.result.reselection import reselected

    names, best = result.feature_names, reselected(result, {})[1]
    added, dropped = (
        names[one.columns[~np.isin(one.columns, other.columns)]]
        for one, other in ((best, kept), (kept, best))
    )
    ours, theirs = np.nansum(kept.gains), np.nansum(best.gains)
    is_no_better = theirs <= ours and len(added) >= len(dropped)
    if not len(added) + len(dropped) or (is_no_better and not result.parameters.get("min_r2")):
        return "The picks are kept, and selecting again would find none better."
    changes = [f"add {listed(added)}"] * bool(len(added))
    changes += [f"drop {listed(dropped)}"] * bool(len(dropped))
    ratio = f" ({theirs / ours - 1:+.2%})" if ours > 0 else ""
    return (
        f"The picks are kept. --reselect would {' and '.join(changes)}. On the rows that it "
        f"selects by, their total gain would go from {ours:.4g} to {theirs:.4g}{ratio}."
    )
