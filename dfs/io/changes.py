"""Noticing an input that changes, since every pass must read the same values.

Files are known by their sizes and time stamps. Any other lazy input is known by a fingerprint of
each block.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Self
from uuid import uuid4

import numpy as np
from dask.utils import key_split
from scipy import sparse

from dfs.blocks.job import running_job
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import call
from dfs.dataset.dataset import Dataset
from dfs.errors import InputChangedError, redacted
from dfs.files import File
from dfs.types import Block

# What file systems call the marks that a rewrite changes.
STAMPS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "created")
MOST_FINGERPRINTS = 2**16


def stamped(opener: Callable[[], Dataset]) -> Dataset:
    """Return what `opener` opens, with the present state of its files."""
    dataset = opener()
    if dataset.origin is None or not (dataset.blocks.streamed or dataset.storage.is_staged):
        return dataset
    origin = replace(dataset.origin, stamps=_stamps(dataset), reopen=opener)
    return _watched(replace(dataset, origin=origin))


def up_to_date(dataset: Dataset) -> Dataset:
    """Return the dataset, which within a job is opened again if its files have changed."""
    origin, running = dataset.origin, running_job()
    if not (origin and origin.stamps and running) or id(origin.stamps) in running.inputs:
        return dataset
    if (changed := _first_change(dataset)) is None:
        return _watched(dataset)
    if origin.reopen is None:
        raise InputChangedError(f"{changed} has changed since it was opened. Open it again.")
    return stamped(origin.reopen)


def _watched(dataset: Dataset) -> Dataset:
    def check() -> None:
        if changed := _first_change(dataset):
            raise InputChangedError(
                f"The input changed while it was being read: {changed} was written or removed. Run "
                "again once nothing writes to it, or on a copy."
            )

    if dataset.origin and dataset.origin.stamps and (running := running_job()):
        running.inputs[id(dataset.origin.stamps)] = check
    return dataset


def _first_change(dataset: Dataset) -> str | None:
    before, now = dataset.origin.stamps if dataset.origin else None, _stamps(dataset)
    if before is None or now is None:
        return None
    return min((redacted(entry[0]) for entry in {*before} ^ {*now}), default=None)


def _stamps(dataset: Dataset) -> list[tuple[Any, ...]] | None:
    """Return each file's path, size and stamps, or None if the file system does not tell them."""
    assert dataset.origin is not None
    urls, options = (*dataset.origin.urls, *dataset.storage.linked), dataset.origin.storage_options
    if any("http://" in url or "https://" in url for url in urls):  # these need not list files
        return None
    try:
        entries = [entry for url in urls for entry in sorted(_stamps_at(File(url, options)))]
    except Exception:  # one that may be read need not allow a listing
        return None
    return entries if all(any(stamps) for _, _, *stamps in entries) else None


def _stamps_at(place: File) -> Iterator[tuple[Any, ...]]:
    files, root = place.system()
    if not place.is_local:
        found = {root: files.info(root)} if place.kind() == "file" else place.details()
        yield from ((path, it["size"], *map(it.get, STAMPS)) for path, it in found.items())
        return
    inside = (f"{root}/{name}" for name in place.contents(follow_links=True))
    for path in [root] if os.path.isfile(root) else inside:
        with suppress(FileNotFoundError):
            status = os.stat(path)
            # A copy can keep mtime, but not ctime. On macOS, fsspec's "created" is neither.
            yield path, status.st_size, status.st_mtime, status.st_ctime


@dataclass(frozen=True)
class Fingerprint:
    """A weighted sum of a block. Unlike a hash, it tolerates another machine's rounding."""

    shape: tuple[int, ...]
    total: float
    tolerance: float

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, block: Block) -> Self:
        is_single = block.dtype == np.float32
        draw = partial(np.random.default_rng(0).standard_normal, dtype="f4" if is_single else "f8")
        weights = draw(block.shape[1])
        if not np.isfinite(rows := block @ weights).all():
            block = block.copy()
            np.nan_to_num(block.data if sparse.issparse(block) else block, False, 1, 2, 3)
            rows = block @ weights
        rows = rows.astype(np.float64)
        tolerance = (1e-4 if is_single else 1e-9) * float(np.linalg.norm(rows))
        return cls(block.shape, float(rows @ draw(len(rows))), tolerance)

    def check(self, earlier: Self) -> None:
        if self.shape != earlier.shape or abs(self.total - earlier.total) > earlier.tolerance:
            raise InputChangedError(
                "The input changed between two readings: a block had other values, or its rows "
                "another order. If it is random, or its source is being written, compute it once "
                "with its persist(), or write it to a file and name that."
            )


def checked_on_each_pass(blocks: RowBlocks) -> RowBlocks:
    """Return blocks of floats that each process compares with those that it has read before."""
    token = uuid4().hex
    parts = [call(_checked, part, token, index) for index, part in enumerate(blocks.parts)]
    return blocks.with_parts(parts)


def _checked(block: Block, token: str, index: int) -> Block:
    found = Fingerprint.of(block)
    found.check(_seen(token, index).setdefault("first", found))
    return block


@lru_cache(MOST_FINGERPRINTS)
def _seen(token: str, index: int) -> dict[str, Fingerprint]:
    return {}


def shuffles_on_disk(graph: Iterable[Any]) -> bool:
    """Return whether the rows come in another order each time, as a merge's do without a client."""
    return any(key_split(key) == "zpartd" for key in graph)
