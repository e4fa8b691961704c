"""AnnData and MuData: in a Zarr store, in an HDF5 file or in memory."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfs.blocks.resources import even_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import call
from dfs.dataset.columns import arrow_type, as_arrow, as_type
from dfs.dataset.dataset import (
    MOST_FEATURES,
    Dataset,
    Origin,
    Parts,
    check_matrix,
    distinct_names,
    named,
    with_labels,
)
from dfs.dataset.table import ROW_NAMES, LazyColumn, Table
from dfs.errors import InputError, explained, require
from dfs.files import File
from dfs.io.arrays import ENCODING, arrays_of, is_a, is_matrix_element, is_pandas_frame, layout_of
from dfs.io.hdf5 import check_intact, hdf5_dataset, open_hdf5
from dfs.io.options import ReadOptions, choose_key
from dfs.kernels.block import stack_rows, take_rows
from dfs.types import Array

RAW = "raw/X"
MAPPINGS = ("layers", "obsm", "obsp", "varm", "varp")
OF_CELLS = ("layers", "obs")
"""How the paths start of the elements with a row for each cell, besides X."""
MASKED = tuple(f"nullable-{kind}" for kind in ("integer", "boolean", "string-array"))

Opener = Callable[[], AbstractContextManager[Any]]
"""Opens the root of a Zarr store or of an HDF5 file."""


def annotated(
    matrix: Dataset, obs: Table, var: Any, parts: Callable[[], Parts] = dict, path: str = "X"
) -> Dataset:
    return replace(
        with_labels(named(matrix, var), obs), parts=parts, layer=None if path == "X" else path
    )


def _assembled(
    paths: list[str],
    matrix: Callable[[str], Dataset],
    element: Callable[[str], Any],
    reading: ReadOptions,
    place: Any,
) -> Dataset:
    """Return the dataset of AnnData that has these `paths`, besides those of its frames.

    `element` opens any path as a value of `Parts`, and `matrix` one that must be a matrix.
    """
    reading.allow("AnnData", "key")
    keys = [path for path in paths if path in ("X", RAW) or path.startswith("layers/")]
    spellings = reading.key, f"layers/{reading.key}", f"{reading.key}/X"
    key = reading.key and next((path for path in spellings if path in keys), reading.key)
    chosen = choose_key(keys, ["X"] if "X" in keys else keys, key, place)

    @explained(f"open the other elements of {place}")
    def parts() -> Parts:
        found: Parts = {"X": None} if chosen != "X" and "X" in paths else {}
        for path in (path for path in paths if path.startswith(MAPPINGS)):
            has_other_genes = chosen == RAW and not path.startswith("obs")
            found[path] = None if has_other_genes else element(path)
        varm = {it.removeprefix("raw/"): element(it) for it in paths if it.startswith("raw/varm")}
        if chosen == RAW:
            found |= varm
        elif RAW in paths:
            found["raw"] = replace(named(matrix(RAW), element("raw/var")), parts=varm.copy)
        return found | ({"uns": dict(uns)} if "uns" in paths and (uns := element("uns")) else {})

    with explained(f"read the annotations of {place}"):
        obs, var = element("obs"), element("raw/var" if chosen == RAW else "var")
    return annotated(matrix(chosen), obs, var, parts, chosen)


def _is_matrix(shape: tuple[int, ...], dtype: Any) -> bool:
    return len(shape) == 2 and shape[1] > 0 and dtype.kind in "biuf"


def frame_table(frame: Any) -> Table:
    """Return a pandas frame as a table, with its index as the last column."""
    columns = {str(name): column for name, column in frame.items()}
    return _with_index(columns, frame.index, frame.index.name, "the input")


def _with_index(columns: dict[str, Any], index: Any, name: str | None, place: Any) -> Table:
    label = distinct_names([*columns, ROW_NAMES])[-1]
    return replace(Table.of_arrays({**columns, label: index}, place), index=(label, name))


def is_anndata_group(group: Any) -> bool:
    """Return whether a group of Zarr or HDF5 is AnnData. Release 0.7 marked only its frames."""
    frames = (group.get(name) for name in ("obs", "var"))
    return group.attrs.get(ENCODING) == "anndata" or all(
        it is not None and it.attrs.get(ENCODING) == "dataframe" for it in frames
    )


def stored_anndata(
    opener: Opener, open_matrix: Callable[[Any], Dataset], reading: ReadOptions, place: Any
) -> Dataset:
    """Return the dataset of AnnData in a Zarr store or an HDF5 file, or of a modality of MuData."""
    with opener() as root:
        base, reading = _modality(root, reading, place)
        if not is_anndata_group(group := root[base.rstrip("/")] if base else root):
            raise InputError(
                f"{place} is not AnnData, or is from before anndata 0.7. If so, read it with "
                "anndata.read_h5ad and write it again."
            )
        has_raw = "raw" in group and group["raw"].attrs.get(ENCODING) != "null"
        paths = [name for name in ("X", "uns") if name in group] + [RAW] * has_raw
        for mapping in (*MAPPINGS, *["raw/varm"] * has_raw):
            paths += _paths_in(group, mapping)

    def matrix(path: str) -> Dataset:
        with opener() as root:
            return open_matrix(root[f"{base}{path}"])

    def element(path: str) -> Any:
        with opener() as root:
            node = root[f"{base}{path}"]
            shape = tuple(getattr(node, "shape", node.attrs.get("shape", ())))
            if not path.startswith(OF_CELLS):
                return _read(node)
            if node.attrs.get(ENCODING) == "dataframe":
                return _stored_table(node, opener, f"{base}{path}", place)
            if is_matrix_element(node) and _is_matrix(shape, arrays_of(node)[0].dtype):
                return open_matrix(node) if shape[1] <= MOST_FEATURES else None
            return _read(node)

    return _assembled(paths, matrix, element, reading, place)


def _modality(root: Any, reading: ReadOptions, place: Any) -> tuple[str, ReadOptions]:
    """Return the folder of the AnnData in MuData that `key` names, and the options for it."""
    if "mod" not in root or "X" in root:
        return "", reading
    name, _, key = (reading.key or "").strip("/").removeprefix("mod/").partition("/")
    names = list(root["mod"])
    name = choose_key(names, names, name or None, place)
    return f"mod/{name}/", replace(reading, key=key or None)


def _paths_in(group: Any, mapping: str) -> Iterator[str]:
    """Yield the paths of a mapping's elements. A slash in a name makes a plain group."""
    for path in (f"{mapping}/{name}" for name in group.get(mapping) or ()):
        is_element = hasattr(node := group[path], "dtype") or ENCODING in node.attrs
        yield from [path] if is_element else _paths_in(group, path)


