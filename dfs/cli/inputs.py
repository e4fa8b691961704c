"""The options that say what to read."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import dfs

if TYPE_CHECKING:
    from dfs.source.dataset import Dataset


def add_input_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("input")
    group.add_argument("input", metavar="INPUT", help="a Zarr store, as a path or a URL")
    group.add_argument("--key", metavar="NAME", help="which array to take from a group")


def open_input(arguments: Namespace) -> Dataset:
    return dfs.open_dataset(arguments.input, key=arguments.key)
