"""Whatever `fit` takes, as row blocks of floats."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import zarr
from pandas.api.types import is_numeric_dtype
from scipy import sparse
from sklearn.utils import check_array

from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError
from dfs.kernels.block import as_float, working_dtype
from dfs.kernels.draws import sample_rows
from dfs.parameters import listed
from dfs.records import Array, Block
from dfs.source.arrays.in_memory import blocks_of
from dfs.source.checks import check_matrix, default_names
from dfs.source.dask_array import dask_blocks, is_sparse, with_known_chunks
from dfs.source.dataset import Dataset
from dfs.source.opening import open_dataset
from dfs.source.origin import Origin

# Bad values are found in the first pass, which can name their columns.
IN_MEMORY_CHECKS: dict[str, Any] = {"accept_sparse": "csr", "ensure_all_finite": False}


@dataclass(frozen=True, eq=False)
class Matrix:
    """The input of a job. `dtype` is its precision; `names` is None for unnamed columns."""

    blocks: RowBlocks
    n_features: int
    dtype: np.dtype[Any]
    is_sparse: bool
    names: Array | None = None
    origin: Origin | None = None
    """None where the values do not come straight from files."""
    nnz: int | None = None
    """The stored values of a sparse matrix, where they can be counted without a pass."""

    @property
    def n_rows(self) -> int:
        return self.blocks.n_rows

    @property
    def feature_names(self) -> Array:
        return default_names(self.n_features) if self.names is None else self.names

    def sampled(self, size: int, seed: int) -> Matrix:
        if size >= self.n_rows:
            return self
        nnz = None if self.nnz is None else self.nnz * size // self.n_rows
        blocks = self.blocks.subset(sample_rows(self.n_rows, size, seed))
        return replace(self, blocks=blocks, nnz=nnz)


def is_dask_frame(data: Any) -> bool:
    frames = sys.modules.get("dask.dataframe")  # slow to import, and needs pyarrow
    return frames is not None and isinstance(data, frames.DataFrame)


def is_lazy_input(data: Any) -> bool:
    kinds = str | os.PathLike | Dataset | zarr.Array | da.Array
    return isinstance(data, kinds) or is_dask_frame(data)


def opened(data: Any) -> Any:
    """A path or a Zarr array as a dataset. Other input stays as it is."""
    return open_dataset(data) if isinstance(data, str | os.PathLike | zarr.Array) else data


def column_names(data: Any) -> Array | None:
    """A dataset's or a frame's names. As in scikit-learn, only strings count."""
    if isinstance(data, Dataset):
        return data.feature_names if data._named else None
    names = list(getattr(data, "columns", []))
    return np.array(names, object) if names and all(isinstance(n, str) for n in names) else None


def as_matrix(data: Any) -> Matrix:
    data = opened(data)
    names = column_names(data)
    if isinstance(data, Dataset):
        matrix = _matrix(data._blocks, data.X, is_sparse(data.X._meta), names)
        return replace(matrix, origin=data._origin, nnz=data._nnz)
    if is_dask_frame(data):
        data = _frame_values(data)
    if isinstance(data, da.Array):
        check_matrix(data.shape, data.dtype)
        data = with_known_chunks(data)
        return _matrix(dask_blocks(data), data, is_sparse(data._meta), names)
    return in_memory_matrix(check_array(data, **IN_MEMORY_CHECKS), names)


def in_memory_matrix(values: Block, names: Array | None) -> Matrix:
    matrix = _matrix(blocks_of(values), values, sparse.issparse(values), names)
    return replace(matrix, nnz=getattr(values, "nnz", None))


def _matrix(blocks: RowBlocks, array: Any, is_csr: bool, names: Array | None) -> Matrix:
    check_matrix(array.shape, array.dtype)
    return Matrix(blocks.map(as_float), array.shape[1], working_dtype(array.dtype), is_csr, names)


def _frame_values(frame: Any) -> da.Array:
    if others := [name for name, dtype in frame.dtypes.items() if not is_numeric_dtype(dtype)]:
        raise InputError(f"These columns are not numeric: {listed(others)}. Drop or encode them.")
    common = np.result_type(*(getattr(dtype, "numpy_dtype", dtype) for dtype in frame.dtypes))
    check_matrix((1, 1), common)
    return frame.astype(working_dtype(common)).to_dask_array()
