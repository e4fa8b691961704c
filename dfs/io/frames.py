"""Data frames of pandas and of Dask."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from numbers import Integral
from typing import Any
from warnings import catch_warnings

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from dfs.blocks.resources import aligned_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Node, call, compute
from dfs.errors import InputError
from dfs.io.arrays import blocks_of, is_dask_frame
from dfs.io.changes import Fingerprint, shuffles_on_disk, staged
from dfs.io.dataset import (
    Columns,
    Dataset,
    Labels,
    Naming,
    check_matrix,
    default_names,
    distinct_names,
    label_dtype,
    label_values,
)
from dfs.io.files import require
from dfs.io.options import OF_TABLES, ReadOptions
from dfs.io.tables import ColumnRoles, assign_roles
from dfs.io.typed import Table
from dfs.kernels.block import working_dtype
from dfs.parameters import listed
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
    check_matrix((1, 1), _common_dtype(frame.dtypes.iloc[roles.features]))
    dataset = (_dask_dataset if is_dask_frame(frame) else _pandas_dataset)(frame, roles)
    names, naming = column_naming(frame.columns[roles.features])
    if naming == "named" or roles.expanded:
        return dataset
    return replace(dataset, _names=names, _named=False, _numbered=True)


def arrow_dataset(table: Any, reading: ReadOptions) -> Dataset:
    """pandas' own types would round long whole numbers beside a missing one."""
    dataset, table = (
        frame_dataset(table.to_pandas(), reading),
        require("pyarrow", "parquet").table(table),
    )
    assert dataset._table is not None
    if len(set(table.column_names)) < table.num_columns:
        return dataset
    exact = Table.of_frame(table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True))
    schema = partial(_schema_among, table.schema.empty_table())
    return replace(dataset, _table=replace(exact, sources=dataset._table.sources, schema=schema))


def _schema_among(table: Any, names: Sequence[str]) -> Any:
    return table.select(list(names)).schema


def column_naming(columns: Any) -> tuple[Array, Naming]:
    """Numbers such as wavelengths are names too, unless they merely count the columns."""
    if all(isinstance(name, Integral) and name == place for place, name in enumerate(columns)):
        return default_names(len(columns)), "numbered"
    return distinct_names(columns), "named"


def _pandas_dataset(frame: Any, roles: ColumnRoles) -> Dataset:
    values = _values(frame, roles.features)
    columns = {name: _array_of(frame.iloc[:, at]) for name, at in roles.labels.items()}
    whole, index = frame.copy(deep=False), str(frame.index.name or "index")
    whole.columns = roles.names
    if has_index := not isinstance(frame.index, pd.RangeIndex) and index not in roles.names:
        columns[index] = _array_of(frame.index.to_flat_index())
        with catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):
            whole[index] = columns[index]
        roles = replace(roles, labels={**roles.labels, index: -1})
    table = Table.of_frame(whole, index if has_index else None)
    return roles.dataset(blocks_of(values), values.dtype, Labels.of(columns).read, table)


def _holds_number_objects(frame: Any, column: int) -> bool:
    return not is_dask_frame(frame) and infer_dtype(frame.iloc[:, column]) in NUMBER_OBJECTS


def _array_of(series: Any) -> Any:
    plain = isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf"
    return series.to_numpy() if plain else series.array


def _common_dtype(dtypes: Any) -> np.dtype[Any]:
    """Floats, unless every column is of a NumPy type that has no missing values."""
    distinct = set(dtypes) or {np.dtype(bool)}
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biufc" for dtype in distinct):
        return np.result_type(*distinct)
    plain = (getattr(dtype, "numpy_dtype", np.float64) for dtype in distinct)
    return working_dtype(np.result_type(*plain))


def _values(frame: Any, columns: Sequence[int]) -> Array:
    chosen = frame.iloc[:, list(columns)]
    dtype = _common_dtype(chosen.dtypes)
    if all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in set(chosen.dtypes)):
        return chosen.to_numpy(dtype)
    return np.column_stack([label_values(column, dtype) for _, column in chosen.items()])


@dataclass(frozen=True)
class Partition:
    """What a partition of a Dask frame held at the opening, whatever the frame declares."""

    fingerprint: Fingerprint
    dtype: np.dtype[Any]
    label_dtypes: dict[int, np.dtype[Any]]


