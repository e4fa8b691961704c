"""A matrix in a Zarr or HDF5 hierarchy: an array, or a group of data, indices and indptr."""

from typing import Any

from dfs.errors import InputError
from dfs.source.arrays.choice import sample_axis
from dfs.source.arrays.compressed import Compressed, compressed_dataset
from dfs.source.arrays.dense import dense_dataset
from dfs.source.dataset import Dataset

ENCODING = "encoding-type"
SPARSE_ENCODINGS = ("csr_matrix", "csc_matrix")
SPARSE_ARRAYS = ("data", "indices", "indptr")


def is_sparse_element(node: Any) -> bool:
    return node.attrs.get(ENCODING) in SPARSE_ENCODINGS


def is_matrix_element(node: Any) -> bool:
    return hasattr(node, "dtype") or is_sparse_element(node)


def arrays_of(node: Any) -> list[Any]:
    return [node[name] for name in SPARSE_ARRAYS] if is_sparse_element(node) else [node]


def element_dataset(node: Any, arrays: list[Any], sample_dim: Any, place: Any) -> Dataset:
    """`arrays` are those of `arrays_of`, in a form that can travel to the workers."""
    if not is_sparse_element(node):
        dims = getattr(getattr(node, "metadata", None), "dimension_names", None) or ()
        return dense_dataset(arrays[0], sample_axis(node.shape, sample_dim, dims), place)
    if len(node.attrs.get("shape", ())) != 2:
        raise InputError(f"{place} is damaged: a sparse matrix needs the attribute shape.")
    rows, columns = map(int, node.attrs["shape"])
    axis = sample_axis((rows, columns), sample_dim)
    data, indices, indptr = arrays
    if node.attrs[ENCODING] == "csr_matrix":
        return compressed_dataset(Compressed(data, indices, indptr, (rows, columns)), axis, place)
    return compressed_dataset(Compressed(data, indices, indptr, (columns, rows)), 1 - axis, place)
