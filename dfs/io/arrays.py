"""Arrays as row blocks: in memory, in Dask, or in a store that is read by slicing."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.utils import format_bytes
from scipy import sparse

from dfs.blocks.resources import (
    FEWEST_BLOCKS,
    LARGEST_CHUNK_IN_BLOCKS,
    MIB,
    aligned_bounds,
    block_bounds,
    even_bounds,
    gather_limit,
    rows_per_block,
)
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe, call, chunks_of, lazy
from dfs.dataset.dataset import Dataset, Storage, check_matrix, dataset_of, with_storage
from dfs.errors import InputError, TooLargeError, explained, warn
from dfs.io.changes import shuffles_on_disk
from dfs.io.options import sample_axis
from dfs.io.staging import Staging, computed_once
from dfs.kernels.block import stack_columns, working_dtype
from dfs.types import Array, Block, size_of

MOST_BLOCKS = 1_000_000
MOST_ROWS_WITHOUT_DASK = 4096

# The values in a sparse row cannot be counted without reading it.
ASSUMED_SPARSE_ROW_BYTES = 2048

LARGEST_CHUNK = 2048 * MIB
SMALLEST_GOOD_CHUNK = MIB // 8
FEW_CHUNKS = 256
RECHUNK = "`dfs convert` writes a copy with good chunks."

ENTRY_BYTES = 12
POINTER_BYTES = 8
POINTERS_AT_ONCE = 2**22

ENCODING = "encoding-type"
SPARSE_ENCODINGS = ("csr_matrix", "csc_matrix")
SPARSE_ARRAYS = ("data", "indices", "indptr")


def is_a(data: Any, *classes: str) -> bool:
    """Test the type by its full name, without importing a library that is optional or slow."""
    paths = (name.rpartition(".") for name in classes)
    return any(isinstance(data, getattr(sys.modules.get(at), name, ())) for at, _, name in paths)


def is_pandas_frame(data: Any) -> bool:
    return is_a(data, "pandas.DataFrame")


def is_arrow_table(data: Any) -> bool:
    """Return whether this is a table of Arrow's, or one that Arrow can take, as from Polars."""
    return hasattr(data, "to_pandas") and hasattr(data, "schema")


def is_dask_frame(data: Any) -> bool:
    return is_a(data, "dask.dataframe.DataFrame")


def is_frame(data: Any) -> bool:
    return is_pandas_frame(data) or is_dask_frame(data)


def is_anndata_object(data: Any) -> bool:
    return is_a(data, "anndata.AnnData", "anndata.Raw")


def is_data_array(data: Any) -> bool:
    return is_a(data, "xarray.DataArray")


def array_dataset(array: Any, block_bytes: int, sample_dim: Any = None) -> Dataset:
    """Return the dataset of an array in memory, or of a Dask array."""
    if isinstance(array, da.Array):
        if np.ma.isMaskedArray(meta_from_array(array)):
            array = array.astype(working_dtype(array.dtype))  # which has room for NaN
        array = _samples_first(with_known_chunks(array), sample_dim)
        blocks, is_csr = _dask_blocks(array, block_bytes), is_sparse(meta_from_array(array))
        return dataset_of(blocks, array.shape[1], array.dtype, is_sparse=is_csr)
    is_csr = is_sparse(array)
    values = plain_block(_samples_first(plain_block(array, is_csr), sample_dim), is_csr)
    blocks, nnz = blocks_of(values, block_bytes), getattr(values, "nnz", None)
    return dataset_of(blocks, values.shape[1], values.dtype, is_sparse=is_csr, nnz=nnz)


def blocks_of(values: Block, block_bytes: int) -> RowBlocks:
    """Return an array in memory as blocks. A small one is one plain block, and never meets Dask."""
    n_rows, size = values.shape[0], size_of(values)
    if n_rows <= MOST_ROWS_WITHOUT_DASK and size < min(block_bytes, gather_limit()):
        return RowBlocks.of(values)
    bounds = block_bounds(n_rows, size / n_rows * max(1, 4 / values.dtype.itemsize), block_bytes)
    return RowBlocks([lazy(values[start:stop]) for start, stop in pairwise(bounds)], bounds)


