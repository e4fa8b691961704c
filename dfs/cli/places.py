"""Refusing a place to write to, before any work is done."""

import os
from argparse import Namespace
from pathlib import Path, PurePosixPath
from typing import Any

from fsspec.core import split_protocol

from dfs.errors import InputError
from dfs.files import File

CALLED = {"input": "the input", "out": "--out", "run": "the result", "lists": "a list that is read"}


def check_destination(
    flag: str, place: str, arguments: Namespace, *outside: str, is_file: bool = False
) -> None:
    """Refuse a place that cannot be written, or that is in one which the arguments name."""
    kind = "file" if is_file else "folder"
    given: dict[str, Any] = {**vars(arguments), "lists": lists_in(arguments)}
    if not place:
        raise InputError(f"{flag} is empty. Name a {kind}.")
    path = _canonical(place)
    for name in outside:
        others = given[name] if isinstance(given.get(name), list) else [given.get(name)]
        if any(other and path.is_relative_to(_canonical(other)) for other in others):
            raise InputError(f"{flag} {place} is {CALLED[name]} or inside it. Name another {kind}.")
    if not isinstance(path, Path):
        File.at(place).check_bucket()
        return
    nearest = next(it for it in (path.parents if is_file else (path, *path.parents)) if it.exists())
    if not nearest.is_dir():
        raise InputError(f"{flag} {place} cannot be a folder, since {nearest} is a file.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{flag} {place} cannot be written, since {nearest} is read-only.")


def lists_in(arguments: Namespace) -> list[str]:
    """Return the files that --keep and --exclude may name."""
    texts = [text for name in ("keep", "exclude") for text in vars(arguments).get(name) or ()]
    return [it[1:] for text in texts for it in (text, *text.split(",")) if it.startswith("@")]


def _canonical(place: str) -> Path | PurePosixPath:
    """Return one spelling for each place: a `Path` without links, or a URL's parts."""
    protocol, path = split_protocol(place)
    if protocol in (None, "file", "local"):
        return Path(path).expanduser().resolve()
    return PurePosixPath(f"{protocol}:", path.lstrip("/"))
