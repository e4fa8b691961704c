"""The places that a command writes to, which are checked before any work."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from dfs.cli.terminal import tell
from dfs.errors import InputError
from dfs.parameters import listed

if TYPE_CHECKING:
    from dfs.io.dataset import Dataset


def add_store_arguments(parser: ArgumentParser) -> Any:
    output = parser.add_argument_group("output")
    output.add_argument("out", metavar="OUT.zarr", help="a new or empty folder, or a URL")
    output.add_argument("--overwrite", action="store_true", help="replace an earlier store of dfs")
    return output


def check_store(arguments: Namespace) -> None:
    from dfs.io.files import File
    from dfs.io.zarr_writer import check_output

    check_destination("The output", arguments.out, outside={"the input": arguments.input})
    check_output(File.at(arguments.out), arguments.overwrite)


def tell_written(store: Dataset, place: str) -> None:
    labels = f", with the labels {listed(store.label_names)}," if store.label_names else ""
    tell(f"Wrote {store.shape[0]:,} rows and {store.shape[1]:,} columns{labels} to {place}")


def check_destination(
    flag: str, place: str | None, *, outside: Mapping[str, Sequence[str | None]]
) -> None:
    """Refuse a place that cannot be written, or that lies in one of the named others."""
    if place is None:
        return
    if not place:
        raise InputError(f"{flag} is empty. Name a folder.")
    for name, others in outside.items():
        if any(other and _canonical(place).is_relative_to(_canonical(other)) for other in others):
            raise InputError(f"{flag} {place} is {name}, or inside it. Name another folder.")
    if isinstance(path := _canonical(place), Path):
        nearest = next(folder for folder in (path, *path.parents) if folder.exists())
        if not nearest.is_dir():
            raise InputError(f"{flag} {place} cannot be a folder, since {nearest} is a file.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"{flag} {place} cannot be written, since {nearest} is read-only.")
    else:
        from dfs.io.files import File

        File.at(place).check_bucket()


def _canonical(place: str) -> Path | PurePosixPath:
    """One spelling for each place: a `Path` without links, or a URL's parts."""
    from fsspec.core import split_protocol

    protocol, path = split_protocol(place)
    if protocol in (None, "file", "local"):
        return Path(path).expanduser().resolve()
    return PurePosixPath(f"{protocol}:", path.lstrip("/"))
