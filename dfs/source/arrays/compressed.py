"""CSR and CSC matrices that are stored as three arrays, each read by slicing."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from dfs.blocks.resources import FEWEST_BLOCKS, LARGEST_CHUNK_IN_BLOCKS, block_bytes, even_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe
from dfs.errors import InputError
from dfs.source.checks import check_matrix, check_size
from dfs.source.dataset import Dataset, dataset_of
from dfs.source.files import explained
from dfs.types import Array, Block

ENTRY_BYTES = 12
POINTER_BYTES = 8
POINTERS_AT_ONCE = 2**22


@dataclass(frozen=True)
class Compressed:
    """A CSR matrix. A CSC matrix is the one of its transpose."""

    data: Any
    indices: Any
    indptr: Any
    shape: tuple[int, int]

    def rows(self, start: int, stop: int) -> Block:
        pointers = np.asarray(self.indptr[start : stop + 1], np.int64)
        entries = slice(int(pointers[0]), int(pointers[-1]))
        arrays = self.data[entries], self.indices[entries], pointers - pointers[0]
        block = sparse.csr_array(arrays, shape=(stop - start, self.shape[1]))
        block.check_format()  # an index out of range would be followed into foreign memory
        block.indices, block.indptr = sparse.safely_cast_index_arrays(block, _index_dtype(block))
        return block


def compressed_dataset(matrix: Compressed, axis: int, place: Any) -> Dataset:
    """The samples are the matrix's rows if `axis` is 0, and its columns if it is 1."""
    n_rows, width = matrix.shape[axis], matrix.shape[1 - axis]
    check_matrix((n_rows, width), matrix.data.dtype)
    check_size(matrix.data.shape[0] * ENTRY_BYTES, place)
    with explained(f"read rows 0 to {n_rows - 1} of {place}"):
        bounds, nnz = _bounds_by_entries(matrix, place)
    size = nnz * ENTRY_BYTES
    if axis == 0:
        parts = [Recipe(_read_rows, (matrix, place, *span)) for span in pairwise(bounds.tolist())]
    else:
        slabs = bounds
        # Every block scans the whole matrix, so they are as large as blocks may be.
        most_rows = n_rows * LARGEST_CHUNK_IN_BLOCKS * block_bytes() // max(size, 1)
        bounds = even_bounds(n_rows, most_rows)
        spans = pairwise(bounds.tolist())
        parts = [Recipe(_read_across, (matrix, slabs, place, *span)) for span in spans]
    dataset = dataset_of(RowBlocks(parts, bounds), width, matrix.data.dtype, is_csr=True)
    return replace(dataset, _nnz=nnz, _undivided=size if axis and len(parts) > 1 else 0)


def _bounds_by_entries(matrix: Compressed, place: Any) -> tuple[Array, int]:
    """Blocks of about equal bytes, however uneven the rows are; and the count of entries."""
    n_rows, nnz = matrix.shape[0], matrix.data.shape[0]
    if matrix.indptr.shape != (n_rows + 1,) or matrix.indices.shape != (nnz,):
        raise InputError(f"{place} is damaged: data, indices and indptr do not fit its shape.")
    target = min(block_bytes(), (nnz * ENTRY_BYTES + n_rows * POINTER_BYTES) // FEWEST_BLOCKS)
    bounds = [0]
    for first, last in pairwise(even_bounds(n_rows, POINTERS_AT_ONCE).tolist()):
        pointers = np.asarray(matrix.indptr[first : last + 1], np.int64)
        if pointers[0] < 0 or pointers[-1] > nnz or (np.diff(pointers) < 0).any():
            raise InputError(
                f"{place} is damaged: in rows {first} to {last - 1}, indptr does not rise from 0 "
                f"to the {nnz:,} stored values."
            )
        cost = pointers * ENTRY_BYTES + np.arange(len(pointers)) * POINTER_BYTES
        while bounds[-1] < last:
            fitting = np.searchsorted(cost, cost[bounds[-1] - first] + target, side="right") - 1
            bounds.append(max(first + int(fitting), bounds[-1] + 1))
    return np.array(bounds), int(pointers[-1])


def _index_dtype(block: Block) -> Any:
    return sparse.get_index_dtype(maxval=max(block.nnz, *block.shape))


def _read_rows(matrix: Compressed, place: Any, start: int, stop: int) -> Block:
    with explained(f"read rows {start} to {stop - 1} of {place}"):
        return matrix.rows(start, stop)


def _read_across(matrix: Compressed, slabs: Array, place: Any, start: int, stop: int) -> Block:
    with explained(f"read rows {start} to {stop - 1} of {place}"):
        pieces = [matrix.rows(*slab)[:, start:stop] for slab in pairwise(slabs.tolist())]
    return sparse.vstack(pieces, format="csr").T.tocsr()
