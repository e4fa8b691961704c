"""AnnData: in a Zarr store, in an .h5ad file or in memory."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from dfs.errors import InputError
from dfs.source.arrays.choice import choose_key
from dfs.source.arrays.hdf5 import Hdf5Array, open_hdf5
from dfs.source.arrays.in_memory import array_dataset
from dfs.source.dataset import Dataset, named
from dfs.source.extras import require
from dfs.source.files import File, explained
from dfs.source.labels import Columns, Labels
from dfs.source.options import Reading
from dfs.source.stores.chunks import with_chunks_checked
from dfs.source.stores.elements import ENCODING, arrays_of, element_dataset

ROW_NAMES = "obs_names"
KEPT = ("obs", "obsm", "uns")

Opener = Callable[[], AbstractContextManager[Any]]


def is_anndata(group: Any) -> bool:
    return group.attrs.get(ENCODING) == "anndata"


def zarr_anndata(group: Any, reading: Reading, place: Any) -> Dataset:
    path = _stored_path(group, reading, place)
    arrays = arrays_of(group[path])
    dataset = element_dataset(group[path], arrays, None, place)
    dataset = _annotated(dataset, group, path, partial(nullcontext, group), place)
    return with_chunks_checked(dataset, arrays, reading.missing_chunks, place)


def open_h5ad(file: File, reading: Reading) -> Dataset:
    require("anndata", "anndata")
    with open_hdf5(file) as root:
        if not all(name in root and ENCODING in root[name].attrs for name in ("obs", "var")):
            raise InputError(
                f"{file} is not AnnData, or is from before anndata 0.7. If so, read it with "
                "anndata.read_h5ad and write it again."
            )
        path = _stored_path(root, reading, file)
        arrays = [Hdf5Array.of(file, array) for array in arrays_of(root[path])]
        dataset = element_dataset(root[path], arrays, None, file)
        return _annotated(dataset, root, path, partial(open_hdf5, file), file)


def anndata_dataset(adata: Any, reading: Reading, backing: Dataset | None = None) -> Dataset:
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


def _stored_path(root: Any, reading: Reading, place: Any) -> str:
    layers = [f"layers/{name}" for name in root["layers"]] if "layers" in root else []
    raw = ["raw/X"] if "raw" in root and root["raw"].attrs.get(ENCODING) != "null" else []
    return _choose((["X"] if "X" in root else []) + layers + raw, reading, place)


def _choose(paths: list[str], reading: Reading, place: Any) -> str:
    reading.allow("AnnData", "key")
    key = reading.key
    if key is not None and key not in paths:
        key = next((path for path in (f"layers/{key}", f"{key}/X") if path in paths), key)
    return choose_key(paths, ["X"] if "X" in paths else paths, key, place)


def _annotated(dataset: Dataset, root: Any, path: str, opener: Opener, place: Any) -> Dataset:
    var = "raw/var" if path == "raw/X" else "var"
    with explained(f"read the feature names of {place}"):
        names = _read_element(root[var][root[var].attrs["_index"]])
    columns = *map(str, root["obs"].attrs["column-order"]), ROW_NAMES
    return replace(
        named(dataset, names),
        _labels=Labels(tuple(dict.fromkeys(columns)), partial(_read_labels, opener, place)),
        _annotations=partial(_read_annotations, opener, var, place),
    )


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
