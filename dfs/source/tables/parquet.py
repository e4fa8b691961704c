"""Parquet files, and the folders of them that Dask, Spark and Arrow write."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

import numpy as np

from dfs.blocks.resources import block_bytes, even_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe
from dfs.errors import InputError
from dfs.kernels.block import working_dtype
from dfs.source.checks import check_matrix
from dfs.source.dataset import Dataset
from dfs.source.extras import require
from dfs.source.files import File, explained
from dfs.source.labels import TEXT, Columns, label_values
from dfs.source.options import OF_TABLES, Reading
from dfs.source.tables.batches import batches, group_bounds, open_parquet_file
from dfs.source.tables.joining import check_same_columns, joined
from dfs.source.tables.roles import ROW_INDEX, assign_roles, check_width
from dfs.types import Array

BATCHES_A_BLOCK = 4
LABELS_A_BATCH = 2**16


@dataclass(frozen=True)
class Shard:
    """One file of the table. `constants` are the columns that its folders name, as in year=2020."""

    file: File
    schema: Any
    bounds: Array
    constants: dict[str, str]


def open_parquet(files: Sequence[File], reading: Reading, place: File) -> Dataset:
    reading.allow("Parquet", *OF_TABLES)
    folders = [os.path.dirname(file.system()[1].partition("*")[0]) for file in (place, *files)]
    root = os.path.commonpath(folders)
    shards = [_shard(file, root) for file in files]
    check_same_columns(files, [[*shard.schema.names, *shard.constants] for shard in shards])
    stored, first = shards[0].schema.names, shards[0]
    if len(set(stored)) < len(stored):
        raise InputError(f"{place} has columns of one name, which Parquet cannot tell apart.")
    roles = assign_roles([*stored, *first.constants], _unfit(shards), reading, place)
    columns = tuple(stored[column] for column in roles.features)
    kinds = {_number_dtype(shard.schema.field(name).type) for shard in shards for name in columns}
    dtype = working_dtype(np.result_type(*(kinds - {None})))
    check_matrix((sum(int(shard.bounds[-1]) for shard in shards), len(columns)), dtype)
    row_bytes = len(columns) * dtype.itemsize
    most_rows = max(1, block_bytes() // row_bytes)
    spans = [(shard, *span) for shard in shards for span in _spans(shard.bounds, most_rows)]
    size = max(1, most_rows // BATCHES_A_BLOCK)
    pieces = [Recipe(_values, (shard.file, columns, dtype, size, *span)) for shard, *span in spans]
    blocks = joined(pieces, [stop - start for _, start, stop in spans], row_bytes)
    dataset = roles.dataset(blocks, dtype, partial(_label_columns, shards))
    tallest = max(int(np.diff(shard.bounds).max(initial=0)) for shard in shards)
    return replace(dataset, _undivided=tallest * row_bytes if tallest > most_rows else 0)


def _shard(file: File, root: str) -> Shard:
    with explained(f"open {file}"), open_parquet_file(file) as reader:
        schema, bounds = reader.schema_arrow, group_bounds(reader)
    check_width(len(schema), file)
    below = file.system()[1].removeprefix(root)
    pairs = (folder.partition("=") for folder in below.split("/")[:-1] if "=" in folder)
    constants = {name: unquote(value) for name, _, value in pairs if name not in schema.names}
    return Shard(file, schema, bounds, constants)


def _number_dtype(kind: Any) -> np.dtype[Any] | None:
    types = require("pyarrow", "parquet").types
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return np.dtype(kind.to_pandas_dtype())
    return np.dtype(np.float64) if types.is_decimal(kind) else None


def _unfit(shards: Sequence[Shard]) -> dict[int, str]:
    first = shards[0].schema
    unfit = {len(first) + at: "named by folders" for at in range(len(shards[0].constants))}
    index = (first.pandas_metadata or {}).get("index_columns", [])
    for column, kinds in enumerate(zip(*(shard.schema.types for shard in shards), strict=True)):
        # A file in which a column has no values may give it the type null.
        others = [kind for kind in set(kinds) if _number_dtype(kind) is None and kind != "null"]
        if first.field(column).name in index:
            unfit[column] = ROW_INDEX
        elif others or all(kind == "null" for kind in kinds):
            unfit[column] = f"of type {(others or kinds)[0]}"
    return unfit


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


def _label_columns(shards: Sequence[Shard], names: Sequence[str]) -> Columns:
    kinds = {name: _label_dtype(shards, name) for name in names}
    spans = [(shard, *span) for shard in shards for span in _spans(shard.bounds, LABELS_A_BATCH)]
    parts = [Recipe(_labels, (shard.file, shard.constants, kinds, *span)) for shard, *span in spans]
    bounds = np.cumsum([0, *(stop - start for _, start, stop in spans)])
    return RowBlocks(list(parts), bounds), list(kinds.values())


def _label_dtype(shards: Sequence[Shard], name: str) -> np.dtype[Any]:
    """Whole numbers stay whole unless one may be missing: a float would round a long one."""
    if name in shards[0].constants:
        return TEXT
    kinds = [_number_dtype(shard.schema.field(name).type) for shard in shards]
    if any(kind is None for kind in kinds):
        return TEXT
    common = np.result_type(*kinds)
    if common.kind == "f" or not any(_may_lack(shard.file, name) for shard in shards):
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
