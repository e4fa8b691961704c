"""Tables in memory or in Dask: the data frames of pandas, Dask, Arrow and Polars."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Node, call, compute
from dfs.dataset.columns import as_arrow, as_numbers, as_sliceable, common_type, is_number
from dfs.dataset.dataset import (
    Dataset,
    Expansion,
    Naming,
    check_matrix,
    default_names,
    distinct_names,
    expanded_names,
)
from dfs.dataset.table import Table, conformed
from dfs.errors import InputError
from dfs.io.arrays import blocks_of, is_dask_frame
from dfs.io.changes import Fingerprint, shuffles_on_disk
from dfs.io.options import OF_TABLES, ReadOptions
from dfs.io.parquet import unusable_columns
from dfs.io.staging import computed_once
from dfs.io.tables import ColumnRoles, assign_roles, feature_values, table_dataset
from dfs.kernels.block import working_dtype
from dfs.parameters import listed
from dfs.types import Array

NUMBER_OBJECTS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


def frame_roles(frame: Any, reading: ReadOptions) -> ColumnRoles:
    reading.allow("a data frame", *OF_TABLES)
    names = distinct_names(frame.columns).tolist()
    unusable = {
        names[column]: f"of type {dtype}"
        for column, dtype in enumerate(frame.dtypes)
        if dtype.kind not in "biufc"
        and (is_dask_frame(frame) or infer_dtype(frame.iloc[:, column]) not in NUMBER_OBJECTS)
    }
    return assign_roles(names, unusable, reading, "The data frame")


def frame_dataset(frame: Any, reading: ReadOptions) -> Dataset:
    roles = frame_roles(frame, reading)
    dtype = _common_dtype(frame.dtypes.iloc[roles.features])
    check_matrix((1, 1), dtype)
    names, naming = column_naming(frame.columns[roles.features])
    if roles.labels and not reading.known.needs_numbers:  # categories may join the features
        naming = "named"
    if naming == "numbered" and not roles.expanded:
        others = distinct_names([*names, *roles.labels])[len(names) :].tolist()
        new = dict(zip([*roles.feature_names, *roles.labels], [*names, *others], strict=True))
        roles = replace(roles, names=[new[name] for name in roles.names], labels=others)

    def numbers() -> tuple[RowBlocks, Any]:
        return blocks_of(_values(frame, roles.features, dtype), reading.block_bytes), dtype

    if is_dask_frame(frame):
        dataset = table_dataset(_dask_table(frame, roles), roles, reading)
    else:
        check_matrix(frame.shape, dtype)
        table = _described(Table.of_arrays(_columns_of(frame, roles.names)), frame, roles.names)
        dataset = table_dataset(table, roles, reading, numbers)
    index = dataset.table.names[len(roles.names) :]
    naming = "named" if roles.expanded else naming
    return replace(dataset, naming=naming, label_names=(*dataset.label_names, *index))


def arrow_dataset(given: Any, reading: ReadOptions) -> Dataset:
    """Return the dataset of a table of Arrow's, or of one that Arrow can take, as from Polars."""
    reading.allow("a data frame", *OF_TABLES)
    whole = pa.table(given)
    check_matrix(whole.shape, float)
    names = distinct_names(whole.column_names).tolist()
    table = Table.of_arrays(dict(zip(names, map(as_arrow, whole.columns), strict=True)))
    table = replace(table, schema=table.schema.with_metadata(whole.schema.metadata or {}))
    roles = assign_roles(names, unusable_columns(table.schema), reading, "The table")
    return table_dataset(table, roles, reading)


def column_naming(columns: Any) -> tuple[Array, Naming]:
    """Return a frame's names. Numbers such as wavelengths are names, unless they are 0, 1, 2, …."""
    if all(isinstance(name, Integral) and name == place for place, name in enumerate(columns)):
        return default_names(len(columns)), "numbered"
    return distinct_names(columns), "named"


def expanded_frame(frame: pd.DataFrame, expanded: Mapping[str, Expansion]) -> pd.DataFrame:
    """Return the frame with the features of each expanded column in that column's place."""

    def features(name: str, column: pd.Series) -> pd.DataFrame:
        values = feature_values(pa.table({name: as_arrow(column)}), [expanded[name]], np.float64)
        return pd.DataFrame(values, frame.index, expanded_names(name, expanded[name]))

    parts = [features(str(name), it) if str(name) in expanded else it for name, it in frame.items()]
    return pd.concat(parts, axis=1)


def _index_name(frame: Any, names: Sequence[str]) -> str | None:
    """Return the label that the index becomes. Dask's partitions each count their own rows."""
    index = frame.index
    counts = index.name is None if is_dask_frame(frame) else isinstance(index, pd.RangeIndex)
    return None if counts else distinct_names([*names, index.name or "index"])[-1]


