"""Reading Zarr stores: finding the matrix in one, whoever wrote it."""

from __future__ import annotations

import re
import struct
from base64 import b64decode
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.implementations.zip import ZipFileSystem
from zarr.errors import NodeNotFoundError
from zarr.storage import FsspecStore, LocalStore, WrapperStore, ZipStore

from dfs.dataset.dataset import Dataset, Origin, named
from dfs.errors import FormatError, InputError, redacted
from dfs.io.anndata import StoredAnnData, is_anndata_group, modality_of
from dfs.io.arrays import (
    ENCODING,
    arrays_of,
    element_dataset,
    is_matrix_element,
    with_missing_chunks,
)
from dfs.io.files import File
from dfs.io.options import OF_ARRAYS, ReadOptions, choose_key
from dfs.io.store import MATRIX, NAMES, Manifest, described
from dfs.io.xarray import PACKING, SCALING, UNSIGNED, Decoded, zarr_xarray
from dfs.io.zarr_chunks import METADATA, StrictStore, can_list, count_chunks, store_at

ANNDATA_MATRIX = re.compile(r"(?P<root>.+)/(?P<key>layers/[^/]+|raw(/X)?)")


def is_zarr(folder: File) -> bool:
    return any((folder / name).kind() == "file" for name in ("zarr.json", ".zgroup", ".zarray"))


def open_zarr(file: File, reading: ReadOptions) -> Dataset:
    store, path = _zipped(file) if file.name.lower().endswith(".zip") else (store_at(file), "")
    if reading.missing_chunks == "raise" and not can_list(store):
        store = StrictStore(store)
    try:
        node = zarr.open(store, path=path, mode="r")
    except (FileNotFoundError, NodeNotFoundError) as error:
        raise InputError(
            f"{file} is not a Zarr store. If it is in another format, name that with format= "
            "(--format)."
        ) from error
    if reading.key is None and reading.sample_dim is None and (inside := _in_anndata(file)):
        return open_zarr(inside[0], replace(reading, key=inside[1]))
    is_part = has_dimensions(node) or (file.name == MATRIX and reading.sample_dim is None)
    if reading.key is None and is_part and is_zarr(file.parent):
        # Its names, labels or coordinates lie beside it.
        return open_zarr(file.parent, replace(reading, key=file.name))
    return _node_dataset(node, reading, file)


def _in_anndata(file: File) -> tuple[File, str] | None:
    """Return the store and the key, if this is a layer of AnnData or its raw matrix."""
    found = ANNDATA_MATRIX.fullmatch(file.url)
    if found is None or not is_zarr(root := replace(file, url=found["root"])):
        return None
    return (root, found["key"]) if is_anndata_group(zarr.open(store_at(root), mode="r")) else None


def _node_dataset(node: Any, reading: ReadOptions, place: Any) -> Dataset:
    reading.allow("a Zarr store", *OF_ARRAYS)
    node = _as_stored(node)
    if is_matrix_element(node):
        if reading.key is not None:
            raise InputError(
                f"{place} is a single array, so key={reading.key!r} names nothing. Leave it out."
            )
        return _element(node, reading, place)
    if (manifest := Manifest.read(node.attrs, place)) is not None:
        return _own_store(node, manifest, reading, place)
    if is_anndata_group(node) or node.attrs.get(ENCODING) == "MuData":
        return _anndata(node, reading, place)
    return _in_group(node, reading, place)


def _as_stored(node: Any) -> Any:
    """Open the node by its own metadata. A handle's copy, or a consolidated one, may be stale."""
    path, version = node.store_path, node.metadata.zarr_format
    if isinstance(node, zarr.Array):
        return zarr.open_array(path, zarr_format=version)
    if not can_list(node.store):  # there only consolidated metadata names the members
        return node
    return zarr.open_group(path, mode="r", zarr_format=version, use_consolidated=False)


