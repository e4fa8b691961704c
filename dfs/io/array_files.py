"""Files of bare arrays: .npy, .npz, MNIST's IDX and MATLAB's .mat. Nothing is unpickled."""

import math
import struct
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy
from scipy import sparse
from scipy.io import loadmat, whosmat
from scipy.io.matlab import matfile_version

from dfs.blocks.resources import MIB
from dfs.blocks.tasks import evaluate
from dfs.dataset.dataset import Dataset, with_labels, with_storage
from dfs.dataset.table import Table
from dfs.errors import InputError
from dfs.files import File
from dfs.io.arrays import SPARSE_ARRAYS, array_dataset, stored_dataset
from dfs.io.hdf5 import hdf5_dataset, open_hdf5
from dfs.io.options import OF_ARRAYS, ReadOptions, check_fits_in_memory, choose_key, sample_axis
from dfs.io.staging import Staging
from dfs.types import Array

BYTES_AT_ONCE = 4 * MIB
USUAL_NAMES = ("X", "x", "data", "fea")
IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}

MAT_IN_HDF5, MAT_SPARSE_ROWS = 2, "MATLAB_sparse"
MAT_NOT_NUMBERS = ("char", "cell", "struct", "object", "function", "opaque", "unknown")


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
    """If it is given, reading on does not unpack the file from its start again."""
    chunks = None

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
    return _flat_dataset(_npy_array(file), reading.sample_dim, reading)


def open_idx(file: File, reading: ReadOptions) -> Dataset:
    """Open images as flat rows, with the labels of the file that MNIST's names pair with them."""
    reading.allow("an IDX file", "sample_dim")
    dataset = _flat_dataset(_idx_array(file), reading.sample_dim or 0, reading)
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
    key, vectors = _matrix_and_vectors(
        {name: it.shape for name, it in arrays.items()}, reading, file
    )
    dataset = _flat_dataset(arrays[key], reading.sample_dim, reading)
    plain = (name for name in vectors if not arrays[name].dtype.hasobject)
    labels = {name: replace(arrays[name], shape=dataset.shape[:1]) for name in plain}
    return with_labels(dataset, Table.of_arrays(labels, file))


def open_mat(file: File, reading: ReadOptions) -> Dataset:
    """Open a file of version 7.3, which is HDF5, to be read in blocks. Load an older one whole."""
    reading.allow("a .mat file", *OF_ARRAYS)
    with file.open() as stream:
        if matfile_version(stream)[0] != MAT_IN_HDF5:
            return _loaded_mat(stream, reading, file)
    with open_hdf5(file) as root:
        shapes = {name: shape for name, node in root.items() if (shape := _mat_shape(node))}
        key, vectors = _matrix_and_vectors(shapes, reading, file)
        node, shape = root[key], shapes[key]
        # MATLAB stores columns first, so HDF5 shows each array transposed.
        axis = len(shape) - 1 - sample_axis(shape, reading.sample_dim)
        is_sparse = MAT_SPARSE_ROWS in node.attrs
        arrays = [node[name] for name in ("data", "ir", "jc")] if is_sparse else [node]
        dataset = hdf5_dataset(file, arrays, shape[::-1], axis, reading)
        labels = {name: np.ravel(root[name]) for name in vectors if hasattr(root[name], "dtype")}
    return with_labels(dataset, Table.of_arrays(labels))


def _matrix_and_vectors(
    shapes: Mapping[str, tuple[int, ...]], reading: ReadOptions, file: File
) -> tuple[str, list[str]]:
    """Return the name of a file's matrix, and those of the arrays with a value for each sample."""
    matrices = [name for name, shape in shapes.items() if sum(size > 1 for size in shape) > 1]
    usual = [name for name in matrices if name in USUAL_NAMES]
    key = choose_key(shapes, usual or matrices or list(shapes), reading.key, file)
    n_rows = shapes[key][sample_axis(shapes[key], reading.sample_dim)]
    fitting = (n_rows,), (n_rows, 1), (1, n_rows)
    return key, [name for name, shape in shapes.items() if shape in fitting and name != key]


def _flat_dataset(array: FlatArray, sample_dim: int | str | None, reading: ReadOptions) -> Dataset:
    axis = sample_axis(array.shape, sample_dim)
    if array.file.compression is None and array.file.member is None:
        return stored_dataset([array], array.shape, axis, reading.block_bytes, array.file)
    return _unpacked_once([array], array.shape, axis, reading)


def _unpacked_once(
    arrays: list[FlatArray], shape: tuple[int, ...], axis: int, reading: ReadOptions
) -> Dataset:
    """Return the `stored_dataset` of compressed arrays, whose blocks are staged in their order."""
    with ExitStack() as stack:
        opened = [replace(it, stream=stack.enter_context(it.file.open())) for it in arrays]
        dataset = stored_dataset(opened, shape, axis, reading.block_bytes, arrays[0].file)
        if dataset.storage.is_staged:
            return dataset
        blocks = Staging(reading.block_bytes).keep_all(map(evaluate, dataset.blocks.parts))
    return with_storage(replace(dataset, blocks=blocks), is_staged=True)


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
    return _unpacked_once([arrays[name] for name in SPARSE_ARRAYS], shape, axis, reading)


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


def _loaded_mat(stream: Any, reading: ReadOptions, file: File) -> Dataset:
    variables = whosmat(stream)
    shapes = {name: shape for name, shape, kind in variables if kind not in MAT_NOT_NUMBERS}
    are_sparse = {name for name, _, kind in variables if kind == "sparse"}
    key, vectors = _matrix_and_vectors(shapes, reading, file)
    size = 4 * stream.seek(0, 2) if key in are_sparse else 8 * math.prod(shapes[key])
    check_fits_in_memory(size, file, "Save it with -v7.3, which is read in blocks.")
    loaded = loadmat(stream, variable_names=[key, *vectors], spmatrix=False)
    labels = Table.of_arrays({it: loaded[it].ravel() for it in vectors if it not in are_sparse})
    return with_labels(array_dataset(loaded[key], reading.block_bytes, reading.sample_dim), labels)


def _mat_shape(node: Any) -> tuple[int, ...]:
    """Return a variable's shape, which is empty unless it holds numbers."""
    if MAT_SPARSE_ROWS in node.attrs:
        return int(node.attrs[MAT_SPARSE_ROWS]), len(node["jc"]) - 1
    is_numbers = hasattr(node, "dtype") and node.dtype.kind in "biuf"
    return node.shape[::-1] if is_numbers and node.attrs.get("MATLAB_class") != b"char" else ()
