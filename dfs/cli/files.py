"""What a command reads and writes: the flags, and the checks that come before any work."""

from __future__ import annotations

import os
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from dfs.cli.options import number_or_word
from dfs.cli.terminal import tell
from dfs.errors import InputError
from dfs.parameters import listed

if TYPE_CHECKING:
    from dfs.dataset.dataset import Dataset
    from dfs.result.result import Result

SPELT_OUT = {"tab": "\t", "\\t": "\t", "space": " "}


def character(text: str) -> str:
    return SPELT_OUT.get(text.lower(), text)


def condition(text: str) -> tuple[str, str]:
    name, equals, values = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"must be LABEL=VALUES, as in tissue=lung; got {text!r}")
    return name, values


def _repeated(metavar: str, help: str) -> dict[str, Any]:
    return {"action": "append", "metavar": metavar, "help": f"{help}; repeat it for several"}


# The parameters of `open_dataset`, which checks them and supplies the defaults.
INPUT_OPTIONS: dict[str, dict[str, Any]] = {
    "format": {"metavar": "NAME", "help": "the format, if the file's name does not tell"},
    "key": {"metavar": "NAME", "help": "which array to take; for AnnData: X, raw or a layer"},
    "names": {"metavar": "NAME", "help": "the column of var that names the features"},
    "sample_dim": {
        "type": number_or_word,
        "metavar": "DIM",
        "help": "the name or number of the samples' dimension: 1 if features come first",
    },
    "labels": _repeated("NAME", "the column to predict; any further ones are only set aside"),
    "as_features": _repeated("NAME", "a column that would be set aside, such as a list or an id"),
    "missing_chunks": {"metavar": "HOW", "help": "warn, raise or fill (default: warn)"},
    "join": {
        "metavar": "HOW",
        "help": "for several AnnData or 10x inputs: inner keeps the features that all have, and "
        "outer fills the others with zeros (default: inner)",
    },
}
TEXT_OPTIONS: dict[str, dict[str, Any]] = {
    "separator": {"type": character, "metavar": "C", "help": "a character, tab or space"},
    "decimal": {"metavar": "C", "help": "the decimal mark"},
    "thousands": {"type": character, "metavar": "C", "help": "the mark between thousands"},
    "encoding": {"metavar": "NAME", "help": "such as cp1252 or utf-16 (default: utf-8)"},
    "skip_rows": {"type": int, "metavar": "N", "help": "the lines above the header"},
    "comment": {"metavar": "TEXT", "help": "skip the lines that start with this"},
    "header": {"action": BooleanOptionalAction, "help": "whether the first row holds names"},
    "missing_values": _repeated("TEXT", "a cell that means a missing value"),
}


def add_input_arguments(parser: ArgumentParser, flag: str | None = None) -> None:
    """Add the input and how to read it. With a `flag`, it is optional data to measure on."""
    general = parser.add_argument_group("input")
    about = (
        "a path or URL: Zarr, .h5ad, 10x, .mtx, NetCDF, Parquet, CSV, TSV, .npy, .npz, .mat or "
        "IDX. Tables, NetCDF, AnnData and 10x may be several, or a folder of them"
    )
    if flag is None:
        general.add_argument("input", nargs="+", metavar="INPUT", help=about)
    else:
        about = "the run's input or new rows, on which the groups are measured with the new picks"
        parser.add_argument(flag, dest="input", nargs="+", metavar="INPUT", help=about)
    general.add_argument(
        "--where",
        type=condition,
        **_repeated("LABEL=VALUES", "only the rows with one of these values, separated by commas"),
    )
    text = parser.add_argument_group("CSV and TSV", "Taken from the file where it leaves no doubt.")
    for group, options in ((general, INPUT_OPTIONS), (text, TEXT_OPTIONS)):
        for name, settings in options.items():
            group.add_argument(f"--{name.replace('_', '-')}", **settings)


