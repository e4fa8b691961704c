"""Arrays as row blocks: in memory, in Dask, or in a store that is read by slicing."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product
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
    block_bytes,
    even_bounds,
    gather_limit,
    rows_per_block,
)
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe, call, chunks_of, lazy
from dfs.errors import InputError, TooLargeError, warn
from dfs.io.changes import shuffles_on_disk, staged
from dfs.io.dataset import Dataset, check_matrix, check_size, dataset_of
from dfs.io.files import explained
from dfs.io.options import sample_axis
from dfs.io.transposing import scanned_blocks
from dfs.kernels.block import stack_columns, working_dtype
from dfs.types import Array, Block, size_of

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


def _is_a(data: Any, module: str, name: str) -> bool:
    """Without importing the library, which is optional or slow."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def is_pandas_frame(data: Any) -> bool:
    return _is_a(data, "pandas", "DataFrame")


def is_dask_frame(data: Any) -> bool:
    return _is_a(data, "dask.dataframe", "DataFrame")


def is_frame(data: Any) -> bool:
    return is_pandas_frame(data) or is_dask_frame(data)


def is_anndata_object(data: Any) -> bool:
    return _is_a(data, "anndata", "AnnData") or is_anndata_raw(data)


def is_anndata_raw(data: Any) -> bool:
    return _is_a(data, "anndata", "Raw")


def is_backed_sparse(data: Any) -> bool:
    """As the X of backed AnnData is."""
    return any(_is_a(data, "anndata.abc", name) for name in ("CSRDataset", "CSCDataset"))


def is_data_array(data: Any) -> bool:
    return _is_a(data, "xarray", "DataArray")


def is_xarray_dataset(data: Any) -> bool:
    return _is_a(data, "xarray", "Dataset")


def array_dataset(array: Any, sample_dim: Any = None) -> Dataset:
    if isinstance(array, da.Array):
        if np.ma.isMaskedArray(meta_from_array(array)):
            array = array.astype(working_dtype(array.dtype))  # which has room for NaN
        array = _samples_first(with_known_chunks(array), sample_dim)
        blocks, facts = (
            dask_blocks(array),
            (array.shape[1], array.dtype, is_sparse(meta_from_array(array))),
        )
        # A fit takes each chunk's own values, but X must be of the type that it declares.
        return replace(dataset_of(blocks.map(cast_exactly, array.dtype), *facts), _blocks=blocks)
    values = plain_block(array, is_sparse(array))
    values = plain_block(_samples_first(values, sample_dim), is_sparse(array))
    dataset = dataset_of(blocks_of(values), values.shape[1], values.dtype, sparse.issparse(values))
    return replace(dataset, _nnz=getattr(values, "nnz", None))


def blocks_of(values: Block) -> RowBlocks:
    """Small data is one plain block, and never meets Dask."""
    n_rows, size = values.shape[0], size_of(values)
    if n_rows <= MOST_ROWS_WITHOUT_DASK and size < min(block_bytes(), gather_limit()):
        return RowBlocks.of(values)
    bounds = block_bounds(n_rows, size / n_rows * max(1, 4 / values.dtype.itemsize))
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
    """Whether this is a matrix of SciPy's, or of the `sparse` package."""
    return hasattr(block, "tocsr")


def with_known_chunks(array: da.Array) -> da.Array:
    """After a row filter, only a pass over the array can tell its chunk sizes."""
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def dask_blocks(array: da.Array) -> RowBlocks:
    chunks, is_csr = checked_chunks(array), is_sparse(meta_from_array(array))
    heights = np.array(array.chunks[0])
    chunk_bounds = np.cumsum([0, *heights[heights > 0]])
    row_bytes = array.shape[1] * working_dtype(array.dtype).itemsize
    bounds = aligned_bounds(
        chunk_bounds, min(row_bytes, ASSUMED_SPARSE_ROW_BYTES) if is_csr else row_bytes
    )
    strips = [
        RowBlocks(list(strip), chunk_bounds).map(plain_block, is_csr).reblock(bounds).parts
        for strip in chunks[heights > 0].T
    ]
    return RowBlocks([call(stack_columns, list(row)) for row in zip(*strips, strict=True)], bounds)


def checked_chunks(array: da.Array) -> Array:
    """A grid of the chunks. Dask takes their declared shapes on trust, and these do not."""
    chunks = chunks_of(array)
    parts = list(chunks.flat)
    parts = staged(parts) if shuffles_on_disk(parts[0].graph) else parts
    for place, part, shape in zip(
        np.ndindex(chunks.shape), parts, product(*array.chunks), strict=True
    ):
        chunks[place] = call(_as_declared, part, shape)
    return chunks


def _as_declared(chunk: Block, shape: tuple[int, ...]) -> Block:
    if np.shape(chunk) != shape:
        raise InputError(
            f"A chunk of this Dask array has shape {np.shape(chunk)}, but is declared as {shape}. "
            "Give the call that made it, such as map_blocks, the true chunks=."
        )
    return chunk


def cast_exactly(block: Block, dtype: np.dtype[Any]) -> Block:
    """Floats may be rounded, but no value may become another."""
    if block.dtype == dtype:
        return block
    values = block.data if sparse.issparse(block) else block
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
    if dtype.kind != "f" and not np.array_equal(cast, values):
        raise InputError(
            f"This input is declared as {dtype}, but has values of type {block.dtype} that do not "
            "fit in it. Declare the true dtype= where it is made, or convert with dtype='float64'."
        )
    if (np.isinf(cast) != np.isinf(values)).any():
        raise InputError(f"Some values do not fit in {dtype}. Choose dtype='float64'.")
    return block.astype(dtype) if sparse.issparse(block) else cast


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
    return replace(dataset, _chunks=chunks, _problems=tuple(problems), _linked=_linked(array))


