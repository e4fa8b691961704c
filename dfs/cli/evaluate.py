"""Compare methods over the number of columns, or test how stable their picks are."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import dfs
from dfs.cli.cluster import add_cluster_arguments, running_as_asked
from dfs.cli.files import add_input_arguments, check_destination, open_input
from dfs.cli.methods import (
    ALWAYS_ACCEPTED,
    add_method_arguments,
    given_parameters,
    make_selector,
)
from dfs.cli.options import OPTIONS, number_or_word
from dfs.cli.terminal import print_table, tell
from dfs.cli.values import columns, known_names
from dfs.errors import InputError, redacted
from dfs.parameters import check_choice
from dfs.registry import SELECTORS, parameters_of

if TYPE_CHECKING:
    import pandas as pd

    from dfs.dataset.dataset import Dataset
    from dfs.estimators.base import Selector
    from dfs.result.result import Result

DEFAULT_METHODS = ["auto", "bsfs", "markov", "laplacian"]
MEASURE_OPTIONS = ("scale", "nan_policy", "max_samples", "missing_label", "random_state")

LIST = "columns"
TEXT_COLUMNS = ("method", "parameter", "selected", "group", "confused_with", "markers")
PICKS_SHOWN = 10


def with_commas(text: str) -> list[Any]:
    return [number_or_word(item.strip()) for item in text.split(",")]


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT [--labels NAME] [--method A,B] [-k M] [options]"
    parser.conflict_handler = "resolve"  # here --method takes several
    add_input_arguments(parser)
    group = parser.add_argument_group(
        "evaluation", "Curves go up to -k columns (default: 200), and include the baselines."
    )
    printed = parser.add_argument_group("output").add_mutually_exclusive_group()
    printed.add_argument("--json", action="store_true", help="print one JSON object, not a table")
    printed.add_argument("--csv", action="store_true", help="print the table as CSV")
    add_cluster_arguments(parser)
    add_method_arguments(parser)

    several: dict[str, Any] = {"type": with_commas, "action": "extend"}
    methods = f"any of {', '.join(SELECTORS)} (default: {','.join(DEFAULT_METHODS)})"
    group.add_argument("--method", metavar="A,B", help=methods, **several)
    group.add_argument(
        "--run", action="append", metavar="RUN", help="a saved result, measured as it is"
    )
    group.add_argument(
        "--columns", action="append", metavar="COLUMNS", help="a list of your own, such as @FILE"
    )
    group.add_argument("-m", metavar="M,N", help="measure at just these counts", **several)
    group.add_argument("--measures", metavar="A,B", help="only these columns", **several)
    instead = group.add_mutually_exclusive_group()
    instead.add_argument(
        "--per-group", action="store_true", help="instead, each group's recall from --columns"
    )
    instead.add_argument(
        "--stability", action="store_true", help="instead, the overlap across samples of rows"
    )
    instead.add_argument(
        "--sweep",
        type=lambda name: name.replace("-", "_"),
        metavar="PARAMETER",
        help="instead, the overlap across values of bandwidth-scale, threshold or any other option",
    )
    group.add_argument("--values", metavar="A,B", help="the values of the sweep", **several)
    group.add_argument(
        "--split-by", metavar="NAME", help="for --per-group: hold out whole donors, or the like"
    )


def run(arguments: Namespace) -> None:
    _check_options(arguments)
    methods, results = _methods(arguments), _saved(arguments.run or [])
    with running_as_asked(arguments):  # the input's blocks are sized for its workers
        as_it_comes = results or arguments.columns or {"auto", "separation"} & set(methods)
        is_one_run = len(results) == 1 and not (methods or arguments.columns)
        like = next(iter(results.values())) if is_one_run else None
        data = open_input(arguments, like, takes_categories=bool(as_it_comes))
        given = given_parameters(arguments, data)
        selectors = _selectors(methods, given)
        own = {LIST: columns(arguments.columns, known_names(data))} if arguments.columns else {}
        names = ", ".join([*methods, *(arguments.run or ()), *own])
        tell(f"Evaluating {names} on {data.shape[0]:,} rows")
        labels = arguments.labels[0] if arguments.labels else None
        if arguments.per_group:
            from dfs.evaluation import per_group

            frame = per_group(data, own[LIST], labels, split_by=arguments.split_by, **given)
            frames = {"groups": frame.reset_index()}
        elif arguments.stability or arguments.sweep:
            frames = _overlaps(arguments, data, labels, selectors)
        else:
            from dfs.evaluation import compare, suggest_m

            options = {name: given[name] for name in MEASURE_OPTIONS if name in given}
            options |= {"m": arguments.m, "measures": arguments.measures}
            frames = {"curves": compare(data, {**selectors, **results, **own}, labels, **options)}
            if "explained_variance" in frames["curves"]:
                frames["suggested"] = suggest_m(frames["curves"])
    _print_frames(frames, as_json=arguments.json, as_csv=arguments.csv)


def _check_options(arguments: Namespace) -> None:
    check_destination("--work-dir", arguments.work_dir, outside={"the input": arguments.input})
    if arguments.batch is not None:
        raise InputError(
            "An evaluation does not centre within batches. Leave out --batch, or give it to "
            "`dfs select` and measure that result with --run."
        )
    if arguments.values and not arguments.sweep:
        raise InputError("--values are those of a sweep. Name its parameter with --sweep.")
    if arguments.m and arguments.sweep:
        raise InputError("A sweep has one number of columns. Give it with -k, not with -m.")
    if (arguments.run or arguments.measures) and (arguments.stability or arguments.sweep):
        raise InputError("--run and --measures are for curves, not for --stability or --sweep.")
    if arguments.columns and (arguments.stability or arguments.sweep):
        raise InputError("--columns is for curves or --per-group, not for --stability or --sweep.")
    if arguments.split_by is not None and not arguments.per_group:
        raise InputError("--split-by is for --per-group. Add that, or leave it out.")
    if arguments.per_group:
        _check_per_group(arguments)


def _check_per_group(arguments: Namespace) -> None:
    if not (arguments.columns and arguments.labels):
        raise InputError("--per-group needs a list and the groups: --columns @FILE --labels NAME.")
    flags = {name: option.flags[0] for name, option in OPTIONS.items()}
    flags |= {"method": "--method", "run": "--run", "m": "-m", "measures": "--measures"}
    for name, flag in flags.items():
        if vars(arguments)[name] is not None and name not in ("missing_label", "random_state"):
            raise InputError(f"--per-group judges --columns as they are. Leave out {flag}.")


def _methods(arguments: Namespace) -> list[str]:
    if arguments.method:
        methods = [str(name).lower() for name in arguments.method]
        for name in methods:
            check_choice("--method", name, SELECTORS)
        return list(dict.fromkeys(methods))
    if arguments.run or arguments.columns:
        return []
    owners = [method for method in DEFAULT_METHODS if arguments.sweep in parameters_of(method)]
    return owners or DEFAULT_METHODS


def _saved(runs: list[str]) -> dict[str, Result]:
    """Load the results, named by their folders too, since several may be of one method."""
    results = {run: dfs.load_result(run) for run in runs}
    return {f"{result.method} ({redacted(run)})": result for run, result in results.items()}


def _selectors(methods: list[str], given: dict[str, Any]) -> dict[str, Selector]:
    """Give each option to the methods that have it, and refuse one that none has."""
    from dfs.evaluation.fitting import takes_categories

    for name in given.keys() - {*ALWAYS_ACCEPTED, *MEASURE_OPTIONS}:
        if not any(name in parameters_of(method) for method in methods):
            raise InputError(
                f"{OPTIONS[name].flags[0]} is not an option of "
                f"{' or '.join(methods) or 'a saved result or a list'}. Leave it out, or change "
                "--method."
            )
    selectors = {
        method: make_selector(
            method, **{it: given[it] for it in given if it in parameters_of(method)}
        )
        for method in methods
    }
    for selector in selectors.values():
        if "nan_policy" not in given and not takes_categories(selector):
            selector.set_params(nan_policy="mean")
    return selectors


def _overlaps(
    arguments: Namespace, data: Dataset, labels: str | None, selectors: dict[str, Selector]
) -> dict[str, pd.DataFrame]:
    import pandas as pd

    from dfs.evaluation import stability, sweep

    for method in selectors if arguments.sweep else ():
        check_choice(f"--sweep, for {method},", arguments.sweep, parameters_of(method))
    frames, seed = {}, arguments.random_state or 0
    for method, selector in selectors.items():
        if arguments.stability:
            frames[method] = stability(data, selector, labels, m=arguments.m, random_state=seed)
        else:
            frames[method] = sweep(data, selector, arguments.sweep, arguments.values, labels=labels)
    joined = pd.concat(frames, names=["method"]).reset_index("method")
    return {"stability" if arguments.stability else "sweep": joined}


def _print_frames(frames: Mapping[str, pd.DataFrame], *, as_json: bool, as_csv: bool) -> None:
    """Print the frames. CSV has room for the first one only."""
    from dfs.result.export import spreadsheet_cell

    first, *others = frames
    if as_json:
        content = {name: _records(frame) for name, frame in frames.items()}
        print(json.dumps({"format": "dfs-evaluation", "version": 1, **content}, allow_nan=False))
    elif as_csv:
        is_about_groups = first == "groups"  # whose names may be anything
        frame = frames[first].map(spreadsheet_cell) if is_about_groups else frames[first]
        print(frame.to_csv(index=False, lineterminator="\r\n"), end="")
    else:
        _print_frame(frames[first])
        for name in others:
            print(f"\n{name}:")
            _print_frame(frames[name])


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _print_frame(frame: pd.DataFrame) -> None:
    rows = ([_cell(*item) for item in record.items()] for record in _records(frame))
    align = "".join("<" if name in TEXT_COLUMNS else ">" for name in frame)
    print_table(list(frame), rows, align)


def _cell(column: str, value: Any) -> str:
    if column in ("selected", "markers"):
        return " ".join(map(str, value[:PICKS_SHOWN])) + " ..." * (len(value) > PICKS_SHOWN)
    if value is None:
        return ""
    return f"{value:.3f}" if isinstance(value, float) and column != "value" else str(value)