def open_input(
    arguments: Namespace, like: Result | None = None, takes_categories: bool = False
) -> Dataset:
    """Open the input. A table's columns take the roles that they had in a result's fit."""
    from dfs.io import opening
    from dfs.io.options import ReadOptions
    from dfs.result.matching import reading_like

    given = {name: getattr(arguments, name) for name in INPUT_OPTIONS | TEXT_OPTIONS}
    options = {name: value for name, value in given.items() if value is not None}
    conditions: dict[str, list[str]] = {name: [] for name, _ in arguments.where or ()}
    if conditions:  # a table's column of numbers is a label only if named as one
        options["labels"] = list(dict.fromkeys([*options.get("labels", ()), *conditions]))
    known = (ReadOptions() if like is None else reading_like(like)).known
    if takes_categories:
        known = replace(known, needs_numbers=False)
    if batch := getattr(arguments, "batch", None) or getattr(arguments, "split_by", None):
        known = replace(known, labels={*known.labels, batch})
    data = opening.open_input(arguments.input, ReadOptions(**options, known=known))
    for name, text in arguments.where or ():
        conditions[name] += _values(text, data, name)
    return data.where(**conditions)


def _values(text: str, data: Dataset, name: str) -> list[str]:
    """Split the text at commas, unless a row has all of it, as in "CD4-positive, naive"."""
    if "," not in text:
        return [text]
    label = data.labels(name)
    is_one = label.dtype == object and (label == text).any().compute()
    return [text] if is_one else [value.strip() for value in text.split(",")]


def add_store_arguments(parser: ArgumentParser) -> Any:
    output = parser.add_argument_group("output")
    output.add_argument("out", metavar="OUT.zarr", help="a new or empty folder, or a URL")
    output.add_argument("--overwrite", action="store_true", help="replace an earlier store of dfs")
    return output


def check_store(arguments: Namespace) -> None:
    from dfs.files import File
    from dfs.io import writing

    check_destination("The output", arguments.out, outside={"the input": arguments.input})
    writing.check_store(File.at(arguments.out), arguments.overwrite)


def tell_written(store: Dataset, place: str, categories: Sequence[str] = ()) -> None:
    """Say what was written. A picked category is stored as a label, but counts as a column."""
    names = [name for name in store.label_names if name not in categories]
    width = store.n_features + len(store.label_names) - len(names)
    labels = f", with the labels {listed(names)}," if names else ""
    tell(f"Wrote {store.n_rows:,} rows and {width:,} columns{labels} to {place}")


def check_destination(
    flag: str,
    place: str | None,
    *,
    outside: Mapping[str, Sequence[str | None]],
    is_file: bool = False,
) -> None:
    """Refuse a place that cannot be written, or that lies in one of the named others."""
    if place is None:
        return
    kind = "file" if is_file else "folder"
    if not place:
        raise InputError(f"{flag} is empty. Name a {kind}.")
    for name, others in outside.items():
        if any(other and _canonical(place).is_relative_to(_canonical(other)) for other in others):
            raise InputError(f"{flag} {place} is {name}, or inside it. Name another {kind}.")
    if isinstance(path := _canonical(place), Path):
        folders = path.parents if is_file else (path, *path.parents)
        nearest = next(folder for folder in folders if folder.exists())
        if not nearest.is_dir():
            raise InputError(f"{flag} {place} cannot be a folder, since {nearest} is a file.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"{flag} {place} cannot be written, since {nearest} is read-only.")
    else:
        from dfs.files import File

        File.at(place).check_bucket()


def _canonical(place: str) -> Path | PurePosixPath:
    """Return one spelling for each place: a `Path` without links, or a URL's parts."""
    from fsspec.core import split_protocol

    protocol, path = split_protocol(place)
    if protocol in (None, "file", "local"):
        return Path(path).expanduser().resolve()
    return PurePosixPath(f"{protocol}:", path.lstrip("/"))
