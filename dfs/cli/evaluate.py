"""Compare methods over the number of columns, or test how stable their picks are."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

import dfs
from dfs.cli.cluster import add_cluster_arguments, running_as_asked
from dfs.cli.frames import print_frames
from dfs.cli.inputs import add_input_arguments, open_input
from dfs.cli.methods import (
    ALWAYS_ACCEPTED,
    METHODS,
    add_method_arguments,
    given_parameters,
    make_selector,
    parameters_of,
)
from dfs.cli.options import OPTIONS, number_or_word
from dfs.cli.outputs import check_destination
from dfs.cli.terminal import tell
from dfs.errors import InputError, redacted
from dfs.parameters import check_choice

if TYPE_CHECKING:
    import pandas as pd

    from dfs.estimators.base import Selector
    from dfs.io.dataset import Dataset
    from dfs.result.result import Result

USUAL_METHODS = ["bsfs", "markov", "laplacian"]
FOR_THE_MEASURES_TOO = ("scale", "nan_policy", "max_samples", "missing_label", "random_state")


def with_commas(text: str) -> list[Any]:
    return [number_or_word(item.strip()) for item in text.split(",")]


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT [--labels NAME] [--method A,B] [-k M] [options]"
    parser.conflict_handler = "resolve"  # here --method takes several
    add_input_arguments(parser)
    group = parser.add_argument_group(
        "evaluation", "Curves go up to -k columns (default: 200), beside the baselines."
    )
    printed = parser.add_argument_group("output").add_mutually_exclusive_group()
    printed.add_argument("--json", action="store_true", help="print one JSON object, not a table")
    printed.add_argument("--csv", action="store_true", help="print the table as CSV")
    add_cluster_arguments(parser)
    add_method_arguments(parser)

    several: dict[str, Any] = {"type": with_commas, "action": "extend"}
    methods = f"of {', '.join(METHODS)} (default: {','.join(USUAL_METHODS)})"
    group.add_argument("--method", metavar="A,B", help=methods, **several)
    group.add_argument(
        "--run", action="append", metavar="RUN", help="a saved result, measured as it is"
    )
    group.add_argument("-m", metavar="M,N", help="measure at just these counts", **several)
    group.add_argument("--measures", metavar="A,B", help="only these columns", **several)
    instead = group.add_mutually_exclusive_group()
    instead.add_argument(
        "--stability", action="store_true", help="instead, the overlap across samples of rows"
    )
    instead.add_argument(
        "--sweep",
        type=lambda name: name.replace("-", "_"),
        metavar="PARAMETER",
        help="instead, the overlap across values of bandwidth-scale, threshold or any other option",
    )
    group.add_argument("--values", metavar="A,B", help="those of the sweep", **several)


def run(arguments: Namespace) -> None:
    _check_options(arguments)
    methods, results = _methods(arguments), _saved(arguments.run or [])
    with running_as_asked(arguments):  # the input's blocks are sized for its workers
        data = open_input(arguments)
        given = given_parameters(arguments, data.feature_names)
        selectors = _selectors(methods, given)
        names = ", ".join([*methods, *(arguments.run or ())])
        tell(f"Evaluating {names} on {data.shape[0]:,} rows and {data.shape[1]:,} columns")
        labels = arguments.labels[0] if arguments.labels else None
        if arguments.stability or arguments.sweep:
            frames = _overlaps(arguments, data, labels, selectors)
        else:
            from dfs.evaluation import compare, suggest_m

            options = {name: given[name] for name in FOR_THE_MEASURES_TOO if name in given}
            options |= {"m": arguments.m, "measures": arguments.measures}
            frames = {"curves": compare(data, {**selectors, **results}, labels, **options)}
            if "explained_variance" in frames["curves"]:
                frames["suggested"] = suggest_m(frames["curves"])
    print_frames(frames, as_json=arguments.json, as_csv=arguments.csv)


def _check_options(arguments: Namespace) -> None:
    check_destination("--work-dir", arguments.work_dir, outside={"the input": arguments.input})
    if arguments.values and not arguments.sweep:
        raise InputError("--values are those of a sweep. Name its parameter with --sweep.")
    if arguments.m and arguments.sweep:
        raise InputError("A sweep has one number of columns. Give it with -k, not with -m.")
    if (arguments.run or arguments.measures) and (arguments.stability or arguments.sweep):
        raise InputError("--run and --measures are for curves, not for --stability or --sweep.")


def _methods(arguments: Namespace) -> list[str]:
    if arguments.method:
        methods = [str(name).lower() for name in arguments.method]
        for name in methods:
            check_choice("--method", name, METHODS)
        return list(dict.fromkeys(methods))
    if arguments.run:
        return []
    owners = [method for method in USUAL_METHODS if arguments.sweep in parameters_of(method)]
    return owners or USUAL_METHODS


def _saved(runs: list[str]) -> dict[str, Result]:
    """Named by their folders too, since several may be of one method."""
    results = {run: dfs.load_result(run) for run in runs}
    return {f"{result.method} ({redacted(run)})": result for run, result in results.items()}


def _selectors(methods: list[str], given: dict[str, Any]) -> dict[str, Selector]:
    """An option goes to each method that has it, and is refused if none has."""
    for name in given.keys() - {*ALWAYS_ACCEPTED, *FOR_THE_MEASURES_TOO}:
        if not any(name in parameters_of(method) for method in methods):
            raise InputError(
                f"{OPTIONS[name].flags[0]} is not an option of "
                f"{' or '.join(methods) or 'a saved result'}. Leave it out, or change --method."
            )
    return {
        method: make_selector(
            method, **{it: given[it] for it in given if it in parameters_of(method)}
        )
        for method in methods
    }


def _overlaps(
    arguments: Namespace, data: Dataset, labels: str | None, selectors: dict[str, Selector]
) -> dict[str, pd.DataFrame]:
    import pandas as pd

    from dfs.evaluation import stability, sweep

    def overlap(selector: Selector) -> pd.DataFrame:
        if arguments.stability:
            return stability(data, selector, labels, m=arguments.m, random_state=seed)
        return sweep(data, selector, parameter, values, labels=labels)

    seed, parameter, values = arguments.random_state or 0, arguments.sweep, arguments.values
    for method in selectors if parameter else ():
        check_choice(f"--sweep, for {method},", parameter, parameters_of(method))
    frames = {method: overlap(selector) for method, selector in selectors.items()}
    joined = pd.concat(frames, names=["method"]).reset_index("method")
    return {"stability" if arguments.stability else "sweep": joined}
