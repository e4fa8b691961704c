"""Files and folders at a path or URL, and errors that name them without their credentials."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from glob import glob, has_magic
from itertools import filterfalse
from pathlib import Path
from tempfile import gettempdir
from typing import IO, Any
from uuid import uuid4
from zipfile import ZipFile

import fsspec
from fsspec.compression import compr
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from dfs.errors import InputError, explained, redacted, require
from dfs.parameters import listed

READ_AHEAD = 4 * 2**20
NOT_DATA_IN_ZIP = re.compile(r"/$|^__MACOSX/|(^|/)\.DS_Store$")

Location = str | os.PathLike[str]

OBJECT_STORES = ("s3://", "s3a://", "gs://", "gcs://")
FOLDER_MARKERS = ("/", "_$folder$")
"""How the key ends of the empty object that a console or Hadoop puts where a folder is."""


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
class File:
    """A file or folder that any worker can open, or a `member` of a zip file."""

    url: str
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    compression: str | None = None
    member: str | None = None

    @classmethod
    def at(cls, location: Location, storage_options: Mapping[str, Any] | None = None) -> File:
        if location == "":  # as from an unset shell variable; it would mean the current folder
            raise InputError("The path is empty. Name a file or a folder.")
        url = absolute(location)
        if url.startswith(("s3://", "s3a://")):
            require("s3fs", "s3")
        return cls(url.rstrip("/") or "/", dict(storage_options or {}))

    def __str__(self) -> str:
        return redacted(self.url)

    def __repr__(self) -> str:
        return f"File({str(self)!r})"

    def __truediv__(self, name: str) -> File:
        return replace(self, url=f"{self.url}/{name}") if name else self

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def parent(self) -> File:
        return replace(self, url=self.url.rpartition("/")[0] or "/")

    @property
    def is_local(self) -> bool:
        return isinstance(self.system()[0], LocalFileSystem)

    def unpacked(self) -> File:
        """Return the file so that `open` decompresses it, if its name ends like .gz."""
        return replace(self, compression=infer_compression(self.name))

    def system(self) -> tuple[Any, str]:
        """Return the file system, and the path on it."""
        if "://" not in self.url:  # as a URL, a path would be cut short at any "::"
            return LocalFileSystem(), self.url
        if not self.url.startswith(OBJECT_STORES):
            return fsspec.url_to_fs(self.url, **self.storage_options)
        # A kept listing would deny the files that another worker has written since.
        options = {**self.storage_options, "use_listings_cache": False}
        files, _ = fsspec.url_to_fs(self.url.partition("::")[0], **options)
        return files, files._strip_protocol(self.url)

    def kind(self) -> str | None:
        """Return "file", "directory" or None. Unlike `exists`, it raises if access is denied."""
        with explained(f"reach {self}"):
            files, path = self.system()
            files.invalidate_cache()
            try:
                info = files.info(path)
            except (FileNotFoundError, NotADirectoryError):
                return None
            # In a bucket, an empty object may bear the very name of a folder.
            is_folder = info["type"] == "directory" or (info.get("size") == 0 and self.listing())
            return "directory" if is_folder else "file"

    def check_bucket(self) -> None:
        """Raise if this is in an object store whose bucket is missing or denies access."""
        if not self.url.startswith(OBJECT_STORES):
            return
        files, path = self.system()
        with explained(f"write {self}"):
            with suppress(FileNotFoundError):
                files.info(path)
            try:
                with suppress(PermissionError):  # a user may be let into only a part of the bucket
                    files.info(path.partition("/")[0])
            except FileNotFoundError as error:
                raise OSError("its bucket does not exist. Create it first.") from error

    def contents(self, follow_links: bool = False) -> list[str]:
        """Return every file below this folder, by its path from here."""
        _, root = self.system()
        paths = _walk(root) if follow_links and self.is_local else self.details()
        return [path.removeprefix(root).removeprefix("/") for path in paths]

    def details(self) -> dict[str, dict[str, Any]]:
        """Return what the file system tells of each file below this folder, by its whole path."""
        files, root = self.system()
        files.invalidate_cache()
        found = files.find(root, detail=True)
        folders = {path.rpartition("/")[0] for path in found}
        return {
            path: info
            for path, info in found.items()
            if info["type"] != "directory"
            and not is_marker(path)
            and (info.get("size") or path not in folders)
        }

    def listing(self) -> list[str]:
        """Return the names right inside this folder, as it is now. A missing one has none."""
        files, root = self.system()
        files.invalidate_cache()
        with suppress(FileNotFoundError, NotADirectoryError):
            paths = files.ls(root, detail=False)
            names = {path.removeprefix(root).strip("/") for path in paths}
            return sorted(filterfalse(is_marker, names))
        return []

    def matches(self) -> list[File]:
        """Return the files and folders that this pattern names."""
        files, pattern = self.system()
        # On a disk, fsspec would pass over links to folders.
        paths = glob(pattern, recursive=True) if self.is_local else files.glob(pattern)
        prefix = self.url.removesuffix(pattern)
        urls = {f"{prefix}{path}".rstrip("/") for path in paths}
        return [replace(self, url=url) for url in sorted(filterfalse(is_marker, urls))]

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        files, path = self.system()
        return files.cat_file(path, start=start, end=end)

    def starts_with(self, signature: bytes) -> bool:
        files, path = self.system()
        # S3 refuses any range of an empty object.
        return files.size(path) != 0 and self.read(0, len(signature)) == signature

    def make_folder(self) -> None:
        """Make this folder. A bucket needs none, and s3fs might try to create the bucket itself."""
        if not self.url.startswith(OBJECT_STORES):
            files, path = self.system()
            files.makedirs(path, exist_ok=True)

    def remove(self) -> None:
        """Remove this file or folder, if it exists."""
        files, root = self.system()
        files.invalidate_cache()
        with suppress(FileNotFoundError):
            if self.is_local or not has_magic(root):
                files.rm(root, recursive=True)
            else:  # their `rm` would read "[1]" as a pattern
                for path in files.find(root):
                    files.rm_file(path)
                with suppress(FileExistsError):  # some servers show an emptied folder for a while
                    files.rmdir(root)

    def check_replaceable(
        self, mark: bytes | Callable[[File], bool], what: str, overwrite: bool
    ) -> None:
        """Refuse an existing file, unless `overwrite` is set and `mark` shows that dfs wrote it."""
        self.check_bucket()
        if (kind := self.kind()) is None:
            return
        with explained(f"read {self}"):
            if kind != "file" or not (mark(self) if callable(mark) else self.starts_with(mark)):
                raise InputError(f"{self} exists, and is not {what} of dfs. Name a new file.")
        if not overwrite:
            raise self._exists()

    def _exists(self) -> InputError:
        return InputError(f"{self} exists. Name a new file, or say overwrite=True (--overwrite).")

    def write(self, content: bytes, overwrite: bool = True) -> None:
        with self.drafting(overwrite) as draft:
            Path(draft).write_bytes(content)

    @contextmanager
    def drafting(self, overwrite: bool) -> Iterator[str]:
        """Yield a local path to write to. Unless the writing fails, it then becomes this file."""
        files, path = self.system()
        folder = os.path.dirname(path) if self.is_local else gettempdir()
        draft = f"{folder}/dfs-draft-{uuid4().hex}"
        os.makedirs(folder, exist_ok=True)
        try:
            yield draft
            # Another run may have written the file meanwhile, so it is claimed atomically.
            if not self.is_local:
                files.put_file(draft, path, **({} if overwrite else {"mode": "create"}))
                return
            if not overwrite:
                Path(path).touch(exist_ok=False)
            os.replace(draft, path)
        except FileExistsError:
            raise self._exists() from None
        finally:
            Path(draft).unlink(missing_ok=True)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        files, path = self.system()
        with ExitStack() as stack:
            stream = stack.enter_context(files.open(path, "rb", block_size=READ_AHEAD))
            if self.member is not None or self.compression == "zip":
                archive = stack.enter_context(ZipFile(stream))
                stream = stack.enter_context(archive.open(self.member or self._only_in(archive)))
            elif self.compression is not None:
                stream = stack.enter_context(compr[self.compression](stream, mode="rb"))
            yield stream

    def _only_in(self, archive: ZipFile) -> str:
        """Return the archive's one file. fsspec would silently take the first of several."""
        names = [name for name in archive.namelist() if not NOT_DATA_IN_ZIP.search(name)]
        if len(names) != 1:
            raise InputError(
                f"{self} holds {len(names)} files where one was expected: {listed(names)}. Unpack "
                "it, and name the folder."
            )
        return names[0]


def is_marker(path: str) -> bool:
    """Return whether a listed path only stands for a folder. The listed folder's own is empty."""
    return not path or path.endswith(FOLDER_MARKERS)


def natural_order(text: str) -> list[Any]:
    """Return a sort key by which part-2 comes before part-10."""
    runs = re.split(r"([0-9]+)", text)
    return [int(run) if index % 2 else run for index, run in enumerate(runs)]


def _walk(root: str) -> Iterator[str]:
    """Yield the files below a local folder. Links are followed, unless they lead in a circle."""
    for folder, inner, names in os.walk(root, followlinks=True):
        if os.path.islink(folder) and folder != root:
            above = (os.path.realpath(parent) for parent in Path(folder).parents)
            if os.path.realpath(folder) in above:
                inner.clear()
                continue
        yield from (os.path.join(folder, name) for name in names if not is_marker(name))