def _samples_first(array: Any, sample_dim: Any) -> Any:
    axis = sample_axis(array.shape, sample_dim)
    if array.ndim > 2:
        array = np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
    elif axis == 1:
        array = array.T
    check_matrix(array.shape, array.dtype)
    return array


def is_sparse(block: Block) -> bool:
    """Return whether this is a matrix of SciPy's, or of the `sparse` package."""
    return hasattr(block, "tocsr")


def with_known_chunks(array: da.Array) -> da.Array:
    """Return the array with known chunk sizes. After a row filter, finding them takes a pass."""
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _dask_blocks(array: da.Array, block_bytes: int) -> RowBlocks:
    chunks, is_csr = chunks_of(array), is_sparse(meta_from_array(array))
    is_shuffled = shuffles_on_disk(chunks.flat[0].graph)
    for row, column in np.ndindex(chunks.shape):
        declared = array.chunks[0][row], array.chunks[1][column]
        chunks[row, column] = call(
            plain_block, call(as_declared, chunks[row, column], declared), is_csr
        )
    heights = np.array(array.chunks[0])
    chunks = chunks[heights > 0]
    if is_shuffled:
        chunks.flat[:] = computed_once(list(chunks.flat))
    chunk_bounds = np.cumsum([0, *heights[heights > 0]])
    row_bytes = array.shape[1] * working_dtype(array.dtype).itemsize
    row_bytes = min(row_bytes, ASSUMED_SPARSE_ROW_BYTES) if is_csr else row_bytes
    bounds = aligned_bounds(chunk_bounds, row_bytes, block_bytes)
    strips = [RowBlocks(list(it), chunk_bounds).reblock(bounds).parts for it in chunks.T]
    return RowBlocks([call(stack_columns, list(row)) for row in zip(*strips, strict=True)], bounds)


def as_declared(chunk: Block, shape: tuple[int, ...]) -> Block:
    """Return a chunk of a Dask array if it has its declared shape, which Dask takes on trust."""
    if np.shape(chunk) != shape:
        raise InputError(
            f"A chunk of this Dask array has shape {np.shape(chunk)}, but is declared as {shape}. "
            "Give the call that made it, such as map_blocks, the true chunks=."
        )
    return chunk


def plain_block(chunk: Block, is_csr: bool) -> Block:
    if is_csr:
        return sparse.csr_array(chunk.tocsr() if is_sparse(chunk) else chunk)
    if is_sparse(chunk):
        raise InputError(
            "This Dask array is declared dense, but has sparse chunks. Build it with "
            "meta=scipy.sparse.csr_array((0, 0))."
        )
    return (
        np.ma.filled(chunk.astype(float), np.nan) if np.ma.is_masked(chunk) else np.asarray(chunk)
    )


@dataclass(frozen=True)
class LazyArray:
    """A stored array that `read` slices. It can be sent to workers, which open handles cannot."""

    read: Callable[[Any], Array]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...] | None = None
    shards: tuple[int, ...] | None = None

    def __getitem__(self, index: Any) -> Array:
        return self.read(index)


def dense_dataset(array: LazyArray, axis: int, block_bytes: int, place: Any) -> Dataset:
    """Return the dataset with samples along `axis`. The other axes are flattened in C order."""
    n_rows, chunks = array.shape[axis], array.chunks
    width = math.prod(size for other, size in enumerate(array.shape) if other != axis)
    check_matrix((n_rows, width), array.dtype)
    row_bytes = width * working_dtype(array.dtype).itemsize
    _check_size(n_rows * row_bytes, block_bytes, place)
    if chunks is None:
        bounds, problems = block_bounds(n_rows, row_bytes, block_bytes), []
    else:
        problems = _chunk_problems(array, axis, row_bytes, block_bytes, place)
        shards = array.shards or chunks
        # A block is whole shards where one fits in it, and else whole chunks.
        wanted = rows_per_block(n_rows, row_bytes, block_bytes)
        unit = shards[axis] if shards[axis] <= wanted else chunks[axis]
        starts = np.arange(0, n_rows, unit * max(1, round(wanted / unit)))
        bounds = aligned_bounds(np.append(starts, n_rows), row_bytes, block_bytes)
    parts = [Recipe(_read_dense, (array, axis, place, *it)) for it in pairwise(bounds.tolist())]
    storage = Storage(chunks, problems=tuple(problems))
    return dataset_of(
        RowBlocks(parts, bounds), width, array.dtype.newbyteorder("="), storage=storage
    )


