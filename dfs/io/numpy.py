"""NumPy's .npy and .npz, SciPy's sparse .npz, and MNIST's IDX. Nothing is unpickled."""

import math
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy
from scipy import sparse

from dfs.blocks.resources import MIB
from dfs.dataset.dataset import Dataset, with_labels
from dfs.dataset.table import Table
from dfs.errors import InputError
from dfs.files import File
from dfs.io.arrays import SPARSE_ARRAYS, array_dataset, dense_dataset, stored_dataset
from dfs.io.options import (
    OF_ARRAYS,
    ReadOptions,
    check_fits_in_memory,
    choose_variable,
    sample_axis,
    vectors_among,
)
from dfs.io.staging import copied_in_order
from dfs.types import Array

BYTES_AT_ONCE = 4 * MIB

IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


@dataclass(frozen=True)
class FlatArray:
    """An array in a file, which is sliced along one axis at a time. `order` is "C" or "F".

    NumPy can map only a plain local file, and would load one at a URL or in an archive whole.
    """

    file: File
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: str = "C"
    stream: IO[bytes] | None = None

    @contextmanager
    def kept_open(self) -> Iterator["FlatArray"]:
        """Yield the array on one stream, so that reading on does not unpack it from the start."""
        with self.file.open() as stream:
            yield replace(self, stream=stream)

    def __getitem__(self, index: Any) -> Array:
        *whole, wanted = index if isinstance(index, tuple) else (index,)
        if self.order == "C":
            return self._read(self.shape, len(whole), wanted)
        return self._read(self.shape[::-1], len(self.shape) - 1 - len(whole), wanted).T

    def _read(self, shape: tuple[int, ...], axis: int, wanted: slice) -> Array:
        start, stop, _ = wanted.indices(shape[axis])
        values = np.empty((*shape[:axis], stop - start, *shape[axis + 1 :]), self.dtype)
        step = math.prod(shape[axis + 1 :]) * self.dtype.itemsize
        runs = values.reshape(math.prod(shape[:axis]), -1).view(np.uint8)
        with nullcontext(self.stream) if self.stream else self.file.open() as stream:
            for index, run in enumerate(runs):
                stream.seek(self.offset + (index * shape[axis] + start) * step)
                for done in range(0, len(run), BYTES_AT_ONCE):
                    share = run[done : done + BYTES_AT_ONCE]
                    if stream.readinto(share) != len(share):  # type: ignore[attr-defined]
                        raise EOFError("the file ends before its values do.")
        return values


def open_npy(file: File, reading: ReadOptions) -> Dataset:
    reading.allow("a .npy file", "sample_dim")
    return _flat_dataset(_npy_array(file), reading.sample_dim, reading.block_bytes)


def open_idx(file: File, reading: ReadOptions) -> Dataset:
    """Open images as flat rows, with the labels of the file that MNIST's names pair with them."""
    reading.allow("an IDX file", "sample_dim")
    dataset = _flat_dataset(_idx_array(file), reading.sample_dim or 0, reading.block_bytes)
    name = file.name.replace("images", "labels").replace("idx3", "idx1")
    partner = file.parent / name
    if name == file.name or partner.kind() != "file":
        return dataset
    labels = _idx_array(partner)
    fits = labels.shape == dataset.shape[:1]
    return with_labels(dataset, Table.of_arrays({"label": labels} if fits else {}, partner))


def open_npz(file: File, reading: ReadOptions) -> Dataset:
    reading.allow("a .npz file", *OF_ARRAYS)
    with file.open() as stream, ZipFile(stream) as archive:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
    members = (name for name in sizes if name.endswith(".npy"))
    arrays = {name[:-4]: _npy_array(replace(file, member=name)) for name in members}
    if {"format", "shape", "data"} <= arrays.keys():
        reading.allow("a sparse .npz file", "sample_dim")
        return _sparse_dataset(file, arrays, sum(sizes.values()), reading)
    shapes = {name: array.shape for name, array in arrays.items()}
    key = choose_variable(shapes, reading.key, file)
    dataset = _flat_dataset(arrays[key], reading.sample_dim, reading.block_bytes)
    names = vectors_among(shapes, key, dataset.shape[0])
    labels = {
        name: replace(arrays[name], shape=dataset.shape[:1])
        for name in names
        if not arrays[name].dtype.hasobject
    }
    return with_labels(dataset, Table.of_arrays(labels, file))


def _flat_dataset(array: FlatArray, sample_dim: int | str | None, block_bytes: int) -> Dataset:
    axis = sample_axis(array.shape, sample_dim)
    if array.file.compression is None and array.file.member is None:
        return dense_dataset(array, axis, block_bytes, array.file)
    with array.kept_open() as opened:
        return copied_in_order(dense_dataset(opened, axis, block_bytes, array.file), block_bytes)


def _sparse_dataset(
    file: File, arrays: dict[str, FlatArray], size: int, reading: ReadOptions
) -> Dataset:
    with file.open() as stream, np.load(stream, allow_pickle=False) as archive:
        layout, shape = archive["format"].astype(str).item(), tuple(archive["shape"].tolist())
    if layout not in ("csr", "csc"):
        check_fits_in_memory(size, file, "Save it as CSR, which is read in blocks.")
        with file.open() as stream:
            return array_dataset(sparse.load_npz(stream), reading.block_bytes, reading.sample_dim)
    axis = sample_axis(shape, reading.sample_dim)
    if layout == "csc":
        shape, axis = shape[::-1], 1 - axis
    with ExitStack() as stack:
        opened = [stack.enter_context(arrays[it].kept_open()) for it in SPARSE_ARRAYS]
        dataset = stored_dataset(opened, shape, axis, reading.block_bytes, file)
        return dataset if axis else copied_in_order(dataset, reading.block_bytes)


def _npy_array(file: File) -> FlatArray:
    with file.open() as stream:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(stream)
        return FlatArray(file, stream.tell(), shape, dtype, "F" if is_fortran else "C")


def _idx_array(file: File) -> FlatArray:
    with file.open() as stream:
        zero, code, n_dims = struct.unpack(">HBB", stream.read(4))
        if zero or code not in IDX_TYPES:
            raise InputError(f"{file} is not an IDX file: its first bytes name no type of number.")
        shape = struct.unpack(f">{n_dims}I", stream.read(4 * n_dims))
        return FlatArray(file, stream.tell(), shape, np.dtype(IDX_TYPES[code]))
