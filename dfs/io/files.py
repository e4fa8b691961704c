"""Files and folders at a path or URL, and errors that name them without their credentials."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, replace
from glob import glob
from importlib import import_module
from pathlib import Path
from tempfile import gettempdir
from typing import IO, Any, TypeVar
from uuid import uuid4
from zipfile import ZipFile

import fsspec
from fsspec.compression import compr
from fsspec.implementations.local import LocalFileSystem

from dfs.blocks import job as progress
from dfs.blocks.checkpoint import digest
from dfs.blocks.folder import Location, absolute, check_bucket
from dfs.blocks.mask import RowMask
from dfs.blocks.resources import MIB, current_resources
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import compute, evaluate
from dfs.errors import InputError, redacted
from dfs.parameters import listed
from dfs.types import Array

READ_AHEAD = 4 * MIB
NOT_DATA_IN_ZIP = re.compile(r"/$|^__MACOSX/|(^|/)\.DS_Store$")

T = TypeVar("T")

MOST_KEPT_OPEN = 4
MOST_AHEAD = 4

_kept: ContextVar[dict[Hashable, tuple[Any, ExitStack]] | None] = ContextVar("kept", default=None)


class MissingExtraError(InputError, ImportError):
    """An optional library is not installed."""


def require(module: str, extra: str, user: str = "This input") -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{user} needs {module.partition('.')[0]}, which could not be imported ({error}). "
            f"Install it from your clone of dfs with: pip install '.[{extra}]'"
        ) from error


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Say what was being done. Each format, codec and file system has exceptions of its own."""
    try:
        yield
    except (InputError, MemoryError, Warning):
        raise
    except Exception as error:
        cause = str(error) or type(error).__name__
        if isinstance(error, PermissionError):
            cause = f"access was denied ({cause}). Check the credentials and the permissions."
        message = f"Could not {action}: {cause}"
        safe = redacted(message)
        raise InputError(safe) from (error if safe == message else None)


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

    def system(self) -> tuple[Any, str]:
        """The file system, and the path on it."""
        if "://" not in self.url:  # as a URL, a path would be cut short at any "::"
            return LocalFileSystem(), self.url
        return fsspec.url_to_fs(self.url, **self.storage_options)

    def kind(self) -> str | None:
        """Either "file", "directory" or None. Unlike `exists`, it lets a refusal through."""
        with explained(f"reach {self}"):
            files, path = self.system()
            files.invalidate_cache()
            try:
                return "directory" if files.info(path)["type"] == "directory" else "file"
            except (FileNotFoundError, NotADirectoryError):
                return None

    def check_bucket(self) -> None:
        with explained(f"reach {self}"):
            check_bucket(self.url, self.storage_options)

    def contents(self, follow_links: bool = False) -> list[str]:
        """Every file below this folder, by its path from here."""
        files, root = self.system()
        files.invalidate_cache()
        paths = _walk(root) if follow_links and self.is_local else files.find(root)
        return [path.removeprefix(root).lstrip("/") for path in paths]

    def matches(self) -> list[File]:
        """The files and folders that this pattern names."""
        files, pattern = self.system()
        # On a disk, fsspec would pass over links to folders.
        paths = glob(pattern, recursive=True) if self.is_local else files.glob(pattern)
        prefix = self.url.removesuffix(pattern)
        return [replace(self, url=f"{prefix}{path}".rstrip("/")) for path in paths]

    def starts_with(self, signature: bytes) -> bool:
        files, path = self.system()
        return files.cat_file(path, start=0, end=len(signature)) == signature

    def check_replaceable(
        self, mark: bytes | Callable[[File], bool], what: str, overwrite: bool
    ) -> None:
        """Refuse an existing file, unless told to `overwrite` and its start or a test says ours."""
        self.check_bucket()
        if (kind := self.kind()) is None:
            return
        with explained(f"read {self}"):
            if kind != "file" or not (mark(self) if callable(mark) else self.starts_with(mark)):
                raise InputError(f"{self} exists, and is not {what} of dfs. Name a new file.")
        if not overwrite:
            raise InputError(
                f"{self} exists. Name a new file, or say overwrite=True (--overwrite)."
            )

    def write(self, content: bytes) -> None:
        """A bucket shows a file only once it is whole. On a disk, that takes a rename."""
        files, path = self.system()
        if not self.is_local:
            files.pipe_file(path, content)
            return
        with self.drafting() as draft:
            files.pipe_file(draft, content)

    @contextmanager
    def drafting(self) -> Iterator[str]:
        """A path on a disk to write to. Unless that fails, it then becomes this file."""
        files, path = self.system()
        folder = os.path.dirname(path) if self.is_local else gettempdir()
        draft = f"{folder}/dfs-draft-{uuid4().hex}"
        os.makedirs(folder, exist_ok=True)
        try:
            yield draft
            (os.replace if self.is_local else files.put_file)(draft, path)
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
        """fsspec would take the first entry, and pass over the others without a word."""
        names = [name for name in archive.namelist() if not NOT_DATA_IN_ZIP.search(name)]
        if len(names) != 1:
            raise InputError(
                f"{self} holds {len(names)} files where one was expected: {listed(names)}. Unpack "
                "it, and name the folder."
            )
        return names[0]


