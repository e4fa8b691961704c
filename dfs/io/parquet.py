"""Parquet files, and the folders of them that Dask, Spark and Arrow write.

The fragments of `pyarrow.dataset` are at least a row group, which may not fit in a task's memory.
"""

import os
import re
import threading
from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import accumulate, chain, pairwise
from pathlib import PurePosixPath
from urllib.parse import unquote
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dfs.blocks.resources import LARGEST_CHUNK_IN_BLOCKS, even_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe
from dfs.dataset.columns import VIEWS, as_arrow, as_numbers
from dfs.dataset.dataset import Dataset, check_matrix
from dfs.dataset.table import CELL_BYTES, Table
from dfs.errors import InputError, explained
from dfs.files import File
from dfs.io.options import OF_TABLES, ReadOptions
from dfs.io.staging import Staging
from dfs.io.tables import (
    CATEGORY,
    ROW_INDEX,
    assign_roles,
    check_width,
    reason_by_type,
    table_dataset,
)
from dfs.types import Array

BATCHES_A_BLOCK = 4
BUFFER_BYTES = 2**15
MOST_ROWS = 2**20
"""In a block of few columns, such as the labels. All workers then get some."""
USUAL_CUTS, MOST_CUTS = 8, 16
"""A task decodes a row group from its start, so a large one is cut into few and larger blocks.
One that would need still more is staged."""

TABLE_LOGS = ("_delta_log", ".hoodie")
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
WHOLE = re.compile(r"0|-?[1-9][0-9]{0,8}")
MOST_MICROSECONDS = 2**63 // 1000
"""From 1970, beyond which a time has no room in nanoseconds."""

_this_thread = threading.local()


@dataclass(frozen=True)
class ParquetFile:
    """What a task needs to read some rows of a file."""

    file: File
    int96_unit: str = "ns"

    @contextmanager
    def open(self) -> Iterator[pq.ParquetFile]:
        # Unbuffered, or with pre-buffering, Arrow would load a whole row group.
        with self.file.open() as stream:
            yield pq.ParquetFile(
                stream,
                buffer_size=BUFFER_BYTES,
                pre_buffer=False,
                coerce_int96_timestamp_unit=self.int96_unit,
                page_checksum_verification=True,
            )

    def batches(self, names: Sequence[str], size: int, groups: range) -> Iterator[pa.Table]:
        with self.open() as reader:
            for batch in reader.iter_batches(size, list(groups), list(names), use_threads=False):
                yield pa.table([as_arrow(batch[name]) for name in names], list(names))


@dataclass(frozen=True, eq=False)
class Columns:
    """Some columns of a file, which tasks read block by block.

    Arrow can start only at a row group. So a thread that stops inside one keeps its place there,
    and goes on if it is given the next block. The place goes when the task or the dataset does.
    """

    source: ParquetFile
    names: tuple[str, ...]
    batch_rows: int
    group_bounds: Array

    def rows(self, start: int, stop: int) -> pa.Table:
        first, end = np.searchsorted(self.group_bounds, [start + 1, stop])
        paused = vars(_this_thread).setdefault("paused", WeakKeyDictionary())
        if any(other.source is not self.source for other in paused):  # one open file is enough
            paused.clear()
        row, batches = paused.pop(self, (None, None))
        if row != start or end > first:
            row = int(self.group_bounds[first - 1])
            batches = self.source.batches(self.names, self.batch_rows, range(first - 1, end))
        wanted = []
        with explained(f"read rows {start} to {stop - 1} of {self.source.file}"):
            while row < stop:
                batch = next(batches)
                if row + len(batch) > start:
                    wanted.append(batch[max(start - row, 0) : stop - row])
                row += len(batch)
        if stop < self.group_bounds[end]:
            paused[self] = stop, chain([batch[len(batch) - (row - stop) :]], batches)
        return pa.concat_tables(wanted)


