"""Reading Zarr stores: finding the matrix in one, whoever wrote it, and its missing chunks."""

import asyncio
import math
import re
import struct
from base64 import b64decode
from collections.abc import AsyncIterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from operator import lt
from typing import Any

import numpy as np
import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.implementations.zip import ZipFileSystem
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.core.sync import sync
from zarr.errors import NodeNotFoundError
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore, ZipStore

from dfs.dataset.dataset import Dataset, Origin, named, with_storage
from dfs.errors import FormatError, InputError, redacted
from dfs.files import File, is_marker
from dfs.io import xarray
from dfs.io.anndata import is_anndata_group, stored_anndata
from dfs.io.arrays import (
    ENCODING,
    LazyArray,
    arrays_of,
    is_matrix_element,
    layout_of,
    stored_dataset,
    with_missing_chunks,
)
from dfs.io.options import OF_ARRAYS, ReadOptions, choose_key
from dfs.io.roles import as_stored_table
from dfs.io.store import MATRIX, NAMES, Manifest, described

MATRIX_KEY = re.compile(r"X|layers/[^/]+|raw(/X)?")
METADATA = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")
SHARDS_AT_ONCE = 32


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
    # The names, labels or coordinates of a matrix lie in the store around it.
    for root in (file.parent.parent, file.parent) if reading.key is None else ():
        key = file.url.removeprefix(f"{root.url}/")
        is_annotated = reading.sample_dim is None and MATRIX_KEY.fullmatch(key)
        if (is_annotated or (has_dimensions(node) and "/" not in key)) and is_zarr(root):
            return open_zarr(root, replace(reading, key=key))
    return _node_dataset(node, reading, file)


def _node_dataset(node: Any, reading: ReadOptions, place: Any) -> Dataset:
    node = _as_stored(node)
    manifest = Manifest.read(node.attrs, place) if isinstance(node, zarr.Group) else None
    of_table = ["as_features"] * (manifest is not None and manifest.set_aside is not None)
    reading.allow("a Zarr store", *OF_ARRAYS, *of_table)
    if is_matrix_element(node):
        if reading.key is not None:
            raise InputError(
                f"{place} is a single array, so key={reading.key!r} names nothing. Leave it out."
            )
        return _element(node, reading, place)
    if manifest is not None:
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
    if isinstance(store := node.store, FsspecStore):
        path = StorePath(UnmarkedStore(store.fs, True, store.path), node.path)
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
    # xarray opens a group only if every array names its dimensions.
    if has_dimensions(node) and all(has_dimensions(it) for it in parent.array_values() if it.ndim):
        variables = xarray.zarr_variables(parent, name)
        axis = xarray.xarray_axis(variables[name], reading.sample_dim)
        dataset = _matrix(node, replace(reading, sample_dim=axis), f"{place}/{key}")
        return xarray.with_coordinates(dataset, variables[name], axis, variables.variables)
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
    open_matrix = partial(_matrix, reading=reading, place=place)
    return stored_anndata(partial(nullcontext, group), open_matrix, reading, place)


def _matrix(node: Any, reading: ReadOptions, place: Any) -> Dataset:
    """Return the dataset of an array or a sparse group, with a check for chunks that it lacks."""
    arrays, policy = arrays_of(node), reading.missing_chunks
    for array in arrays:
        if not can_list(array.store) and (shape := _as_stored(array).shape) != array.shape:
            raise InputError(
                f"{place} has shape {shape}, but {array.shape} in its consolidated metadata. Run "
                "zarr.consolidate_metadata on the store again."
            )
    values = [_decoded(node)] if isinstance(node, zarr.Array) else arrays
    shape, axis = layout_of(node, reading.sample_dim, place)
    dataset = stored_dataset(values, shape, axis, reading.block_bytes, place)
    counts = [count_chunks(array) for array in arrays]
    missing, expected = map(sum, zip(*counts, strict=True))
    if missing and isinstance(node.store, StrictStore) and policy != "raise":
        # Reading one will raise, and name its rows.
        lost = f"{missing:,} of the {expected:,} chunks of {place} are missing. Write it again."
        return with_storage(dataset, problems=(lost,))
    return with_missing_chunks(dataset, counts, arrays[0].fill_value, policy, place)


def _decoded(array: Any) -> Any:
    """Return the array with its attributes of the CF conventions applied, such as a scale."""
    found = {it: array.attrs[it] for it in xarray.PACKING if array.attrs.get(it) is not None}
    if array.metadata.zarr_format == 2 and has_dimensions(array) and array.fill_value is not None:
        marked = {"_FillValue": array.fill_value} | found
        found = found if xarray.is_default_fill(marked) else marked
    found |= {name: _number(value) for name, value in found.items() if name != xarray.UNSIGNED}
    if not (packing := {name: it for name, it in found.items() if it == it}):  # NaN marks itself
        return array
    dtype = xarray.unpacked_values(np.zeros(1, array.dtype), packing, ...).dtype
    read = partial(xarray.unpacked_values, array, packing)
    return LazyArray(read, array.shape, dtype, array.chunks, array.shards)


