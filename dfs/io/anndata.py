"""AnnData and MuData: in a Zarr store, in an HDF5 file or in memory."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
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
from dfs.dataset.table import ROW_NAMES, Table
from dfs.errors import InputError, explained, require
from dfs.files import File
from dfs.io.arrays import (
    ENCODING,
    arrays_of,
    is_anndata_raw,
    is_matrix_element,
    is_pandas_frame,
    layout_of,
)
from dfs.io.hdf5 import check_intact, hdf5_dataset, open_hdf5
from dfs.io.options import ReadOptions, choose_key
from dfs.kernels.block import stack_rows, take_rows
from dfs.types import Array

RAW = "raw/X"
MAPPINGS = ("layers", "obsm", "obsp", "varm", "varp")
MASKED = tuple(f"nullable-{kind}" for kind in ("integer", "boolean", "string-array"))

Opener = Callable[[], AbstractContextManager[Any]]
"""Opens the root of a Zarr store or of an HDF5 file."""


def annotated(
    matrix: Dataset, obs: Table, var: Any, parts: Callable[[], Parts] = dict, path: str = "X"
) -> Dataset:
    return replace(
        with_labels(named(matrix, var), obs), parts=parts, layer=None if path == "X" else path
    )


def frame_table(frame: Any) -> Table:
    """Return a pandas frame as a table, with its index as the last column."""
    columns = {str(name): _array_of(column) for name, column in frame.items()}
    return _with_index(columns, _array_of(frame.index), frame.index.name, "the input")


def _array_of(column: Any) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _with_index(columns: dict[str, Any], index: Any, name: str | None, place: Any) -> Table:
    label = distinct_names([*columns, ROW_NAMES])[-1]
    return replace(Table.of_arrays({**columns, label: index}, place), index=(label, name))


def is_anndata_group(group: Any) -> bool:
    """Return whether a group of Zarr or HDF5 is AnnData. Release 0.7 marked only its frames."""
    frames = (group.get(name) for name in ("obs", "var"))
    return group.attrs.get(ENCODING) == "anndata" or all(
        it is not None and it.attrs.get(ENCODING) == "dataframe" for it in frames
    )


@dataclass(frozen=True)
class StoredAnnData:
    """AnnData at `base` in a Zarr store or an HDF5 file."""

    opener: Opener
    open_matrix: Callable[[Any], Dataset]
    place: Any
    base: str = ""

    def dataset(self, reading: ReadOptions) -> Dataset:
        with self.opener() as root:
            group = root[self.base] if self.base else root
            paths = ["X"] * ("X" in group) + [RAW] * _has_raw(group)
            paths += [path for path, _ in _elements(group, "layers")]
            path = _choose(paths, reading, self.place)
            with explained(f"read the annotations of {self.place}"):
                obs = self._table(group, "obs")
                var = _read(group["raw/var" if path == RAW else "var"])
            return annotated(
                self.open_matrix(group[path]), obs, var, partial(self._parts, path), path
            )

    def _parts(self, chosen: str) -> Parts:
        with explained(f"open the other elements of {self.place}"), self.opener() as root:
            group = root[self.base] if self.base else root
            parts: Parts = {"X": None} if chosen != "X" and "X" in group else {}
            for path, node in (it for name in MAPPINGS for it in _elements(group, name)):
                is_other_genes = chosen == RAW and not path.startswith("obs")
                parts[path] = None if is_other_genes else self._part(group, path, node)
            if _has_raw(group):
                varm = {path[4:]: _read(node) for path, node in _elements(group, "raw/varm")}
                if chosen == RAW:
                    parts |= varm
                else:
                    raw = named(self.open_matrix(group[RAW]), _read(group["raw/var"]))
                    parts["raw"] = replace(raw, parts=varm.copy)
            return parts | ({"uns": uns} if "uns" in group and (uns := _read(group["uns"])) else {})

    def _part(self, group: Any, path: str, node: Any) -> Any:
        if path.startswith("var"):
            return _read(node)
        if node.attrs.get(ENCODING) == "dataframe":
            return self._table(group, path)
        shape = tuple(getattr(node, "shape", node.attrs.get("shape", ())))
        is_numbers = is_matrix_element(node) and arrays_of(node)[0].dtype.kind in "biuf"
        if is_numbers and len(shape) == 2 and shape[1]:
            return self.open_matrix(node) if shape[1] <= MOST_FEATURES else None
        return _read(node)

    def _table(self, group: Any, path: str) -> Table:
        frame, index = group[path], group[path].attrs["_index"]
        full = f"{self.base}/{path}".lstrip("/")
        columns = {
            str(name): StoredColumn.of(frame, str(name), self.opener, full)
            for name in (*frame.attrs["column-order"], index)
        }
        names = columns[index] if index in frame.attrs["column-order"] else columns.pop(index)
        return _with_index(columns, names, None if index == "_index" else index, self.place)


def _has_raw(group: Any) -> bool:
    return "raw" in group and group["raw"].attrs.get(ENCODING) != "null"


def _elements(group: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield a mapping's elements by their paths. A slash in a name makes a plain group."""
    for name in group.get(path) or ():
        node = group[f"{path}/{name}"]
        if hasattr(node, "dtype") or ENCODING in node.attrs:
            yield f"{path}/{name}", node
        else:
            yield from _elements(group, f"{path}/{name}")


def _read(node: Any) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Element .* was written without encoding metadata")
        return require("anndata.io", "anndata").read_elem(node)


