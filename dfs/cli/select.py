"""Select the most informative columns of a matrix."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from dfs.cli.cluster import add_cluster_arguments, running_as_asked
from dfs.cli.files import add_input_arguments, open_input
from dfs.cli.help import add_help_arguments, show_any_help
from dfs.cli.methods import add_method_arguments, given_parameters, make_selector
from dfs.cli.picks import add_result_arguments, check_result_destination, save_and_print
from dfs.cli.terminal import tell, tell_stage_times
from dfs.parameters import listed


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT [-k M] [--labels NAME] [--out RUN] [options]"
    add_help_arguments(parser)
    add_input_arguments(parser)
    add_method_arguments(parser)
    add_result_arguments(parser)
    add_cluster_arguments(parser).add_argument(
        "--detach", action="store_true", help="leave the job to the cluster; see `dfs status`"
    )
    parser.set_defaults(is_job=False)


def run(arguments: Namespace) -> None:
    show_any_help(arguments)
    if arguments.detach:
        _detach(arguments)
    else:
        _select(arguments)


def _detach(arguments: Namespace) -> None:
    from dfs.cli.jobs.submitting import submit

    submit(arguments)


def _select(arguments: Namespace) -> None:
    from dfs.cli.jobs.watching import take_over
    from dfs.estimators.auto import fit_automatically, unread_labels
    from dfs.io.tables import IDENTIFIER, ROW_INDEX

    check_result_destination(arguments, arguments.input)
    if arguments.out is not None and not arguments.is_job:
        take_over(arguments.out)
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
        others = [
            it for it in data.label_names if data.set_aside.get(it) not in (IDENTIFIER, ROW_INDEX)
        ]
        tell(_source_of_groups([*result._record.categories, *others]))
    tell_stage_times(result.stage_seconds)
    save_and_print(result, arguments)


def _source_of_groups(known: Sequence[str]) -> str:
    from dfs.dataset.table import ROW_NAMES

    known = [name for name in dict.fromkeys(known) if name != ROW_NAMES]
    hint = f"; --labels NAME takes known groups, from: {listed(known)}" if known else ""
    return f"No label is used, so groups are found in the data{hint}"
