"""A lazy table whose columns keep their Arrow types from the reader to the writer."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from dfs.blocks.resources import block_bytes, even_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe
from dfs.dataset.columns import (
    TEXT,
    Column,
    arrow_type,
    as_arrow,
    as_labels,
    as_sliceable,
    as_type,
    common_type,
    exceeds_floats,
    is_number,
    is_whole,
    objects_as_text,
    value_type,
)
from dfs.errors import explained
from dfs.types import Array

CELL_BYTES = 8
TEXT_CELL_BYTES = 128
ROW_NAMES = "obs_names"

TakeRows = Callable[[RowBlocks], RowBlocks]


@dataclass(frozen=True)
class LazyColumn:
    """A stored column, of which `read` takes a slice of rows and returns an array of Arrow's."""

    read: Callable[[slice], Column]
    shape: tuple[int, ...]
    type: pa.DataType
    has_gaps: bool

    def __getitem__(self, rows: slice) -> Column:
        return self.read(rows)


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns that are read in blocks of rows. Each block is a `pyarrow.Table`."""

    schema: pa.Schema
    reader: Callable[[list[str]], RowBlocks]
    gaps: Mapping[str, bool] = field(default_factory=dict)
    """Whether a column can have missing values, for those of which the reader knows it."""
    index: tuple[str, str | None] | None = None
    """For AnnData: the column that holds the names of the rows, and the index's own name."""

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, Any], place: Any = "the input") -> Table:
        """Return a table of arrays or series that are in memory, or that tasks read by slicing."""
        columns, types, gaps = {name: as_sliceable(it) for name, it in arrays.items()}, {}, {}
        for name, array in columns.items():
            if isinstance(array, Column):
                types[name], gaps[name] = array.type, array.null_count > 0
            elif isinstance(array, LazyColumn):
                types[name], gaps[name] = array.type, array.has_gaps
            elif hasattr(array, "isna"):
                types[name] = as_arrow(array[:0]).type
                gaps[name] = array.dtype != "str" or bool(array.isna().any())
            else:
                types[name] = arrow_type(array.dtype)
                gaps |= {name: False} if array.dtype.kind in "biuSTU" else {}
        return cls(pa.schema(types), partial(_sliced, columns, types, place), gaps)

    @classmethod
    def of_blocks(cls, blocks: RowBlocks, schema: pa.Schema) -> Table:
        return cls(schema, lambda names: blocks.map(pa.Table.select, tuple(names)))

    @classmethod
    def of_matrix(cls, blocks: RowBlocks, schema: pa.Schema) -> Table:
        """Return a table of a matrix's columns, in the schema's types. NaN is a missing value."""
        columns = dict(zip(schema.names, enumerate(schema.types), strict=True))

        def read(names: list[str]) -> RowBlocks:
            return blocks.map(_typed_columns, {name: columns[name] for name in names})

        return cls(schema, read)

    @classmethod
    def stacked(cls, tables: Sequence[Table], heights: Sequence[int]) -> Table:
        """Return the rows of all the tables. A column that one lacks is missing in its rows."""
        types: dict[str, list[pa.DataType]] = {}
        for schema in dict.fromkeys(table.schema.remove_metadata() for table in tables):
            for name, kind in zip(schema.names, schema.types, strict=True):
                types.setdefault(name, []).append(kind)
        first = tables[0]
        schema = pa.schema(
            {name: common_type(kinds) for name, kinds in types.items()}, first.schema.metadata
        )
        gaps = {name: False for name in types if all(it.gaps.get(name) is False for it in tables)}
        return cls(schema, partial(_stacked, tables, heights, schema), gaps, first.index)

    @property
    def names(self) -> list[str]:
        return self.schema.names

    def type_of(self, name: str) -> pa.DataType:
        return self.schema.field(name).type

    def read(self, names: Sequence[str]) -> RowBlocks:
        """Return lazy blocks that hold these columns, in this order."""
        return self.reader(list(names))

    def compute(self) -> Any:
        """Return the whole table as a pandas frame."""
        blocks = self.read(self.names).collect() if self.names else [pa.table({})]
        return pa.concat_tables(blocks).to_pandas(integer_object_nulls=True)

    def select(self, names: Sequence[str]) -> Table:
        return replace(self, schema=pa.schema(map(self.schema.field, names), self.schema.metadata))

    def renamed(self, new_names: Mapping[str, str]) -> Table:
        own = {new_names.get(name, name): name for name in self.names}
        if list(own) == self.names:
            return self
        fields = map(pa.Field.with_name, self.schema, own)
        return Table(
            pa.schema(fields, self.schema.metadata),
            lambda names: self.read([own[name] for name in names]).map(
                pa.Table.rename_columns, names
            ),
            {new_names.get(name, name): known for name, known in self.gaps.items()},
            self.index and (new_names.get(self.index[0], self.index[0]), self.index[1]),
        )

    def with_columns(self, other: Table) -> Table:
        """Return this table with the columns of another that has the same rows."""
        own = set(self.names)

        def read(names: list[str]) -> RowBlocks:
            left, right = [it for it in names if it in own], [it for it in names if it not in own]
            if not (left and right):
                return (self if left else other).read(names)
            return self.read(left).map(_side_by_side, other.read(right), tuple(names))

        schema = pa.schema([*self.schema, *other.schema], self.schema.metadata)
        return Table(schema, read, {**self.gaps, **other.gaps}, self.index)

    def with_constants(self, values: Mapping[str, pa.Scalar], n_rows: int) -> Table:
        """Return this table with further columns, each of which has one value in all rows."""
        columns = {
            name: LazyColumn(partial(_repeated, it), (n_rows,), it.type, not it.is_valid)
            for name, it in values.items()
        }
        return self.with_columns(Table.of_arrays(columns))

    def take_rows(self, take: TakeRows, rows: Any = None) -> Table:
        return replace(self, reader=lambda names: take(self.read(names)))

    def survey(
        self, names: Sequence[str], find: Callable[[pa.ChunkedArray], Collection[Any]]
    ) -> dict[str, list[Any]]:
        """Return, for each column, the distinct things that `find` finds in its blocks."""
        found = self.read(names).map(_found, find).collect() if names else []
        return {
            name: list(dict.fromkeys(item for block in found for item in block[at]))
            for at, name in enumerate(names)
        }

    def with_gaps(self, names: Sequence[str]) -> set[str]:
        """Return the columns that can have missing values. Any that is in doubt is read now."""
        found = self.survey([name for name in names if name not in self.gaps], _has_gaps)
        return {name for name in names if self.gaps.get(name) or any(found.get(name, ()))}

    def label_dtype(self, name: str) -> np.dtype[Any]:
        """Return the NumPy type that holds a column exactly, with room for missing values."""
        kind = value_type(self.type_of(name))
        if not is_number(kind):
            return TEXT
        if pa.types.is_floating(kind) or not (pa.types.is_decimal(kind) or self.with_gaps([name])):
            return np.dtype(kind.to_pandas_dtype())
        may_be_long = is_whole(kind) and kind.bit_width > 32
        is_long = may_be_long and any(self.survey([name], _is_long)[name])
        return np.dtype(object if is_long else np.float64)

    def labels(self, name: str) -> tuple[RowBlocks, np.dtype[Any]]:
        """Return a column as blocks of NumPy arrays, and their type."""
        dtype = self.label_dtype(name)
        return self.read([name]).map(_as_labels, dtype), dtype


