"""Matrix Market. Opening notes which samples each piece of the file holds, and SciPy parses it."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import IO, Any

import numpy as np
from scipy import sparse
from scipy.io import mminfo, mmread

from dfs.blocks.job import stage
from dfs.blocks.resources import FEWEST_BLOCKS, block_bytes
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe
from dfs.errors import InputError
from dfs.io.arrays import ENTRY_BYTES, array_dataset
from dfs.io.dataset import Dataset, check_matrix, dataset_of
from dfs.io.files import File, cursor, explained
from dfs.io.options import ReadOptions, check_fits_in_memory, sample_axis
from dfs.io.transposing import added_up, rows_between, scanned_blocks
from dfs.types import Block

PIECES_A_BLOCK = 8
CELL_RANGER = b"%metadata_json"
BLANK_LINE = re.compile(rb"\n[ \t\r]*(?=\n)")
IN_NUMBERS = b"0123456789+-.eE \t\r\nnNaAiIfFtTyY"


@dataclass(frozen=True)
class Header:
    file: File
    shape: tuple[int, int]
    field: str
    symmetry: str
    axis: int
    """The one along which the samples lie."""


@dataclass(frozen=True)
class Piece:
    """Whole lines of the file, and the first and the last sample that they name."""

    offset: int
    size: int
    n_lines: int
    first: int
    last: int


def open_matrix_market(file: File, reading: ReadOptions) -> Dataset:
    reading.allow("a Matrix Market file", "sample_dim")
    with file.open() as stream:
        lines = list(_header_lines(stream))
        rows, columns, n_entries, layout, field, symmetry = mminfo(io.BytesIO(b"".join(lines)))
        check_matrix((rows, columns), complex if field == "complex" else float)
        # Cell Ranger signs its files, and gives each gene a row.
        usual_axis = int(any(line.startswith(CELL_RANGER) for line in lines))
        sample_dim = usual_axis if reading.sample_dim is None else reading.sample_dim
        axis = sample_axis((rows, columns), sample_dim)
        if layout == "array":
            check_fits_in_memory(8 * rows * columns, file, "Save it as .npy or Zarr.")
            return array_dataset(mmread(io.BytesIO(b"".join([*lines, stream.read(), b"\n"]))), axis)
        header = Header(file, (rows, columns), field, symmetry, axis)
        with stage("scanning"):
            pieces, nnz, dtype = _scan(stream, header, n_entries, first_line=len(lines) + 1)
    return _dataset(header, pieces, nnz, dtype)


def _header_lines(stream: IO[bytes]) -> Iterator[bytes]:
    """The banner and the comments, and then the line that gives the sizes."""
    for line in iter(stream.readline, b""):
        yield line
        if line.strip() and not line.lstrip().startswith(b"%"):
            return


def _scan(
    stream: IO[bytes], header: Header, n_entries: int, first_line: int
) -> tuple[list[Piece], int, np.dtype[Any]]:
    """The pieces, the number of stored values, and a type that holds them."""
    size = min(block_bytes(), n_entries * ENTRY_BYTES // FEWEST_BLOCKS) // PIECES_A_BLOCK + 1
    pieces, nnz, is_whole = [], 0, header.field in ("integer", "pattern")
    offset = stream.tell()
    while text := stream.read(size) + stream.readline():
        if n_lines := _count_entries(text):
            entries = _checked(text, n_lines, header, first_line)
            pieces.append(
                Piece(offset, len(text), n_lines, int(entries.row.min()), int(entries.row.max()))
            )
            nnz += entries.nnz
            is_whole &= bool((entries.data == entries.data.round()).all())
            is_whole &= bool(np.abs(entries.data).max() <= np.iinfo(np.int32).max)
        offset, first_line = offset + len(text), first_line + text.count(b"\n")
    if (found := sum(piece.n_lines for piece in pieces)) != n_entries:
        raise InputError(
            f"{header.file} is damaged: it declares {n_entries:,} entries, and holds {found:,}."
        )
    return pieces, nnz, np.dtype(np.int32 if is_whole else np.float64)


def _count_entries(text: bytes) -> int:
    return text.count(b"\n") + 1 - len(BLANK_LINE.findall(b"\n" + text + b"\n"))


def _checked(text: bytes, n_lines: int, header: Header, first_line: int) -> sparse.coo_array:
    # SciPy ends a number at the first character that it does not expect, and says nothing.
    if strange := text.translate(None, IN_NUMBERS)[:1]:
        line = first_line + text.count(b"\n", 0, text.index(strange))
        raise InputError(
            f"Line {line} of {header.file} has {strange.decode('latin-1')!r}, which is no part of "
            "a plain number. Mend the line."
        )
    try:
        return _parsed(text, n_lines, header)
    except ValueError as error:  # it counts lines from the two that `_parsed` puts first
        cause = re.sub(r"(?<=^Line )\d+", lambda at: str(int(at[0]) - 3 + first_line), str(error))
        raise InputError(f"{header.file} is damaged. {cause}") from error


def _parsed(text: bytes, n_lines: int, header: Header) -> sparse.coo_array:
    """A piece, with samples as rows. Read as integers, the "1e+05" that R writes would be 1."""
    field, (rows, columns) = "pattern" if header.field == "pattern" else "real", header.shape
    banner = f"%%MatrixMarket matrix coordinate {field} {header.symmetry}\n"
    whole = b"".join([f"{banner}{rows} {columns} {n_lines}\n".encode(), text, b"\n"])
    entries = mmread(io.BytesIO(whole), spmatrix=False)
    return entries.T if header.axis else entries


def _dataset(header: Header, pieces: list[Piece], nnz: int, dtype: np.dtype[Any]) -> Dataset:
    n_rows, size = header.shape[header.axis], nnz * ENTRY_BYTES
    is_sorted = all(above.last <= below.first for above, below in pairwise(pieces))
    if is_sorted:
        blocks = _sorted_blocks(header, pieces, dtype)
    else:
        blocks = scanned_blocks(partial(_entries, header, pieces, dtype), n_rows, size)
    width = header.shape[1 - header.axis]
    dataset = dataset_of(blocks, width, dtype, is_csr=True)
    is_sequential = size > block_bytes() and (header.file.compression or not is_sorted)
    return replace(dataset, _nnz=nnz, _sequential_bytes=size if is_sequential else 0)


def _sorted_blocks(header: Header, pieces: list[Piece], dtype: np.dtype[Any]) -> RowBlocks:
    starts = [piece.first for piece in pieces[PIECES_A_BLOCK::PIECES_A_BLOCK]]
    bounds = np.unique([0, *starts, header.shape[header.axis]])
    lows = np.searchsorted([piece.last for piece in pieces], bounds[:-1])
    highs = np.searchsorted([piece.first for piece in pieces], bounds[1:])
    parts = [
        Recipe(_read_rows, (header, tuple(pieces[low:high]), dtype, *span))
        for low, high, span in zip(lows, highs, pairwise(bounds.tolist()), strict=True)
    ]
    return RowBlocks(parts, bounds)


class _PieceReader:
    """It keeps the pieces that the next block shares, since gzip would go back to its start."""

    def __init__(self, stream: IO[bytes], header: Header) -> None:
        self.stream, self.header = stream, header
        self.recent: dict[Piece, sparse.coo_array] = {}

    def entries(self, piece: Piece) -> sparse.coo_array:
        if piece not in self.recent:
            if len(self.recent) == 2:
                del self.recent[next(iter(self.recent))]
            self.stream.seek(piece.offset)
            self.recent[piece] = _parsed(self.stream.read(piece.size), piece.n_lines, self.header)
        return self.recent[piece]


@contextmanager
def _open_pieces(header: Header) -> Iterator[_PieceReader]:
    with header.file.open() as stream:
        yield _PieceReader(stream, header)


def _read_rows(
    header: Header, pieces: Sequence[Piece], dtype: np.dtype[Any], start: int, stop: int
) -> Block:
    return added_up(list(_entries(header, pieces, dtype, start, stop)))


def _entries(
    header: Header, pieces: Sequence[Piece], dtype: np.dtype[Any], start: int, stop: int
) -> Iterator[sparse.coo_array]:
    yield sparse.coo_array((stop - start, header.shape[1 - header.axis]), dtype=dtype)
    with (
        explained(f"read rows {start} to {stop - 1} of {header.file}"),
        cursor(header, partial(_open_pieces, header)) as reader,
    ):
        for piece in pieces:
            if piece.first < stop and piece.last >= start:
                found = rows_between(reader.entries(piece), start, stop)
                yield sparse.coo_array((found.data.astype(dtype), found.coords), found.shape)
