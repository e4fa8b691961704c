"""Keeping a write away from the input that it reads."""

import io
import os
from collections.abc import Iterator
from typing import Any

import cloudpickle
import zarr

from dfs.errors import InputError
from dfs.source.dataset import Dataset
from dfs.source.files import File
from dfs.source.stores.zarr_store import origin_of


def check_apart(dataset: Dataset, output: File) -> None:
    for source in _sources(dataset, search=output.kind() is not None):
        check_outside(output, source)


def check_outside(output: File, source: File) -> None:
    """Refuse an output that is the input, lies in it, or holds it."""
    written, read = _identity(output), _identity(source)
    if read.startswith(written) or written.startswith(read):
        raise InputError(
            f"The output {output} overlaps the input {source}, which dfs never changes. Name a "
            "folder outside it."
        )


def _identity(file: File) -> str:
    files, path = file.system()
    return f"{os.path.realpath(path) if file.is_local else files.unstrip_protocol(path)}/"


def _sources(dataset: Dataset, search: bool) -> Iterator[File]:
    origins = [dataset._origin]
    if dataset._origin is None and search:
        finder = _ZarrFinder()
        finder.dump(dict(dataset.X.dask))
        origins = [origin_of(array) for array in finder.arrays.values()]
    for origin in filter(None, origins):
        yield from (File(url, origin.storage_options) for url in origin.urls)


class _ZarrFinder(cloudpickle.Pickler):
    """Pickling is the one walk that reaches all that the tasks of a Dask array refer to."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.arrays: dict[int, zarr.Array] = {}

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, zarr.Array):
            self.arrays[id(value)] = value
        holds_values = hasattr(type(value), "__array_interface__") or isinstance(value, zarr.Array)
        return 0 if holds_values else None
