"""The folder in which a result or a graph is saved: NumPy archives, and a manifest.

Archives are written under fresh names, and the manifest last. So an interrupted write never looks
finished, and it leaves an earlier save whole.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any
from uuid import uuid4

import numpy as np

from dfs.errors import FormatError, InputError
from dfs.files import File, Location
from dfs.parameters import listed
from dfs.types import Array

MANIFEST = "dfs.json"
JOB_RECORD = "dfs-job.json"
OWN_FILE = re.compile(r"dfs-[0-9a-f]{32}\.(npz|json)")


@dataclass(frozen=True)
class Archive:
    """One file of arrays. Workers read and write it with their own credentials."""

    name: str
    sha256: str


@dataclass(frozen=True)
class Folder:
    """A path or URL that holds one saved result, graph or checkpoint, in a format `version`."""

    place: File
    kind: str
    version: int

    @classmethod
    def at(cls, location: Location, kind: str, version: int) -> Folder:
        return cls(File.at(location), kind, version)

    def __str__(self) -> str:
        return str(self.place)

    def check_writable(self, overwrite: bool) -> None:
        """Raise unless the folder is empty, or holds an earlier save and `overwrite` is set."""
        self.place.check_bucket()
        above = PurePosixPath(self.place.system()[1]).parents if self.place.is_local else ()
        for place in (self.place, *map(File.at, above)):
            if place.kind() == "file":
                raise InputError(f"{place} is a file. Name a new or empty folder.")
        names = [name for name in self.place.listing() if name != JOB_RECORD]
        if foreign := [name for name in names if name != MANIFEST and not OWN_FILE.fullmatch(name)]:
            raise InputError(
                f"{self} holds files that are no part of a saved {self.kind}: "
                f"{listed(foreign)}. Name a new or empty folder."
            )
        if MANIFEST in names:
            self._manifest()
            if not overwrite:
                raise InputError(
                    f"{self} already holds a {self.kind}. Name another folder, or replace it "
                    "with overwrite=True (--overwrite on the command line)."
                )

    def write_arrays(self, arrays: Mapping[str, Any]) -> Archive:
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        content = buffer.getvalue()
        archive = Archive(f"dfs-{uuid4().hex}.npz", hashlib.sha256(content).hexdigest())
        self._write(archive.name, content)
        return archive

    def commit(self, content: Mapping[str, Any], archives: Sequence[Archive]) -> None:
        """Make the save visible, and remove what an earlier one left."""
        body = {"content": content, "archives": [vars(archive) for archive in archives]}
        manifest = {"format": f"dfs-{self.kind}", "version": self.version, **body}
        # An object store shows a file only once it is whole. On a disk, that takes a rename.
        draft = f"dfs-{uuid4().hex}.json" if self.place.is_local else MANIFEST
        self._write(draft, json.dumps({**manifest, "sha256": checksum(body)}, indent=1).encode())
        if draft != MANIFEST:
            _, root = self.place.system()
            os.replace(f"{root}/{draft}", f"{root}/{MANIFEST}")
        for name in set(self.place.listing()) - {archive.name for archive in archives}:
            if OWN_FILE.fullmatch(name):
                (self.place / name).remove()

    def open(self) -> tuple[dict[str, Any], list[Archive]]:
        """Return the content and the archives of a finished save."""
        if (kind := self.place.kind()) is None:
            raise FileNotFoundError(f"{self} was not found.")
        if kind == "file":
            raise FormatError(f"{self} is a file. Name the folder of a saved {self.kind}.")
        if MANIFEST not in self.place.listing():
            raise FormatError(f"{self} has no {MANIFEST}: it is no finished {self.kind}.")
        manifest = self._manifest()
        body = {key: manifest.get(key) for key in ("content", "archives")}
        check_manifest(manifest, body, self.version, self.place / MANIFEST)
        return manifest["content"], [Archive(**entry) for entry in manifest["archives"]]

    def read_arrays(self, archive: Archive) -> dict[str, Array]:
        file = self.place / archive.name
        if not OWN_FILE.fullmatch(archive.name) or file.kind() is None:
            raise FormatError(f"{self} is incomplete: {archive.name} is missing.")
        if hashlib.sha256(content := file.read()).hexdigest() != archive.sha256:
            raise FormatError(f"{file} is damaged: its checksum does not match.")
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            return dict(arrays)

    def _manifest(self) -> dict[str, Any]:
        try:
            manifest = json.loads((self.place / MANIFEST).read())
        except ValueError as error:
            raise FormatError(f"{self}/{MANIFEST} is damaged: {error}") from error
        found = manifest.get("format") if isinstance(manifest, dict) else None
        if found != f"dfs-{self.kind}":
            raise FormatError(f"{self} holds no {self.kind}: its format is {found!r}.")
        return manifest

    def _write(self, name: str, content: bytes) -> None:
        files, root = self.place.system()
        self.place.make_folder()
        files.pipe_file(f"{root}/{name}", content)


def checksum(body: Any) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def check_manifest(manifest: Mapping[str, Any], body: Any, newest: int, place: Any) -> None:
    """Refuse a manifest from a newer release, or one whose `body` does not have its checksum."""
    version = manifest.get("version")
    if not isinstance(version, int) or version < 1:
        raise FormatError(f"{place} is damaged: its version is {version!r}.")
    if version > newest:
        raise FormatError(
            f"{place} has format version {version}, and this release reads up to {newest}. "
            "Upgrade dfs."
        )
    if manifest.get("sha256") != checksum(body):
        raise FormatError(f"{place} is damaged: its checksum does not match.")