def _read(node: Any) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Element .* was written without encoding metadata")
        return require("anndata.io", "anndata").read_elem(node)


def _stored_table(frame: Any, opener: Opener, path: str, place: Any) -> Table:
    """Return a stored frame whose columns are read by slicing. anndata would read all of it."""

    def column(key: str) -> Any:
        node = frame[key]
        if not hasattr(node, "dtype") and node.attrs.get(ENCODING) not in ("categorical", *MASKED):
            return _read(node)
        values, categories, mask = _arrays(frame, key)
        kind = arrow_type(values.dtype)
        if categories is not None:
            is_ordered = node.attrs.get("ordered", categories.attrs.get("ordered", False))
            kind = pa.dictionary(kind, arrow_type(categories.dtype), bool(is_ordered))
        has_gaps = categories is not None or mask is not None
        return LazyColumn(
            partial(_read_rows, opener, path, key, kind), values.shape, kind, has_gaps
        )

    columns = {key: column(key) for key in map(str, frame.attrs["column-order"])}
    index = frame.attrs["_index"]
    return _with_index(columns, column(index), None if index == "_index" else index, place)


def _read_rows(opener: Opener, frame: str, key: str, kind: pa.DataType, rows: slice) -> pa.Array:
    with opener() as root:
        values, categories, mask = _arrays(root[frame], key)
        if categories is not None:
            codes, names = values[rows], as_type(as_arrow(categories[:]), kind.value_type)
            return pa.DictionaryArray.from_arrays(codes, names, codes < 0, kind.ordered)
        column = as_type(as_arrow(values[rows]), kind)
        return column if mask is None else pc.if_else(mask[rows], None, column)


def _arrays(frame: Any, key: str) -> tuple[Any, Any, Any]:
    """Return a column's values or codes, its categories, and the mask of what is missing."""
    column = frame[key]
    if hasattr(column, "dtype"):  # anndata 0.7 keeps the categories elsewhere
        is_coded = "categories" in column.attrs
        return column, frame[column.attrs["categories"]] if is_coded else None, None
    if "codes" not in column:
        return column["values"], None, column["mask"]
    return column["codes"], _arrays(column, "categories")[0], None


