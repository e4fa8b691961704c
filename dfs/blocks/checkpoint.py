"""What a job keeps in its work directory: stages that a rerun can skip, and scratch blocks.

A stage's folder is named for a digest of all that its result depends on. Each job writes its
attempt in a folder of its own inside that one, which counts once its manifest is there. So two
jobs never touch each other's files, and a half-written attempt is never read.
"""

from __future__ import annotations

import hashlib
import io
import json
import traceback
from collections.abc import Callable, Sequence
from dataclasses import asdict, is_dataclass
from datetime import date
from numbers import Number
from pathlib import PurePath
from typing import Any, TypeAlias, TypeVar
from uuid import uuid4

import numpy as np
from scipy import sparse

from dfs.blocks.folder import MANIFEST, Archive, Folder
from dfs.blocks.job import job
from dfs.blocks.lease import JOB_NAME, PREFIX, discard
from dfs.blocks.resources import current_resources, work_dir
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe, evaluate, persist
from dfs.errors import FormatError, warn
from dfs.files import File
from dfs.kernels.block import from_arrays, take_columns, to_arrays
from dfs.types import Array, Block

FORMAT_VERSION = 1
"""A stage whose result changes for the same inputs must get a new key."""
TOLD_BY_TEXT = (bytes, date, np.dtype, Number, PurePath)

T = TypeVar("T")
Bundle: TypeAlias = dict[str, Any]
"""A stage's result: arrays, CSR matrices, `RowBlocks` of either, and what JSON can hold."""


def resumable(stage: str, inputs: Callable[[], Any], compute: Callable[[], Bundle]) -> Bundle:
    """Return the result of `compute`, from a checkpoint if one exists for the same `inputs`.

    A fresh result is read back too. Its blocks then depend on the checkpoint alone, so a worker's
    death costs one read, and not the stages before it.
    """
    folder = work_dir()
    if folder is None:
        return compute()
    with job() as running, running.writing():
        job_name = running.lease().job_name
        place = File.at(folder) / f"{stage}-{digest([FORMAT_VERSION, inputs()])[:32]}"
        for attempt in _finished_attempts(place):
            try:
                bundle = _load(attempt)
            except (FormatError, FileNotFoundError) as error:
                traceback.clear_frames(error.__traceback__)  # they hold blocks, in a cycle
                warn(f"A checkpoint was passed over: {error}")
            else:
                running.log.resumed.append(stage)
                return bundle
        attempt = _attempt(place / job_name)
        try:
            written = _write(attempt, compute())
            running.check_inputs()
            attempt.commit(*written)
        except BaseException:
            discard(attempt.place)
            raise
        running.checkpoints.append(attempt.place)
        return _load(attempt)


class StageCache:
    """The first result of each stage, in memory, for a series of fits within one job.

    Later results are not kept, so that memory does not grow with the fits.

    >>> cache = StageCache()
    >>> [cache.get("stage", (key,), lambda: turn) for turn, key in enumerate("abab")]
    [0, 1, 0, 3]
    """

    def __init__(self, enabled: bool = True) -> None:
        self._enabled = enabled
        self._first: dict[str, tuple[Any, Any]] = {}

    def get(self, stage: str, inputs: tuple[Any, ...], compute: Callable[[], T]) -> T:
        """Return what `compute` returns, or what it returned for equal `inputs`."""
        if self._enabled and stage not in self._first:
            self._first[stage] = inputs, compute()
        first_inputs, value = self._first.get(stage, (None, None))
        return value if first_inputs == inputs else compute()


NO_CACHE = StageCache(enabled=False)


def digest(value: Any) -> str:
    """Return a hash of plain values, arrays or dataclasses that is the same in every process."""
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
    if isinstance(value, np.generic):
        return value.item()
    # The text of anything else, such as a function, need not tell it apart. So it matches nothing.
    return str(value) if isinstance(value, TOLD_BY_TEXT) else uuid4().hex


def _attempt(place: File) -> Folder:
    return Folder(place, "checkpoint", FORMAT_VERSION)


