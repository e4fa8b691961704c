"""`convert`, and keeping any write away from the input that it reads."""

import io
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import cloudpickle
import zarr

from dfs.blocks.folder import Location
from dfs.blocks.job import job
from dfs.errors import InputError
from dfs.io.dataset import Dataset
from dfs.io.files import File
from dfs.io.formats import open_dataset, warn_of_reading
from dfs.io.zarr import origin_of
from dfs.io.zarr_writer import check_output, write_store
from dfs.parameters import check_choice

DTYPES = ("float32", "float64")


@job()
def convert(
    data: Any,
    path: Location,
    *,
    dtype: str | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Write any input as a checksummed Zarr store with good chunks, in bounded memory.

    Names and labels are kept, sparse input stays sparse, and AnnData gives AnnData.

    Parameters
    ----------
    data : path, URL, Dataset, array or data frame
        Whatever `open_dataset` takes. For its options, pass the dataset that it returns.
    path : str or path-like
        A new or empty folder, or a URL, that every worker can reach.
    dtype : {"float32", "float64"}, optional
        By default the input's. Text is read as float64, which float32 halves.
    overwrite : bool
        Replace an earlier store of dfs there. Nothing else is ever replaced, nor is the input.
    storage_options : mapping, optional
        For the file system of `path`.

    Returns
    -------
    Dataset
        The new store.
    """
    if dtype is not None:
        check_choice("dtype", getattr(dtype, "__name__", str(dtype)), DTYPES)
    store = File.at(path, storage_options)
    check_output(store, overwrite)
    dataset = open_dataset(data)
    warn_of_reading(dataset)
    check_apart(dataset, store)
    write_store(replace(dataset, _layers=dict, _grid=None), store, dtype)
    return open_dataset(path, storage_options=storage_options)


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
