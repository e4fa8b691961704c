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
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any
from uuid import uuid4

import fsspec
import numpy as np
from fsspec.implementations.local import LocalFileSystem

from dfs.errors import FormatError, InputError, redacted
from dfs.parameters import listed
from dfs.types import Array

MANIFEST = "dfs.json"
OWN_FILE = re.compile(r"dfs-[0-9a-f]{32}\.(npz|json)")

Location = str | os.PathLike[str]

OBJECT_STORES = ("s3://", "s3a://", "gs://", "gcs://")


def absolute(location: Location) -> str:
    """Return a URL, or a path that does not depend on a worker's working directory."""
    url = os.fspath(location)
    if "://" not in url:
        return os.path.abspath(os.path.expanduser(url))
    protocol = url.partition("://")[0].rpartition("::")[2]
    if protocol not in {*fsspec.available_protocols(), *fsspec.registry}:
        raise InputError(f"{protocol}:// is not a known kind of URL. Try a path, s3:// or gs://.")
    return url


@dataclass(frozen=True)
class Archive:
    """One file of arrays. Workers read and write it with their own credentials."""

    name: str
    sha256: str


@dataclass(frozen=True)
class Folder:
    """A path or URL that holds one saved result, graph or checkpoint, in a format `version`."""

    url: str
    kind: str
    version: int

    @classmethod
    def at(cls, location: Location, kind: str, version: int) -> Folder:
        return cls(absolute(location), kind, version)

    def __str__(self) -> str:
        return redacted(self.url)

    def check_writable(self, overwrite: bool) -> None:
        """Raise unless the folder is empty, or holds an earlier save and `overwrite` is set."""
        check_bucket(self.url)
        files, root = self._place()
        for path in (root, *map(str, PurePosixPath(root).parents if _is_local(files) else ())):
            if files.isfile(path):
                raise InputError(f"{path} is a file. Name a new or empty folder.")
        names = self._names()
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
        files, root = self._place()
        # An object store shows a file only once it is whole. On a disk, that takes a rename.
        draft = f"dfs-{uuid4().hex}.json" if _is_local(files) else MANIFEST
        self._write(draft, json.dumps({**manifest, "sha256": _digest(body)}, indent=1).encode())
        if draft != MANIFEST:
            os.replace(f"{root}/{draft}", f"{root}/{MANIFEST}")
        for name in set(self._names()) - {archive.name for archive in archives}:
            if OWN_FILE.fullmatch(name):
                files.rm_file(f"{root}/{name}")

    def open(self) -> tuple[dict[str, Any], list[Archive]]:
        """Return the content and the archives of a finished save."""
        files, root = self._place()
        if not files.exists(root):
            raise FileNotFoundError(f"{self} was not found.")
        if files.isfile(root):
            raise FormatError(f"{self} is a file. Name the folder of a saved {self.kind}.")
        if MANIFEST not in self._names():
            raise FormatError(f"{self} has no {MANIFEST}: it is no finished {self.kind}.")
        manifest = self._manifest()
        version = manifest.get("version")
        if not isinstance(version, int) or version < 1:
            raise FormatError(f"{self}/{MANIFEST} is damaged: its version is {version!r}.")
        if version > self.version:
            raise FormatError(
                f"{self} has format version {version}, and this release reads up to "
                f"{self.version}. Upgrade dfs."
            )
        body = {key: manifest.get(key) for key in ("content", "archives")}
        if manifest.get("sha256") != _digest(body):
            raise FormatError(f"{self}/{MANIFEST} is damaged: its checksum does not match.")
        return manifest["content"], [Archive(**entry) for entry in manifest["archives"]]

    def read_arrays(self, archive: Archive) -> dict[str, Array]:
        files, root = self._place()
        if not OWN_FILE.fullmatch(archive.name) or not files.exists(f"{root}/{archive.name}"):
            raise FormatError(f"{self} is incomplete: {archive.name} is missing.")
        content = files.cat_file(f"{root}/{archive.name}")
        if hashlib.sha256(content).hexdigest() != archive.sha256:
            raise FormatError(f"{self}/{archive.name} is damaged: its checksum does not match.")
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            return dict(arrays)

    def _place(self) -> tuple[Any, str]:
        """Return the file system and path. A plain path is not parsed, since "::" would cut it."""
        return fsspec.url_to_fs(self.url) if "://" in self.url else (LocalFileSystem(), self.url)

    def _manifest(self) -> dict[str, Any]:
        files, root = self._place()
        try:
            manifest = json.loads(files.cat_file(f"{root}/{MANIFEST}"))
        except ValueError as error:
            raise FormatError(f"{self}/{MANIFEST} is damaged: {error}") from error
        found = manifest.get("format") if isinstance(manifest, dict) else None
        if found != f"dfs-{self.kind}":
            raise FormatError(f"{self} holds no {self.kind}: its format is {found!r}.")
        return manifest

    def _names(self) -> list[str]:
        files, root = self._place()
        files.invalidate_cache(root)
        paths = files.ls(root, detail=False) if files.isdir(root) else []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)

    def _write(self, name: str, content: bytes) -> None:
        files, root = self._place()
        files.makedirs(root, exist_ok=True)
        files.pipe_file(f"{root}/{name}", content)


def _is_local(files: Any) -> bool:
    return isinstance(files, LocalFileSystem)


def _digest(body: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def check_bucket(url: str, storage_options: Mapping[str, Any] | None = None) -> None:
    """Raise if `url` is in an object store whose bucket is missing or denies access."""
    if not url.startswith(OBJECT_STORES):
        return
    files, path = fsspec.url_to_fs(url, **(storage_options or {}))
    files.invalidate_cache()
    bucket, refusal = path.partition("/")[0], f"Could not write {redacted(url)}"
    try:
        with suppress(FileNotFoundError):
            files.info(path)
        with suppress(PermissionError):  # a user may be let into only a part of the bucket
            files.info(bucket)
    except FileNotFoundError as error:
        raise InputError(f"{refusal}: its bucket does not exist. Create it first.") from error
    except PermissionError as error:
        raise InputError(
            f"{refusal}: access was denied. Check the credentials and the permissions."
        ) from error
