"""`convert`, the table of writers, and the checks that come before any write."""

import io
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import cloudpickle
import numpy as np
import zarr

from dfs.blocks.job import job, stage
from dfs.blocks.tasks import task_graph
from dfs.dataset.columns import LONGEST_IN_FLOAT, is_whole
from dfs.dataset.dataset import Dataset, typed_features
from dfs.dataset.names import indexed_by_names
from dfs.errors import InputError, explained, require, warn
from dfs.files import File, Location
from dfs.io.anndata_writer import is_own_h5ad, write_h5ad
from dfs.io.drafts import check_writable
from dfs.io.opening import open_input, warn_of_reading
from dfs.io.options import KnownColumns, ReadOptions
from dfs.io.parquet_writer import is_own_parquet, write_parquet
from dfs.io.store_writer import write_store
from dfs.io.zarr import origin_of
from dfs.parameters import check_choice, listed
from dfs.types import Array

DTYPES = ("float32", "float64")
OTHER_FORMATS = (".csv", ".tsv", ".gz", ".npy", ".npz", ".mat", ".zip")
LONGEST_PATH = 4096


@dataclass(frozen=True)
class FileWriter:
    write: Callable[[Dataset, str], None]
    is_own: Callable[[File], bool]
    extra: str | None = None
    """The optional library that it needs."""


PARQUET = FileWriter(write_parquet, is_own_parquet)
FILE_WRITERS = {
    ".parquet": PARQUET,
    ".pq": PARQUET,
    ".h5ad": FileWriter(write_h5ad, is_own_h5ad, "anndata"),
}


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

    Names, labels and a grid's coordinates are kept. Sparse input stays sparse, and AnnData gives
    AnnData with all its elements.

    Parameters
    ----------
    data : path, URL, Dataset, array or data frame
        Whatever `open_dataset` takes. For its options, pass the dataset that it returns.
    path : str or path-like
        A new or empty folder, or a URL, that every worker can reach.
    dtype : {"float32", "float64"}, optional
        By default the input's. Text is read as float64, which float32 halves. With a `dtype`, long
        integers are rounded, where without one they would be refused.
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
    check_store(store, overwrite)
    dataset = open_input(data, ReadOptions(missing_chunks="raise"))
    warn_of_reading(dataset)
    check_apart(dataset, store)
    return write_dataset(indexed_by_names(dataset), store, overwrite, dtype)


def file_writer(output: File) -> FileWriter | None:
    """Return the writer for an output's name, or None for a store."""
    name = output.name.lower()
    return next((it for ending, it in FILE_WRITERS.items() if name.endswith(ending)), None)


def check_store(store: File, overwrite: bool) -> None:
    if file_writer(store) or store.name.lower().endswith(OTHER_FORMATS):
        raise InputError(f"The output is a Zarr folder, so {store} would mislead. End it in .zarr.")
    check_output(store, overwrite)


def check_output(output: File, overwrite: bool) -> None:
    """Refuse what can be refused before the input is opened, which for text takes a pass."""
    if (writer := file_writer(output)) is not None:
        if writer.extra:
            require(writer.extra, writer.extra, "This output")
        output.check_replaceable(writer.is_own, "an output", overwrite)
    elif output.name.lower().endswith(OTHER_FORMATS):
        raise InputError(f"{output} names no format that dfs writes: .zarr, .parquet or .h5ad.")
    else:
        with explained(f"write {output}"):
            check_writable(output, overwrite)


def write_dataset(dataset: Dataset, output: File, overwrite: bool, dtype: Any = None) -> Dataset:
    """Write to an output that has passed `check_output` and `check_apart`, and open it."""
    if dataset.storage.missing_chunks:  # the output would show no trace of the loss
        raise InputError(dataset.storage.missing_chunks[0])
    if (writer := file_writer(output)) is PARQUET:
        if left_out := dataset.parts and dataset.parts():
            warn(f"Parquet cannot hold these elements, which were left out: {listed(left_out)}.")
    else:
        dataset = replace(dataset, dtype=np.dtype(dtype)) if dtype else _exact_or_refused(dataset)
    with stage("writing"), explained(f"write {output}"):
        if writer is None:
            write_store(dataset, output, overwrite)
        else:
            with output.drafting(overwrite) as draft, job() as running:
                writer.write(dataset, draft)
                running.check_inputs()
    known = KnownColumns(
        frozenset(dataset.feature_names), frozenset(dataset.label_names), needs_numbers=False
    )
    return open_input(output.url, ReadOptions(storage_options=output.storage_options, known=known))


def _exact_or_refused(dataset: Dataset) -> Dataset:
    """Return the dataset with blocks that refuse to give a table's long integers as floats."""
    whole = {it for it in typed_features(dataset) if is_whole(dataset.table.type_of(it))}
    if not whole or dataset.dtype != np.float64:
        return dataset
    names = {at: name for at, name in enumerate(dataset.feature_names) if name in whole}
    return replace(dataset, blocks=dataset.blocks.map(_without_long_integers, names))


def _without_long_integers(block: Array, names: Mapping[int, str]) -> Array:
    is_long = (np.abs(block) >= LONGEST_IN_FLOAT).any(axis=0)
    if found := [names[at] for at in np.flatnonzero(is_long).tolist() if at in names]:
        raise InputError(
            f"The whole numbers in {listed(found)} are too long for a matrix of floats, which "
            "would round them. Set the column aside with labels= (--labels), or apply into "
            "Parquet. To round them, convert with dtype='float64' (--dtype)."
        )
    return block


def check_apart(dataset: Dataset, output: File) -> None:
    """Refuse an output that overlaps the dataset's files, or that its Dask graph reads."""
    origins = [dataset.origin]
    if dataset.origin is None and dataset.blocks.is_lazy and output.kind() is not None:
        finder = _SourceFinder()
        finder.dump(task_graph(dataset.blocks.as_tasks().parts))
        origins = list(map(origin_of, finder.arrays.values()))
        if _is_named(output, finder.texts):
            check_outside(output, output)
    for origin in filter(None, origins):
        for url in (*origin.urls, *dataset.storage.linked):
            check_outside(output, File(url, origin.storage_options))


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


def _is_named(output: File, texts: set[str]) -> bool:
    """Return whether one of the texts is the output's path, or that of a file in it."""
    own, *paths = (text.partition("://")[2] or text for text in (_identity(output), *texts))
    if output.is_local:
        paths = [os.path.realpath(path) if os.path.exists(path) else path for path in paths]
    return any(f"{path}/".startswith(own) for path in paths)


class _SourceFinder(cloudpickle.Pickler):
    """Pickling is the one walk that reaches all that the tasks of a Dask array refer to."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.arrays: dict[int, zarr.Array] = {}
        self.texts: set[str] = set()

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, str | PurePath) and len(str(value)) < LONGEST_PATH:
            self.texts.add(str(value))
        elif isinstance(value, zarr.Array):
            self.arrays[id(value)] = value
        elif type(value).__module__.startswith("h5py._hl"):  # which refuses to be pickled
            self.texts.add(value.file.filename)
        elif not hasattr(type(value), "__array_interface__"):
            return None
        return 0

    def reducer_override(self, value: Any) -> Any:
        """Skip what cannot be pickled, such as a lock, which tasks on threads may well hold."""
        if isinstance(value, type) or callable(value) or type(value) in self.dispatch_table:
            return super().reducer_override(value)
        try:
            return value.__reduce_ex__(self.proto)
        except Exception:
            return int, ()
