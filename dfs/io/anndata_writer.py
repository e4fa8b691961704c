"""Writing a dataset in AnnData's layout, to a group of HDF5 or of Zarr.

Whatever has a row for each sample is written a block at a time. anndata writes the rest.
"""

import warnings
from collections.abc import Collection, Iterable
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfs.blocks.tasks import in_order
from dfs.dataset.columns import (
    TEXT,
    Column,
    as_numbers,
    as_rows,
    as_text,
    decoded,
    is_list_of_numbers,
    is_text,
    list_lengths,
    number_dtype,
    texts_of,
    value_type,
)
from dfs.dataset.dataset import Dataset, cast_exactly, distinct_names
from dfs.dataset.table import Table
from dfs.errors import InputError, require, warn
from dfs.files import File
from dfs.io.anndata import frame_table
from dfs.io.arrays import ENCODING
from dfs.io.hdf5 import open_hdf5
from dfs.kernels.block import working_dtype
from dfs.parameters import listed
from dfs.types import Array

MARK = "dfs"
ENTRIES_A_CHUNK = 2**16
OF_VERSION_2 = ("array", "string-array", "dataframe", "categorical")


def encoding(kind: str) -> dict[str, str]:
    return {ENCODING: kind, "encoding-version": "0.2.0" if kind in OF_VERSION_2 else "0.1.0"}


class Backend(Protocol):
    """What differs between HDF5 and Zarr."""

    array_options: dict[str, Any]
    """For the arrays that anndata writes."""

    def new_array(self, group: Any, name: str, shape: tuple[int, ...], dtype: Any) -> Any: ...

    def write_matrix(self, group: Any, name: str, dataset: Dataset) -> None: ...


def write_annotations(root: Any, dataset: Dataset, backend: Backend) -> None:
    """Write all that AnnData has besides X."""
    obs, parts = dataset.obs, dataset.parts() if dataset.parts else {}
    if left_out := [path for path, part in parts.items() if part is None]:
        warn(f"These elements of the input cannot be kept, and were left out: {listed(left_out)}.")
    lists = _lists_of_one_length(obs)
    columns = obs.select([name for name in obs.names if name not in lists])
    _write_frame(root, "obs", columns, dataset.n_rows, backend)
    _write_var(root, dataset, backend)
    for name, length in lists.items():
        _write_lists(_mapping(root, f"obsm/{name}"), name, obs, dataset.n_rows, length, backend)
    _write_parts(root, parts, dataset.n_rows, backend)


def _write_parts(root: Any, parts: dict[str, Any], n_rows: int, backend: Backend) -> None:
    for path, part in ((path, part) for path, part in parts.items() if part is not None):
        group, name = _mapping(root, path) if "/" in path else root, path.split("/")[-1]
        if path == "raw":
            (raw := root.create_group("raw")).attrs.update(encoding("raw"))
            backend.write_matrix(raw, "X", part)
            _write_var(raw, part, backend)
            _write_parts(raw, part.parts() if part.parts else {}, n_rows, backend)
        elif isinstance(part, Dataset):
            backend.write_matrix(group, name, part)
        elif isinstance(part, Table):
            _write_frame(group, name, part, n_rows, backend)
        else:
            _write_element(group, name, part, backend)


def _mapping(root: Any, path: str) -> Any:
    """Return the group for an element such as "layers/counts"."""
    kind, _, name = path.partition("/")
    if "/" in name or not _is_key(name):
        raise InputError(f"AnnData cannot hold the name {name!r} in {kind}. Rename it.")
    (group := root.require_group(kind)).attrs.update(encoding("dict"))
    return group


def _is_key(name: str) -> bool:
    return name not in ("", ".", "..", "zarr.json") and not {"\\", "\0"} & set(name)


