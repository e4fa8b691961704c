"""Checks of the places that a command will write to, made before any work."""

import os
from pathlib import Path, PurePosixPath

from dfs.errors import InputError


def check_destination(flag: str, place: str | None, *, outside: dict[str, str | None]) -> None:
    """Refuse a place that cannot be written, or that lies in one of the named others."""
    if place is None:
        return
    if not place:
        raise InputError(f"{flag} is empty. Name a folder.")
    for name, other in outside.items():
        if other is not None and _canonical(place).is_relative_to(_canonical(other)):
            raise InputError(f"{flag} {place} is {name}, or inside it. Name another folder.")
    if isinstance(path := _canonical(place), Path):
        nearest = next(folder for folder in (path, *path.parents) if folder.exists())
        if not nearest.is_dir():
            raise InputError(f"{flag} {place} cannot be a folder, since {nearest} is a file.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"{flag} {place} cannot be written, since {nearest} is read-only.")


def _canonical(place: str) -> Path | PurePosixPath:
    """One spelling for each place: a `Path` without links, or a URL's parts."""
    from fsspec.core import split_protocol

    protocol, path = split_protocol(place)
    if protocol in (None, "file", "local"):
        return Path(path).expanduser().resolve()
    return PurePosixPath(f"{protocol}:", path.lstrip("/"))