def open_node(node: zarr.Array | zarr.Group, reading: ReadOptions) -> Dataset:
    """Return the dataset of an array or a group that the user has opened."""
    origin = origin_of(node)
    place = redacted(str(node.store_path) if origin is None else origin.urls[0])
    origin = origin and replace(origin, reading={**origin.reading, **reading.given()})
    return replace(_node_dataset(node, reading, place), origin=origin)


def origin_of(node: Any) -> Origin | None:
    """Return where an open array or group lies, or None for a store in memory."""
    store = node.store
    while isinstance(store, WrapperStore):
        store = store._store
    if isinstance(store, ZipStore):
        return Origin((File.at(store.path).url,), {"key": node.path})
    if isinstance(store, LocalStore):
        return Origin(((File.at(store.root) / node.path).url,))
    if not isinstance(store, FsspecStore):
        return None
    files = getattr(store.fs, "sync_fs", store.fs)
    if isinstance(files, ZipFileSystem):
        return Origin((File.at(files.of.full_name).url,), {"key": node.path})
    options = {
        name: value for name, value in files.storage_options.items() if name != "asynchronous"
    }
    url = (File(files.unstrip_protocol(store.path)) / node.path).url
    return Origin((url,), storage_options=options)


def _zipped(file: File) -> tuple[Any, str]:
    """Return the store, and the folder in it that zip programs put around their input."""
    archive = ZipFileSystem(file.url, target_options=dict(file.storage_options))
    documents = (name.rpartition("/") for name in archive.zip.namelist())
    root = min((folder for folder, _, name in documents if name in METADATA), key=len, default="")
    if file.is_local:
        archive.close()
        return ZipStore(file.system()[1], mode="r"), root
    files = AsyncFileSystemWrapper(archive, asynchronous=True)
    return FsspecStore(files, read_only=True, path=""), root


def has_dimensions(node: Any) -> bool:
    dims = getattr(node.metadata, "dimension_names", None) or node.attrs.get("_ARRAY_DIMENSIONS")
    return bool(dims) and all(dims)


def is_xarray(group: Any, name: str) -> bool:
    """Return whether xarray opens the group, for which every array must name its dimensions."""
    others = (array for array in group.array_values() if array.ndim)
    return has_dimensions(group[name]) and all(map(has_dimensions, others))


def _in_group(group: zarr.Group, reading: ReadOptions, place: Any) -> Dataset:
    key = reading.key.strip("/") if reading.key else None
    node: Any = group.get(key) if key else None
    if node is None:
        found = _matrices(group)
        likely = [name for name, member in found.items() if len(getattr(member, "shape", "2D")) > 1]
        key = choose_key(found, likely or list(found), key, place)
        node = found[key]
    assert key is not None
    if not is_matrix_element(node):
        return _node_dataset(node, replace(reading, key=None), f"{place}/{key}")
    folder, _, name = key.rpartition("/")
    parent: Any = _as_stored(group[folder]) if folder else group
    if is_xarray(parent, name):
        dataset = zarr_xarray(parent, name, reading, f"{place}/{key}")
        return _with_chunks_checked(dataset, [node], reading.missing_chunks, f"{place}/{key}")
    if is_anndata_group(parent):
        return _anndata(parent, replace(reading, key=name), f"{place}/{folder}")
    return _element(node, reading, f"{place}/{key}")


def _matrices(group: zarr.Group) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, member in group.members():
        if isinstance(member, zarr.Group) and not is_matrix_element(member):
            found |= {f"{name}/{inner}": node for inner, node in _matrices(member).items()}
        else:
            found[name] = member
    return found


def _anndata(group: Any, reading: ReadOptions, place: Any) -> Dataset:
    base, reading = modality_of(group, reading, place)
    open_matrix = partial(_matrix, reading=reading, place=place)
    return StoredAnnData(partial(nullcontext, group), open_matrix, place, base).dataset(reading)


