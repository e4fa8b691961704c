"""Missing chunks, which Zarr reads as the fill value without a word."""

import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import zarr
from zarr.core.sync import sync
from zarr.storage import FsspecStore, WrapperStore

from dfs.errors import InputError, SelectionWarning
from dfs.source.dataset import Dataset

METADATA = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")
CHUNK_KEY = re.compile(r"(c[./])?\d+([./]\d+)*")


class StrictStore(WrapperStore[Any]):
    """A store in which every chunk was written, so that an absent one is a lost one."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        return _required(key, await self._store.get(key, prototype, byte_range))

    def get_sync(self, key: str, **options: Any) -> Any:
        """Newer releases of Zarr may read a local store this way, and never call `get`."""
        return _required(key, self._store.get_sync(key, **options))


def _required(key: str, content: Any) -> Any:
    if content is None and not key.endswith(METADATA):
        raise FileNotFoundError(f"its chunk {key} is missing.")
    return content


def with_chunks_checked(
    dataset: Dataset, arrays: Sequence[zarr.Array], policy: str, place: Any
) -> Dataset:
    """Warn of the chunks that the arrays lack, or refuse them, as `missing_chunks` says."""
    counts = [count_chunks(array) for array in arrays]
    missing, expected = (sum(column) for column in zip(*counts, strict=True))
    if not missing:
        return dataset
    if isinstance(arrays[0].store, StrictStore):  # reading one will raise, and name its rows
        lost = f"{missing:,} of the {expected:,} chunks of {place} are missing. Write it again."
        return replace(dataset, _problems=(lost, *dataset._problems))
    problem = (
        f"{missing:,} of the {expected:,} chunks of {place} are missing, and read as the fill "
        f"value {arrays[0].fill_value}. If they hold nothing else, say missing_chunks='fill' "
        "(--missing-chunks fill); if not, restore the store."
    )
    if policy == "raise":
        raise InputError(problem)
    if policy == "warn":
        warnings.warn(problem, SelectionWarning, stacklevel=2)
    return replace(dataset, _problems=(problem, *dataset._problems))


def count_chunks(array: zarr.Array) -> tuple[int, int]:
    """How many chunks, or shards, are missing; and how many there should be."""
    sides = zip(array.shape, array.shards or array.chunks, strict=True)
    expected = math.prod(math.ceil(size / max(side, 1)) for size, side in sides)
    if not can_list(array.store):
        return 0, expected
    prefix = f"{array.path}/" if array.path else ""
    keys = [key.removeprefix(prefix) for key in sync(_keys(array.store, prefix))]
    return max(0, expected - sum(bool(CHUNK_KEY.fullmatch(key)) for key in keys)), expected


def can_list(store: Any) -> bool:
    """Zarr says so of a web server too, which may refuse, or answer with any page at all."""
    if isinstance(store, WrapperStore):
        return can_list(store._store)
    is_web = isinstance(store, FsspecStore) and store.path.startswith(("http://", "https://"))
    return store.supports_listing and not is_web


async def _keys(store: Any, prefix: str) -> list[str]:
    return [key.lstrip("/") async for key in store.list_prefix(prefix)]
