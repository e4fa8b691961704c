"""Arrays in HDF5 files, with the checks for damage, lost chunks and values in other files."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from dfs.dataset.dataset import Dataset, with_storage
from dfs.errors import InputError, explained, require
from dfs.files import File
from dfs.io.arrays import LazyArray, stored_dataset, with_missing_chunks
from dfs.io.options import ReadOptions
from dfs.types import Array


@contextmanager
def open_hdf5(file: File) -> Iterator[Any]:
    h5py = require("h5py", "hdf5")
    if file.is_local:
        with h5py.File(file.system()[1], "r") as root:
            yield root
    else:
        with file.open() as stream, h5py.File(stream, "r") as root:
            yield root


def check_intact(file: File) -> None:
    """Refuse a file whose structure cannot be read in full, as a cut download leaves it."""
    try:
        with open_hdf5(file) as root:
            root.visititems(lambda _, node: dict(node.attrs).clear())
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        if isinstance(error, PermissionError | BlockingIOError | InputError):
            raise
        raise InputError(
            f"{file} is damaged, or is not HDF5: {error}. Copy or download it again."
        ) from error


def lazy_array(file: File, array: Any) -> LazyArray:
    # Behind an external link, an array has the name that it has in the other file.
    own = File.at(array.file.filename) if file.is_local else file
    return LazyArray(partial(_read, own, array.name), array.shape, array.dtype, array.chunks)


def _read(file: File, name: str, index: Any) -> Array:
    with open_hdf5(file) as root:
        return root[name][index]


def hdf5_dataset(
    file: File, arrays: list[Any], shape: tuple[int, ...], axis: int, reading: ReadOptions
) -> Dataset:
    """Return the `stored_dataset` of open arrays, with a check for chunks that they lack."""
    linked = set()
    for array in arrays:
        if file.is_local:
            linked |= _files_behind(array) - {file.system()[1]}
        elif array.external or any(source != "." for source, _ in _sources(array)):
            raise InputError(
                f"The values of {file} lie in other files, which HDF5 finds only on a disk. Copy "
                "them all to one."
            )
    sliceable = [lazy_array(file, array) for array in arrays]
    dataset = stored_dataset(sliceable, shape, axis, reading.block_bytes, file)
    dataset = with_storage(dataset, linked=tuple(sorted(linked)))
    counts, fill_value = map(_count_chunks, arrays), arrays[0].fillvalue
    return with_missing_chunks(dataset, counts, fill_value, reading.missing_chunks, file)


def _count_chunks(array: Any) -> tuple[int, int]:
    """Return how many chunks were never written, and how many there should be."""
    if array.is_virtual or not array.size:
        return 0, 0
    if array.chunks is None:
        return int(not array.id.get_storage_size()), 1
    sides = zip(array.shape, array.chunks, strict=True)
    expected = math.prod(math.ceil(size / side) for size, side in sides)
    return expected - array.id.get_num_chunks(), expected


def _sources(array: Any) -> set[tuple[str, str]]:
    """Return the file and the name of each array that a virtual one is made of."""
    sources = array.virtual_sources() if array.is_virtual else ()
    return {(source.file_name, source.dset_name) for source in sources}


def _files_behind(array: Any) -> set[str]:
    """Return the files that hold the values. HDF5 would read an absent one as the fill value."""
    own = os.path.abspath(array.file.filename)
    found = {own, *(os.path.abspath(name) for name, _, _ in array.external or ())}
    for source, name in _sources(array):
        relative = os.path.basename(source) if os.path.isabs(source) else source
        # In the order in which HDF5 looks for it.
        tried = (os.path.join(os.path.dirname(own), path) for path in (source, relative))
        path = own if source == "." else next(filter(os.path.isfile, (*tried, relative)), source)
        with (
            explained(f"find {name} in {source}, where {own} keeps values"),
            open_hdf5(File.at(path)) as root,
        ):
            found |= _files_behind(root[name])
    return found
