"""Reading a run of rows from a Parquet file, whose row groups decode only from their start."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from dfs.source.cursors import cursor
from dfs.source.extras import require
from dfs.source.files import File

BUFFER_BYTES = 2**15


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
