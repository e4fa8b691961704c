"""The selector that the flags describe, with the columns, files and models that they name."""

import csv
import fnmatch
import os
import re
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from itertools import dropwhile
from pathlib import Path
from typing import Any

import numpy as np

import dfs
from dfs.cli.lists import read_list, read_text
from dfs.cli.options import OPTIONS, number_or_word
from dfs.errors import InputError, explained, warn
from dfs.estimators.base import Selector
from dfs.methods.priors import PRIORS
from dfs.parameters import check_choice, listed
from dfs.registry import METHODS, parameters_of, selector_class

# The number of clusters describes the data, so one command line can serve every method.
ALWAYS_ACCEPTED = {"n_clusters"}


def make_selector(method: str, **parameters: Any) -> Selector:
    """Return the method's selector. A parameter that it lacks is refused by its flag's name."""
    known = parameters_of(method)
    for name in parameters:
        if name not in known and name not in ALWAYS_ACCEPTED:
            owners = " or ".join(other for other in METHODS if name in parameters_of(other))
            raise InputError(
                f"{OPTIONS[name].spellings[0]} is not an option of {method}. "
                f"Leave it out, or use --method {owners}."
            )
        if name not in known:
            warn(f"{OPTIONS[name].spellings[0]} has no effect on {method}. Leave it out.")
    selector = selector_class(method)
    return selector(**{name: value for name, value in parameters.items() if name in known})


def given_flags(arguments: Namespace) -> dict[str, Any]:
    return {name: value for name in OPTIONS if (value := vars(arguments).get(name)) is not None}


def given_parameters(arguments: Namespace, data: dfs.Dataset | dfs.Result) -> dict[str, Any]:
    """Return the parameters that the user gave, with columns told apart and files read."""
    by_names: dict[str, Callable[[Any, set[str]], Any]] = {
        "keep": columns,
        "exclude": columns,
        "column_groups": column_groups,
        "costs": costs,
        "modalities": lambda groups, names: [columns([group], names) for group in groups],
        "domain_graph": domain_graph,
    }
    readers: dict[str, Callable[[str], Any]] = {
        "graph": dfs.Graph.load,
        "prior": prior,
        "feedback": model,
        "normalize": lambda word: None if word.lower() == "none" else word,
    }
    given = given_flags(arguments)
    for name, value in given.items():
        if name in by_names:  # only then are the names needed, of which there may be millions
            given[name] = by_names[name](value, known_names(data))
        elif name in readers:
            given[name] = readers[name](value)
    return given


def columns(texts: list[str], names: set[str]) -> list[Any]:
    """Return the columns meant. A name wins, even if it has a comma or looks like a number."""
    found: list[Any] = []
    for text in texts:
        is_whole = text in names or (text.startswith("@") and os.path.exists(text[1:]))
        for item in filter(None, [text] if is_whole else text.split(",")):
            is_file = item.startswith("@") and not _is_column(item, names)
            found += _listed_in(item[1:], names) if is_file else _meant_by(item, names)
    return found


def _listed_in(path: str, names: set[str]) -> list[Any]:
    """Read a list. Among named columns a number is no index: it may be a date, or another id."""
    items = read_list(path, names)
    is_unnamed = all(f"x{column}" in names for column in range(len(names)))
    return [it for item in items for it in _meant_by(item, names)] if is_unnamed else items


def known_names(data: dfs.Dataset | dfs.Result) -> set[str]:
    ids = data._record.ids if isinstance(data, dfs.Result) else data.ids
    return {*data.feature_names, *ids, *getattr(data, "set_aside", ())}


def prior(text: str) -> Any:
    if text in PRIORS:
        return text
    if not Path(text).exists():
        raise InputError(f"--prior {text} is neither a file nor one of {', '.join(PRIORS)}.")
    try:
        return np.loadtxt(text, ndmin=1, encoding="utf-8-sig")
    except ValueError as error:
        raise InputError(f"--prior {text} must hold one number a line: {error}") from error


def domain_graph(path: str, names: set[str]) -> Any:
    """Read a graph or its edges. A first line that has no column of the input is a header."""
    if "://" in path or Path(path).is_dir():
        return dfs.Graph.load(path)
    separator = "\t" if path.lower().endswith(".tsv") else ","
    with explained(f"read --domain-graph {path}"):
        lines = list(filter(any, csv.reader(read_text(path).splitlines(), delimiter=separator)))
    if {len(line) for line in lines} not in ({2}, {3}):
        raise InputError(
            f"Each line of --domain-graph {path} must have two columns' names, and all or none a "
            "weight, between commas (in a .tsv file, tabs)."
        )
    edges = [[_name_or_number(cell, names) for cell in line[:2]] + line[2:] for line in lines]
    has_header = all(isinstance(end, str) and end not in names for end in edges[0][:2])
    return edges[1:] if has_header and len(edges) > 1 else edges


def column_groups(path: str, names: set[str]) -> dict[str, list[Any]]:
    """Read groups. The side that names more columns has them. A first line of none is a header."""
    pairs = _pairs("--column-groups", path, "a group and one of its columns")
    left, right = (sum(_is_column(pair[side], names) for pair in pairs) for side in (0, 1))
    pairs = [(second, first) for first, second in pairs] if left > right else pairs
    has_header = not (_is_column(pairs[0][1], names) or pairs[0][1].isdecimal())
    groups: dict[str, list[Any]] = {}
    for group, column in pairs[has_header:] or pairs:
        groups.setdefault(group, []).extend(_meant_by(column, names))
    return groups


def costs(path: str, names: set[str]) -> dict[Any, Any]:
    """Read the costs. A first line with neither a column nor a number is a header."""
    pairs = _pairs("--costs", path, "a column or group, and its cost")
    found = [(_name_or_number(key, names), number_or_word(cost)) for key, cost in pairs]
    found = found[len(found) > 1 and isinstance(found[0][1], str) and found[0][0] not in names :]
    if twice := [key for key, times in Counter(key for key, _ in found).items() if times > 1]:
        raise InputError(f"--costs {path} has more than one line for {listed(twice)}.")
    return dict(found)


def _pairs(flag: str, path: str, meaning: str) -> list[tuple[str, str]]:
    """Return the lines of two cells, below any title."""
    with explained(f"read {flag} {path}"):
        text = read_text(path).splitlines()
    for separator in "\t;,":
        lines = csv.reader(text, delimiter=separator, skipinitialspace=True)
        filled = ([cell.strip() for cell in line if cell.strip()] for line in lines)
        rows = list(dropwhile(lambda row: len(row) < 2, filter(None, filled)))
        if {len(row) for row in rows} == {2}:
            return [(first, second) for first, second in rows]
    raise InputError(f"Each line of {flag} {path} must have two cells: {meaning}.")


def _is_column(cell: str, names: set[str]) -> bool:
    return cell in names or bool({*cell} & {*"*?["} and fnmatch.filter(names, cell))


def model(name: str) -> Any:
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression, Ridge

    models = {
        "forest": RandomForestClassifier(),
        "logistic": LogisticRegression(max_iter=1000),
        "ridge": Ridge(),
    }
    check_choice("--feedback", name, models)
    return models[name]


def _meant_by(item: str, names: set[str]) -> Any:
    if item not in names and (span := re.fullmatch(r" *(\d+):(\d+) *", item)):
        start, stop = map(int, span.groups())
        if start < stop <= len(names):
            return range(start, stop)
    return [_name_or_number(item, names)]


def _name_or_number(text: str, names: set[str]) -> Any:
    return text if text in names else number_or_word(text.strip())
