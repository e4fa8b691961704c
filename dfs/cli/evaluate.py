"""`dfs evaluate`: curves of quality, the stability of the picks, or each group's recall."""

import json
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

import pandas as pd

import dfs
from dfs.cli.arguments import DEFAULT_METHODS
from dfs.cli.cluster import running_as_asked
from dfs.cli.inputs import open_input
from dfs.cli.options import OPTIONS
from dfs.cli.terminal import show, table, tell
from dfs.cli.values import ALWAYS_ACCEPTED, columns, given_parameters, known_names, make_selector
from dfs.errors import InputError, redacted
from dfs.evaluation import compare, per_group, stability, suggest_m, sweep
from dfs.evaluation.fitting import takes_categories
from dfs.parameters import check_choice
from dfs.registry import SELECTORS, parameters_of
from dfs.result.export import spreadsheet_cell

MEASURE_OPTIONS = ("scale", "nan_policy", "max_samples", "missing_label", "random_state")
LIST = "columns"
TEXT_COLUMNS = ("method", "parameter", "selected", "group", "confused_with", "markers")
PICKS_SHOWN = 10


def evaluate(arguments: Namespace) -> None:
    arguments.sweep = arguments.sweep and arguments.sweep.replace("-", "_")
    _check_options(arguments)
    methods, saved = _methods(arguments), {run: dfs.load_result(run) for run in arguments.run or ()}
    # They are named by their folders too, since several may be of one method.
    results = {f"{result.method} ({redacted(run)})": result for run, result in saved.items()}
    with running_as_asked(arguments):  # the input's blocks are sized for its workers
        as_it_comes = results or arguments.columns or {"auto", "separation"} & set(methods)
        data = open_input(arguments, *results.values(), takes_categories=bool(as_it_comes))
        given = given_parameters(arguments, data)
        selectors = _selectors(methods, given)
        own = {LIST: columns(arguments.columns, known_names(data))} if arguments.columns else {}
        names = ", ".join([*methods, *saved, *own])
        tell(f"Evaluating {names} on {data.shape[0]:,} rows")
        labels = arguments.labels[0] if arguments.labels else None
        if arguments.per_group:
            frame = per_group(data, own[LIST], labels, split_by=arguments.split_by, **given)
            frames = {"groups": frame.reset_index()}
        elif arguments.stability or arguments.sweep:
            frames = _overlaps(arguments, data, labels, selectors)
        else:
            options = {name: given[name] for name in MEASURE_OPTIONS if name in given}
            options |= {"m": arguments.m, "measures": arguments.measures}
            frames = {"curves": compare(data, {**selectors, **results, **own}, labels, **options)}
            if "explained_variance" in frames["curves"]:
                frames["suggested"] = suggest_m(frames["curves"])
    _print_frames(frames, arguments)


def _check_options(arguments: Namespace) -> None:
    if arguments.batch is not None:
        raise InputError(
            "An evaluation does not centre within batches. Leave out --batch, or give it to "
            "`dfs select` and measure that result with --run."
        )
    if arguments.values and not arguments.sweep:
        raise InputError("--values are those of a sweep. Name its parameter with --sweep.")
    if arguments.m and arguments.sweep:
        raise InputError("A sweep has one number of columns. Give it with -k, not with -m.")
    for name in ("run", "measures", "columns"):
        if vars(arguments)[name] and (arguments.stability or arguments.sweep):
            raise InputError(f"--{name} is for curves, not for --stability or --sweep.")
    if not arguments.per_group:
        if arguments.split_by is not None:
            raise InputError("--split-by is for --per-group. Add that, or leave it out.")
        return
    if not (arguments.columns and arguments.labels):
        raise InputError("--per-group needs a list and the groups: --columns @FILE --labels NAME.")
    flags = {name: option.spellings[0] for name, option in OPTIONS.items()}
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


def _selectors(methods: list[str], given: dict[str, Any]) -> dict[str, dfs.Selector]:
    """Give each option to the methods that have it, and refuse one that none has."""
    for name in given.keys() - {*ALWAYS_ACCEPTED, *MEASURE_OPTIONS}:
        if not any(name in parameters_of(method) for method in methods):
            raise InputError(
                f"{OPTIONS[name].spellings[0]} is not an option of "
                f"{' or '.join(methods) or 'a saved result or a list'}. Leave it out, or change "
                "--method."
            )
    selectors = {}
    for method in methods:
        own = {name: value for name, value in given.items() if name in parameters_of(method)}
        selectors[method] = selector = make_selector(method, **own)
        if "nan_policy" not in given and not takes_categories(selector):
            selector.set_params(nan_policy="mean")
    return selectors


def _overlaps(
    arguments: Namespace, data: dfs.Dataset, labels: str | None, selectors: dict[str, dfs.Selector]
) -> dict[str, pd.DataFrame]:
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


def _print_frames(frames: Mapping[str, pd.DataFrame], arguments: Namespace) -> None:
    """Print the frames. CSV has room for the first one only."""
    first, *others = frames
    if arguments.json:
        content = {name: _records(frame) for name, frame in frames.items()}
        print(json.dumps({"format": "dfs-evaluation", "version": 1, **content}, allow_nan=False))
    elif arguments.csv:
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
    rows = [{name: _cell(name, it) for name, it in record.items()} for record in _records(frame)]
    show(*table(rows, ["<" if name in TEXT_COLUMNS else ">" for name in frame]))


def _cell(column: str, value: Any) -> str:
    if column in ("selected", "markers"):
        return " ".join(map(str, value[:PICKS_SHOWN])) + " ..." * (len(value) > PICKS_SHOWN)
    if value is None:
        return ""
    return f"{value:.3f}" if isinstance(value, float) and column != "value" else str(value)