def _check_size(size: int, block_bytes: int, place: Any) -> None:
    """Refuse so many blocks that merely listing their tasks would exhaust this process."""
    if size > MOST_BLOCKS * block_bytes:
        raise TooLargeError(
            f"{place} has {format_bytes(size)} of values, and the limit is {MOST_BLOCKS:,} blocks "
            f"of {format_bytes(block_bytes)}. Take a part of it, or raise dfs.block-size."
        )


def with_missing_chunks(
    dataset: Dataset, counts: Iterable[tuple[int, int]], fill_value: Any, policy: str, place: Any
) -> Dataset:
    """Warn of missing chunks, or refuse them. Each array `counts` its missing and expected ones."""
    missing, expected = map(sum, zip(*counts, strict=True))
    if not missing or policy == "fill":
        return dataset
    problem = (
        f"{missing:,} of the {expected:,} chunks of {place} are missing, and read as the fill "
        f"value {fill_value}. If they hold nothing else, say missing_chunks='fill' "
        "(--missing-chunks fill). If not, restore the store."
    )
    if policy == "raise":
        raise InputError(problem)
    warn(problem)
    return with_storage(dataset, missing_chunks=(problem,))


def _read_dense(array: Any, axis: int, place: Any, start: int, stop: int) -> Array:
    with explained(f"read rows {start} to {stop - 1} of {place}"):
        values = np.asarray(array[(*[slice(None)] * axis, slice(start, stop))])
    rows = np.moveaxis(values, axis, 0).reshape(stop - start, -1)
    return rows.astype(rows.dtype.newbyteorder("="), copy=False)


def _chunk_problems(
    stored: Any, axis: int, row_bytes: int, block_bytes: int, place: Any
) -> list[str]:
    chunks = stored.chunks
    size = math.prod(chunks) * stored.dtype.itemsize
    if size > LARGEST_CHUNK:
        raise TooLargeError(
            f"A chunk of {place} has shape {chunks} and takes {format_bytes(size)}. Each is "
            f"decoded whole, and the limit is {format_bytes(LARGEST_CHUNK)}. Write smaller chunks."
        )
    count = math.prod(math.ceil(n / side) for n, side in zip(stored.shape, chunks, strict=True))
    strip = min(chunks[axis], stored.shape[axis]) * row_bytes
    if (repeats := math.ceil(strip / (LARGEST_CHUNK_IN_BLOCKS * block_bytes))) > 1:
        return [
            f"Chunks of shape {chunks} span so many samples that each is decoded {repeats} times "
            f"in every pass. {RECHUNK}"
        ]
    if size < SMALLEST_GOOD_CHUNK and count > FEW_CHUNKS:
        return [f"{count:,} chunks of only {format_bytes(size)} make reading slow. {RECHUNK}"]
    return []


@dataclass(frozen=True)
class StoredCsr:
    """A CSR matrix whose three arrays are read by slicing. CSC is the CSR of the transpose."""

    data: Any
    indices: Any
    indptr: Any
    shape: tuple[int, ...]

    def rows(self, start: int, stop: int) -> Block:
        pointers = np.asarray(self.indptr[start : stop + 1], np.int64)
        entries = slice(int(pointers[0]), int(pointers[-1]))
        # SciPy would widen the indices to the pointers' type.
        pointers = (pointers - pointers[0]).astype(sparse.get_index_dtype(maxval=np.ptp(pointers)))
        arrays = self.data[entries], self.indices[entries], pointers
        block = sparse.csr_array(arrays, shape=(stop - start, self.shape[1]))
        block.check_format()  # an index out of range would be followed into foreign memory
        dtype = sparse.get_index_dtype(maxval=max(block.nnz, *block.shape))
        block.indices, block.indptr = sparse.safely_cast_index_arrays(block, dtype)
        return block


