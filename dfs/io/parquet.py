"""Parquet files, and the folders of them that Dask, Spark and Arrow write."""

import os
import re
from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd

from dfs.blocks.resources import block_bytes, even_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe
from dfs.errors import InputError
from dfs.io.dataset import TEXT, Columns, Dataset, check_matrix, label_values
from dfs.io.files import File, cursor, explained, require
from dfs.io.options import OF_TABLES, ReadOptions
from dfs.io.tables import ROW_INDEX, UNTYPED, assign_roles, check_width, joined
from dfs.io.typed import CELL_BYTES, Table
from dfs.kernels.block import working_dtype
from dfs.types import Array

BATCHES_A_BLOCK = 4
LABELS_A_BATCH = 2**16
TABLE_LOGS = ("_delta_log", ".hoodie")
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
IN_FOLDERS, CATEGORY = "named by folders", "of type category"

WHOLE = re.compile(r"0|-?[1-9][0-9]{0,8}")

BUFFER_BYTES = 2**15


@dataclass(frozen=True)
class Part:
    """One file of the table. `constants` are the columns that its folders name, as in year=2020."""

    file: File
    types: dict[str, Any]
    bounds: Array
    constants: dict[str, str]
    unusable: dict[str, str]
    """The columns that cannot be features, each with the reason."""

    @property
    def columns(self) -> list[str]:
        return [*self.types, *self.constants]


