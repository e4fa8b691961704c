"""Whatever `fit` takes, as row blocks of floats."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import dask.array as da
import numpy as np
import zarr
from dask.array.utils import meta_from_array
from dask.utils import format_bytes
from scipy import sparse
from sklearn.utils import check_array

from dfs.blocks.mask import RowMask
from dfs.blocks.resources import MIB
from dfs.blocks.rows import RowBlocks
from dfs.errors import TooLargeError
from dfs.io.arrays import (
    blocks_of,
    is_anndata_object,
    is_backed_sparse,
    is_dask_frame,
    is_data_array,
    is_pandas_frame,
    is_xarray_dataset,
    plain_block,
)
from dfs.io.changes import checked_on_each_pass, is_loaded
from dfs.io.dataset import Dataset, Expansion, Naming, check_matrix, default_names
from dfs.io.files import Origin
from dfs.io.formats import is_list_of_inputs, is_location, open_dataset, warn_of_reading
from dfs.io.frames import column_naming, frame_roles
from dfs.io.grid import Grid
from dfs.io.options import ReadOptions
from dfs.kernels.block import as_float, sample_rows, take_columns, working_dtype
from dfs.types import Array, Block

MOST_SEQUENTIAL_BYTES = 2048 * MIB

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
    set_aside: Mapping[str, str] = field(default_factory=dict)
    """The columns of a table that are not among the features, each with the reason."""
    is_annotated: bool = False
    """Whether it is AnnData or from 10x, where whole numbers are counts."""
    naming: Naming = "unnamed"
    grid: Grid | None = None
    expanded: Mapping[str, Expansion] = field(default_factory=dict)
    named_labels: tuple[str, ...] = ()
    """The columns of a table that are labels only because the user said so."""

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

    def masked(self, mask: RowMask) -> Matrix:
        origin = self.origin and self.origin.narrowed(mask, {})
        nnz = self.nnz and self.nnz * mask.count // self.n_rows
        return replace(self, blocks=mask.take(self.blocks), origin=origin, nnz=nnz)

    def with_columns(self, columns: Array) -> Matrix:
        return replace(
            self,
            blocks=self.blocks.map(_in_order, columns),
            n_features=len(columns),
            names=self.feature_names[columns],
            origin=self.origin and self.origin.with_columns(columns),
        )


def _in_order(block: Block, columns: Array) -> Block:
    taken = take_columns(block, columns)
    if sparse.issparse(taken):
        taken.sort_indices()
    return taken


def is_lazy_input(data: Any) -> bool:
    """Whether dfs opens this input itself. The rest goes through scikit-learn's validation."""
    if is_pandas_frame(data):
        return not data.empty and (
            data.columns.has_duplicates or bool(frame_roles(data, ReadOptions()).labels)
        )
    return (
        isinstance(data, Dataset | zarr.Array | zarr.Group | da.Array)
        or is_location(data)
        or is_list_of_inputs(data)
        or is_dask_frame(data)
        or is_anndata_object(data)
        or is_backed_sparse(data)
        or is_data_array(data)
        or is_xarray_dataset(data)
    )


def as_matrix(data: Any) -> Matrix:
    if not is_lazy_input(data):
        data = plain_block(data, False) if np.ma.is_masked(data) else data
        return in_memory_matrix(check_array(data, **IN_MEMORY_CHECKS), data)
    dataset = open_dataset(data)
    check_divisible(dataset)
    warn_of_reading(dataset)
    names = dataset.feature_names if dataset._named else None
    matrix = _matrix(dataset._blocks, dataset.X, sparse.issparse(meta_from_array(dataset.X)), names)
    is_annotated = dataset._annotations is not None
    matrix = replace(matrix, is_annotated=is_annotated, naming=dataset._naming, grid=dataset._grid)
    if dataset._table and dataset._table.sources:
        others = {*dataset.set_aside, *dataset._expanded, dataset._table.index}
        labels = tuple(name for name in dataset.label_names if name not in others)
        matrix = replace(matrix, expanded=dataset._expanded, named_labels=labels)
    if not is_loaded(matrix.blocks) and not (dataset._origin and dataset._origin.stamps):
        matrix = replace(matrix, blocks=checked_on_each_pass(matrix.blocks))
    return replace(matrix, origin=dataset._origin, nnz=dataset._nnz, set_aside=dataset.set_aside)


def string_names(columns: Any) -> Array | None:
    """A frame's names. As in scikit-learn, only strings count."""
    names = list(columns)
    return np.array(names, object) if names and all(isinstance(n, str) for n in names) else None


def check_divisible(dataset: Dataset) -> None:
    if dataset._sequential_bytes > MOST_SEQUENTIAL_BYTES:
        raise TooLargeError(
            f"The input has {format_bytes(dataset._sequential_bytes)} of values that can only be "
            "read from their start (compressed, stored by columns, or one Parquet row group), and "
            f"a fit takes at most {format_bytes(MOST_SEQUENTIAL_BYTES)} of that kind. Write it as "
            "a store with `dfs convert` or dfs.convert, and use the store."
        )


def in_memory_matrix(values: Block, given: Any) -> Matrix:
    """`values` are what scikit-learn's validation made of `given`."""
    names, naming = _names_of(given)
    names = names if naming == "named" else None
    matrix = _matrix(blocks_of(values), values, sparse.issparse(values), names)
    return replace(matrix, nnz=getattr(values, "nnz", None), naming=naming)


def _names_of(given: Any) -> tuple[Array | None, Naming]:
    columns = getattr(given, "column_names", getattr(given, "columns", None))  # Arrow's first
    return (None, "unnamed") if columns is None else column_naming(columns)


def _matrix(blocks: RowBlocks, array: Any, is_csr: bool, names: Array | None) -> Matrix:
    check_matrix(array.shape, array.dtype)
    return Matrix(blocks.map(as_float), array.shape[1], working_dtype(array.dtype), is_csr, names)