def _columns_of(frame: pd.DataFrame, names: Sequence[str], index: str | None = None) -> Any:
    columns = {name: as_sliceable(it) for name, (_, it) in zip(names, frame.items(), strict=True)}
    if index := index or _index_name(frame, names):
        flat = frame.index.to_flat_index()
        columns[index] = as_arrow(flat.map(str) if frame.index.nlevels > 1 else flat)
    return columns


def _described(table: Table, frame: pd.DataFrame, names: Sequence[str]) -> Table:
    """Return the table with the metadata by which pandas finds its index and its own types."""
    own = (it for it in zip(names, frame.dtypes, strict=True) if hasattr(it[1], "numpy_dtype"))
    empty = pd.DataFrame({name: pd.array([], dtype) for name, dtype in own if dtype.kind in "biuf"})
    index = table.names[len(names) :]
    described = pa.Schema.from_pandas(empty.rename_axis(index[0] if index else None), bool(index))
    return replace(table, schema=table.schema.with_metadata(described.metadata))


def _common_dtype(dtypes: Any) -> np.dtype[Any]:
    """Return floats, unless every column is of a NumPy type that has no missing values."""
    distinct = set(dtypes) or {np.dtype(bool)}
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biufc" for dtype in distinct):
        return np.result_type(*distinct)
    plain = (getattr(dtype, "numpy_dtype", np.float64) for dtype in distinct)
    return working_dtype(np.result_type(*plain))


def _values(frame: pd.DataFrame, columns: Sequence[int], dtype: np.dtype[Any]) -> Array:
    chosen = frame.iloc[:, list(columns)]
    if all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in set(chosen.dtypes)):
        return chosen.to_numpy(dtype)
    return np.column_stack([it.to_numpy(dtype, na_value=np.nan) for _, it in chosen.items()])


def _dask_table(frame: Any, roles: ColumnRoles) -> Table:
    """Read each partition's rows and types in one pass. Later passes must find the same."""
    nodes = [Node(part.key, graph=part.dask) for part in frame.to_delayed()]
    index = _index_name(frame, roles.names)
    try:
        parts = [call(_partition, node, frame.columns, tuple(roles.names), index) for node in nodes]
        parts = computed_once(parts) if shuffles_on_disk(nodes[0].graph) else parts
        found = compute([call(_inspect, part) for part in parts])
    except InputError:
        raise
    except ValueError as error:  # such as Dask's own, for a partition that differs from its meta
        raise InputError(f"Could not read the Dask frame as its meta declares: {error}") from error
    parts, found = list(compress(parts, found)), list(filter(None, found))
    check_matrix((len(found), len(frame.columns)), np.float64)
    schemas, fingerprints, gaps = zip(*found, strict=True)
    types = zip(*(schema.types for schema in schemas), strict=True)
    schema = pa.schema(zip(schemas[0].names, map(common_type, types), strict=True))
    for name in roles.feature_names:
        if not is_number(kind := schema.field(name).type) and kind != pa.null():
            raise InputError(
                f"The column {name!r} is declared as numbers, but has other values in a partition. "
                "Convert it, or set it aside with labels=."
            )
    blocks = RowBlocks(parts, np.cumsum([0, *(it.shape[0] for it in fingerprints)]))

    def read(names: list[str]) -> RowBlocks:
        wanted = pa.schema(map(schema.field, names))
        return blocks.map(_unchanged, blocks.with_parts(fingerprints), wanted)

    has_gaps = dict(zip(schema.names, np.any(gaps, axis=0).tolist(), strict=True))
    return _described(Table(schema, read, has_gaps), frame._meta, roles.names)


def _partition(part: Any, declared: Any, names: tuple[str, ...], index: str | None) -> pa.Table:
    if not len(part):
        return pa.table({})
    if not (own := part.columns).equals(declared):
        if own.has_duplicates or set(own) != set(declared):
            raise InputError(
                f"A partition of the Dask frame has the columns {listed(own)}, but its meta "
                f"declares {listed(declared)}. Give every partition the declared columns."
            )
        part = part[declared]
    columns = _columns_of(part if index else part.reset_index(drop=True), names, index)
    return pa.table({name: as_arrow(column) for name, column in columns.items()})


def _fingerprint(block: pa.Table) -> Fingerprint:
    numbers = [as_numbers(it) for it in block.columns if is_number(it.type)]
    is_single = pa.float32() in block.schema.types
    return Fingerprint.of(np.array(numbers, "f4" if is_single else "f8").reshape(-1, len(block)).T)


def _inspect(block: pa.Table) -> tuple[pa.Schema, Fingerprint, list[bool]] | None:
    gaps = [column.null_count > 0 for column in block.columns]
    return (block.schema, _fingerprint(block), gaps) if len(block) else None


def _unchanged(block: pa.Table, expected: Fingerprint, schema: pa.Schema) -> pa.Table:
    _fingerprint(block).check(expected)
    return conformed(block, schema)