def stored_dataset(
    arrays: list[Any], shape: tuple[int, ...], axis: int, block_bytes: int, place: Any
) -> Dataset:
    """Return the dataset of one dense array or the three of CSR, with samples along `axis`."""
    if len(arrays) == 1:
        return dense_dataset(arrays[0], axis, block_bytes, place)
    data, indices, indptr = arrays
    matrix = StoredCsr(data, indices, indptr, shape)
    n_rows, width = matrix.shape[axis], matrix.shape[1 - axis]
    check_matrix((n_rows, width), data.dtype)
    _check_size(data.shape[0] * ENTRY_BYTES, block_bytes, place)
    with explained(f"read rows 0 to {n_rows - 1} of {place}"):
        bounds, nnz = _bounds_by_entries(matrix, block_bytes, place)
    if axis == 0:
        parts = [Recipe(_read_sparse, (matrix, place, *it)) for it in pairwise(bounds.tolist())]
        blocks = RowBlocks(parts, bounds)
    else:
        pieces = _transposed(matrix, bounds, place)
        blocks = Staging(block_bytes).keep_by_rows(pieces, n_rows, nnz * ENTRY_BYTES)
    storage = Storage(is_staged=axis == 1)
    return dataset_of(blocks, width, data.dtype, is_sparse=True, nnz=nnz, storage=storage)


def _bounds_by_entries(matrix: StoredCsr, block_bytes: int, place: Any) -> tuple[Array, int]:
    """Return the bounds of blocks of about equal bytes, and the number of stored values."""
    n_rows, nnz = matrix.shape[0], matrix.data.shape[0]
    if matrix.indptr.shape != (n_rows + 1,) or matrix.indices.shape != (nnz,):
        raise InputError(f"{place} is damaged: data, indices and indptr do not fit its shape.")
    target = min(block_bytes, (nnz * ENTRY_BYTES + n_rows * POINTER_BYTES) // FEWEST_BLOCKS)
    bounds = [0]
    for first, last in pairwise(even_bounds(n_rows, POINTERS_AT_ONCE).tolist()):
        pointers = np.asarray(matrix.indptr[first : last + 1], np.int64)
        is_blank = last == n_rows and not pointers[-1] and nnz
        if pointers[0] < 0 or pointers[-1] > nnz or (np.diff(pointers) < 0).any() or is_blank:
            raise InputError(
                f"{place} is damaged: in rows {first} to {last - 1}, indptr does not rise from 0 "
                f"to the {nnz:,} stored values."
            )
        cost = pointers * ENTRY_BYTES + np.arange(len(pointers)) * POINTER_BYTES
        while bounds[-1] < last:
            fitting = np.searchsorted(cost, cost[bounds[-1] - first] + target, side="right") - 1
            bounds.append(max(first + int(fitting), bounds[-1] + 1))
    return np.array(bounds), int(pointers[-1])


def _read_sparse(matrix: StoredCsr, place: Any, start: int, stop: int) -> Block:
    with explained(f"read rows {start} to {stop - 1} of {place}"):
        return matrix.rows(start, stop)


def _transposed(matrix: StoredCsr, slabs: Array, place: Any) -> Iterator[sparse.coo_array]:
    with explained(f"read {place}"):
        for first, last in pairwise(slabs.tolist()):
            slab = matrix.rows(first, last).tocoo(False)
            yield sparse.coo_array((slab.data, (slab.col, slab.row + first)), matrix.shape[::-1])


def is_sparse_element(node: Any) -> bool:
    """Return whether a node of Zarr or HDF5 is a group of data, indices and indptr."""
    return node.attrs.get(ENCODING) in SPARSE_ENCODINGS


def is_matrix_element(node: Any) -> bool:
    return hasattr(node, "dtype") or is_sparse_element(node)


def arrays_of(node: Any) -> list[Any]:
    return [node[name] for name in SPARSE_ARRAYS] if is_sparse_element(node) else [node]


def layout_of(node: Any, sample_dim: Any, place: Any) -> tuple[tuple[int, ...], int]:
    """Return the shape in which a node is stored, and the axis of the samples in that shape."""
    if not is_sparse_element(node):
        dims = getattr(getattr(node, "metadata", None), "dimension_names", None) or ()
        return node.shape, sample_axis(node.shape, sample_dim, dims)
    if len(shape := tuple(map(int, node.attrs.get("shape", ())))) != 2:
        raise InputError(f"{place} is damaged: a sparse matrix needs the attribute shape.")
    axis = sample_axis(shape, sample_dim)
    return (shape[::-1], 1 - axis) if node.attrs[ENCODING] == "csc_matrix" else (shape, axis)
