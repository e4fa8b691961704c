"""Describe an input, its problems, and the plan of a selection from it."""

from __future__ import annotations

import json
import warnings
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from dfs.cli.cluster import add_cluster_arguments, running_as_asked
from dfs.cli.files import add_input_arguments, open_input
from dfs.cli.methods import add_method_arguments, given_parameters, make_selector
from dfs.cli.terminal import harmless
from dfs.errors import InputError, SelectionWarning

if TYPE_CHECKING:
    from dfs.dataset.dataset import Dataset
    from dfs.estimators.base import Selector
    from dfs.inspection import Problem
    from dfs.plan.plan import Plan

FORMAT_VERSION = 1


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT [--quick] [--json] [--strict] [-k M] [--method NAME] [options]"
    add_input_arguments(parser)
    parser.add_argument("--quick", action="store_true", help="skip the pass over the values")
    parser.add_argument("--json", action="store_true", help="print one JSON object, not text")
    parser.add_argument(
        "--strict", action="store_true", help="exit with status 2 if select would refuse the input"
    )
    add_cluster_arguments(parser)
    add_method_arguments(parser)


def run(arguments: Namespace) -> None:
    from dfs.inspection import storage_problems, value_problems

    with running_as_asked(arguments), warnings.catch_warnings():
        warnings.simplefilter("ignore", SelectionWarning)  # all that they say is printed below
        method, labels = arguments.method, next(iter(arguments.labels or ()), None)
        data = open_input(arguments, takes_categories=method in ("auto", "separation"))
        parameters = given_parameters(arguments, data)
        if method == "auto":
            selector, data, reason = _chosen(data, labels, arguments, parameters)
        else:
            selector, reason = make_selector(method, **parameters), ""
        data = selector._as_table(data, labels, arguments.batch, None)
        plan = selector.plan(data, labels, batch=arguments.batch)
        if not arguments.json:
            _print(_facts(data))
        problems = storage_problems(data)
        if not arguments.quick:
            problems += value_problems(data, selector, labels, arguments.batch, method == "auto")
    refusal = plan.refusal or next(
        (problem.message for problem in problems if problem.refused), None
    )
    if arguments.json:
        print(json.dumps(_as_json(data, problems, plan, refusal, not arguments.quick)))
    else:
        heading = "Problems:" if problems else "No problems found."
        unread = ["The values were not read."] if arguments.quick else []
        _print(["", heading, *(f"- {problem.message}" for problem in problems), *unread, ""])
        _print([*filter(None, [reason]), *str(plan).splitlines()])
    if arguments.strict and refusal is not None:
        raise InputError(f"dfs select would refuse this input. {refusal}")


def _chosen(
    data: Dataset, labels: str | None, arguments: Namespace, parameters: dict[str, Any]
) -> tuple[Selector, Dataset, str]:
    from dfs.estimators.auto import choices

    choose = partial(choices, data, labels, arguments.batch, parameters)
    try:
        return next(choose(reads=not arguments.quick))
    except InputError:  # the pass over the values will tell what cannot be read
        return next(choose(reads=False))


def _facts(data: Dataset) -> list[str]:
    from dfs.dataset.dataset import facts_of
    from dfs.io.opening import reading_notes

    return [f"{name:<9} {fact}" for name, fact in facts_of(data).items()] + reading_notes(data)


def _as_json(
    data: Dataset, problems: list[Problem], plan: Plan, refusal: str | None, read: bool
) -> dict[str, Any]:
    from dfs.dataset.dataset import facts_of
    from dfs.io.opening import reading_notes

    return {
        "format": "dfs-inspection",
        "version": FORMAT_VERSION,
        "n_samples": int(data.shape[0]),
        "n_features": int(data.shape[1]),
        "dtype": str(data.X.dtype),
        "labels": list(data.label_names),
        "set_aside": dict(data.set_aside),
        "facts": facts_of(data),
        "notes": reading_notes(data),
        "values_read": read,
        "problems": [asdict(problem) for problem in problems],
        "plan": _plan_as_json(plan),
        "refusal": refusal,
    }


def _plan_as_json(plan: Plan) -> dict[str, Any]:
    peaks = {"worker_peak": plan.worker_peak, "client_peak": plan.client_peak}
    return {"fits": plan.fits, **peaks, "stages": plan.to_frame().reset_index().to_dict("records")}


def _print(lines: list[str]) -> None:
    print("\n".join(map(harmless, lines)), flush=True)
