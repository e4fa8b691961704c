"""Data frames of pandas and of Dask."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from dfs.blocks.resources import aligned_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Node
from dfs.io.arrays import blocks_of, is_dask_frame
from dfs.io.dataset import (
    Columns,
    Dataset,
    Labels,
    check_matrix,
    default_names,
    label_dtype,
    label_values,
)
from dfs.io.options import OF_TABLES, ReadOptions
from dfs.io.tables import ColumnRoles, assign_roles
from dfs.kernels.block import working_dtype
from dfs.types import Array

NUMBER_OBJECTS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


def frame_roles(frame: Any, reading: ReadOptions) -> ColumnRoles:
    reading.allow("a data frame", *OF_TABLES)
    unusable = {
        column: f"of type {dtype}"
        for column, dtype in enumerate(frame.dtypes)
        if dtype.kind not in "biufc" and not _holds_number_objects(frame, column)
    }
    return assign_roles(frame.columns, unusable, reading, "The data frame")


def frame_dataset(frame: Any, reading: ReadOptions) -> Dataset:
    roles = frame_roles(frame, reading)
    dtype = _common_dtype(frame.dtypes.iloc[roles.features])
    check_matrix((1, len(roles.features)), dtype)
    if is_dask_frame(frame):
        partitions = _partitions(frame)
        blocks = partitions.map(_values, tuple(roles.features), dtype)
        row_bytes = len(roles.features) * dtype.itemsize
        blocks = blocks.reblock(aligned_bounds(blocks.bounds, row_bytes))
        read = partial(_lazy_labels, partitions, frame.dtypes, roles)
    else:
        blocks = blocks_of(_values(frame, roles.features, dtype))
        columns = {name: _array_of(frame.iloc[:, at]) for name, at in roles.labels.items()}
        index_name = str(frame.index.name or "index")
        if not isinstance(frame.index, pd.RangeIndex) and index_name not in roles.names:
            columns[index_name] = _array_of(frame.index.to_flat_index())
            roles = replace(roles, labels={**roles.labels, index_name: -1})
        read = partial(Labels.of(columns).read)
    dataset = roles.dataset(blocks, dtype, read)
    if all(isinstance(frame.columns[column], str) for column in roles.features):
        return dataset
    # As in scikit-learn, only strings count as names.
    return replace(dataset, feature_names=default_names(len(roles.features)), _named=False)


def _holds_number_objects(frame: Any, column: int) -> bool:
    return not is_dask_frame(frame) and infer_dtype(frame.iloc[:, column]) in NUMBER_OBJECTS


def _array_of(series: Any) -> Any:
    plain = isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf"
    return series.to_numpy() if plain else series.array


def _common_dtype(dtypes: Any) -> np.dtype[Any]:
    """Floats, unless every column is of a NumPy type that has no missing values."""
    distinct = set(dtypes)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biufc" for dtype in distinct):
        return np.result_type(*distinct)
    plain = (getattr(dtype, "numpy_dtype", np.float64) for dtype in distinct)
    return working_dtype(np.result_type(*plain))


def _partitions(frame: Any) -> RowBlocks:
    """Only a pass can tell how many rows each has."""
    heights = np.asarray(frame.map_partitions(len).compute())
    check_matrix((int(heights.sum()), len(frame.columns)), np.float64)
    parts = [Node(part.key, graph=part.dask) for part in frame.to_delayed()]
    filled = [part for part, height in zip(parts, heights, strict=True) if height]
    return RowBlocks(filled, np.cumsum([0, *heights[heights > 0]]))


def _values(frame: Any, columns: Sequence[int], dtype: np.dtype[Any]) -> Array:
    chosen = frame.iloc[:, list(columns)]
    if all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in set(chosen.dtypes)):
        return chosen.to_numpy(dtype)
    return np.column_stack([label_values(column, dtype) for _, column in chosen.items()])


def _lazy_labels(
    partitions: RowBlocks, dtypes: Any, roles: ColumnRoles, names: Sequence[str]
) -> Columns:
    columns = tuple(roles.labels[name] for name in names)
    kinds = tuple(label_dtype(dtypes.iloc[column]) for column in columns)
    return partitions.map(_labels, columns, kinds), list(kinds)


def _labels(frame: Any, columns: Sequence[int], kinds: Sequence[Any]) -> tuple[Array, ...]:
    pairs = zip(columns, kinds, strict=True)
    return tuple(label_values(frame.iloc[:, column], kind) for column, kind in pairs)
