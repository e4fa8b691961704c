"""Finished stages, kept in the work directory so that a rerun need not repeat them.

A stage's folder is named for a digest of all that its result depends on. Each attempt writes a
folder of its own inside that one and counts once its manifest is there, so that two jobs never
touch each other's files, and a half-written attempt is never read.
"""

from __future__ import annotations

import hashlib
import json
import warnings
from collections.abc import Callable
from dataclasses import asdict, is_dataclass
from typing import Any, TypeAlias
from uuid import uuid4

import fsspec
import numpy as np
from scipy import sparse

from dfs.blocks.folder import MANIFEST, Archive, Folder, absolute
from dfs.blocks.job import job, remove_folder
from dfs.blocks.rows import RowBlocks
from dfs.blocks.settings import work_dir
from dfs.blocks.tasks import Recipe, evaluate
from dfs.errors import FormatError, SelectionWarning
from dfs.kernels.block import from_arrays, to_arrays
from dfs.records import Block

FORMAT_VERSION = 1

Bundle: TypeAlias = dict[str, Any]
"""A stage's result: arrays, CSR matrices, `RowBlocks` of either, and what JSON can hold."""


def resumable(stage: str, inputs: Callable[[], Any], compute: Callable[[], Bundle]) -> Bundle:
    """What `compute` returns, or what it returned before for the same `inputs`.

    A fresh result is read back too. Its blocks then depend on the checkpoint alone, so a worker's
    death costs one read, and not the stages before it.
    """
    folder = work_dir()
    if folder is None:
        return compute()
    with job() as running:
        url = f"{absolute(folder).rstrip('/')}/{stage}-{digest([FORMAT_VERSION, inputs()])[:32]}"
        for attempt in _finished_attempts(url):
            try:
                bundle = _load(attempt)
            except FormatError as error:
                warnings.warn(f"A checkpoint was passed over: {error}", SelectionWarning, 2)
            else:
                running.resumed.append(stage)
                return bundle
        attempt = _attempt(url, uuid4().hex)
        try:
            content, archives = _write(attempt, compute())
            running.vet_new_workers()
            attempt.commit(content, archives)
        except BaseException:
            remove_folder(attempt.url)
            raise
        return _load(attempt)


def digest(value: Any) -> str:
    """Of plain values, arrays, CSR matrices and dataclasses, the same in every process."""
    return hashlib.sha256(
        json.dumps(value, sort_keys=True, default=_described).encode()
    ).hexdigest()


def digest_of_blocks(blocks: RowBlocks) -> str:
    return digest(blocks.map(digest).collect())


def _described(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        content = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        return [value.dtype.str, value.shape, hashlib.sha256(content.data).hexdigest()]
    if sparse.issparse(value):
        return to_arrays(value)
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    return value.item() if isinstance(value, np.generic) else str(value)


def _attempt(url: str, name: str) -> Folder:
    return Folder(f"{url}/{name}", "checkpoint", FORMAT_VERSION)


def _finished_attempts(url: str) -> list[Folder]:
    """Newest first, so that a damaged one is passed over only once."""
    files, root = fsspec.url_to_fs(url)
    files.invalidate_cache()
    manifests = [path for path in files.find(root) if path.endswith(f"/{MANIFEST}")]
    manifests.sort(key=files.modified, reverse=True)
    return [_attempt(url, path.split("/")[-2]) for path in manifests]


def _write(folder: Folder, bundle: Bundle) -> tuple[dict[str, Any], list[Archive]]:
    content: dict[str, Any] = {"values": {}, "arrays": {}}
    archives: list[Archive] = []
    for name, value in bundle.items():
        if isinstance(value, RowBlocks):
            entry = {"bounds": value.bounds.tolist(), "on_workers": value.is_lazy}
            written = value.map(_write_block, folder).collect()
        elif isinstance(value, np.ndarray) or sparse.issparse(value):
            entry, written = {}, [_write_block(value, folder)]
        else:
            content["values"][name] = value
            continue
        content["arrays"][name] = {**entry, "first": len(archives), "count": len(written)}
        archives += written
    return content, archives


def _load(folder: Folder) -> Bundle:
    content, archives = folder.open()
    bundle = content["values"]
    for name, entry in content["arrays"].items():
        own = archives[entry["first"] : entry["first"] + entry["count"]]
        parts = [Recipe(_read_block, (folder, archive)) for archive in own]
        if "bounds" in entry:
            parts = parts if entry["on_workers"] else evaluate(parts)
            bundle[name] = RowBlocks(parts, np.array(entry["bounds"])).hold()
        else:
            bundle[name] = evaluate(parts[0])
    return bundle


def _write_block(block: Block, folder: Folder) -> Archive:
    return folder.write_arrays(to_arrays(block))


def _read_block(folder: Folder, archive: Archive) -> Block:
    return from_arrays(folder.read_arrays(archive))
