"""Row blocks of a matrix that is not stored by rows, such as CSC or a table with genes as rows.

A task scans the whole matrix for its block. A process that reads all blocks in order scans it once,
and sorts the pieces by block in a temporary file, so that `convert` takes linear time.
"""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any

import dask
import numpy as np
from scipy import sparse

from dfs.blocks.resources import LARGEST_CHUNK_IN_BLOCKS, block_bytes, even_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe
from dfs.io.files import cursor, explained, is_read_in_order
from dfs.types import Array, Block

Pieces = Callable[[int, int], Iterable[Any]]
"""Scans for the rows from a start up to a stop. It gives them as dense runs of columns, from left
to right, or as COO arrays of the full width that add up to them."""


def scanned_blocks(pieces: Pieces, n_rows: int, size: int) -> RowBlocks:
    """Of a matrix of `size` bytes. Each may take a scan, so they are as large as blocks may be."""
    bounds = even_bounds(n_rows, n_rows * LARGEST_CHUNK_IN_BLOCKS * block_bytes() // max(size, 1))
    scan = _Scan(pieces, bounds)
    return RowBlocks([Recipe(_block, (scan, index)) for index in range(len(bounds) - 1)], bounds)


def rows_between(entries: sparse.coo_array, start: int, stop: int) -> sparse.coo_array:
    """Unlike a slice of CSR, it takes no time for rows without entries."""
    if (start, stop) == (0, entries.shape[0]):
        return entries
    return _shifted(entries, (start <= entries.row) & (entries.row < stop), start, stop)


def added_up(pieces: list[sparse.coo_array]) -> Block:
    arrays = zip(*((piece.data, piece.row, piece.col) for piece in pieces), strict=True)
    values, rows, columns = map(np.concatenate, arrays)
    return sparse.csr_array((values, (rows, columns)), shape=pieces[0].shape)


@dataclass(frozen=True, eq=False)
class _Scan:
    pieces: Pieces
    bounds: Array


def _block(scan: _Scan, index: int) -> Block:
    if is_read_in_order() and len(scan.bounds) > 2:
        with cursor(scan, partial(_sorted_on_disk, scan)) as (file, offsets):
            pieces = [_load(file, offset) for offset in offsets[index]]
    else:
        pieces = list(scan.pieces(*scan.bounds[index : index + 2].tolist()))
    return added_up(pieces) if sparse.issparse(pieces[0]) else np.hstack(pieces)


@contextmanager
def _sorted_on_disk(scan: _Scan) -> Iterator[tuple[IO[bytes], dict[int, list[int]]]]:
    """A file without a name, which no one else can write to; and where each block's pieces are."""
    folder = dask.config.get("temporary-directory", None) or gettempdir()
    action = f"keep a copy of the input in {folder} (TMPDIR names that folder)"
    offsets = defaultdict(list)
    with explained(action), TemporaryFile(dir=folder) as file:
        for piece in scan.pieces(0, int(scan.bounds[-1])):
            for index, share in enumerate(_cut(piece, scan.bounds)):
                if share.size or index not in offsets:
                    offsets[index].append(file.tell())
                    pickle.dump(share, file, pickle.HIGHEST_PROTOCOL)
        file.flush()
        yield file, offsets


def _load(file: IO[bytes], offset: int) -> Any:
    file.seek(offset)
    return pickle.load(file)


def _cut(piece: Any, bounds: Array) -> list[Any]:
    if not sparse.issparse(piece):
        return np.split(piece, bounds[1:-1])
    count = len(bounds) - 1
    # As `even_bounds` cuts. NumPy sorts short integers in linear time.
    blocks = ((piece.row + np.int64(1)) * count - 1) // bounds[-1]
    order = np.argsort(blocks.astype(np.min_scalar_type(count)), kind="stable")
    shares = np.split(order, np.cumsum(np.bincount(blocks, minlength=count))[:-1])
    return [_shifted(piece, share, *bounds[at : at + 2]) for at, share in enumerate(shares)]


def _shifted(entries: sparse.coo_array, chosen: Array, start: int, stop: int) -> sparse.coo_array:
    places = entries.row[chosen] - int(start), entries.col[chosen]
    return sparse.coo_array((entries.data[chosen], places), (int(stop - start), entries.shape[1]))
