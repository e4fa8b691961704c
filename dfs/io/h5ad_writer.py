"""Writing a data set as an .h5ad file. HDF5 has one writer, so the blocks come here in turn."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from dask.array.utils import meta_from_array
from scipy import sparse

from dfs.errors import warn
from dfs.io.anndata import ANNDATA, CSR, DENSE, MAPPING
from dfs.io.arrays import cast_exactly
from dfs.io.dataset import TEXT, Dataset, as_texts
from dfs.io.elements import write_annotations
from dfs.io.files import File, in_order, require
from dfs.io.hdf5 import open_hdf5
from dfs.io.typed import Table, in_pandas_types, label_tables, layouts_of
from dfs.parameters import listed
from dfs.types import Array

MARK = "dfs"
ENTRIES_A_CHUNK = 2**16
WRITABLE = ("integer", "floating", "boolean")


def is_own_h5ad(file: File) -> bool:
    if not file.starts_with(b"\x89HDF"):
        return False
    with open_hdf5(file) as root:
        return MARK in root.attrs


def write_h5ad(dataset: Dataset, path: str) -> None:
    anndata, h5py = require("anndata", "anndata"), require("h5py", "anndata")
    with (
        h5py.File(path, "w") as root,
        anndata.settings.override(allow_write_nullable_strings=True),
    ):
        root.attrs.update({**ANNDATA, MARK: 1})
        _write_matrix(root, "X", dataset)
        layers = _mapping(root, "layers")
        for name, layer in dataset._layers().items():
            _write_matrix(layers, name, layer)
        if dataset._annotations is not None:
            annotations = dataset._annotations()
        else:
            annotations = {"obs": _obs(dataset, _mapping(root, "obsm")), "var": _var(dataset)}
        write_annotations(root, annotations, _new_array)


def _new_array(group: Any, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    text = require("h5py", "anndata").string_dtype()
    return group.create_dataset(name, shape, text if dtype == TEXT else dtype)


def _mapping(root: Any, name: str) -> Any:
    group = root.create_group(name)
    group.attrs.update(MAPPING)
    return group


def _write_matrix(group: Any, name: str, dataset: Dataset) -> None:
    dtype = dataset.X.dtype
    blocks = in_order(dataset._blocks.map(cast_exactly, dtype), bool(dataset._sequential_bytes))
    if not sparse.issparse(meta_from_array(dataset.X)):
        _write_dense(group, name, dataset.shape, dtype, blocks)
        return
    matrix = group.create_group(name)
    matrix.attrs.update({**CSR, "shape": dataset.shape})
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


def _write_dense(
    group: Any, name: str, shape: tuple[int, ...], dtype: Any, blocks: Iterable[Array]
) -> None:
    array, start = group.create_dataset(name, shape, dtype), 0
    array.attrs.update(DENSE)
    for block in blocks:
        array[start : start + len(block)] = block
        start += len(block)


def _var(dataset: Dataset) -> pd.DataFrame:
    places = dataset._grid.places(np.arange(dataset.shape[1])) if dataset._grid else {}
    return _writable(pd.DataFrame(places, pd.Index(dataset.feature_names)))


def _obs(dataset: Dataset, obsm: Any) -> pd.DataFrame:
    """The labels. Those that are lists of numbers go to `obsm` instead."""
    n_rows = dataset.shape[0]
    columns: dict[Any, Any] = {}
    for table, names in label_tables(dataset):
        lists = _write_lists(table, names, n_rows, obsm)
        frame = table.gather([name for name in names if name not in lists])
        columns |= {name: in_pandas_types(column).array for name, column in frame.items()}
    return _writable(pd.DataFrame(columns, pd.RangeIndex(n_rows).astype(str)))


def _write_lists(table: Table, names: list[str], n_rows: int, obsm: Any) -> list[str]:
    lists = {name: it for name, it in layouts_of(table, names).items() if it.row_shape}
    for name, layout in lists.items():
        frames = table.read([name])
        blocks = (layout.arrays(frame[name])[0] for frame in in_order(frames, frames.streamed))
        _write_dense(obsm, _key(name), (n_rows, *layout.row_shape), layout.dtype, blocks)
    return list(lists)


def _writable(frame: pd.DataFrame) -> pd.DataFrame:
    columns, as_text = {}, []
    for name, column in frame.items():
        held = column.cat.categories if column.dtype == "category" else column
        kind = pd.api.types.infer_dtype(held)
        if kind not in ("string", "empty", *WRITABLE):
            as_text.append(name)
            column = pd.Series(as_texts(column), column.index).mask(column.isna())
        if column.dtype == object and kind in WRITABLE:
            column = column.convert_dtypes()
        elif column.dtype == object and column.isna().any():
            column = column.astype("string")
        columns[_key(name)] = column
    if as_text:
        warn(f"AnnData has no type for {listed(as_text)}: written in full, as text.")
    return pd.DataFrame(columns, frame.index)


def _key(name: Any) -> str:
    """To HDF5 a slash starts a group."""
    return str(name).replace("/", "_")
