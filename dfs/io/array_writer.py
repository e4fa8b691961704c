"""Writing arrays and matrices in AnnData's encodings, to a group of Zarr or of HDF5.

The workers write to Zarr in parallel. HDF5 has one writer, so the blocks come to this process.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import zarr
from scipy import sparse
from zarr.codecs import BloscCodec, Crc32cCodec

from dfs.blocks.resources import MIB, rows_per_block
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Part, call, in_order, persist
from dfs.dataset.columns import TEXT
from dfs.dataset.dataset import Dataset, cast_exactly
from dfs.errors import InputError, require
from dfs.io.arrays import ENCODING
from dfs.io.zarr import count_chunks
from dfs.types import Array, Block

CHUNK_BYTES, ASSUMED_TEXT_BYTES = 4 * MIB, 64
ENTRIES_A_CHUNK = 2**16
OF_VERSION_2 = ("array", "string-array", "dataframe", "categorical")
ZARR_OPTIONS: dict[str, Any] = {
    "compressors": (BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"), Crc32cCodec()),
    "config": {"write_empty_chunks": True},
}
"""These codecs decode fast. With every chunk written, a missing one is known as lost."""


def encoding(kind: str) -> dict[str, str]:
    return {ENCODING: kind, "encoding-version": "0.2.0" if kind in OF_VERSION_2 else "0.1.0"}


def new_group(parent: Any, name: str, kind: str, **attributes: Any) -> Any:
    group = parent.create_group(name)
    group.attrs.update(encoding(kind) | attributes)
    return group


def new_array(group: Any, name: str, shape: tuple[int, ...], dtype: Any, dims: Any = None) -> Any:
    """Create an array, of text if `dtype` is object. In Zarr, its chunks are runs of whole rows."""
    is_text = np.dtype(dtype) == TEXT
    attributes = encoding("string-array" if is_text else "array")
    if not isinstance(group, zarr.Group):
        dtype = require("h5py", "anndata").string_dtype() if is_text else dtype
        (array := group.create_dataset(name, shape, dtype)).attrs.update(attributes)
        return array
    row_bytes = math.prod(shape[1:]) * (ASSUMED_TEXT_BYTES if is_text else np.dtype(dtype).itemsize)
    rows = [max(1, min(CHUNK_BYTES // row_bytes, rows_per_block(n, row_bytes))) for n in shape[:1]]
    layout: Any = {"chunks": (*rows, *shape[1:]), "dimension_names": dims, "attributes": attributes}
    dtype = str if is_text else dtype
    return group.create_array(name, shape=shape, dtype=dtype, **layout, **ZARR_OPTIONS)


def write_matrix(group: Any, name: str, dataset: Dataset, dims: Any = None) -> None:
    blocks, dtype, is_zarr = dataset.blocks, dataset.dtype, isinstance(group, zarr.Group)
    if dataset.is_sparse:
        matrix = new_group(group, name, "csr_matrix", shape=dataset.shape)
        (_write_csr if is_zarr else _append_csr)(matrix, blocks, dtype)
        return
    array = new_array(group, name, dataset.shape, dtype, dims)
    if is_zarr:
        fill([(array, blocks.bounds)], blocks.map(_dense_share, dtype))
        return
    values = in_order(blocks.map(cast_exactly, dtype).parts)
    for start, block in zip(blocks.bounds, values, strict=False):
        _write(array, start, block)


def _write_csr(matrix: Any, blocks: RowBlocks, dtype: np.dtype[Any]) -> None:
    """Write in two passes, since a block's place depends on the entries of all before it."""
    offsets = np.cumsum([0, *blocks.map(_entry_count).collect()])
    outputs = [
        (new_array(matrix, part, (int(bounds[-1]),), kind), bounds)
        for part, kind, bounds in (
            ("data", dtype, offsets),
            ("indices", np.int32, offsets),
            ("indptr", np.int64, np.append(0, blocks.bounds[1:] + 1)),
        )
    ]
    places = [(index == 0, *offsets[index : index + 2]) for index in range(len(blocks.parts))]
    fill(outputs, blocks.map(_csr_shares, blocks.with_parts(places), dtype))


def _append_csr(matrix: Any, blocks: RowBlocks, dtype: np.dtype[Any]) -> None:
    arrays = [
        matrix.create_dataset(part, (0,), kind, maxshape=(None,), chunks=(ENTRIES_A_CHUNK,))
        for part, kind in (("data", dtype), ("indices", np.int32), ("indptr", np.int64))
    ]
    for index, block in enumerate(in_order(blocks.parts)):
        place = index == 0, len(arrays[0]), len(arrays[0]) + block.nnz
        for array, share in zip(arrays, _csr_shares(block, place, dtype), strict=True):
            array.resize((len(array) + len(share),))
            _write(array, len(array) - len(share), share)


def _dense_share(block: Array, dtype: np.dtype[Any]) -> tuple[Array]:
    return (cast_exactly(block, dtype),)


def _entry_count(block: Block) -> int:
    return int(block.nnz)


def _csr_shares(
    block: Block, place: tuple[bool, int, int], dtype: np.dtype[Any]
) -> tuple[Array, Array, Array]:
    is_first, start, stop = place
    if block.nnz != stop - start:
        raise InputError("The input changed between two readings, so it was not written.")
    rows = sparse.csr_array(block if block.has_sorted_indices else block.sorted_indices())
    pointers = rows.indptr[0 if is_first else 1 :].astype(np.int64) + start
    return cast_exactly(rows.data[: rows.nnz], dtype), rows.indices[: rows.nnz], pointers


def fill(outputs: Sequence[tuple[zarr.Array, Array]], blocks: RowBlocks) -> None:
    """Write blocks that are tuples, with a share for each array and its bounds. Each runs once."""
    shares = zip(outputs, blocks.as_tasks().unzip(len(outputs)), strict=True)
    persist([it for (array, bounds), own in shares for it in _writers(array, own.parts, bounds)])
    check_arrived([array for array, _ in outputs])


def check_arrived(arrays: Sequence[zarr.Array]) -> None:
    if any(count_chunks(array)[0] for array in arrays):
        raise OSError(
            "what the workers wrote did not arrive there. Name a folder that they share with "
            "this machine, or a bucket."
        )


def _writers(array: zarr.Array, parts: list[Part], bounds: Array) -> list[Part]:
    """Return tasks that write whole chunks, since two that shared one would lose values."""
    filled = [part for part, size in zip(parts, np.diff(bounds), strict=True) if size]
    if not filled:
        return []
    step = array.chunks[0]
    aligned = np.unique(np.append(bounds[:-1] // step * step, bounds[-1]))
    runs = RowBlocks(filled, np.unique(bounds)).reblock(aligned)
    starts = aligned.tolist()
    return [call(_write, array, start, run) for start, run in zip(starts, runs.parts, strict=False)]


def _write(array: Any, start: int, values: Array) -> None:
    if len(values):
        array[start : start + len(values)] = values
