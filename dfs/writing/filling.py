"""Checksummed Zarr arrays, filled from row blocks with one writer for each chunk."""

from collections.abc import Sequence
from operator import getitem
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from dfs.blocks.resources import MIB, rows_per_block
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Part, call, persist
from dfs.source.cursors import one_by_one
from dfs.source.stores.chunks import count_chunks
from dfs.types import Array

CHUNK_BYTES = 4 * MIB
ASSUMED_TEXT_BYTES = 64

Target = tuple[zarr.Array, Array]
"""An array, and the bounds between the blocks' shares of it."""


def array_options() -> dict[str, Any]:
    """LZ4 decodes fastest. With every chunk written, a missing one is known to be lost."""
    compressors = BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"), Crc32cCodec()
    return {"compressors": compressors, "config": {"write_empty_chunks": True}}


def new_array(group: zarr.Group, name: str, shape: tuple[int, ...], dtype: Any) -> zarr.Array:
    """Its chunks are runs of whole rows."""
    is_text = np.dtype(dtype) == object
    row_bytes = int(np.prod(shape[1:])) * (ASSUMED_TEXT_BYTES if is_text else dtype.itemsize)
    rows = max(1, min(CHUNK_BYTES // row_bytes, rows_per_block(shape[0], row_bytes)))
    return group.create_array(
        name,
        shape=shape,
        chunks=(rows, *shape[1:]),
        dtype=str if is_text else dtype,
        **array_options(),
    )


def fill(targets: Sequence[Target], blocks: RowBlocks, in_turn: bool) -> None:
    """Each block is a tuple with its share of each target, and is computed once."""
    if in_turn:
        for index, shares in enumerate(one_by_one(blocks)):
            for (array, bounds), share in zip(targets, shares, strict=True):
                _write(array, int(bounds[index]), share)
        return
    shared = blocks.as_tasks()
    persist(
        [
            writer
            for item, (array, bounds) in enumerate(targets)
            for writer in _writers(array, shared.map(getitem, item).parts, bounds)
        ]
    )
    if any(count_chunks(array)[0] for array, _ in targets):
        raise OSError(
            "what the workers wrote did not arrive there. Name a folder that they share with "
            "this machine, or a bucket."
        )


def _writers(array: zarr.Array, parts: list[Part], bounds: Array) -> list[Part]:
    """Two tasks that wrote to one chunk would lose each other's values."""
    filled = [part for part, size in zip(parts, np.diff(bounds), strict=True) if size]
    if not filled:
        return []
    step = array.chunks[0]
    aligned = np.unique(np.append(bounds[:-1] // step * step, bounds[-1]))
    runs = RowBlocks(filled, np.unique(bounds)).reblock(aligned)
    starts = aligned.tolist()
    return [call(_write, array, start, run) for start, run in zip(starts, runs.parts, strict=False)]


def _write(array: zarr.Array, start: int, values: Array) -> None:
    if len(values):
        array[start : start + len(values)] = values
