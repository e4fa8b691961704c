"""One way in for every kind of input."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import zarr

from dfs.source.arrays.in_memory import array_dataset
from dfs.source.dataset import Dataset
from dfs.source.files import File, explained
from dfs.source.options import Reading
from dfs.source.origin import Origin
from dfs.source.stores.zarr_store import open_zarr, origin_of, place_of, zarr_dataset


def open_dataset(
    path: Any, *, key: str | None = None, storage_options: Mapping[str, Any] | None = None
) -> Dataset:
    """Open a Zarr store or an array, without reading its values."""
    reading = Reading(key)
    if isinstance(path, Dataset):
        return path
    if isinstance(path, zarr.Array | zarr.Group):
        return replace(zarr_dataset(path, reading, place_of(path)), _origin=origin_of(path))
    if not isinstance(path, str | os.PathLike):
        return array_dataset(path)
    file = File.at(path, storage_options)
    if file.kind() is None:
        raise FileNotFoundError(f"{file} was not found.")
    with explained(f"open {file}"):
        dataset = open_zarr(file, reading)
    return replace(dataset, _origin=Origin((file.url,), reading.given(), file.storage_options))
