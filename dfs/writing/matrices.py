"""Writing a dense or a CSR matrix, in the layout that AnnData gives it."""

from typing import Any

import numpy as np
import zarr
from scipy import sparse

from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError
from dfs.source.cursors import one_by_one
from dfs.source.stores.elements import ENCODING
from dfs.source.stores.mark import MATRIX
from dfs.types import Array, Block
from dfs.writing.filling import fill, new_array


def write_dense(
    group: zarr.Group, blocks: RowBlocks, width: int, dtype: np.dtype[Any], in_turn: bool
) -> None:
    array = new_array(group, MATRIX, (blocks.n_rows, width), dtype)
    array.attrs.update({ENCODING: "array", "encoding-version": "0.2.0"})
    fill([(array, blocks.bounds)], blocks.map(_dense_share, dtype), in_turn)


def write_csr(
    group: zarr.Group, blocks: RowBlocks, width: int, dtype: np.dtype[Any], in_turn: bool
) -> None:
    """In two passes: a block's place in `data` depends on the entries of all before it."""
    counts = blocks.map(_entry_count)
    offsets = np.cumsum([0, *(one_by_one(counts) if in_turn else counts.collect())])
    attributes = {ENCODING: "csr_matrix", "encoding-version": "0.1.0"}
    matrix = group.create_group(MATRIX, attributes={**attributes, "shape": [blocks.n_rows, width]})
    entries, pointer_bounds = (int(offsets[-1]),), np.append(0, blocks.bounds[1:] + 1)
    targets = [
        (new_array(matrix, "data", entries, dtype), offsets),
        (new_array(matrix, "indices", entries, np.dtype(np.int32)), offsets),
        (new_array(matrix, "indptr", (blocks.n_rows + 1,), np.dtype(np.int64)), pointer_bounds),
    ]
    places = [(index == 0, *offsets[index : index + 2]) for index in range(len(blocks.parts))]
    fill(targets, blocks.map(_csr_shares, blocks.with_parts(places), dtype), in_turn)


def _dense_share(block: Array, dtype: np.dtype[Any]) -> tuple[Array]:
    return (_cast(block, dtype),)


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
    return _cast(rows.data[: rows.nnz], dtype), rows.indices[: rows.nnz], pointers


def _cast(values: Array, dtype: np.dtype[Any]) -> Array:
    try:
        with np.errstate(over="raise", invalid="raise"):
            return values.astype(dtype, copy=False)
    except FloatingPointError as error:
        raise InputError(f"Some values do not fit in {dtype}. Choose dtype='float64'.") from error