def with_missing_chunks(
    dataset: Dataset, missing: int, expected: int, fill_value: Any, policy: str, place: Any
) -> Dataset:
    """Warn of chunks that were never written, or refuse them, as `missing_chunks` says."""
    if not missing:
        return dataset
    problem = (
        f"{missing:,} of the {expected:,} chunks of {place} are missing, and read as the fill "
        f"value {fill_value}. If they hold nothing else, say missing_chunks='fill' "
        "(--missing-chunks fill); if not, restore the store."
    )
    if policy == "raise":
        raise InputError(problem)
    if policy == "warn":
        warn(problem)
    return replace(dataset, _problems=(problem, *dataset._problems))


def read_rows(array: Any, axis: int, place: Any, start: int, stop: int) -> Array:
    with explained(f"read rows {start} to {stop - 1} of {place}"):
        values = np.asarray(array[(*[slice(None)] * axis, slice(start, stop))])
    rows = np.moveaxis(values, axis, 0).reshape(stop - start, -1)
    return rows.astype(rows.dtype.newbyteorder("="), copy=False)


def _linked(*arrays: Any) -> tuple[str, ...]:
    return tuple(path for array in arrays for path in getattr(array, "linked", ()))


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


@dataclass(frozen=True)
class StoredCsr:
    """A CSR matrix. A CSC matrix is the one of its transpose."""

    data: Any
    indices: Any
    indptr: Any
    shape: tuple[int, int]

    def rows(self, start: int, stop: int) -> Block:
        pointers = np.asarray(self.indptr[start : stop + 1], np.int64)
        entries = slice(int(pointers[0]), int(pointers[-1]))
        # SciPy would widen the indices to the pointers' type.
        pointers = (pointers - pointers[0]).astype(sparse.get_index_dtype(maxval=np.ptp(pointers)))
        arrays = self.data[entries], self.indices[entries], pointers
        block = sparse.csr_array(arrays, shape=(stop - start, self.shape[1]))
        block.check_format()  # an index out of range would be followed into foreign memory
        block.indices, block.indptr = sparse.safely_cast_index_arrays(block, _index_dtype(block))
        return block


def compressed_dataset(matrix: StoredCsr, axis: int, place: Any) -> Dataset:
    """The samples are the matrix's rows if `axis` is 0, and its columns if it is 1."""
    n_rows, width = matrix.shape[axis], matrix.shape[1 - axis]
    check_matrix((n_rows, width), matrix.data.dtype)
    check_size(matrix.data.shape[0] * ENTRY_BYTES, place)
    with explained(f"read rows 0 to {n_rows - 1} of {place}"):
        bounds, nnz = _bounds_by_entries(matrix, place)
    size = nnz * ENTRY_BYTES
    if axis == 0:
        parts = [Recipe(_read_rows, (matrix, place, *span)) for span in pairwise(bounds.tolist())]
        blocks = RowBlocks(parts, bounds)
    else:
        blocks = scanned_blocks(partial(_read_across, matrix, bounds, place), n_rows, size)
    dataset = dataset_of(blocks, width, matrix.data.dtype, is_csr=True)
    is_sequential = axis and len(blocks.parts) > 1
    linked = _linked(matrix.data, matrix.indices, matrix.indptr)
    return replace(dataset, _nnz=nnz, _linked=linked, _sequential_bytes=size * is_sequential)


def _bounds_by_entries(matrix: StoredCsr, place: Any) -> tuple[Array, int]:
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


def _read_rows(matrix: StoredCsr, place: Any, start: int, stop: int) -> Block:
    with explained(f"read rows {start} to {stop - 1} of {place}"):
        return matrix.rows(start, stop)


def _read_across(
    matrix: StoredCsr, slabs: Array, place: Any, start: int, stop: int
) -> Iterator[sparse.coo_array]:
    with explained(f"read rows {start} to {stop - 1} of {place}"):
        for first, last in pairwise(slabs.tolist()):
            slab = matrix.rows(first, last)
            slab = (slab if stop - start == slab.shape[1] else slab[:, start:stop]).tocoo(False)
            entries = slab.data, (slab.col, slab.row + first)
            yield sparse.coo_array(entries, shape=(stop - start, matrix.shape[0]))


def is_sparse_element(node: Any) -> bool:
    """In Zarr or HDF5, a sparse matrix is a group of data, indices and indptr."""
    return node.attrs.get(ENCODING) in SPARSE_ENCODINGS


def is_matrix_element(node: Any) -> bool:
    return hasattr(node, "dtype") or is_sparse_element(node)


def arrays_of(node: Any) -> list[Any]:
    return [node[name] for name in SPARSE_ARRAYS] if is_sparse_element(node) else [node]


def element_dataset(node: Any, arrays: list[Any], sample_dim: Any, place: Any) -> Dataset:
    """`arrays` are those of `arrays_of`, in a form that can travel to the workers."""
    if not is_sparse_element(node):
        dims = getattr(getattr(node, "metadata", None), "dimension_names", None) or ()
        return dense_dataset(arrays[0], sample_axis(node.shape, sample_dim, dims), place)
    if len(node.attrs.get("shape", ())) != 2:
        raise InputError(f"{place} is damaged: a sparse matrix needs the attribute shape.")
    rows, columns = map(int, node.attrs["shape"])
    axis = sample_axis((rows, columns), sample_dim)
    data, indices, indptr = arrays
    if node.attrs[ENCODING] == "csr_matrix":
        return compressed_dataset(StoredCsr(data, indices, indptr, (rows, columns)), axis, place)
    return compressed_dataset(StoredCsr(data, indices, indptr, (columns, rows)), 1 - axis, place)
