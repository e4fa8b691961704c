"""AnnData: in a Zarr store, in an .h5ad file or in memory."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

from dfs.errors import InputError
from dfs.io.arrays import ENCODING, array_dataset, arrays_of, element_dataset
from dfs.io.dataset import Columns, Dataset, Labels, named
from dfs.io.files import File, explained, require
from dfs.io.hdf5 import Hdf5Array, open_hdf5
from dfs.io.options import ReadOptions, choose_key

ROW_NAMES = "obs_names"
KEPT = ("obs", "obsm", "uns")

Opener = Callable[[], AbstractContextManager[Any]]


def stored_anndata(
    root: Any,
    reading: ReadOptions,
    place: Any,
    open_matrix: Callable[[Any], Dataset],
    reopen: Opener,
) -> Dataset:
    """From the root of a Zarr store or an HDF5 file, which `reopen` gives again."""
    layers = [f"layers/{name}" for name in root["layers"]] if "layers" in root else []
    raw = ["raw/X"] if "raw" in root and root["raw"].attrs.get(ENCODING) != "null" else []
    path = _choose((["X"] if "X" in root else []) + layers + raw, reading, place)
    dataset, var = open_matrix(root[path]), "raw/var" if path == "raw/X" else "var"
    with explained(f"read the feature names of {place}"):
        names = _read_element(root[var][root[var].attrs["_index"]])
    columns = *map(str, root["obs"].attrs["column-order"]), ROW_NAMES
    return replace(
        named(dataset, names),
        _labels=Labels(tuple(dict.fromkeys(columns)), partial(_read_labels, reopen, place)),
        _annotations=partial(_read_annotations, reopen, var, place),
    )


def open_h5ad(file: File, reading: ReadOptions) -> Dataset:
    require("anndata", "anndata")
    with open_hdf5(file) as root:
        if not all(name in root and ENCODING in root[name].attrs for name in ("obs", "var")):
            raise InputError(
                f"{file} is not AnnData, or is from before anndata 0.7. If so, read it with "
                "anndata.read_h5ad and write it again."
            )
        open_matrix = partial(_hdf5_matrix, file)
        return stored_anndata(root, reading, file, open_matrix, partial(open_hdf5, file))


def _hdf5_matrix(file: File, node: Any) -> Dataset:
    return element_dataset(
        node, [Hdf5Array.of(file, array) for array in arrays_of(node)], None, file
    )


def anndata_dataset(adata: Any, reading: ReadOptions, backing: Dataset | None = None) -> Dataset:
    """`backing` is the opened file of a backed object, whose layers are in memory all the same."""
    matrices = {f"layers/{name}": layer for name, layer in adata.layers.items() if name}
    matrices |= {"X": adata.X, "raw/X": getattr(adata.raw, "X", None)}
    present = [path for path, matrix in matrices.items() if matrix is not None]
    path = _choose(present, reading, "This AnnData")
    obs, var = _loaded(adata.obs), _loaded(adata.raw.var if path == "raw/X" else adata.var)
    obsm = {name: _loaded(element) for name, element in adata.obsm.items()}
    kept = {"obs": obs, "obsm": obsm, "uns": dict(adata.uns), "var": var}
    is_backed = backing is not None and not path.startswith("layers/")
    dataset = named(backing if backing and is_backed else array_dataset(matrices[path]), var.index)
    return replace(dataset, _labels=Labels.of(_columns_of(obs)), _annotations=kept.copy)


def _loaded(element: Any) -> Any:
    """anndata's `read_lazy` gives stand-ins for data frames."""
    return element.to_memory() if hasattr(element, "to_memory") else element


def _choose(paths: list[str], reading: ReadOptions, place: Any) -> str:
    reading.allow("AnnData", "key")
    key = reading.key
    if key is not None and key not in paths:
        key = next((path for path in (f"layers/{key}", f"{key}/X") if path in paths), key)
    return choose_key(paths, ["X"] if "X" in paths else paths, key, place)


def _read_element(element: Any) -> Any:
    return require("anndata.io", "anndata").read_elem(element)


def _columns_of(obs: Any) -> dict[str, Any]:
    columns = {str(name): column.array for name, column in obs.items()}
    return {**columns, ROW_NAMES: columns.get(ROW_NAMES, obs.index.array)}


def _read_labels(opener: Opener, place: Any, names: Sequence[str]) -> Columns:
    with explained(f"read obs of {place}"), opener() as root:
        return Labels.of(_columns_of(_read_element(root["obs"]))).read(names)


def _read_annotations(opener: Opener, var: str, place: Any) -> dict[str, Any]:
    with explained(f"read the annotations of {place}"), opener() as root:
        kept = {name: _read_element(root[name]) for name in KEPT if name in root}
        return {**kept, "var": _read_element(root[var])}
