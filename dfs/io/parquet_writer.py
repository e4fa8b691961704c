"""Writing a dataset as one Parquet file, with each column in the type that it came in."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dfs.blocks.resources import MIB, block_bytes
from dfs.blocks.tasks import in_order
from dfs.dataset.dataset import Dataset, distinct_names, typed_features
from dfs.files import File
from dfs.io.parquet import ParquetFile
from dfs.kernels.block import as_dense, take_columns

MARK = b"dfs"
ROWS_A_GROUP = 2**20


def is_own_parquet(file: File) -> bool:
    """Return whether dfs wrote the file. A copy by Arrow inherits the mark, but not the pages."""
    if not file.starts_with(b"PAR1"):
        return False
    with ParquetFile(file).open() as reader, file.open() as stream:
        mark = (reader.metadata.metadata or {}).get(MARK, b"").decode()
        size = mark.partition(":")[0]
        return size.isdecimal() and mark == _mark_of(stream, int(size))


def _mark_of(stream: IO[bytes], size: int) -> str:
    digest = hashlib.sha256()
    for done in range(0, size, MIB):
        digest.update(stream.read(min(MIB, size - done)))
    return f"{size}:{digest.hexdigest()}"


def write_parquet(dataset: Dataset, path: str) -> None:
    """Write the file. A table's columns keep their order, and otherwise the labels come first."""
    names, typed = dataset.feature_names, set(typed_features(dataset))
    labels = distinct_names([*names, *dataset.label_names])[len(names) :]  # a gene may share one
    wanted = typed.union(dataset.label_names)
    table = dataset.table.select([name for name in dataset.table.names if name in wanted])
    table = table.renamed(dict(zip(dataset.label_names, labels, strict=True)))
    streams = [in_order(table.read(table.names).parts)] if table.names else []
    others = np.flatnonzero([name not in typed for name in names])
    streams += [_matrix_as_tables(dataset, others)] if len(others) else []
    numbers = [(name, pa.from_numpy_dtype(dataset.dtype)) for name in names[others]]
    schema = pa.schema([*table.schema, *numbers], _metadata(table.schema))
    with (
        open(path, "wb", buffering=0) as file,
        pq.ParquetWriter(file, schema, write_page_checksum=True) as writer,
    ):
        for columns in _side_by_side(list(map(_row_groups, streams))):
            writer.write_table(pa.table(columns, schema=schema))
        with open(path, "rb") as written:
            writer.add_key_value_metadata({MARK: _mark_of(written, file.tell())})


def _metadata(schema: pa.Schema) -> dict[bytes, bytes | str]:
    """Return the input's metadata, in which pandas' description has only the written columns."""
    metadata = {key: value for key, value in (schema.metadata or {}).items() if key != MARK}
    if (described := schema.pandas_metadata) is not None:
        names = schema.names
        described["columns"] = [it for it in described["columns"] if it.get("field_name") in names]
        described["index_columns"] = [it for it in described["index_columns"] if it in names]
        metadata[b"pandas"] = json.dumps(described | {"column_indexes": []})
    return metadata


def _matrix_as_tables(dataset: Dataset, columns: np.ndarray) -> Iterator[pa.Table]:
    names = dataset.feature_names[columns].tolist()
    # A sparse block may be too tall to be made dense at once.
    step = max(1, block_bytes() // (len(columns) * dataset.dtype.itemsize))
    for block in in_order(dataset.blocks.map(take_columns, columns).parts):
        for start in range(0, block.shape[0], step):
            yield pa.table(list(as_dense(block[start : start + step]).T), names)


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yield small tables joined, up to the size of a block."""
    held, size, height, most = [], 0, 0, block_bytes()
    for table in tables:
        held.append(table)
        size, height = size + table.nbytes, height + len(table)
        if size >= most or height >= ROWS_A_GROUP:
            yield pa.concat_tables(held, promote_options="permissive")
            held, size, height = [], 0, 0
    if held:
        yield pa.concat_tables(held, promote_options="permissive")


def _side_by_side(streams: list[Iterator[pa.Table]]) -> Iterator[list[pa.ChunkedArray]]:
    """Yield the columns of all streams, for as many rows at a time as each has at hand."""
    held: list[pa.Table] = [()] * len(streams)
    while all(held := [rest or next(it, ()) for rest, it in zip(held, streams, strict=True)]):
        height = min(map(len, held))
        yield [column for table in held for column in table.slice(0, height).columns]
        held = [table.slice(height) for table in held]
