"""MATLAB files. Those of version 7.3 are HDF5, and read in blocks; older ones are loaded whole."""

import math
from typing import Any

import numpy as np
from scipy.io import loadmat, whosmat
from scipy.io.matlab import matfile_version

from dfs.dataset.dataset import Dataset, with_labels
from dfs.dataset.table import Table
from dfs.files import File
from dfs.io.arrays import array_dataset
from dfs.io.hdf5 import hdf5_dataset, open_hdf5
from dfs.io.options import (
    OF_ARRAYS,
    ReadOptions,
    check_fits_in_memory,
    choose_variable,
    sample_axis,
    vectors_among,
)

HDF5_VERSION = 2
SPARSE_ROWS = "MATLAB_sparse"
NOT_NUMBERS = ("char", "cell", "struct", "object", "function", "opaque", "unknown")


def open_mat(file: File, reading: ReadOptions) -> Dataset:
    reading.allow("a .mat file", *OF_ARRAYS)
    with file.open() as stream:
        if matfile_version(stream)[0] != HDF5_VERSION:
            return _loaded(stream, reading, file)
    with open_hdf5(file) as root:
        return _in_blocks(root, reading, file)


def _loaded(stream: Any, reading: ReadOptions, file: File) -> Dataset:
    variables = {name: (shape, kind) for name, shape, kind in whosmat(stream)}
    shapes = {name: shape for name, (shape, kind) in variables.items() if kind not in NOT_NUMBERS}
    key = choose_variable(shapes, reading.key, file)
    is_sparse = variables[key][1] == "sparse"
    size = 4 * stream.seek(0, 2) if is_sparse else 8 * math.prod(shapes[key])
    check_fits_in_memory(size, file, "Save it with -v7.3, which is read in blocks.")
    n_rows = shapes[key][sample_axis(shapes[key], reading.sample_dim)]
    vectors = [
        name for name in vectors_among(shapes, key, n_rows) if variables[name][1] != "sparse"
    ]
    loaded = loadmat(stream, variable_names=[key, *vectors], spmatrix=False)
    labels = Table.of_arrays({name: loaded[name].ravel() for name in vectors})
    return with_labels(array_dataset(loaded[key], reading.block_bytes, reading.sample_dim), labels)


def _in_blocks(root: Any, reading: ReadOptions, file: File) -> Dataset:
    """Open a file of version 7.3. MATLAB stores columns first, so HDF5 shows arrays transposed."""
    shapes = {name: shape for name, node in root.items() if (shape := _shape(node))}
    key = choose_variable(shapes, reading.key, file)
    node, shape = root[key], shapes[key]
    axis = len(shape) - 1 - sample_axis(shape, reading.sample_dim)
    arrays = [node[name] for name in ("data", "ir", "jc")] if SPARSE_ROWS in node.attrs else [node]
    dataset = hdf5_dataset(file, arrays, shape[::-1], axis, reading)
    vectors = vectors_among(shapes, key, dataset.shape[0])
    labels = {name: np.ravel(root[name]) for name in vectors if hasattr(root[name], "dtype")}
    return with_labels(dataset, Table.of_arrays(labels))


def _shape(node: Any) -> tuple[int, ...]:
    """Return a variable's shape, which is empty unless it holds numbers."""
    if SPARSE_ROWS in node.attrs:
        return int(node.attrs[SPARSE_ROWS]), len(node["jc"]) - 1
    is_numbers = hasattr(node, "dtype") and node.dtype.kind in "biuf"
    return node.shape[::-1] if is_numbers and node.attrs.get("MATLAB_class") != b"char" else ()