def _write_element(group: Any, name: str, element: Any, backend: Backend) -> None:
    anndata = require("anndata", "anndata", "This output")
    with anndata.settings.override(allow_write_nullable_strings=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*shard")  # with or without, the arrays are checksummed
        anndata.io.write_elem(group, name, element, dataset_kwargs=backend.array_options)


def _write_var(group: Any, dataset: Dataset, backend: Backend) -> None:
    var = dataset.var if dataset.naming == "named" else dataset.var.set_axis(dataset.feature_names)
    if dataset.grid is not None:
        var = var.assign(**dataset.grid.places(np.arange(dataset.n_features)))
    _write_frame(group, "var", frame_table(var), len(var), backend)


def _write_frame(parent: Any, name: str, table: Table, n_rows: int, backend: Backend) -> None:
    label, index = table.index or (None, None)
    columns = [it for it in table.names if it != label]
    # After var_names_make_unique, a column may differ from the index of the same name.
    is_free = index and _is_key(index) and not any(it.split("/")[0] == index for it in columns)
    index = index if index and is_free else distinct_names([*columns, "_index"])[-1]
    _check_keys(columns, name)
    group = parent.create_group(name)
    group.attrs.update({**encoding("dataframe"), "_index": index, "column-order": columns})
    types = {it: value_type(table.type_of(it)) for it in columns}
    if other := [
        it
        for it, kind in types.items()
        if not (_is_plain(kind) or is_text(kind) or kind == pa.null())
    ]:
        warn(f"AnnData has no type for {listed(other)}, so each was written in full, as text.")
    coded = [it for it in columns if pa.types.is_dictionary(table.type_of(it))]
    categories = table.survey(coded, _categories)
    gappy = table.with_gaps(
        [it for it in columns if it not in coded and not pa.types.is_floating(types[it])]
    )
    writers = {
        it: _Column(group, it, table.type_of(it), n_rows, it in gappy, categories.get(it), backend)
        for it in columns
    }
    names = _Column(group, index, pa.string(), n_rows, False, None, backend)
    if label is None:
        for start in range(0, n_rows, ENTRIES_A_CHUNK):
            names.append(pa.array(np.arange(start, min(start + ENTRIES_A_CHUNK, n_rows))))
    else:
        writers[label] = names
    for block in in_order(table.read(list(writers)).parts) if writers else ():
        for writer, column in zip(writers.values(), block.columns, strict=True):
            writer.append(column)


def _check_keys(names: Collection[str], frame: str) -> None:
    """Refuse the names that cannot be paths. A slash makes nested groups, which anndata reads."""
    groups = {name[:at] for name in names for at, letter in enumerate(name) if letter == "/"}
    if bad := [it for it in names if it in groups or not all(map(_is_key, it.split("/")))]:
        raise InputError(
            f"AnnData cannot hold the name {listed(list(map(repr, bad)))} in {frame}. "
            "Rename it, or write Parquet."
        )


def _is_plain(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _plain_or_text(column: Column) -> Column:
    return column if _is_plain(column.type) else as_text(column)


def _categories(column: pa.ChunkedArray) -> list[Any]:
    found = (_plain_or_text(chunk.dictionary).drop_null() for chunk in column.chunks)
    return [value for values in found for value in values.to_pylist()]


class _Column:
    """A column of a stored frame, which is filled from its first row on."""

    def __init__(
        self,
        frame: Any,
        name: str,
        kind: pa.DataType,
        n_rows: int,
        has_gaps: bool,
        categories: list[Any] | None,
        backend: Backend,
    ) -> None:
        values = value_type(kind) if _is_plain(value_type(kind)) else pa.string()
        self.dtype = TEXT if values == pa.string() else number_dtype(values)
        self.row, self.categories, self.mask = 0, None, None

        def new(group: Any, key: str, size: int, dtype: Any) -> Any:
            array = backend.new_array(group, key, (size,), np.dtype(dtype))
            array.attrs.update(encoding("string-array" if dtype == TEXT else "array"))
            return array

        if categories is not None:
            group = frame.create_group(name)
            group.attrs.update(encoding("categorical"), ordered=kind.ordered)
            self.categories = pa.array(categories, values)
            stored = new(group, "categories", len(categories), self.dtype)
            if categories:
                stored[:] = np.array(categories, self.dtype)
            self.values = new(group, "codes", n_rows, np.min_scalar_type(-len(categories) - 1))
        elif has_gaps:
            what = {"O": "string-array", "b": "boolean"}.get(self.dtype.kind, "integer")
            (group := frame.create_group(name)).attrs.update(encoding(f"nullable-{what}"))
            self.values = new(group, "values", n_rows, self.dtype)
            self.mask = new(group, "mask", n_rows, bool)
        else:
            self.values = new(frame, name, n_rows, self.dtype)

    def append(self, column: Column) -> None:
        rows, column = slice(self.row, self.row + len(column)), decoded(column)
        self.row = rows.stop
        if self.mask is not None:
            self.mask[rows] = np.asarray(column.is_null())
        if self.categories is not None:
            codes = pc.index_in(_plain_or_text(column), self.categories).fill_null(-1)
            self.values[rows] = as_numbers(codes, self.values.dtype)
        elif self.dtype == TEXT:
            self.values[rows] = texts_of(column)
        else:
            filled = (
                column if self.mask is None else column.fill_null(np.zeros((), self.dtype).item())
            )
            self.values[rows] = as_numbers(filled, self.dtype)


def _lists_of_one_length(table: Table) -> dict[str, int]:
    """Return the columns that are matrices, and so belong in `obsm`, with their widths."""
    lengths = table.survey(
        [it for it in table.names if is_list_of_numbers(table.type_of(it))], list_lengths
    )
    gappy = table.with_gaps(list(lengths))
    return {
        name: found[0]
        for name, found in lengths.items()
        # A missing list is a row of NaN, for which long integers would have to be rounded.
        if len(found) == 1
        and found[0]
        and not (name in gappy and table.type_of(name).value_type in (pa.int64(), pa.uint64()))
    }


def _write_lists(
    group: Any, name: str, table: Table, n_rows: int, length: int, backend: Backend
) -> None:
    dtype = number_dtype(table.type_of(name).value_type)
    dtype = working_dtype(dtype) if table.with_gaps([name]) else dtype
    blocks = (as_rows(it.column(0), length, dtype) for it in in_order(table.read([name]).parts))
    _fill(backend.new_array(group, name, (n_rows, length), dtype), blocks)


def _fill(array: Any, blocks: Iterable[Array]) -> None:
    array.attrs.update(encoding("array"))
    start = 0
    for block in blocks:
        array[start : start + len(block)] = block
        start += len(block)


def is_own_h5ad(file: File) -> bool:
    if not file.starts_with(b"\x89HDF"):
        return False
    with open_hdf5(file) as root:
        return MARK in root.attrs


def write_h5ad(dataset: Dataset, path: str) -> None:
    with require("h5py", "anndata").File(path, "w") as root:
        root.attrs.update({**encoding("anndata"), MARK: 1})
        _Hdf5().write_matrix(root, "X", dataset)
        write_annotations(root, dataset, _Hdf5())


class _Hdf5:
    """HDF5 has one writer, so the blocks come to this process in turn."""

    def __init__(self) -> None:
        self.array_options: dict[str, Any] = {}

    def new_array(self, group: Any, name: str, shape: tuple[int, ...], dtype: Any) -> Any:
        text = require("h5py", "anndata").string_dtype()
        return group.create_dataset(name, shape, text if dtype == TEXT else dtype)

    def write_matrix(self, group: Any, name: str, dataset: Dataset) -> None:
        dtype = dataset.dtype
        blocks = in_order(dataset.blocks.map(cast_exactly, dtype).parts)
        if not dataset.is_sparse:
            _fill(group.create_dataset(name, dataset.shape, dtype), blocks)
            return
        matrix = group.create_group(name)
        matrix.attrs.update({**encoding("csr_matrix"), "shape": dataset.shape})
        data, indices, pointers = (
            matrix.create_dataset(part, (size,), kind, maxshape=(None,), chunks=(ENTRIES_A_CHUNK,))
            for part, size, kind in (("data", 0, dtype), ("indices", 0, "i4"), ("indptr", 1, "i8"))
        )
        pointers[0] = 0
        for block in blocks:
            rows = block.sorted_indices()
            _append(pointers, rows.indptr[1:].astype(np.int64) + len(data))
            _append(data, rows.data[: rows.nnz])
            _append(indices, rows.indices[: rows.nnz])


def _append(array: Any, values: Array) -> None:
    start = len(array)
    array.resize((start + len(values),))
    array[start:] = values
