"""Every pass must read the same values: noticing an input that changes, and staging one that would.

Files are known by their sizes and time stamps. Any other lazy input is known by a fingerprint of
each block.
"""

import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from shutil import rmtree
from tempfile import mkdtemp
from typing import Any, Self
from uuid import uuid4
from weakref import finalize

import dask
import numpy as np
from dask.task_spec import DataNode
from dask.utils import key_split
from scipy import sparse

from dfs.blocks.cluster import current_client
from dfs.blocks.job import running_job, stage
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Part, Recipe, ancestry, call, compute, persist
from dfs.errors import InputChangedError, redacted
from dfs.io.dataset import Dataset
from dfs.io.files import File, Origin
from dfs.types import Block

# What file systems call the marks that a rewrite changes.
STAMPS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "created")
MOST_FINGERPRINTS = 2**16


def stamped(opener: Callable[[], Dataset]) -> Dataset:
    """What `opener` opens, with the state of the files that its tasks will read."""
    dataset = opener()
    if dataset._origin is None or not dataset._blocks.streamed:
        return dataset
    origin = replace(dataset._origin, linked=dataset._linked, packing=dataset._packing)
    origin = replace(origin, stamps=_stamps(origin))
    dataset = replace(dataset, _origin=origin)
    object.__setattr__(dataset, "_reopen", opener)
    _watch(origin)
    return dataset


def up_to_date(dataset: Dataset) -> Dataset:
    """Within a job: the dataset, opened again if its files have changed since."""
    origin, running = dataset._origin, running_job()
    if (
        origin is None
        or origin.stamps is None
        or not running
        or id(origin.stamps) in running.inputs
    ):
        return dataset
    if (changed := _first_change(origin)) is None:
        _watch(origin)
        return dataset
    if dataset._reopen is None:
        raise InputChangedError(f"{changed} has changed since it was opened. Open it again.")
    return stamped(dataset._reopen)


def _watch(origin: Origin) -> None:
    if origin.stamps is not None and (running := running_job()):
        running.inputs[id(origin.stamps)] = partial(_check_unchanged, origin)


def _check_unchanged(origin: Origin) -> None:
    if changed := _first_change(origin):
        raise InputChangedError(
            f"The input changed while it was being read: {changed} was written or removed. Run "
            "again once nothing writes to it, or on a copy."
        )


def _first_change(origin: Origin) -> str | None:
    before, now = origin.stamps, _stamps(origin)
    if before is None or now is None:
        return None
    return min((redacted(entry[0]) for entry in {*before} ^ {*now}), default=None)


def _stamps(origin: Origin) -> list[tuple[Any, ...]] | None:
    """Each file's path, size and stamps. None where the file system does not tell them."""
    entries = []
    for url in (*origin.urls, *origin.linked):
        if "http://" in url or "https://" in url:  # a web server need not list its files
            return None
        try:
            found = dict(_details(File(url, origin.storage_options)))
        except Exception:  # one that may be read need not allow a listing
            return None
        for path, info in sorted(found.items()):
            if not any(map(info.get, STAMPS)):
                return None
            entries.append((path, info["size"], *map(info.get, STAMPS)))
    return entries


def _details(place: File) -> Iterator[tuple[str, dict[str, Any]]]:
    files, root = place.system()
    if not place.is_local:
        files.invalidate_cache()
        yield from files.find(root, detail=True).items()
        return
    inside = (f"{root}/{name}" for name in place.contents(follow_links=True))
    for path in [root] if os.path.isfile(root) else inside:
        with suppress(FileNotFoundError):
            status = os.stat(path)
            # A copy can keep mtime, but not ctime. On macOS, fsspec's "created" is neither.
            yield (
                path,
                {"size": status.st_size, "mtime": status.st_mtime, "created": status.st_ctime},
            )


@dataclass(frozen=True)
class Fingerprint:
    """A weighted sum of a block. Unlike a hash, it bears another machine's rounding."""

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


def is_loaded(blocks: RowBlocks) -> bool:
    """Whether the values were in memory when the input was opened, whatever its files now hold."""
    return not blocks.is_lazy or any(
        isinstance(node.spec, DataNode) for node in ancestry(blocks.as_tasks().parts)
    )


def checked_on_each_pass(blocks: RowBlocks) -> RowBlocks:
    """Blocks of floats, which each process compares with those that it has read before."""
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
    """As Dask's merges do without a client. The rows then come in another order each time."""
    return any(key_split(key) == "zpartd" for key in graph)


def staged(parts: Sequence[Part]) -> list[Part]:
    """The parts, computed once: held by the workers, or in a folder that lasts as they do."""
    with stage("staging"):
        if current_client() is not None:
            return persist(parts)
        folder = _Folder(dask.config.get("temporary-directory", None))
        names = compute([call(_save, part, folder.path) for part in parts])
    return [Recipe(_load, (folder, name)) for name in names]


def _save(value: Any, folder: str) -> str:
    name = uuid4().hex
    with open(os.path.join(folder, name), "wb") as file:
        pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
    return name


class _Folder:
    """A private temporary folder, which is removed with the last recipe that refers to it."""

    def __init__(self, parent: str | None) -> None:
        self.path = mkdtemp(prefix="dfs-staged-", dir=parent)
        finalize(self, rmtree, self.path, ignore_errors=True)


def _load(folder: _Folder, name: str) -> Any:
    with open(os.path.join(folder.path, name), "rb") as file:
        return pickle.load(file)
