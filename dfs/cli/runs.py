"""The commands that make a run, and save and print it: `select`, `reselect` and `update`."""

from argparse import Namespace

import numpy as np

import dfs
from dfs.cli.cluster import running_as_asked
from dfs.cli.inputs import load_run, open_input, open_new_rows
from dfs.cli.jobs.submitting import submit
from dfs.cli.jobs.watching import check_run_destination, take_over
from dfs.cli.terminal import format_stage_times, show, table, tell
from dfs.cli.values import given_parameters, make_selector
from dfs.dataset.table import ROW_NAMES
from dfs.errors import InputError
from dfs.estimators.auto import fit_automatically, unread_labels
from dfs.estimators.incremental import Incremental
from dfs.estimators.saved import selector_of
from dfs.files import File
from dfs.io.tables import IDENTIFIER, ROW_INDEX
from dfs.parameters import listed
from dfs.registry import METHODS, selector_class
from dfs.result import views
from dfs.result.export import write_sheet
from dfs.result.reselection import reselected
from dfs.result.result import Result
from dfs.selection.greedy import Picks


def select(arguments: Namespace) -> None:
    if arguments.detach:
        submit(arguments)
        return
    check_run_destination(arguments)
    method, batch = arguments.method, arguments.batch
    with running_as_asked(arguments):  # the input's blocks are sized for its workers
        data = open_input(arguments, takes_categories=method in ("auto", "separation"))
        options = given_parameters(arguments, data)
        labels = next(iter(arguments.labels or ()), None)  # any others are only set aside
        if method == "auto":
            selector = fit_automatically(data, labels, batch, options, tell)
        else:
            selector = make_selector(method, **options)
            target = f", with the label {labels!r} as the target" if labels else ""
            unread = unread_labels(selector, labels)
            tell(f"Selecting by {method}{'' if unread else target}.{unread}")
            selector.fit(data, labels, batch=batch)
    result = selector.result_
    tell(f"The fit had {result.n_samples:,} rows and {len(result.feature_names):,} columns.")
    if result.method == "separation" and labels is None:
        about_rows = {it for it, why in data.set_aside.items() if why in (IDENTIFIER, ROW_INDEX)}
        known = [it for it in data.label_names if it not in (*about_rows, ROW_NAMES)]
        known = list(dict.fromkeys([*result._record.categories, *known]))
        hint = f"; --labels NAME takes known groups, from: {listed(known)}" if known else ""
        tell(f"No label is used, so groups are found in the data{hint}")
    _tell_times(result)
    _save_and_print(result, arguments)


def reselect(arguments: Namespace) -> None:
    result = dfs.load_result(arguments.run)
    check_run_destination(arguments)
    result = result.reselect(**given_parameters(arguments, result))
    if arguments.input:
        with running_as_asked(arguments):
            data, labels, _ = open_new_rows(arguments, result)
            result = result.reselect(data=(data, labels))
    _save_and_print(result, arguments)


def update(arguments: Namespace) -> None:
    earlier = load_run(arguments)
    able = [method for method in METHODS if hasattr(selector_class(method)(), "partial_fit")]
    if earlier.method not in able or not hasattr(selector := selector_of(earlier), "partial_fit"):
        raise InputError(
            f"This run by {earlier.method} cannot take more rows. The methods that can are "
            f"{listed(able)}; markov only with Pearson's similarity and no labels. Select again "
            "on all rows, or see with `dfs check` whether the picks still hold."
        )
    assert isinstance(selector, Incremental)
    check_run_destination(arguments)
    with running_as_asked(arguments):
        data, labels, batch = open_new_rows(arguments, earlier)
        tell(f"Adding {data.shape[0]:,} rows to {earlier.n_samples:,}")
        picks = selector._add_rows(earlier, data, labels, batch, not arguments.reselect)
    result = selector.result_
    _tell_times(result)
    if not arguments.reselect:
        tell(_comparison(result, picks))
    else:
        if (min_r2 := earlier.parameters.get("min_r2")) and not hasattr(selector, "min_r2"):
            result = result.reselect(min_r2=min_r2)  # which only a reselection gave this method
        if new := [name for name in result.names if name not in earlier.names]:
            tell(f"New among the picks: {listed(new)}.")
    _save_and_print(result, arguments)


def _comparison(result: Result, kept: Picks) -> str:
    """Say whether other picks would be better, and by how much."""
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


def _tell_times(result: Result) -> None:
    seconds = result.stage_seconds
    tell(f"Took {sum(seconds.values()):.1f} s: {format_stage_times(seconds)}")


def _save_and_print(result: Result, arguments: Namespace) -> None:
    try:
        if arguments.out is not None:
            take_over(arguments)
            result.save(arguments.out, overwrite=arguments.overwrite)
            tell(f"Saved in {arguments.out}")
        if arguments.picks is not None:
            write_sheet(result, File.at(arguments.picks), arguments.overwrite)
            tell(f"Wrote the picks to {arguments.picks}")
    finally:  # a full disk must not cost the user the answer
        if arguments.json or arguments.csv:
            print(result.to_json() if arguments.json else result.to_csv(), end="")
        else:
            _print_picks(result)


def _print_picks(result: Result) -> None:
    rows = [
        {"rank": it.rank, "column": it.column} | views.reasons(it, result) | {"name": it.name}
        for it in views.picks_of(result, views.listed_places(result))
    ]
    show(*table(rows, ["<" if title in ("marks", "name") else ">" for title in rows[0]]))
    for line in views.remarks(result):
        tell(line)
    if groups := views.group_profiles(result):
        _tell_table("The groups; recall and precision are held out:", groups, "<>>><")
    elif others := views.extremes(result):
        _tell_table("Those explained worst and best; --csv lists all:", others, "<><<")


def _tell_table(title: str, rows: list[dict[str, str]], align: str) -> None:
    tell(title)
    for line in table(rows, align):
        tell(f"  {line}")