@dataclass(frozen=True)
class StoredColumn:
    """A column of a stored frame, which is read by slicing. anndata would read all of it."""

    opener: Opener
    frame: str
    key: str
    shape: tuple[int, ...]
    type: pa.DataType
    has_mask: bool

    @classmethod
    def of(cls, frame: Any, key: str, opener: Opener, path: str) -> Any:
        node = frame[key]
        if not hasattr(node, "dtype") and node.attrs.get(ENCODING) not in ("categorical", *MASKED):
            return _read(node)
        values, categories, mask = _arrays(frame, key)
        kind = arrow_type((values if categories is None else categories).dtype)
        if categories is not None:
            is_ordered = node.attrs.get("ordered", categories.attrs.get("ordered", False))
            kind = pa.dictionary(arrow_type(values.dtype), kind, bool(is_ordered))
        has_mask = categories is not None or mask is not None
        return cls(opener, path, key, values.shape, kind, has_mask)

    def __getitem__(self, rows: slice) -> pa.Array:
        with self.opener() as root:
            values, categories, mask = _arrays(root[self.frame], self.key)
            if categories is not None:
                codes, names = values[rows], as_type(as_arrow(categories[:]), self.type.value_type)
                return pa.DictionaryArray.from_arrays(codes, names, codes < 0, self.type.ordered)
            column = as_type(as_arrow(values[rows]), self.type)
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
        base, reading = modality_of(root, reading, file)
        if not is_anndata_group(group := root[base or "/"]):
            raise InputError(
                f"{file} is not AnnData, or is from before anndata 0.7. If so, read it with "
                "anndata.read_h5ad and write it again."
            )
        if "X" in group and group.get("X") is None:
            link = group.get("X", getlink=True)
            raise InputError(f"X in {file} is a link that leads nowhere: {link}. Restore its file.")
    open_matrix = partial(_hdf5_matrix, file, reading)
    return StoredAnnData(partial(open_hdf5, file), open_matrix, file, base).dataset(reading)


def modality_of(root: Any, reading: ReadOptions, place: Any) -> tuple[str, ReadOptions]:
    """Return the path of the AnnData in MuData that `key` names, and the options for it."""
    if "mod" not in root or "X" in root:
        return "", reading
    name, _, key = (reading.key or "").strip("/").removeprefix("mod/").partition("/")
    names = list(root["mod"])
    return f"mod/{choose_key(names, names, name or None, place)}", replace(reading, key=key or None)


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
    if is_anndata_raw(adata):
        reading.allow("the raw matrix of AnnData")
        adata, raw, path = adata._adata, adata, RAW
        if adata.raw is not raw:  # a slice, to which older releases leave the `obs` of all cells
            return named(open_matrix(raw.X), raw.var_names)
        left_out = {}
    else:
        paths = [f"layers/{name}" for name in adata.layers if name]
        paths += [RAW] * (adata.raw is not None)
        # Asking a backed view for its X would load it.
        has_x = "X" in adata.file if adata.isbacked else adata.X is not None
        path = _choose(paths + ["X"] * has_x, reading, "This AnnData")
        left_out = {"X": None} if has_x and path != "X" else {}

    def matrix(path: str) -> Dataset:
        if path.startswith("layers/"):  # those of a backed object are in memory all the same
            return open_matrix(adata.layers[path.removeprefix("layers/")])
        if adata.isbacked:
            return _backed(adata, path, reading)
        return open_matrix(adata.raw.X if path == RAW else adata.X)

    def parts() -> Parts:
        found: Parts = dict(left_out)
        for kind in MAPPINGS:
            own = _parts_in_memory(kind, getattr(adata, kind), open_matrix)
            found |= dict.fromkeys(own) if path == RAW and not kind.startswith("obs") else own
        if adata.raw is not None:
            varm = _parts_in_memory("varm", adata.raw.varm, open_matrix)
            raw = {"raw": replace(named(matrix(RAW), _loaded(adata.raw.var)), parts=varm.copy)}
            found |= varm if path == RAW else raw
        return found | ({"uns": dict(adata.uns)} if adata.uns else {})

    var = _loaded(adata.raw.var if path == RAW else adata.var)
    return annotated(matrix(path), frame_table(_loaded(adata.obs)), var, parts, path)


def _parts_in_memory(
    kind: str, elements: Mapping[str, Any], open_matrix: Callable[[Any], Dataset]
) -> Parts:
    def part(element: Any) -> Any:
        is_frame = is_pandas_frame(element) or not hasattr(element, "dtype")
        if kind.startswith("var") or is_frame:
            element = _loaded(element)
            return frame_table(element) if kind == "obsm" and is_pandas_frame(element) else element
        is_matrix = len(element.shape) == 2 and element.shape[1] and element.dtype.kind in "biuf"
        return open_matrix(element) if is_matrix else element

    return {f"{kind}/{name}": part(element) for name, element in elements.items() if name}


def _loaded(element: Any) -> Any:
    """Return the frame behind one of the stand-ins that anndata's `read_lazy` gives."""
    return element.to_memory() if hasattr(element, "to_memory") else element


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


def _choose(paths: list[str], reading: ReadOptions, place: Any) -> str:
    reading.allow("AnnData", "key")
    key = reading.key
    if key is not None and key not in paths:
        key = next((path for path in (f"layers/{key}", f"{key}/X") if path in paths), key)
    return choose_key(paths, ["X"] if "X" in paths else paths, key, place)