def open_parquet(files: Sequence[File], reading: ReadOptions, place: File) -> Dataset:
    reading.allow("Parquet", *OF_TABLES)
    if len(files) > 1 or files[0] != place:
        _check_plain(files)
    folders = [os.path.dirname(file.system()[1].partition("*")[0]) for file in (place, *files)]
    root = os.path.commonpath(folders)
    parts = [_part(file, root) for file in files]
    parts = _one_spelling([part for part in parts if part.bounds[-1]] or parts[:1])
    names = _shared_columns(parts)
    roles = assign_roles(names, _unusable(parts, names), reading, place)
    columns = tuple(names[column] for column in roles.features)
    kinds = {
        _number_dtype(kind) for kind in {part.types[name] for part in parts for name in columns}
    }
    dtype = working_dtype(np.result_type(bool, *(kinds - {None})))
    check_matrix((sum(int(part.bounds[-1]) for part in parts), 1), dtype)
    row_bytes = max(len(columns), 1) * dtype.itemsize
    most_rows = max(1, block_bytes() // row_bytes)
    spans = [(part, *span) for part in parts for span in _spans(part.bounds, most_rows)]
    size = max(1, most_rows // BATCHES_A_BLOCK)
    pieces = [Recipe(_values, (part.file, columns, dtype, size, *span)) for part, *span in spans]
    blocks = joined(pieces, [stop - start for _, start, stop in spans], row_bytes)
    table = Table(tuple(names), partial(_frames, parts), schema=partial(_schema, parts))
    dataset = roles.dataset(blocks, dtype, partial(_label_columns, parts), table)
    row_bytes = dataset.shape[1] * dataset.X.dtype.itemsize
    most_rows = max(1, block_bytes() // row_bytes)
    tallest = max(int(np.diff(part.bounds).max(initial=0)) for part in parts)
    return replace(dataset, _sequential_bytes=tallest * row_bytes if tallest > most_rows else 0)


def _check_plain(files: Sequence[File]) -> None:
    """A table's log lies at its top, which may be above the folder that the user named."""
    if files[0].url.startswith(("http://", "https://")):  # a web server may answer anything
        return
    system, folders = files[0].system()[0], {file.parent for file in files}
    paths = {os.path.realpath(at.system()[1]) if at.is_local else at.system()[1] for at in folders}
    above = {top for path in map(PurePosixPath, paths) for top in (path, *path.parents)}
    for top in sorted(top for top in above if top.name and "=" not in top.name):
        with suppress(OSError):  # a user may be let into only a part of a bucket
            is_iceberg = system.isdir(f"{top}/metadata") and any(
                ".metadata.json" in name for name in system.ls(f"{top}/metadata", detail=False)
            )
            if is_iceberg or any(system.isdir(f"{top}/{log}") for log in TABLE_LOGS):
                raise InputError(
                    f"{top} is a Delta, Hudi or Iceberg table, whose files may hold rows that "
                    "were since changed or deleted. Export it as plain Parquet."
                )


def _part(file: File, root: str) -> Part:
    with explained(f"open {file}"), open_parquet_file(file) as reader:
        schema, bounds, described = reader.schema_arrow, group_bounds(reader), _described(reader)
    check_width(len(schema), file)
    types = dict(zip(schema.names, schema.types, strict=True))
    if len(types) < len(schema):
        raise InputError(f"{file} has columns of one name, which Parquet cannot tell apart.")
    below = file.system()[1].removeprefix(root)
    pairs = (folder.partition("=") for folder in below.split("/")[:-1] if "=" in folder)
    constants = {
        unquote(name): "" if value == HIVE_NULL else unquote(value)
        for name, _, value in pairs
        if unquote(name) not in types
    }
    # A file in which a column has no values may give it the type null.
    others = {
        kind for kind in set(types.values()) if _number_dtype(kind) is None and kind != "null"
    }
    unusable = {name: f"of type {kind}" for name, kind in types.items() if kind in others}
    unusable |= described | dict.fromkeys(constants, IN_FOLDERS)
    return Part(file, types, bounds, constants, unusable)


def _one_spelling(parts: list[Part]) -> list[Part]:
    """A batch of rows with a missing value is written under y=1.0, and others under y=1."""
    known = {pair for part in parts for pair in part.constants.items()}
    for part in parts:
        for name, value in part.constants.items():
            if (name, value.removesuffix(".0")) in known:
                part.constants[name] = value.removesuffix(".0")
    return parts


def _described(reader: Any) -> dict[str, str]:
    """The columns that Parquet may store as numbers, though their writer knew them as others."""
    arrow, schema = require("pyarrow", "parquet"), reader.schema_arrow
    pandas = schema.pandas_metadata or {}
    if written := (reader.metadata.metadata or {}).get(b"ARROW:schema"):
        schema = arrow.ipc.read_schema(arrow.py_buffer(b64decode(written)))
    reasons = {field.name: CATEGORY for field in schema if arrow.types.is_dictionary(field.type)}
    for column in pandas.get("columns", ()):
        name, kind = column.get("field_name") or column.get("name"), str(column.get("numpy_type"))
        if column.get("pandas_type") == "categorical":
            reasons[name] = CATEGORY
        elif kind.startswith("period"):
            reasons[name] = f"of type {kind}"
    index = (name for name in pandas.get("index_columns", ()) if isinstance(name, str))
    return reasons | dict.fromkeys(index, ROW_INDEX)


def _shared_columns(parts: Sequence[Part]) -> list[str]:
    """Parts are matched by name. pandas stores a part's index only if it is no plain range."""
    shared = set.intersection(*(set(part.columns) for part in parts))
    for part in parts:
        for name in part.columns:
            if name not in shared and part.unusable.get(name) != ROW_INDEX:
                lacking = next(other.file for other in parts if name not in other.columns)
                raise InputError(
                    f"The files must have the same columns, but {name!r} is in {part.file} and "
                    f"not in {lacking}. Name only the files that belong together."
                )
    return [name for name in parts[0].columns if name in shared]


def _number_dtype(kind: Any) -> np.dtype[Any] | None:
    types = require("pyarrow", "parquet").types
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return np.dtype(kind.to_pandas_dtype())
    return np.dtype(np.float64) if types.is_decimal(kind) else None


def _unusable(parts: Sequence[Part], names: Sequence[str]) -> dict[int, str]:
    reasons = {name: why for part in reversed(parts) for name, why in part.unusable.items()}
    for name in set(names) - reasons.keys():
        if all(part.types[name] == "null" for part in parts):
            reasons[name] = UNTYPED
    return {column: reasons[name] for column, name in enumerate(names) if name in reasons}


def _spans(groups: Array, most_rows: int) -> list[tuple[int, int]]:
    """Runs of whole row groups, or parts of a large one."""
    bounds = [0]
    for start, stop in pairwise(np.unique(groups).tolist()):
        if stop - bounds[-1] > most_rows:
            bounds.extend((start + even_bounds(stop - start, most_rows)[:-1]).tolist())
    return list(pairwise(sorted({*bounds, int(groups[-1])})))


def _values(
    file: File, columns: tuple[str, ...], dtype: np.dtype[Any], size: int, start: int, stop: int
) -> Array:
    arrow = require("pyarrow", "parquet")
    schema = arrow.schema([(name, arrow.from_numpy_dtype(dtype)) for name in columns])
    values, row = np.empty((stop - start, len(columns)), dtype), 0
    with explained(f"read rows {start} to {stop - 1} of {file}"):
        for batch in batches(file, columns, size, start, stop):
            floats = batch.select(list(columns)).cast(schema, safe=False)
            values[row : row + len(batch)] = floats.to_tensor(null_to_nan=True).to_numpy()
            row += len(batch)
    return values


def _label_columns(parts: Sequence[Part], names: Sequence[str]) -> Columns:
    kinds = {name: _label_dtype(parts, name) for name in names}
    spans = [(part, *span) for part in parts for span in _spans(part.bounds, LABELS_A_BATCH)]
    recipes = [Recipe(_labels, (part.file, part.constants, kinds, *span)) for part, *span in spans]
    bounds = np.cumsum([0, *(stop - start for _, start, stop in spans)])
    return RowBlocks(list(recipes), bounds), list(kinds.values())


def _label_dtype(parts: Sequence[Part], name: str) -> np.dtype[Any]:
    """Whole numbers stay whole unless one may be missing: a float would round a long one."""
    if any(name in part.constants for part in parts):
        return TEXT
    kinds = [_number_dtype(part.types[name]) for part in parts if part.types[name] != "null"]
    if not kinds or any(kind is None for kind in kinds):
        return TEXT
    common, is_typed = np.result_type(*kinds), len(kinds) == len(parts)
    if common.kind == "f" or (is_typed and not any(_may_lack(part.file, name) for part in parts)):
        return common
    return np.dtype(np.float64)


def _may_lack(file: File, name: str) -> bool:
    with open_parquet_file(file) as reader:
        column = [leaf.path for leaf in reader.schema].index(name)
        groups = map(reader.metadata.row_group, range(reader.num_row_groups))
        statistics = [group.column(column).statistics for group in groups]
        return any(found is None or found.null_count != 0 for found in statistics)


def _labels(
    file: File, constants: dict[str, str], kinds: dict[str, Any], start: int, stop: int
) -> tuple[Array, ...]:
    found = {name: np.full(stop - start, value, TEXT) for name, value in constants.items()}
    if stored := tuple(name for name in kinds if name not in constants):
        with explained(f"read rows {start} to {stop - 1} of {file}"):
            read = list(batches(file, stored, LABELS_A_BATCH, start, stop))
        for name in stored:
            columns = (batch[name].to_pandas() for batch in read)
            found[name] = np.concatenate([label_values(part, kinds[name]) for part in columns])
    return tuple(found[name] for name in kinds)


def _schema(parts: Sequence[Part], names: Sequence[str]) -> Any:
    """That which holds these columns of every part."""
    arrow = require("pyarrow", "parquet")
    with open_parquet_file(parts[0].file) as reader:
        first = reader.schema_arrow
    fields = []
    for name in names:
        if values := {part.constants[name] for part in parts if name in part.constants}:
            is_whole = all(WHOLE.fullmatch(value) for value in values - {""})
            fields.append(arrow.field(name, arrow.int32() if is_whole else arrow.string()))
        else:
            own = [arrow.schema([(name, kind)]) for kind in {part.types[name] for part in parts}]
            merged = arrow.unify_schemas(own, promote_options="permissive")
            fields.append(first.field(name) if len(parts) == 1 else merged.field(0))
    return arrow.schema(fields, first.metadata)


def _frames(parts: Sequence[Part], names: Sequence[str]) -> RowBlocks:
    recipes, bounds = [], [0]
    for part in parts:
        stored = tuple(name for name in names if name not in part.constants)
        most_rows = max(1, block_bytes() // _row_bytes(part.file, stored))
        constants = {name: part.constants[name] for name in names if name not in stored}
        size = max(1, most_rows // BATCHES_A_BLOCK)
        for start, stop in _spans(part.bounds, most_rows):
            recipes.append(Recipe(_frame, (part.file, stored, constants, size, start, stop)))
            bounds.append(bounds[-1] + stop - start)
    return RowBlocks(list(recipes), np.array(bounds))


def _row_bytes(file: File, names: Sequence[str]) -> int:
    """Judged by the first row group. A list's values lie in a column whose path goes on."""
    wanted, size = set(names), 0
    with open_parquet_file(file) as reader:
        group = reader.metadata.row_group(int(np.diff(group_bounds(reader)).nonzero()[0][0]))
        for leaf in map(group.column, range(group.num_columns)):
            if not wanted.isdisjoint(accumulate(leaf.path_in_schema.split("."), "{}.{}".format)):
                size += max(leaf.total_uncompressed_size, CELL_BYTES * leaf.num_values)
        return max(CELL_BYTES, size // group.num_rows)


def _frame(
    file: File, stored: tuple[str, ...], constants: dict[str, str], size: int, start: int, stop: int
) -> pd.DataFrame:
    """Its columns are still Arrow's, so that no type is lost."""
    arrow = require("pyarrow", "parquet")
    columns = {
        name: arrow.repeat(arrow.scalar(value or None, arrow.string()), stop - start)
        for name, value in constants.items()
    }
    if stored:
        with explained(f"read rows {start} to {stop - 1} of {file}"):
            table = arrow.Table.from_batches(batches(file, stored, size, start, stop))
        columns |= {name: table[name] for name in stored}
    return pd.DataFrame({name: pd.arrays.ArrowExtensionArray(it) for name, it in columns.items()})


@contextmanager
def open_parquet_file(file: File) -> Iterator[Any]:
    parquet = require("pyarrow.parquet", "parquet")
    # Unbuffered, or with pre-buffering, Arrow would load a whole row group.
    with file.open() as stream:
        yield parquet.ParquetFile(stream, buffer_size=BUFFER_BYTES, pre_buffer=False)


def group_bounds(reader: Any) -> Any:
    groups = map(reader.metadata.row_group, range(reader.num_row_groups))
    return np.cumsum([0, *(group.num_rows for group in groups)])


def batches(
    file: File, columns: tuple[str, ...], size: int, start: int, stop: int
) -> Iterator[Any]:
    """The rows from `start` up to `stop`, as record batches of at most `size`."""
    with cursor((file, columns), partial(_opened, file, columns, size)) as position:
        yield from position.between(start, stop)


class _Position:
    """`batch` starts at `row`, and `rest` follows it to the end of the row group."""

    def __init__(self, reader: Any, columns: tuple[str, ...], size: int) -> None:
        self.bounds = group_bounds(reader)
        self.read = partial(reader.iter_batches, size, columns=list(columns), use_threads=False)
        self.group, self.row = -1, 0
        self.batch: Any = ()
        self.rest: Iterator[Any] = iter(())

    def between(self, start: int, stop: int) -> Iterator[Any]:
        while start < stop:
            group = int(np.searchsorted(self.bounds, start, side="right")) - 1
            if group != self.group or start < self.row:
                self.group, self.row, self.batch = group, int(self.bounds[group]), ()
                self.rest = self.read(row_groups=[group])
            while start >= self.row + len(self.batch):
                self.row, self.batch = self.row + len(self.batch), next(self.rest)
            wanted = self.batch.slice(start - self.row, stop - start)
            start += len(wanted)
            yield wanted


@contextmanager
def _opened(file: File, columns: tuple[str, ...], size: int) -> Iterator[_Position]:
    with open_parquet_file(file) as reader:
        yield _Position(reader, columns, size)
