"""AnnData: in a Zarr store, in an .h5ad file or in memory."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dfs.blocks.checkpoint import digest
from dfs.blocks.resources import even_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import call
from dfs.errors import InputError
from dfs.io.arrays import ENCODING, arrays_of, element_dataset, is_anndata_raw
from dfs.io.dataset import Dataset, Labels, check_matrix, named, with_columns, with_rows
from dfs.io.elements import StoredElement, loaded, read_element
from dfs.io.files import File, Origin, explained, require
from dfs.io.hdf5 import Hdf5Array, open_hdf5, with_chunks_checked
from dfs.io.obs import ROW_NAMES, Opener, stored_labels
from dfs.io.options import ReadOptions, choose_key
from dfs.kernels.block import stack_rows, take_rows
from dfs.types import Array

RAW = "raw/X"

ANNDATA, CSR, MAPPING, DENSE = (
    {ENCODING: kind, "encoding-version": "0.2.0" if kind == "array" else "0.1.0"}
    for kind in ("anndata", "csr_matrix", "dict", "array")
)


def stored_anndata(
    root: Any,
    reading: ReadOptions,
    place: Any,
    open_matrix: Callable[[Any], Dataset],
    reopen: Opener,
) -> Dataset:
    """From the root of a Zarr store or an HDF5 file, which `reopen` gives again."""
    layers = [f"layers/{name}" for name in root["layers"]] if "layers" in root else []
    raw = [RAW] if "raw" in root and root["raw"].attrs.get(ENCODING) != "null" else []
    path = _choose((["X"] if "X" in root else []) + layers + raw, reading, place)
    dataset, var = open_matrix(root[path]), "raw/var" if path == RAW else "var"
    with explained(f"read the feature names of {place}"):
        names = read_element(root[var][root[var].attrs["_index"]])
    return replace(
        named(dataset, names),
        _labels=stored_labels(root["obs"], reopen, place),
        _annotations=partial(_read_annotations, reopen, var, place),
        _layers=dict if path == RAW else partial(_open_layers, reopen, open_matrix, place),
    )


def _open_layers(
    opener: Opener, open_matrix: Callable[[Any], Dataset], place: Any
) -> dict[str, Dataset]:
    with explained(f"open the layers of {place}"), opener() as root:
        layers = root.get("layers", ())
        return {name: open_matrix(layers[name]) for name in layers}


def open_h5ad(file: File, reading: ReadOptions) -> Dataset:
    require("anndata", "anndata")
    with open_hdf5(file) as root:
        if not all(name in root and ENCODING in root[name].attrs for name in ("obs", "var")):
            raise InputError(
                f"{file} is not AnnData, or is from before anndata 0.7. If so, read it with "
                "anndata.read_h5ad and write it again."
            )
        if "X" in root and root.get("X") is None:
            link = root.get("X", getlink=True)
            raise InputError(f"X in {file} is a link that leads nowhere: {link}. Restore its file.")
        open_matrix = partial(_hdf5_matrix, file, reading.missing_chunks)
        return stored_anndata(root, reading, file, open_matrix, partial(open_hdf5, file))


def _hdf5_matrix(file: File, policy: str, node: Any) -> Dataset:
    arrays = arrays_of(node)
    dataset = element_dataset(node, [Hdf5Array.of(file, array) for array in arrays], None, file)
    return with_chunks_checked(dataset, arrays, policy, file)


def backed_dataset(group: Any, missing_chunks: str) -> Dataset:
    """A sparse matrix in an HDF5 file that the user has opened."""
    file = File.at(group.file.filename)
    origin = Origin((file.url,), {"key": group.name.lstrip("/")})
    return replace(_hdf5_matrix(file, missing_chunks, group), _origin=origin)


def anndata_dataset(
    adata: Any,
    reading: ReadOptions,
    open_files: Callable[..., Dataset],
    open_matrix: Callable[[Any], Dataset],
) -> Dataset:
    """Of an object, or of its `raw`. The layers of a backed object are in memory all the same."""
    if is_anndata_raw(adata):
        reading.allow("the raw matrix of AnnData")
        adata, raw, path = adata._adata, adata, RAW
        if adata.raw is not raw:  # a slice, to which older releases leave the `obs` of all cells
            return named(open_matrix(raw.X), raw.var_names)
    else:
        raw = adata.raw
        paths = [f"layers/{name}" for name in adata.layers if name] + [RAW] * (raw is not None)
        # Asking a backed view for its X would load it.
        has_x = "X" in adata.file if adata.isbacked else adata.X is not None
        path = _choose(paths + ["X"] * has_x, reading, "This AnnData")
    if path.startswith("layers/"):
        dataset = open_matrix(adata.layers[path.removeprefix("layers/")])
    elif adata.isbacked:
        key = None if path == "X" else path
        dataset = open_files([File.at(adata.filename)], "h5ad", replace(reading, key=key))
        dataset = _viewed(dataset, adata, by_columns=path != RAW) if adata.is_view else dataset
    else:
        dataset = open_matrix(raw.X if path == RAW else adata.X)
    obs, var = loaded(adata.obs), loaded(raw.var if path == RAW else adata.var)
    obsm = {name: loaded(element) for name, element in adata.obsm.items()}
    annotations = {"obs": obs, "obsm": obsm, "uns": dict(adata.uns), "var": var}
    if path == RAW:
        return _annotated(dataset, annotations)
    annotations["varm"] = {name: loaded(element) for name, element in adata.varm.items()}
    layers = partial(_layers_of, adata, open_matrix)
    return replace(_annotated(dataset, annotations), _layers=layers)


def _layers_of(adata: Any, open_matrix: Callable[[Any], Dataset]) -> dict[str, Dataset]:
    return {name: open_matrix(adata.layers[name]) for name in adata.layers if name}


def _annotated(dataset: Dataset, annotations: dict[str, Any]) -> Dataset:
    """With the names of `var` and the labels of `obs`, both of which are in memory."""
    return replace(
        named(dataset, annotations["var"].index),
        _labels=Labels.of(_columns_of(annotations["obs"])),
        _annotations=annotations.copy,
    )


def _viewed(whole: Dataset, view: Any, by_columns: bool) -> Dataset:
    """anndata has no public name for what a view takes of its file."""
    rows = np.arange(whole.shape[0])[view._oidx]
    check_matrix((len(rows), view.n_vars), whole.X.dtype)
    part = with_rows(whole, partial(_rows_in_order, rows=rows), rows)
    columns = np.arange(whole.shape[1])[view._vidx if by_columns else slice(None)]
    if not np.array_equal(columns, np.arange(whole.shape[1])):
        part = with_columns(part, columns)
    assert whole._origin is not None
    reading = {**whole._origin.reading, "view": digest([rows, columns])}
    return replace(part, _origin=replace(whole._origin, reading=reading))


def _rows_in_order(blocks: RowBlocks, rows: Array) -> RowBlocks:
    """They may come in any order, and more than once."""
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


def _columns_of(obs: Any) -> dict[str, Any]:
    columns = {str(name): column.array for name, column in obs.items()}
    return {**columns, ROW_NAMES: columns.get(ROW_NAMES, obs.index.array)}


def _read_annotations(opener: Opener, var: str, place: Any) -> dict[str, Any]:
    with explained(f"read the annotations of {place}"), opener() as root:
        whole = {"var": var, "uns": "uns"} | ({"varm": "varm"} if var == "var" else {})
        found = {name: read_element(root[path]) for name, path in whole.items() if path in root}
        obsm = {name: StoredElement(opener, f"obsm/{name}", place) for name in root.get("obsm", ())}
    return {"obs": StoredElement(opener, "obs", place), "obsm": obsm, **found}