def _finished_attempts(place: File) -> list[Folder]:
    """Return the finished attempts, newest first, so that a damaged one is skipped only once.

    The unfinished ones of ended jobs are deleted. A running job may yet finish its own.
    """
    (files, root), times = place.system(), {}
    for name in filter(JOB_NAME.fullmatch, place.listing()):
        has_ended = not (place.parent / f"{PREFIX}{name}").listing()
        if MANIFEST in (place / name).listing():
            times[name] = files.modified(f"{root}/{name}/{MANIFEST}")
        elif has_ended:
            discard(place / name)
    return [_attempt(place / name) for name in sorted(times, key=times.__getitem__, reverse=True)]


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
            bundle[name] = RowBlocks(parts, np.array(entry["bounds"])).persist()
        else:
            bundle[name] = evaluate(parts[0])
    return bundle


def _write_block(block: Block, folder: Folder) -> Archive:
    return folder.write_arrays(to_arrays(block))


def _read_block(folder: Folder, archive: Archive) -> Block:
    return from_arrays(folder.read_arrays(archive))


def _spill(
    blocks: RowBlocks, folder: str, cut: Callable[[Block, Any], Block], pieces: list[Any]
) -> list[RowBlocks]:
    """Write `cut(block, piece)` of every block to disk in one pass, and return blocks by piece."""
    with job() as running, running.writing():
        files = blocks.map(_write_pieces, folder, cut, tuple(pieces)).collect()
    return [
        blocks.with_parts(
            [Recipe(_read_piece, (url, names, *ends[at : at + 2])) for url, names, ends in files]
        )
        for at in range(len(pieces))
    ]


def saved_to_scratch(blocks: RowBlocks) -> RowBlocks:
    """Return the blocks backed by scratch files, so that a lost worker does not repeat a loop."""
    with job() as running:
        folder = running.scratch() if blocks.on_cluster else None
        return blocks if folder is None else _spill(blocks, folder, _whole, [None])[0].persist()


def _whole(block: Block, piece: None) -> Block:
    return block


def _write_pieces(
    block: Block, folder: str, cut: Callable[[Block, Any], Block], pieces: tuple[Any, ...]
) -> tuple[str, tuple[str, ...], list[int]]:
    url, ends = f"{folder}/{uuid4().hex}", [0]
    # Were the folder made again here, a task that outlives its job would leave it behind.
    files, path = File(url).system()
    with files.open(path, "wb") as file:
        for piece in pieces:
            arrays = to_arrays(cut(block, piece))
            for array in arrays.values():
                np.save(file, array, allow_pickle=False)
            ends.append(file.tell())
    return url, tuple(arrays), ends


def _read_piece(url: str, names: tuple[str, ...], start: int, stop: int) -> Block:
    content = io.BytesIO(File(url).read(start, stop))
    arrays: dict[str, Array] = {name: np.load(content, allow_pickle=False) for name in names}
    return from_arrays(arrays)


def column_panels(blocks: RowBlocks, panels: Sequence[Array], cell_bytes: float) -> list[RowBlocks]:
    """Return the row blocks of each panel of columns, from one pass.

    The workers hold them if they have room. Else they go to the job's scratch folder or, on a
    cluster with no work directory, to wherever the workers spill.
    """
    if len(panels) == 1 or not blocks.is_lazy:
        return [blocks.map(take_columns, columns) for columns in panels]
    resources = current_resources()
    row_bytes, panel_row_bytes = sum(map(len, panels)) * cell_bytes, len(panels[0]) * cell_bytes
    with job() as running:
        if blocks.n_rows * row_bytes > resources.room and (folder := running.scratch()):
            spilled = _spill(blocks, folder, take_columns, list(panels))
            return [panel.joined(panel_row_bytes, len(blocks.parts)) for panel in spilled]
    # The pieces that are joined into one block of each panel are all in memory at once.
    most_blocks = int(resources.room / 4 / row_bytes / blocks.most_rows)
    source = blocks.as_tasks()
    cut = (source.map(take_columns, columns).as_tasks() for columns in panels)
    joined = [pieces.joined(panel_row_bytes, most_blocks) for pieces in cut]
    bounds, grid = joined[0].bounds, np.array([panel.parts for panel in joined])
    runs = max(1, int(resources.room / 2 / (np.diff(bounds).max() * row_bytes)))
    held = np.array(persist(list(grid.T.flat), at_once=runs * len(panels)))
    return [RowBlocks(list(parts), bounds) for parts in held.reshape(-1, len(panels)).T]
