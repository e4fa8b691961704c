"""Any dense array that is read by slicing, in blocks that line up with its chunks or shards."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from dask.utils import format_bytes

from dfs.blocks.resources import (
    LARGEST_CHUNK_IN_BLOCKS,
    MIB,
    aligned_bounds,
    block_bounds,
    block_bytes,
    rows_per_block,
)
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe
from dfs.errors import TooLargeError
from dfs.kernels.block import working_dtype
from dfs.source.checks import check_matrix, check_size
from dfs.source.dataset import Dataset, dataset_of
from dfs.source.files import explained
from dfs.types import Array

LARGEST_CHUNK = 2048 * MIB
SMALLEST_GOOD_CHUNK = MIB // 8
FEW_CHUNKS = 256
RECHUNK = "`dfs convert` writes a copy with good chunks."


def dense_dataset(array: Any, axis: int, place: Any, stored: Any = None) -> Dataset:
    """The samples lie along `axis`, and the other axes are flattened in C order.

    `stored` has the `chunks`, and perhaps `shards`, where `array` is only a view of it.
    """
    stored = array if stored is None else stored
    n_rows = array.shape[axis]
    width = math.prod(size for other, size in enumerate(array.shape) if other != axis)
    check_matrix((n_rows, width), array.dtype)
    chunks = getattr(stored, "chunks", None)
    row_bytes = width * working_dtype(array.dtype).itemsize
    check_size(n_rows * row_bytes, place)
    if chunks is None:
        bounds, problems = block_bounds(n_rows, row_bytes), []
    else:
        problems = _chunk_problems(stored, axis, row_bytes, place)
        bounds = _aligned(n_rows, row_bytes, chunks[axis], _files_of(stored)[axis])
    parts = [Recipe(read_rows, (array, axis, place, *span)) for span in pairwise(bounds.tolist())]
    dataset = dataset_of(RowBlocks(parts, bounds), width, array.dtype.newbyteorder("="))
    return replace(dataset, _chunks=chunks, _problems=tuple(problems))


def read_rows(array: Any, axis: int, place: Any, start: int, stop: int) -> Array:
    with explained(f"read rows {start} to {stop - 1} of {place}"):
        values = np.asarray(array[(*[slice(None)] * axis, slice(start, stop))])
    rows = np.moveaxis(values, axis, 0).reshape(stop - start, -1)
    return rows.astype(rows.dtype.newbyteorder("="), copy=False)


def _files_of(stored: Any) -> tuple[int, ...]:
    return getattr(stored, "shards", None) or stored.chunks


def _aligned(n_rows: int, row_bytes: int, chunk_rows: int, shard_rows: int) -> Array:
    """Whole shards where one fits in a block, and else whole chunks."""
    wanted = rows_per_block(n_rows, row_bytes)
    unit = shard_rows if shard_rows <= wanted else chunk_rows
    step = unit * max(1, round(wanted / unit))
    return aligned_bounds(np.append(np.arange(0, n_rows, step), n_rows), row_bytes)


def _chunk_problems(stored: Any, axis: int, row_bytes: int, place: Any) -> list[str]:
    chunks = stored.chunks
    size = math.prod(chunks) * stored.dtype.itemsize
    if size > LARGEST_CHUNK:
        raise TooLargeError(
            f"A chunk of {place} has shape {chunks} and takes {format_bytes(size)}. Each is "
            f"decoded whole, and the limit is {format_bytes(LARGEST_CHUNK)}. Write smaller chunks."
        )
    count = math.prod(math.ceil(n / side) for n, side in zip(stored.shape, chunks, strict=True))
    strip = min(chunks[axis], stored.shape[axis]) * row_bytes
    if (repeats := math.ceil(strip / (LARGEST_CHUNK_IN_BLOCKS * block_bytes()))) > 1:
        return [
            f"Chunks of shape {chunks} span so many samples that each is decoded {repeats} times "
            f"in every pass. {RECHUNK}"
        ]
    if size < SMALLEST_GOOD_CHUNK and count > FEW_CHUNKS:
        return [f"{count:,} chunks of only {format_bytes(size)} make reading slow. {RECHUNK}"]
    return []