def open_parquet(files: Sequence[File], reading: ReadOptions, place: File) -> Dataset:
    reading.allow("Parquet", *OF_TABLES)
    if len(files) > 1 or files[0] != place:
        _check_plain(files)
    folders = [os.path.dirname(file.system()[1].partition("*")[0]) for file in (place, *files)]
    root, staging = os.path.commonpath(folders), Staging(reading.block_bytes)
    parts = {file: part for file in files if (part := _open_part(file, staging))}
    check_matrix((len(parts), 1), float)
    tables, heights, reasons = zip(*parts.values(), strict=True)
    constants = _partition_values(list(parts), tables, root)
    tables = tuple(map(Table.with_constants, tables, constants, heights))
    unusable = {
        name: why for own in reasons[::-1] for name, why in own.items() if why != "of type null"
    }
    table = Table.stacked(tables, heights).select(_shared_columns(list(parts), tables, unusable))
    unusable = unusable_columns(table.schema) | unusable
    unusable |= {name: "named by folders" for own in constants for name in own}
    roles = assign_roles(table.names, unusable, reading, place)
    gaps = _complete_columns(list(parts), [it for it in roles.labels if it not in constants[0]])
    return table_dataset(replace(table, gaps={**table.gaps, **gaps}), roles, reading)


def unusable_columns(schema: pa.Schema) -> dict[str, str]:
    """Return why each column that is not plain numbers cannot be a feature."""
    pandas = schema.pandas_metadata or {}
    reasons = {kind: reason_by_type(kind) for kind in set(schema.types)}
    found = {it.name: why for it in schema if (why := reasons[it.type])}
    for column in pandas.get("columns", ()):  # Parquet stores these two as numbers
        name, kind = column.get("field_name") or column.get("name"), str(column.get("numpy_type"))
        if column.get("pandas_type") == "categorical":
            found[name] = CATEGORY
        elif kind.startswith("period"):
            found[name] = f"of type {kind}"
    index = (name for name in pandas.get("index_columns", ()) if isinstance(name, str))
    return found | dict.fromkeys(index, ROW_INDEX)


def _check_plain(files: Sequence[File]) -> None:
    """Refuse a table with a log, which may lie above the folder that the user named."""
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