def open_h5ad(file: File, reading: ReadOptions) -> Dataset:
    require("anndata", "anndata")
    check_intact(file)
    with open_hdf5(file) as root:
        if "X" in root and root.get("X") is None:
            link = root.get("X", getlink=True)
            raise InputError(f"X in {file} is a link that leads nowhere: {link}. Restore its file.")
    open_matrix = partial(_hdf5_matrix, file, reading)
    return stored_anndata(partial(open_hdf5, file), open_matrix, reading, file)


def _hdf5_matrix(file: File, reading: ReadOptions, node: Any) -> Dataset:
    return hdf5_dataset(file, arrays_of(node), *layout_of(node, reading.sample_dim, file), reading)


def backed_dataset(group: Any, reading: ReadOptions) -> Dataset:
    """Return the dataset of a sparse matrix in an HDF5 file that the user has opened."""
    file = File.at(group.file.filename)
    origin = Origin((file.url,), {"key": group.name.lstrip("/")})
    return replace(_hdf5_matrix(file, reading, group), origin=origin)


def anndata_dataset(
    adata: Any, reading: ReadOptions, open_matrix: Callable[[Any], Dataset]
) -> Dataset:
    """Return the dataset of an AnnData object, or of its `raw`."""
    if is_a(raw := adata, "anndata.Raw"):
        reading.allow("the raw matrix of AnnData")
        adata, reading = raw._adata, replace(reading, key=RAW)
        if adata.raw is not raw:  # a slice, to which older releases leave the `obs` of all cells
            return named(open_matrix(raw.X), raw.var_names)
    # Asking a backed view for its X would load it.
    has_x = raw is adata and ("X" in adata.file if adata.isbacked else adata.X is not None)
    paths = ["X"] * has_x + ["uns"]
    paths += [f"{kind}/{name}" for kind in MAPPINGS for name in getattr(adata, kind) if name]
    if adata.raw is not None:
        paths += [RAW, *(f"raw/varm/{name}" for name in adata.raw.varm)]

    def value_at(path: str) -> Any:
        kind, _, name = path.removeprefix("raw/").partition("/")
        found = getattr(adata.raw if path.startswith("raw/") else adata, kind)
        return found[name] if name else found

    def matrix(path: str) -> Dataset:
        is_in_file = adata.isbacked and path in ("X", RAW)
        return _backed(adata, path, reading) if is_in_file else open_matrix(value_at(path))

    def element(path: str) -> Any:
        value, is_of_cells = value_at(path), path.startswith(OF_CELLS)
        is_array = hasattr(value, "dtype") and not is_pandas_frame(value)
        if is_of_cells and is_array and _is_matrix(value.shape, value.dtype):
            return open_matrix(value)
        value = value.to_memory() if hasattr(value, "to_memory") else value  # from `read_lazy`
        return frame_table(value) if is_of_cells and is_pandas_frame(value) else value

    return _assembled(paths, matrix, element, reading, "This AnnData")


def _backed(adata: Any, path: str, reading: ReadOptions) -> Dataset:
    file, key = File.at(adata.filename), None if path == "X" else path
    reading = replace(reading, key=key, format="h5ad")
    with open_hdf5(file) as root:
        whole = _hdf5_matrix(file, reading, root[path])
    whole = replace(whole, origin=Origin((file.url,), reading.given()))
    if not adata.is_view:
        return whole
    # anndata has no public name for the rows and columns that a view takes of its file.
    rows = np.arange(whole.n_rows)[adata._oidx]
    check_matrix((len(rows), adata.n_vars), whole.dtype)
    part = whole.take_rows(partial(_rows_in_order, rows=rows), rows)
    columns = np.arange(whole.n_features)[slice(None) if path == RAW else adata._vidx]
    if not np.array_equal(columns, np.arange(whole.n_features)):
        part = part.take_columns(columns)
    return replace(part, origin=part.origin and part.origin.narrowed("view", rows))


def _rows_in_order(blocks: RowBlocks, rows: Array) -> RowBlocks:
    """Return the rows with these numbers, which may come in any order and more than once."""
    bounds = even_bounds(len(rows), blocks.n_rows // len(blocks.parts))
    parts = []
    for share in np.split(rows, bounds[1:-1]):
        ascending, order = np.unique(share, return_inverse=True)
        parts.append(call(take_rows, call(stack_rows, blocks.subset(ascending).parts), order))
    return RowBlocks(parts, bounds)
