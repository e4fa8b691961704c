"""NumPy's .npy and .npz, SciPy's sparse .npz, and MNIST's IDX. Nothing is unpickled."""

import struct
from dataclasses import replace
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy
from scipy import sparse

from dfs.blocks.resources import block_bytes
from dfs.errors import InputError
from dfs.source.arrays.choice import sample_axis
from dfs.source.arrays.compressed import Compressed, compressed_dataset
from dfs.source.arrays.dense import dense_dataset
from dfs.source.arrays.flat import FlatArray
from dfs.source.arrays.in_memory import array_dataset
from dfs.source.arrays.variables import check_fits_in_memory, choose_variable, vectors_among
from dfs.source.dataset import Dataset
from dfs.source.files import File
from dfs.source.labels import Labels
from dfs.source.options import OF_ARRAYS, Reading

IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def open_npy(file: File, reading: Reading) -> Dataset:
    reading.allow("a .npy file", "sample_dim")
    return _flat_dataset(_npy_array(file), reading.sample_dim)


def open_idx(file: File, reading: Reading) -> Dataset:
    """Images are flattened. The labels come from the file that MNIST's names pair with them."""
    reading.allow("an IDX file", "sample_dim")
    dataset = _flat_dataset(_idx_array(file), reading.sample_dim or 0)
    name = file.name.replace("images", "labels").replace("idx3", "idx1")
    partner = file.parent / name
    if name == file.name or partner.kind() != "file":
        return dataset
    labels = _idx_array(partner)
    fits = labels.shape == dataset.shape[:1]
    return replace(dataset, _labels=Labels.of({"label": labels} if fits else {}, str(partner)))


def open_npz(file: File, reading: Reading) -> Dataset:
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
    dataset = _flat_dataset(arrays[key], reading.sample_dim)
    names = vectors_among(shapes, key, dataset.shape[0])
    labels = {
        name: replace(arrays[name], shape=dataset.shape[:1])
        for name in names
        if not arrays[name].dtype.hasobject
    }
    return replace(dataset, _labels=Labels.of(labels, str(file)))


def _flat_dataset(array: FlatArray, sample_dim: int | str | None) -> Dataset:
    dataset = dense_dataset(array, sample_axis(array.shape, sample_dim), array.file)
    return replace(dataset, _undivided=array.undivided)


def _sparse_dataset(
    file: File, arrays: dict[str, FlatArray], size: int, reading: Reading
) -> Dataset:
    with file.open() as stream, np.load(stream, allow_pickle=False) as archive:
        layout, shape = archive["format"].astype(str).item(), tuple(archive["shape"].tolist())
    if layout not in ("csr", "csc"):
        check_fits_in_memory(size, file, "Save it as CSR, which is read in blocks.")
        with file.open() as stream:
            return array_dataset(sparse.load_npz(stream), reading.sample_dim)
    axis = sample_axis(shape, reading.sample_dim)
    if layout == "csc":
        shape, axis = shape[::-1], 1 - axis
    matrix = Compressed(arrays["data"], arrays["indices"], arrays["indptr"], shape)
    return replace(
        compressed_dataset(matrix, axis, file), _undivided=size if size > block_bytes() else 0
    )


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