def _dask_dataset(frame: Any, roles: ColumnRoles) -> Dataset:
    """Only a pass can tell each partition's rows and types. Later passes are held to it."""
    partitions, found = _inspected(frame, roles)
    dtype = np.result_type(
        _common_dtype(frame.dtypes.iloc[roles.features]), *{one.dtype for one in found}
    )
    label_dtypes = {
        at: np.result_type(
            label_dtype(frame.dtypes.iloc[at]), *{one.label_dtypes[at] for one in found}
        )
        for at in roles.labels.values()
    }
    features, expected = (
        tuple(roles.features),
        partitions.with_parts([one.fingerprint for one in found]),
    )
    blocks = partitions.map(_same_values, features, expected, dtype)
    blocks = blocks.reblock(aligned_bounds(blocks.bounds, len(features) * dtype.itemsize))
    checked = partitions.map(_same_rows, features, expected)
    table = Table(tuple(roles.names), partial(_lazy_frames, checked, roles), index=frame.index.name)
    return roles.dataset(blocks, dtype, partial(_lazy_labels, checked, roles, label_dtypes), table)


def _lazy_frames(partitions: RowBlocks, roles: ColumnRoles, names: Sequence[str]) -> RowBlocks:
    places = {name: column for column, name in enumerate(roles.names)}
    return partitions.map(_columns_at, {name: places[name] for name in names})


def _columns_at(frame: Any, places: dict[str, int]) -> Any:
    return frame.iloc[:, list(places.values())].set_axis(list(places), axis=1)


def _inspected(frame: Any, roles: ColumnRoles) -> tuple[RowBlocks, list[Partition]]:
    """The partitions that have rows, and what each holds."""
    parts: list[Any] = [Node(part.key, graph=part.dask) for part in frame.to_delayed()]
    try:
        parts = staged(parts) if shuffles_on_disk(parts[0].graph) else parts
        parts = [call(_by_name, part, frame.columns) for part in parts]
        labels = tuple(roles.labels.values())
        found = compute([call(_inspect, part, tuple(roles.features), labels) for part in parts])
    except InputError:
        raise
    except ValueError as error:  # such as Dask's own, for a partition that differs from its meta
        raise InputError(
            f"Could not read the Dask frame as its meta declares it: {error}"
        ) from error
    parts, found = list(compress(parts, found)), list(filter(None, found))
    bounds = np.cumsum([0, *(one.fingerprint.shape[0] for one in found)])
    check_matrix((int(bounds[-1]), len(frame.columns)), np.float64)
    return RowBlocks(parts, bounds), found


def _by_name(partition: Any, columns: Any) -> Any:
    own = partition.columns
    if not len(partition) or own.equals(columns):
        return partition
    if own.has_duplicates or set(own) != set(columns):
        raise InputError(
            f"A partition of the Dask frame has the columns {listed(own)}, but its meta declares "
            f"{listed(columns)}. Give every partition the declared columns."
        )
    return partition[columns]


def _inspect(frame: Any, features: Sequence[int], labels: Sequence[int]) -> Partition | None:
    if not len(frame):
        return None
    dtypes = frame.dtypes
    for at, dtype in zip(features, dtypes.iloc[list(features)], strict=True):
        if dtype.kind not in "biuf" and infer_dtype(frame.iloc[:, at].dropna()) not in (
            *NUMBER_OBJECTS,
            "empty",
        ):
            raise InputError(
                f"The column {frame.columns[at]!r} is declared as numbers, but is of type {dtype} "
                "in a partition. Convert it, or set it aside with labels=."
            )
    values = _values(frame, features)
    label_dtypes = {at: label_dtype(dtypes.iloc[at]) for at in labels}
    return Partition(Fingerprint.of(values), values.dtype, label_dtypes)


def _same_values(frame: Any, features: Sequence[int], expected: Fingerprint, dtype: Any) -> Array:
    values = _values(frame, features)
    Fingerprint.of(values).check(expected)
    return values.astype(dtype, copy=False)


def _same_rows(frame: Any, features: Sequence[int], expected: Fingerprint) -> Any:
    Fingerprint.of(_values(frame, features)).check(expected)
    return frame


def _lazy_labels(
    partitions: RowBlocks, roles: ColumnRoles, dtypes: dict[int, Any], names: Sequence[str]
) -> Columns:
    wanted = tuple((roles.labels[name], dtypes[roles.labels[name]]) for name in names)
    return partitions.map(_labels, wanted), [dtype for _, dtype in wanted]


def _labels(frame: Any, wanted: Sequence[tuple[int, Any]]) -> tuple[Array, ...]:
    return tuple(label_values(frame.iloc[:, column], dtype) for column, dtype in wanted)
