"""The options that say what to read."""

from __future__ import annotations

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from typing import TYPE_CHECKING, Any

import dfs
from dfs.cli.options import number_or_word

if TYPE_CHECKING:
    from dfs.io.dataset import Dataset

SPELT_OUT = {"tab": "\t", "\\t": "\t", "space": " "}


def character(text: str) -> str:
    return SPELT_OUT.get(text.lower(), text)


def _repeated(metavar: str, help: str) -> dict[str, Any]:
    return {"action": "append", "metavar": metavar, "help": f"{help}; repeat it for several"}


# The parameters of `open_dataset`, which checks them and supplies the defaults.
OF_ANY: dict[str, dict[str, Any]] = {
    "format": {"metavar": "NAME", "help": "where the file's name does not tell"},
    "key": {"metavar": "NAME", "help": "which array to take; of AnnData: X, raw or a layer"},
    "sample_dim": {
        "type": number_or_word,
        "metavar": "DIM",
        "help": "the name or number of the samples' dimension: 1 if features come first",
    },
    "labels": _repeated("NAME", "a column that is not a feature"),
    "as_features": _repeated("NAME", "a feature that is named like a label or an identifier"),
    "missing_chunks": {"metavar": "HOW", "help": "warn, raise or fill (default: warn)"},
}
OF_TEXT: dict[str, dict[str, Any]] = {
    "separator": {"type": character, "metavar": "C", "help": "a character, tab or space"},
    "decimal": {"metavar": "C", "help": "the decimal mark"},
    "thousands": {"type": character, "metavar": "C", "help": "the mark between thousands"},
    "encoding": {"metavar": "NAME", "help": "such as cp1252 or utf-16 (default: utf-8)"},
    "skip_rows": {"type": int, "metavar": "N", "help": "the lines above the header"},
    "header": {"action": BooleanOptionalAction, "help": "whether the first row holds names"},
    "missing_values": _repeated("TEXT", "a cell that means a missing value"),
}


def add_input_arguments(parser: ArgumentParser) -> None:
    general = parser.add_argument_group("input")
    general.add_argument(
        "input",
        nargs="+",
        metavar="INPUT",
        help="a path or URL: Zarr, .h5ad, Parquet, CSV, TSV, .npy, .npz, .mat or IDX. "
        "A table may be several files, or a folder of them",
    )
    text = parser.add_argument_group("CSV and TSV", "Taken from the file where it leaves no doubt.")
    for group, options in ((general, OF_ANY), (text, OF_TEXT)):
        for name, settings in options.items():
            group.add_argument(f"--{name.replace('_', '-')}", **settings)


def open_input(arguments: Namespace) -> Dataset:
    given = {name: getattr(arguments, name) for name in OF_ANY | OF_TEXT}
    options = {name: value for name, value in given.items() if value is not None}
    return dfs.open_dataset(arguments.input, **options)
