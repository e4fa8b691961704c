"""Writing a dataset in AnnData's layout, to a group of HDF5 or of Zarr.

Whatever has a row for each sample is written a block at a time. anndata writes the rest.
"""

import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import zarr

from dfs.blocks.tasks import in_order
from dfs.dataset.columns import (
    TEXT,
    Column,
    as_numbers,
    as_text,
    decoded,
    is_list_of_numbers,
    is_text,
    list_lengths,
    number_dtype,
    texts_of,
    value_type,
)
from dfs.dataset.dataset import Dataset, dataset_of, distinct_names
from dfs.dataset.table import Table
from dfs.errors import InputError, require, warn
from dfs.files import File
from dfs.io.anndata import frame_table
from dfs.io.array_writer import (
    ENTRIES_A_CHUNK,
    ZARR_OPTIONS,
    encoding,
    new_array,
    new_group,
    write_matrix,
)
from dfs.io.hdf5 import open_hdf5
from dfs.io.tables import feature_values
from dfs.kernels.block import working_dtype
from dfs.parameters import listed

MARK = "dfs"


def write_anndata(root: Any, dataset: Dataset, with_obs: bool = True) -> None:
    """Write X with its annotations and all further elements."""
    write_matrix(root, "X", dataset)
    var = dataset.var if dataset.naming == "named" else dataset.var.set_axis(dataset.feature_names)
    if dataset.grid is not None:
        var = var.assign(**dataset.grid.places(np.arange(dataset.n_features)))
    _write_frame(root, "var", frame_table(var), len(var))
    parts = list(dataset.parts().items()) if dataset.parts else []
    if left_out := [path for path, part in parts if part is None]:
        warn(f"These elements of the input cannot be kept, and were left out: {listed(left_out)}.")
    if with_obs:
        lists = _lists_as_matrices(dataset.obs)
        columns = dataset.obs.select([name for name in dataset.label_names if name not in lists])
        _write_frame(root, "obs", columns, dataset.n_rows)
        parts += [(f"obsm/{name}", matrix) for name, matrix in lists.items()]
    for path, part in ((path, part) for path, part in parts if part is not None):
        group, name = _mapping(root, path) if "/" in path else root, path.split("/")[-1]
        if path == "raw":
            write_anndata(new_group(root, "raw", "raw"), part, with_obs=False)
        elif isinstance(part, Dataset):
            write_matrix(group, name, part)
        elif isinstance(part, Table):
            _write_frame(group, name, part, dataset.n_rows)
        else:
            _write_element(group, name, part)


def _mapping(root: Any, path: str) -> Any:
    """Return the group for an element such as "layers/counts"."""
    kind, _, name = path.partition("/")
    if "/" in name or not _is_key(name):
        raise InputError(f"AnnData cannot hold the name {name!r} in {kind}. Rename it.")
    (group := root.require_group(kind)).attrs.update(encoding("dict"))
    return group


def _is_key(name: str) -> bool:
    return name not in ("", ".", "..", "zarr.json") and not {"\\", "\0"} & set(name)


def _write_element(group: Any, name: str, element: Any) -> None:
    anndata = require("anndata", "anndata", "This output")
    options = dict(ZARR_OPTIONS) if isinstance(group, zarr.Group) else {}
    with anndata.settings.override(allow_write_nullable_strings=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*shard")  # with or without, the arrays are checksummed
        anndata.io.write_elem(group, name, element, dataset_kwargs=options)


def _write_frame(parent: Any, name: str, table: Table, n_rows: int) -> None:
    label, index = table.index or (None, None)
    types = {it.name: it.type for it in table.schema if it.name != label}
    # After var_names_make_unique, a column may differ from the index of the same name.
    is_free = index and _is_key(index) and not any(it.split("/")[0] == index for it in types)
    index = index if index and is_free else distinct_names([*types, "_index"])[-1]
    _check_keys(types, name)
    group = new_group(parent, name, "dataframe", _index=index, **{"column-order": list(types)})
    if other := [it for it, kind in types.items() if not _has_type(value_type(kind))]:
        warn(f"AnnData has no type for {listed(other)}, so each was written in full, as text.")
    coded = table.survey([it for it in types if pa.types.is_dictionary(types[it])], _categories)
    gappy = table.with_gaps(
        [it for it, kind in types.items() if it not in coded and not pa.types.is_floating(kind)]
    )
    writers = {
        it: _Column(group, it, types[it], n_rows, it in gappy, coded.get(it)) for it in types
    }
    names = _Column(group, index, pa.string(), n_rows, False, None)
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


def _has_type(kind: pa.DataType) -> bool:
    return _is_plain(kind) or is_text(kind) or kind == pa.null()


def _plain_or_text(column: Column) -> Column:
    return column if _is_plain(column.type) else as_text(column)


def _categories(column: pa.ChunkedArray) -> list[Any]:
    found = (_plain_or_text(chunk.dictionary).drop_null() for chunk in column.chunks)
    return [value for values in found for value in values.to_pylist()]


class _Column:
    """A column of a stored frame, which is filled from its first row on."""

    def __init__(
        self, frame: Any, name: str, kind: pa.DataType, n_rows: int, has_gaps: bool, levels: Any
    ) -> None:
        values = value_type(kind) if _is_plain(value_type(kind)) else pa.string()
        self.dtype = TEXT if values == pa.string() else number_dtype(values)
        self.row, self.categories, self.mask = 0, None, None
        if levels is not None:
            group = new_group(frame, name, "categorical", ordered=kind.ordered)
            self.categories = pa.array(levels, values)
            stored = new_array(group, "categories", (len(levels),), self.dtype)
            if levels:
                stored[:] = np.array(levels, self.dtype)
            self.values = new_array(group, "codes", (n_rows,), np.min_scalar_type(-len(levels) - 1))
        elif has_gaps:
            what = {"O": "string-array", "b": "boolean"}.get(self.dtype.kind, "integer")
            group = new_group(frame, name, f"nullable-{what}")
            self.values = new_array(group, "values", (n_rows,), self.dtype)
            self.mask = new_array(group, "mask", (n_rows,), bool)
        else:
            self.values = new_array(frame, name, (n_rows,), self.dtype)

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
            zero = np.zeros((), self.dtype).item()
            filled = column if self.mask is None else column.fill_null(zero)
            self.values[rows] = as_numbers(filled, self.dtype)


def _lists_as_matrices(table: Table) -> dict[str, Dataset]:
    """Return the columns whose lists of numbers have one length, and so belong in `obsm`."""
    names = [it.name for it in table.schema if is_list_of_numbers(it.type)]
    gappy, matrices = table.with_gaps(names), {}
    for name, lengths in table.survey(names, list_lengths).items():
        kind = table.type_of(name).value_type
        # A missing list is a row of NaN, for which long integers would have to be rounded.
        would_round = name in gappy and kind in (pa.int64(), pa.uint64())
        if len(lengths) == 1 and lengths[0] and not would_round:
            dtype = working_dtype(number_dtype(kind)) if name in gappy else number_dtype(kind)
            blocks = table.read([name]).map(feature_values, (lengths[0],), dtype)
            matrices[name] = dataset_of(blocks, lengths[0], dtype)
    return matrices


def is_own_h5ad(file: File) -> bool:
    if not file.starts_with(b"\x89HDF"):
        return False
    with open_hdf5(file) as root:
        return MARK in root.attrs


def write_h5ad(dataset: Dataset, path: str) -> None:
    with require("h5py", "anndata").File(path, "w") as root:
        root.attrs.update({**encoding("anndata"), MARK: 1})
        write_anndata(root, dataset)
