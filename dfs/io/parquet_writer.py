"""Writing a data set as one Parquet file, with each column in the type that it came in."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from dfs.blocks.resources import block_bytes
from dfs.io.dataset import Dataset, as_texts, distinct_names
from dfs.io.files import File, in_order, require
from dfs.io.parquet import open_parquet_file
from dfs.io.typed import Table, label_tables
from dfs.kernels.block import as_dense, take_columns

MARK = b"dfs"
ROWS_A_GROUP = 2**20


def is_own_parquet(file: File) -> bool:
    if not file.starts_with(b"PAR1"):
        return False
    with open_parquet_file(file) as reader:
        return MARK in (reader.schema_arrow.metadata or {})


def write_parquet(dataset: Dataset, path: str) -> None:
    """A table's columns keep their order. Otherwise the labels come first."""
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    streams = list(_streams(dataset))
    fields = [field for stream in streams for field in stream.schema]
    schema = arrow.schema(
        fields,
        {**(streams[0].schema.metadata or {}), MARK: b"1"},
    )
    with parquet.ParquetWriter(path, schema) as writer:
        for columns in _side_by_side([_row_groups(stream.tables) for stream in streams]):
            writer.write_table(arrow.Table.from_arrays(columns, schema=schema))


@dataclass(frozen=True)
class Stream:
    """Some of the columns, as Arrow's tables, which run through all rows."""

    schema: Any
    tables: Iterator[Any]


def _streams(dataset: Dataset) -> Iterator[Stream]:
    table, names = dataset._table, dataset.feature_names
    sources = table.sources if table and table.sources else (None,) * len(names)
    renamed = {source: name for source, name in zip(sources, names, strict=True) if source}
    labels = distinct_names([*names, *dataset.label_names])[len(names) :]  # a gene may share one
    renamed |= dict(zip(dataset.label_names, labels, strict=True))
    for labelled, columns in label_tables(dataset, also=renamed):
        yield _of_table(labelled, columns, renamed)
    if len(made := np.flatnonzero([source is None for source in sources])):
        yield _of_matrix(dataset, made)


def _of_table(table: Table, names: Sequence[str], renamed: dict[str, str]) -> Stream:
    arrow, has_index = require("pyarrow", "parquet"), table.index is not None
    frames = table.read([name for name in names if name != table.index])
    converted = frames.map(_as_arrow, renamed, has_index)
    tables = in_order(converted, converted.streamed)
    if table.schema is not None:
        schema = _only_its_columns(table.schema(names), renamed)
    elif table.is_plain:
        first = next(tables)
        schema, tables = first.schema, chain([first], tables)
    else:  # the type of a column of objects shows only in its values
        schemas = converted.map(attrgetter("schema")).collect()
        schema = arrow.unify_schemas(schemas, promote_options="permissive")
    return Stream(schema, (part.select(schema.names).cast(schema) for part in tables))


def _as_arrow(frame: pd.DataFrame, renamed: dict[str, str], has_index: bool) -> Any:
    arrow = require("pyarrow", "parquet")
    frame = frame.rename(columns=renamed)
    for name, column in frame.items():
        if isinstance(column.dtype, pd.SparseDtype):
            frame[name] = column.sparse.to_dense()
        elif isinstance(getattr(column.dtype, "categories", None), pd.IntervalIndex):
            frame[name] = column.cat.rename_categories(str)  # Parquet has no such dictionary
        elif column.dtype == object:
            try:
                arrow.array(column, from_pandas=True)
            except arrow.ArrowException:  # such as the dates of a model's calendar
                frame[name] = column.mask(column.notna(), as_texts(column))
    return arrow.Table.from_pandas(frame, preserve_index=has_index, nthreads=1)


def _only_its_columns(schema: Any, renamed: dict[str, str]) -> Any:
    """pandas finds its index and its own types, such as Int64, in the metadata."""
    arrow, described = require("pyarrow", "parquet"), schema.pandas_metadata
    schema = arrow.schema(
        [field.with_name(renamed.get(field.name, field.name)) for field in schema]
    )
    if described is None:
        return schema
    names = schema.names
    described["columns"] = [it for it in described["columns"] if it.get("field_name") in names]
    described["index_columns"] = [it for it in described["index_columns"] if it in names]
    described["column_indexes"] = []
    return schema.with_metadata({"pandas": json.dumps(described)})


def _of_matrix(dataset: Dataset, columns: Any) -> Stream:
    arrow, dtype = require("pyarrow", "parquet"), dataset.X.dtype
    kind = arrow.from_numpy_dtype(dtype)
    schema = arrow.schema([(name, kind) for name in dataset.feature_names[columns]])
    blocks = in_order(dataset._blocks.map(take_columns, columns), bool(dataset._sequential_bytes))
    step = max(1, block_bytes() // (len(columns) * dtype.itemsize))
    # A sparse block may be too tall to be made dense at once.
    runs = (block[at : at + step] for block in blocks for at in range(0, block.shape[0], step))
    return Stream(schema, (arrow.table(list(as_dense(run).T), schema=schema) for run in runs))


def _row_groups(tables: Iterable[Any]) -> Iterator[Any]:
    """Small tables joined, up to the size of a block."""
    arrow, held, size, height = require("pyarrow", "parquet"), [], 0, 0
    for table in tables:
        held.append(table)
        size, height = size + table.nbytes, height + len(table)
        if size >= block_bytes() or height >= ROWS_A_GROUP:
            yield arrow.concat_tables(held)
            held, size, height = [], 0, 0
    if held:
        yield arrow.concat_tables(held)


def _side_by_side(streams: list[Iterator[Any]]) -> Iterator[list[Any]]:
    """The columns of all streams, for as many rows at a time as each has at hand."""
    held: list[Any] = [()] * len(streams)
    while all(held := [rest or next(it, ()) for rest, it in zip(held, streams, strict=True)]):
        height = min(map(len, held))
        yield [column for table in held for column in table.slice(0, height).columns]
        held = [table.slice(height) for table in held]