def _number(value: Any) -> Any:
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
            reading.allow("a store that dfs wrote", "key", "as_features")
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
    if manifest.set_aside is None:
        return dataset
    return as_stored_table(dataset, manifest.set_aside, reading)


def store_at(folder: File, read_only: bool = True) -> Any:
    files, path = folder.system()
    if folder.is_local:
        return LocalStore(path, read_only=read_only)
    files.invalidate_cache()  # it may have listed this store before a rewrite
    # Zarr's own asynchronous file system would open sessions for each thread, and close none.
    return FsspecStore(AsyncFileSystemWrapper(files, asynchronous=True), read_only, path)


class UnmarkedStore(FsspecStore):
    """A store that lists no folder markers. Zarr would take a group's own for a member of it."""

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in dict.fromkeys([name async for name in super().list_dir(prefix)]):
            if not is_marker(name):
                yield name


class StrictStore(WrapperStore[Any]):
    """A store in which every chunk was written, so that an absent one is a lost one."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        return _required(key, await self._store.get(key, prototype, byte_range))

    def get_sync(self, key: str, **options: Any) -> Any:
        """Read as newer releases of Zarr may from a local store, without calling `get`."""
        return _required(key, self._store.get_sync(key, **options))


def _required(key: str, content: Any) -> Any:
    if content is None and not key.endswith(METADATA):
        raise FileNotFoundError(f"its chunk {key} is missing.")
    return content


def count_chunks(array: zarr.Array) -> tuple[int, int]:
    """Return how many chunks are missing, also inside shards, and how many there should be."""
    expected = math.prod(_grid(array.shape, array.chunks))
    grid = _grid(array.shape, array.shards or array.chunks)
    if can_list(array.store):
        # A zip file may list a chunk twice, and a store that shrank may keep some past its end.
        places = {
            place
            for key in sync(_keys(array.store, f"{array.path}/" if array.path else ""))
            if len(place := tuple(map(int, re.findall(r"\d+", key)))) == array.ndim
            and array.metadata.encode_chunk_key(place) == key
            and all(map(lt, place, grid))
        }
    elif array.shards and isinstance(array.store, StrictStore):
        places = set(np.ndindex(grid))
    else:
        return 0, expected
    stored = sync(_count_in_shards(array, list(places))) if array.shards else len(places)
    return expected - stored, expected


def _grid(shape: Sequence[int], chunks: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.ceil(size / max(side, 1)) for size, side in zip(shape, chunks, strict=True))


async def _count_in_shards(array: Any, shards: list[tuple[int, ...]]) -> int:
    """Count the chunks in the shards' indexes, where an absent one has an offset of all ones."""
    layout = array.metadata.to_dict()["codecs"][0]["configuration"]
    inner, outer = _grid(array.shards, array.chunks), _grid(array.shape, array.chunks)
    checksums = sum(codec["name"] == "crc32c" for codec in layout["index_codecs"])
    size = 16 * math.prod(inner) + 4 * checksums
    at_start = layout.get("index_location") == "start"
    span = RangeByteRequest(0, size) if at_start else SuffixByteRequest(size)

    async def count(shard: tuple[int, ...]) -> int:
        path = array.store_path / array.metadata.encode_chunk_key(shard)
        content = await path.get(byte_range=span)
        index = np.frombuffer(content.to_bytes(), np.int64, 2 * math.prod(inner))
        inside = tuple(map(slice, np.subtract(outer, np.multiply(shard, inner))))
        return int((index[::2].reshape(inner)[inside] != -1).sum())

    starts = range(0, len(shards), SHARDS_AT_ONCE)
    runs = (map(count, shards[start : start + SHARDS_AT_ONCE]) for start in starts)
    return sum([sum(await asyncio.gather(*run)) for run in runs])


def can_list(store: Any) -> bool:
    """Return whether the store lists its keys. Zarr wrongly says so of any web server too."""
    if isinstance(store, WrapperStore):
        return can_list(store._store)
    is_web = isinstance(store, FsspecStore) and store.path.startswith(("http://", "https://"))
    return store.supports_listing and not is_web


async def _keys(store: Any, prefix: str) -> list[str]:
    return [key.lstrip("/").removeprefix(prefix) async for key in store.list_prefix(prefix)]
