"""Zarr stores: finding the matrix in one, whoever wrote it."""

from dataclasses import replace
from typing import Any

import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.implementations.zip import ZipFileSystem
from zarr.errors import NodeNotFoundError
from zarr.storage import FsspecStore, LocalStore, WrapperStore, ZipStore

from dfs.errors import InputError, redacted
from dfs.source.arrays.choice import choose_key
from dfs.source.dataset import Dataset, named
from dfs.source.files import File
from dfs.source.options import OF_ARRAYS, Reading
from dfs.source.origin import Origin
from dfs.source.stores.annotated import is_anndata, zarr_anndata
from dfs.source.stores.chunks import METADATA, StrictStore, can_list, with_chunks_checked
from dfs.source.stores.dimensioned import PACKING, has_dimensions, is_xarray, zarr_xarray
from dfs.source.stores.elements import arrays_of, element_dataset, is_matrix_element
from dfs.source.stores.mark import MATRIX, NAMES, Mark
from dfs.source.stores.own import own_dataset


def store_at(folder: File, read_only: bool = True) -> Any:
    files, path = folder.system()
    if folder.is_local:
        return LocalStore(path, read_only=read_only)
    files.invalidate_cache()  # it may have listed this store before a rewrite
    # Zarr's own asynchronous file system would open sessions for each thread, and close none.
    return FsspecStore(AsyncFileSystemWrapper(files, asynchronous=True), read_only, path)


def is_zarr(folder: File) -> bool:
    return any((folder / name).kind() == "file" for name in ("zarr.json", ".zgroup", ".zarray"))


def open_zarr(file: File, reading: Reading) -> Dataset:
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
    is_part = has_dimensions(node) or (file.name == MATRIX and reading.sample_dim is None)
    if reading.key is None and is_part and is_zarr(file.parent):
        # Its names, labels or coordinates lie beside it.
        return open_zarr(file.parent, replace(reading, key=file.name))
    return zarr_dataset(node, reading, file)


def zarr_dataset(node: Any, reading: Reading, place: Any) -> Dataset:
    reading.allow("a Zarr store", *OF_ARRAYS)
    if is_matrix_element(node):
        if reading.key is not None:
            raise InputError(
                f"{place} is a single array, so key={reading.key!r} names nothing. Leave it out."
            )
        return _element(node, reading, place)
    if (mark := Mark.read(node.attrs, place)) is not None:
        return own_dataset(node, mark, reading, place)
    if is_anndata(node):
        return zarr_anndata(node, reading, place)
    return _in_group(node, reading, place)


def origin_of(node: Any) -> Origin | None:
    """Where an open array or group lies. None for a store in memory."""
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


def place_of(node: Any) -> str:
    origin = origin_of(node)
    return redacted(str(node.store_path) if origin is None else origin.urls[0])


def _zipped(file: File) -> tuple[Any, str]:
    """The store, and the folder in it: zip programs put one around what they are given."""
    archive = ZipFileSystem(file.url, target_options=dict(file.storage_options))
    documents = (name.rpartition("/") for name in archive.zip.namelist())
    root = min((folder for folder, _, name in documents if name in METADATA), key=len, default="")
    if file.is_local:
        archive.close()
        return ZipStore(file.system()[1], mode="r"), root
    files = AsyncFileSystemWrapper(archive, asynchronous=True)
    return FsspecStore(files, read_only=True, path=""), root


def _in_group(group: zarr.Group, reading: Reading, place: Any) -> Dataset:
    key = reading.key.strip("/") if reading.key else None
    node: Any = group.get(key) if key else None
    if node is None:
        found = _matrices(group)
        likely = [name for name, member in found.items() if len(getattr(member, "shape", "2D")) > 1]
        key = choose_key(found, likely or list(found), key, place)
        node = found[key]
    assert key is not None
    if not is_matrix_element(node):
        return zarr_dataset(node, replace(reading, key=None), f"{place}/{key}")
    folder, _, name = key.rpartition("/")
    parent: Any = group[folder] if folder else group
    if is_xarray(parent, name):
        return zarr_xarray(parent, name, reading, f"{place}/{key}")
    if is_anndata(parent):
        return zarr_anndata(parent, replace(reading, key=name), f"{place}/{folder}")
    return _element(node, reading, f"{place}/{key}")


def _matrices(group: zarr.Group) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, member in group.members():
        if isinstance(member, zarr.Group) and not is_matrix_element(member):
            found |= {f"{name}/{inner}": node for inner, node in _matrices(member).items()}
        else:
            found[name] = member
    return found


def _element(node: Any, reading: Reading, place: Any) -> Dataset:
    if packing := [name for name in PACKING if name in node.attrs]:
        raise InputError(
            f"{place} has the attribute {packing[0]}, so xarray must decode its values. Give "
            "the path of the group that xarray wrote, and name this array with key= (--key)."
        )
    arrays, names = arrays_of(node), node.attrs.get(NAMES)
    if names is not None and not isinstance(names, list | tuple):
        raise InputError(f"The {NAMES} attribute of {place} must list one name for each column.")
    dataset = named(element_dataset(node, arrays, reading.sample_dim, place), names)
    return with_chunks_checked(dataset, arrays, reading.missing_chunks, place)
