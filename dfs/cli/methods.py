"""The methods by name, and the selector that a command's arguments describe."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import dfs
from dfs.cli.options import GROUPS, OPTIONS, Option
from dfs.cli.values import column_groups, columns, costs, domain_graph, known_names, model, prior
from dfs.errors import InputError, warn
from dfs.registry import METHODS, SELECTORS, parameters_of, selector_class

if TYPE_CHECKING:
    from dfs.estimators.base import Selector

# The number of clusters describes the data, so one command line can serve every method.
ALWAYS_ACCEPTED = {"n_clusters"}


def add_method_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--method",
        type=str.lower,
        choices=SELECTORS,
        default="auto",
        metavar="NAME",
        help=f"auto, the default, takes one of these and says why: {', '.join(METHODS)}",
    )
    parser.add_argument(
        "--batch",
        metavar="NAME",
        help="a label column, such as the donor, whose shifts are removed",
    )
    for title, options in GROUPS.items():
        add_options(parser.add_argument_group(title), options)


def add_options(group: Any, options: Iterable[Option]) -> None:
    for option in options:
        group.add_argument(
            *option.flags,
            dest=option.name,
            action="append" if option.repeats else "store",
            type=option.parse,
            metavar=option.metavar,
            help=option.help,
        )


def make_selector(method: str, **parameters: Any) -> Selector:
    """Return the method's selector. A parameter that it lacks is refused by its flag's name."""
    known = parameters_of(method)
    for name in parameters:
        if name not in known and name not in ALWAYS_ACCEPTED:
            owners = " or ".join(other for other in METHODS if name in parameters_of(other))
            raise InputError(
                f"{OPTIONS[name].flags[0]} is not an option of {method}. "
                f"Leave it out, or use --method {owners}."
            )
        if name not in known:
            warn(f"{OPTIONS[name].flags[0]} has no effect on {method}. Leave it out.")
    selector = selector_class(method)
    return selector(**{name: value for name, value in parameters.items() if name in known})


def given_parameters(arguments: Namespace, data: dfs.Dataset | dfs.Result) -> dict[str, Any]:
    """Return the parameters that the user gave, with columns told apart and files read."""
    given = {name: value for name in OPTIONS if (value := vars(arguments).get(name)) is not None}
    by_name = {"keep", "exclude", "column_groups", "costs", "modalities", "domain_graph"}
    names = known_names(data) if by_name & set(given) else set()  # there may be millions
    readers: dict[str, Callable[[Any], Any]] = {
        "keep": partial(columns, names=names),
        "exclude": partial(columns, names=names),
        "column_groups": partial(column_groups, names=names),
        "costs": partial(costs, names=names),
        "modalities": lambda groups: [columns([group], names) for group in groups],
        "graph": lambda folder: dfs.Graph.load(folder),
        "domain_graph": partial(domain_graph, names=names),
        "prior": prior,
        "feedback": model,
        "normalize": lambda word: None if word.lower() == "none" else word,
    }
    return {
        name: readers[name](value) if name in readers else value for name, value in given.items()
    }
