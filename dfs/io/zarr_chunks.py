"""Zarr's stores, and finding the chunks that one lacks. Zarr reads those as the fill value."""

import asyncio
import math
import re
from collections.abc import Sequence
from operator import lt
from typing import Any

import numpy as np
import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from dfs.io.files import File

METADATA = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")
SHARDS_AT_ONCE = 32


def store_at(folder: File, read_only: bool = True) -> Any:
    files, path = folder.system()
    if folder.is_local:
        return LocalStore(path, read_only=read_only)
    files.invalidate_cache()  # it may have listed this store before a rewrite
    # Zarr's own asynchronous file system would open sessions for each thread, and close none.
    return FsspecStore(AsyncFileSystemWrapper(files, asynchronous=True), read_only, path)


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
        content = await (array.store_path / array.metadata.encode_chunk_key(shard)).get(
            byte_range=span
        )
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