def _open_part(file: File, staging: Staging) -> tuple[Table, int, dict[str, str]] | None:
    """Return a file's table, its height and its unusable columns; or None if it has no rows."""
    with explained(f"open {file}"):
        source = _with_fitting_times(ParquetFile(file, "us"))
        with source.open() as reader:
            schema, bounds = reader.schema_arrow, _group_bounds(reader)
            written = (reader.metadata.metadata or {}).get(b"ARROW:schema")
            if not bounds[-1]:
                return None
            sizes = _cell_bytes(reader.metadata.row_group(int(np.diff(bounds).argmax())))
    check_width(len(schema), file)
    if len(set(schema.names)) < len(schema):
        raise InputError(f"{file} has columns of one name, which Parquet cannot tell apart.")
    # Only the writer's own schema tells that a column of numbers was a category.
    unusable = unusable_columns(schema)
    if written:
        own = pa.ipc.read_schema(pa.py_buffer(b64decode(written)))
        unusable |= {it.name: CATEGORY for it in own if pa.types.is_dictionary(it.type)}
    fields = (it.with_type(VIEWS[it.type]) if it.type in VIEWS else it for it in schema)
    schema = pa.schema(fields, schema.metadata)
    n_rows, tallest = int(bounds[-1]), np.diff(bounds).max()

    def read(names: list[str]) -> RowBlocks:
        usual = int(np.clip(staging.block_bytes / sum(map(sizes.__getitem__, names)), 1, MOST_ROWS))
        most = int(np.clip(-(-tallest // USUAL_CUTS), usual, usual * LARGEST_CHUNK_IN_BLOCKS))
        columns = Columns(source, tuple(names), max(1, usual // BATCHES_A_BLOCK), bounds)
        cuts = _cuts(bounds, most)
        return RowBlocks([Recipe(columns.rows, span) for span in pairwise(cuts.tolist())], cuts)

    usual = max(1, int(staging.block_bytes / sum(sizes[name] for name in schema.names)))
    if tallest > usual * LARGEST_CHUNK_IN_BLOCKS * MOST_CUTS:
        batches = source.batches(schema.names, usual, range(len(bounds) - 1))
        with explained(f"read {file}"):
            return staging.keep_table(batches, schema), n_rows, unusable
    return Table(schema, read), n_rows, unusable


def _with_fitting_times(source: ParquetFile) -> ParquetFile:
    """Return the source with nanoseconds for INT96 times, unless a year such as 9999 needs less."""
    with source.open() as reader:
        names = [leaf.path for leaf in reader.schema if leaf.physical_type == "INT96"]
        for batch in reader.iter_batches(columns=names) if names else ():
            for column in batch.columns:
                is_time = pa.types.is_timestamp(column.type)
                if not is_time or (abs(as_numbers(column.cast("int64"))) > MOST_MICROSECONDS).any():
                    return source
    return replace(source, int96_unit="ns")


def _group_bounds(reader: pq.ParquetFile) -> Array:
    groups = map(reader.metadata.row_group, range(reader.num_row_groups))
    return np.cumsum([0, *(group.num_rows for group in groups)])


def _cell_bytes(group: pq.RowGroupMetaData) -> dict[str, float]:
    """Return each column's bytes in a row. The values of a list lie in a column below its own."""
    sizes: dict[str, float] = {}
    for leaf in map(group.column, range(group.num_columns)):
        decoded = leaf.num_values * (4 if leaf.physical_type == "FLOAT" else CELL_BYTES)
        size = max(leaf.total_uncompressed_size, decoded) / group.num_rows
        for name in accumulate(leaf.path_in_schema.split("."), "{}.{}".format):
            sizes[name] = sizes.get(name, 0) + size
    return sizes


def _cuts(groups: Array, most_rows: int) -> Array:
    """Return the bounds of runs of whole row groups, or of the parts of a large one."""
    bounds = [0]
    for start, stop in pairwise(np.unique(groups).tolist()):
        if stop - bounds[-1] > most_rows:
            bounds.extend((start + even_bounds(stop - start, most_rows)[:-1]).tolist())
    return np.unique([*bounds, groups[-1]])


def _partition_values(
    files: Sequence[File], tables: Sequence[Table], root: str
) -> list[dict[str, pa.Scalar]]:
    """Return the columns that each file's folders name, as in year=2020."""
    found = []
    for file, table in zip(files, tables, strict=True):
        folders = file.system()[1].removeprefix(root).split("/")[:-1]
        pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
        found.append({name: value for name, value in pairs if name not in table.names})
    known = {pair for own in found for pair in own.items() if pair[1] != HIVE_NULL}
    texts = {name for name, value in known if not WHOLE.fullmatch(value.removesuffix(".0"))}

    def typed(name: str, value: str) -> pa.Scalar:
        # A batch of rows with a missing value is written under y=1.0, and others under y=1.
        if name not in texts or (name, value.removesuffix(".0")) in known:
            value = value.removesuffix(".0")
        text = pa.scalar(None if value == HIVE_NULL else value, pa.string())
        return text if name in texts else text.cast(pa.int32())

    return [{name: typed(name, value) for name, value in own.items()} for own in found]


def _shared_columns(
    files: Sequence[File], tables: Sequence[Table], unusable: dict[str, str]
) -> list[str]:
    """Return the columns of all parts. pandas stores a part's index only if it is no range."""
    own = [set(table.names) for table in tables]
    shared = set.intersection(*own)
    for file, names in zip(files, own, strict=True):
        for name in sorted(names - shared):
            if unusable.get(name) != ROW_INDEX:
                lacking = files[[name in other for other in own].index(False)]
                raise InputError(
                    f"The files must have the same columns, but {name!r} is in {file} and not in "
                    f"{lacking}. Name only the files that belong together."
                )
    return [name for name in tables[0].names if name in shared]


def _complete_columns(files: Sequence[File], names: Sequence[str]) -> dict[str, bool]:
    """Return those of the columns of which the statistics show that no value is missing."""
    complete = set(names)
    for file in files if names else ():
        with ParquetFile(file).open() as reader:
            places = {leaf.path: at for at, leaf in enumerate(reader.schema)}
            complete &= places.keys()
            for group in map(reader.metadata.row_group, range(reader.num_row_groups)):
                found = {name: group.column(places[name]).statistics for name in complete}
                complete = {name for name, it in found.items() if it and it.null_count == 0}
    return dict.fromkeys(complete, False)