def natural_order(text: str) -> list[Any]:
    """A key by which part-2 comes before part-10."""
    runs = re.split(r"([0-9]+)", text)
    return [int(run) if index % 2 else run for index, run in enumerate(runs)]


def _walk(root: str) -> Iterator[str]:
    """The files below a folder on a disk, also behind links, unless those lead in a circle."""
    for folder, inner, names in os.walk(root, followlinks=True):
        if os.path.islink(folder) and folder != root:
            above = (os.path.realpath(parent) for parent in Path(folder).parents)
            if os.path.realpath(folder) in above:
                inner.clear()
                continue
        yield from (os.path.join(folder, name) for name in names)


@dataclass(frozen=True)
class Origin:
    urls: tuple[str, ...]
    """Absolute paths or URLs of the files, or of the folders, that hold every value."""
    reading: Mapping[str, Any] = field(default_factory=dict)
    """The choices that decide which values those bytes give, as plain values."""
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    linked: tuple[str, ...] = ()
    packing: Mapping[str, Any] = field(default_factory=dict)
    """These two as in `Dataset`."""
    stamps: list[tuple[Any, ...]] | None = field(default=None, repr=False)
    """The state of each file at the opening, if tasks read them and their file system tells."""

    @property
    def fingerprint(self) -> list[Any] | None:
        return [self.urls, {**self.reading, **self.packing}, self.stamps] if self.stamps else None

    def narrowed(self, mask: RowMask, conditions: Mapping[str, list[Any]]) -> Origin:
        """Of the rows that `where` took. Their digest counts too, since labels can be changed."""
        where = dict(self.reading.get("where", ())) | dict(conditions)
        rows = digest([self.reading.get("rows"), mask.bits])
        return replace(self, reading={**self.reading, "where": list(where.items()), "rows": rows})

    def with_columns(self, columns: Array) -> Origin:
        return replace(self, reading={**self.reading, "columns": digest([columns])})


def one_by_one(blocks: RowBlocks) -> Iterator[Any]:
    """Blocks that read themselves, read by this process in their order.

    A task that wants rows from the middle of a file such as gzip decodes all that comes before
    them. Here the file stays open instead, and is decoded once.
    """
    kept: dict[Hashable, tuple[Any, ExitStack]] = {}
    context = copy_context()
    context.run(_kept.set, kept)
    progress.expect(len(blocks.parts))
    try:
        for part in blocks.parts:
            yield context.run(evaluate, part)
            progress.advance()
    finally:
        for _, closing in kept.values():
            closing.close()


def is_read_in_order() -> bool:
    """Whether this block is being read by `one_by_one`."""
    return _kept.get() is not None


def in_order(blocks: RowBlocks, sequential: bool) -> Iterator[Any]:
    """Each block in this process, in turn. The workers make only a few ahead."""
    if sequential:
        yield from one_by_one(blocks)
        return
    ahead = min(current_resources().slots, MOST_AHEAD)
    for start in range(0, len(blocks.parts), ahead):
        yield from compute(blocks.parts[start : start + ahead])


@contextmanager
def cursor(key: Hashable, opener: Callable[[], AbstractContextManager[T]]) -> Iterator[T]:
    """What `opener` opens: afresh, or within `one_by_one` as the last block left it."""
    kept = _kept.get()
    if kept is None:
        with opener() as fresh:
            yield fresh
        return
    if key not in kept:
        while len(kept) >= MOST_KEPT_OPEN:
            kept.pop(next(iter(kept)))[1].close()
        closing = ExitStack()
        kept[key] = closing.enter_context(opener()), closing
    yield kept[key][0]