def _matrix(node: Any, reading: ReadOptions, place: Any) -> Dataset:
    arrays = arrays_of(node)
    packing = _packing(node) if isinstance(node, zarr.Array) else {}
    values = [Decoded.of(node, packing)] if packing else arrays
    dataset = element_dataset(node, values, reading, place)
    return _with_chunks_checked(dataset, arrays, reading.missing_chunks, place)


def _packing(array: Any) -> dict[str, Any]:
    """Return the attributes of the CF conventions by which stored numbers stand for others."""
    found = {name: array.attrs[name] for name in PACKING if array.attrs.get(name) is not None}
    if array.metadata.zarr_format == 2 and has_dimensions(array):
        # There xarray's fill value is Zarr's, of which 0 is only the default.
        is_chosen = array.fill_value != 0 or not found.keys().isdisjoint(SCALING)
        if is_chosen and array.fill_value is not None:
            found.setdefault("_FillValue", array.fill_value)
    numbers = {name: it if name == UNSIGNED else _attribute_value(it) for name, it in found.items()}
    return {name: value for name, value in numbers.items() if value == value}  # NaN marks itself


def _attribute_value(value: Any) -> Any:
    """Return a number from JSON, where NaN may be spelled out or, from xarray, be eight bytes."""
    if not isinstance(value, str):
        return value
    return struct.unpack("<d", b64decode(value))[0] if value.endswith("=") else float(value)


def _element(node: Any, reading: ReadOptions, place: Any) -> Dataset:
    names = node.attrs.get(NAMES)
    if names is not None and not isinstance(names, list | tuple):
        raise InputError(f"The {NAMES} attribute of {place} must list one name for each column.")
    return named(_matrix(node, reading, place), names)


def _own_store(group: zarr.Group, manifest: Manifest, reading: ReadOptions, place: Any) -> Dataset:
    """Open a store that dfs wrote, in which any missing chunk is an error."""
    if not manifest.finished:
        raise FormatError(f"{place} is unfinished: its writing was interrupted. Write it again.")
    store = StrictStore(group.store)
    group = zarr.open_group(store, path=group.path, mode="r", use_consolidated=False)
    try:
        if group.attrs.get(ENCODING) == "anndata":
            dataset = _anndata(group, reading, place)
        else:
            reading.allow("a store that dfs wrote", "key")
            matrix = group[choose_key([MATRIX], [MATRIX], reading.key, place)]
            dataset = described(_matrix(matrix, reading, place), group, manifest, place)
    except KeyError as error:
        raise FormatError(f"{place} is damaged: it lacks {error}.") from error
    found = [list(dataset.shape), str(dataset.dtype)]
    if reading.key in (None, MATRIX) and found != [manifest.shape, manifest.dtype]:
        raise FormatError(
            f"{place} is damaged: it was written as {manifest.shape} {manifest.dtype}, and now "
            f"claims to be {found[0]} {found[1]}."
        )
    return dataset


def _with_chunks_checked(
    dataset: Dataset, arrays: Sequence[zarr.Array], policy: str, place: Any
) -> Dataset:
    """Warn of the chunks that the arrays lack, or refuse them, as `missing_chunks` says."""
    for array in arrays:
        if not can_list(array.store) and (shape := _as_stored(array).shape) != array.shape:
            raise InputError(
                f"{place} has shape {shape}, but {array.shape} in its consolidated metadata. Run "
                "zarr.consolidate_metadata on the store again."
            )
    counts = [count_chunks(array) for array in arrays]
    missing, expected = (sum(column) for column in zip(*counts, strict=True))
    if missing and isinstance(arrays[0].store, StrictStore) and policy != "raise":
        # Reading one will raise, and name its rows.
        lost = f"{missing:,} of the {expected:,} chunks of {place} are missing. Write it again."
        return replace(dataset, storage=replace(dataset.storage, problems=(lost,)))
    return with_missing_chunks(dataset, missing, expected, arrays[0].fill_value, policy, place)