def conformed(block: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the columns of a block that a schema names, in its types."""
    if block.schema == schema:
        return block.replace_schema_metadata()
    with explained("give the parts of the input one type for each column"):
        return pa.table([as_type(block[it.name], it.type) for it in schema], schema=schema)


def _is_in_memory(array: Any) -> bool:
    return isinstance(array, np.ndarray | Column) or hasattr(array, "isna")


def _sliced(
    arrays: Mapping[str, Any], types: Mapping[str, pa.DataType], place: Any, names: list[str]
) -> RowBlocks:
    def part(array: Any, kind: pa.DataType, start: int, stop: int) -> Any:
        if not _is_in_memory(array):
            return Recipe(_read_column, (array, kind, place, start, stop))
        # Arrow would send a slice to the workers with all the values that it was cut from.
        return as_type(as_arrow(array[start:stop]), kind).take(np.arange(stop - start))

    first = arrays[names[0]]
    n_rows = len(first) if _is_in_memory(first) else first.shape[0]
    row_bytes = sum(_cell_bytes(arrays[name], types[name]) for name in names)
    bounds = even_bounds(n_rows, block_bytes() // row_bytes)
    spans = pairwise(bounds.tolist())
    columns = ([part(arrays[name], types[name], *span) for name in names] for span in spans)
    return RowBlocks([Recipe(pa.table, (parts, names)) for parts in columns], bounds)


def _cell_bytes(array: Any, kind: pa.DataType) -> int:
    if isinstance(array, Column):
        return max(CELL_BYTES, array.nbytes // len(array))
    return CELL_BYTES * int(np.prod(array.shape[1:])) if kind != pa.string() else TEXT_CELL_BYTES


def _read_column(array: Any, kind: pa.DataType, place: Any, start: int, stop: int) -> pa.Array:
    with explained(f"read the labels of rows {start} to {stop - 1} of {place}"):
        values = array[start:stop]
        is_objects = getattr(values, "dtype", None) == TEXT
        return as_type(objects_as_text(values) if is_objects else as_arrow(values), kind)


def _stacked(
    tables: Sequence[Table], heights: Sequence[int], schema: pa.Schema, names: list[str]
) -> RowBlocks:
    wanted, runs = pa.schema(map(schema.field, names)), []
    for table, height in zip(tables, heights, strict=True):
        absent = dict.fromkeys(set(names) - set(table.names), pa.scalar(None))
        runs.append(table.with_constants(absent, height).read(names).map(conformed, wanted))
    return RowBlocks.stacked(runs)


def _repeated(value: pa.Scalar, rows: slice) -> pa.Array:
    return pa.repeat(value, 1).take(np.zeros(rows.stop - rows.start, np.int32))


def _typed_columns(block: Array, columns: Mapping[str, tuple[int, pa.DataType]]) -> pa.Table:
    arrays = [pa.array(block[:, at], from_pandas=True).cast(kind) for at, kind in columns.values()]
    return pa.table(arrays, list(columns))


def _side_by_side(left: pa.Table, right: pa.Table, names: tuple[str, ...]) -> pa.Table:
    both = pa.table([*left.columns, *right.columns], [*left.column_names, *right.column_names])
    return both.select(list(names))


def _found(block: pa.Table, find: Callable[[pa.ChunkedArray], Collection[Any]]) -> list[Any]:
    return list(map(find, block.columns))


def _has_gaps(column: pa.ChunkedArray) -> list[bool]:
    return [column.null_count > 0]


def _is_long(column: pa.ChunkedArray) -> list[bool]:
    return [exceeds_floats(column)]


def _as_labels(block: pa.Table, dtype: np.dtype[Any]) -> Array:
    return as_labels(block.column(0), dtype)


NO_COLUMNS = Table.of_arrays({})
