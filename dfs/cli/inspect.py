"""Describe an input, its problems, and the plan of a selection from it."""

from __future__ import annotations

import warnings
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from dfs.cli.cluster import add_cluster_arguments, running_as_asked
from dfs.cli.files import add_input_arguments, open_input
from dfs.cli.methods import add_method_arguments, given_parameters, make_selector
from dfs.cli.terminal import harmless
from dfs.errors import SelectionWarning, TooLargeError

if TYPE_CHECKING:
    from dfs.io.dataset import Dataset


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT [--quick] [-k M] [--method NAME] [options]"
    add_input_arguments(parser)
    parser.add_argument("--quick", action="store_true", help="skip the pass over the values")
    add_cluster_arguments(parser)
    add_method_arguments(parser)


def run(arguments: Namespace) -> None:
    from dfs.inspection import storage_problems, value_problems

    with running_as_asked(arguments), warnings.catch_warnings():
        warnings.simplefilter("ignore", SelectionWarning)  # all that they say is printed below
        data = open_input(arguments)
        plan = _plan(data, arguments)
        _print(_facts(data))
        problems = storage_problems(data) + ([] if arguments.quick else value_problems(data))
    heading = "Problems:" if problems else "No problems found."
    unread = ["The values were not read."] if arguments.quick else []
    _print(["", heading, *(f"- {problem}" for problem in problems), *unread, ""])
    _print(plan.splitlines())


def _facts(data: Dataset) -> list[str]:
    from dfs.io.dataset import facts_of
    from dfs.io.formats import reading_notes

    return [f"{name:<9} {fact}" for name, fact in facts_of(data).items()] + reading_notes(data)


def _plan(data: Dataset, arguments: Namespace) -> str:
    selector = make_selector(arguments.method, **given_parameters(arguments, data.feature_names))
    try:
        return str(selector.plan(data))
    except TooLargeError as refusal:  # of the input's form, which no plan can mend
        return f"No plan. {refusal}"


def _print(lines: list[str]) -> None:
    print("\n".join(map(harmless, lines)), flush=True)
