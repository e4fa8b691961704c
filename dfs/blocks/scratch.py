"""Blocks that wait in the job's scratch folder, and not in memory."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any
from uuid import uuid4

import fsspec
import numpy as np

from dfs.blocks.job import job
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe
from dfs.kernels.block import from_arrays, to_arrays
from dfs.records import Array, Block


def park(
    blocks: RowBlocks, folder: str, cut: Callable[[Block, Any], Block], pieces: list[Any]
) -> list[RowBlocks]:
    """For each piece, `cut(block, piece)` of every block. One pass writes a file for each block."""
    files = blocks.map(_write_pieces, folder, cut, tuple(pieces)).collect()
    return [
        blocks.with_parts(
            [Recipe(_read_piece, (url, names, *ends[at : at + 2])) for url, names, ends in files]
        )
        for at in range(len(pieces))
    ]


def anchored(blocks: RowBlocks) -> RowBlocks:
    """The same held blocks, which a worker's death cannot send back through a long loop."""
    with job() as running:
        folder = running.scratch() if blocks.on_cluster else None
        return blocks if folder is None else park(blocks, folder, _whole, [None])[0].hold()


def _whole(block: Block, piece: None) -> Block:
    return block


def _write_pieces(
    block: Block, folder: str, cut: Callable[[Block, Any], Block], pieces: tuple[Any, ...]
) -> tuple[str, tuple[str, ...], list[int]]:
    url, ends = f"{folder}/{uuid4().hex}", [0]
    # Were the folder made again here, a task that outlives its job would leave it behind.
    with fsspec.open(url, "wb", auto_mkdir=False) as file:
        for piece in pieces:
            arrays = to_arrays(cut(block, piece))
            for array in arrays.values():
                np.save(file, array, allow_pickle=False)
            ends.append(file.tell())
    return url, tuple(arrays), ends


def _read_piece(url: str, names: tuple[str, ...], start: int, stop: int) -> Block:
    files, path = fsspec.url_to_fs(url)
    content = io.BytesIO(files.cat_file(path, start, stop))
    arrays: dict[str, Array] = {name: np.load(content, allow_pickle=False) for name in names}
    return from_arrays(arrays)
