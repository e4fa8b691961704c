"""Matrix Market. SciPy's reader ends a number at any unexpected character, so Arrow's is used."""

import io
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
from pyarrow import csv
from scipy import sparse
from scipy.io import mminfo

from dfs.dataset.columns import LONGEST_IN_FLOAT
from dfs.dataset.dataset import Dataset, Storage, check_matrix, dataset_of
from dfs.errors import InputError
from dfs.files import File
from dfs.io.arrays import ENTRY_BYTES, array_dataset
from dfs.io.options import ReadOptions, check_fits_in_memory, sample_axis
from dfs.io.staging import Staging
from dfs.types import Array

PIECES_A_BLOCK = 4
CELL_RANGER = re.compile(b"%metadata_json")
MIRRORED = {"symmetric": 1, "hermitian": 1, "skew-symmetric": -1}
"""The factor by which an entry also stands on the other side of the diagonal."""


def open_matrix_market(file: File, reading: ReadOptions) -> Dataset:
    reading.allow("a Matrix Market file", "sample_dim")
    with file.open() as stream:
        matrix = Reader(file, stream, reading.block_bytes // PIECES_A_BLOCK + 1)
        # Cell Ranger signs its files, and gives each gene a row.
        shape, usual_axis = matrix.shape, int(any(map(CELL_RANGER.match, matrix.header)))
        axis = sample_axis(shape, usual_axis if reading.sample_dim is None else reading.sample_dim)
        if "row" not in matrix.columns:
            check_fits_in_memory(8 * shape[0] * shape[1], file, "Save it as .npy or Zarr.")
            return array_dataset(matrix.dense(), reading.block_bytes, axis)
        entries = (it.T if axis else it for it in matrix.entries())
        size = matrix.n_entries * ENTRY_BYTES * (1 + abs(matrix.mirror))
        blocks = Staging(reading.block_bytes).keep_by_rows(entries, shape[axis], size, matrix.dtype)
    facts = {"is_sparse": True, "nnz": matrix.nnz, "storage": Storage(is_staged=True)}
    return dataset_of(blocks, shape[1 - axis], matrix.dtype(), **facts)


def _header_lines(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the banner and the comments, and then the line that gives the sizes."""
    for line in iter(stream.readline, b""):
        yield line
        if line.strip() and not line.lstrip().startswith(b"%"):
            return


class Reader:
    """A file's header, and what its entries have shown. It reads `size` bytes at a time."""

    def __init__(self, file: File, stream: IO[bytes], size: int) -> None:
        self.file, self.stream, self.size = file, stream, size
        self.header = list(_header_lines(stream))
        *shape, self.n_entries, layout, field, symmetry = mminfo(io.BytesIO(b"".join(self.header)))
        self.shape, self.mirror = tuple(shape), MIRRORED.get(symmetry, 0)
        check_matrix(self.shape, complex if field == "complex" else float)
        self.columns = {"row": pa.int64(), "column": pa.int64()} if layout == "coordinate" else {}
        self.columns |= {} if field == "pattern" else {"value": pa.float64()}
        self.is_whole, self.largest, self.nnz = field != "real", 0.0, 0

    def dtype(self) -> Any:
        return np.int32 if self.is_whole and self.largest < 2**31 else np.float64

    def _pieces(self) -> Iterator[dict[str, Array]]:
        is_declared_whole, line = self.is_whole, len(self.header) + 1
        while text := self.stream.read(self.size) + self.stream.readline():
            if text.strip():
                piece = self._parsed(text) or self._refuse(text, line)
                values = piece.setdefault("value", np.ones(len(next(iter(piece.values())))))
                self.is_whole &= bool((values == values.round()).all())
                self.largest = max(self.largest, np.abs(values).max())
                if is_declared_whole and self.largest >= LONGEST_IN_FLOAT:
                    raise InputError(
                        f"{self.file} has integers that float64 would round. Save it as .npz."
                    )
                yield piece
            line += text.count(b"\n")

    def entries(self) -> Iterator[sparse.coo_array]:
        yield sparse.coo_array(self.shape)
        found = 0
        for piece in self._pieces():
            values, rows, columns = piece["value"], piece["row"] - 1, piece["column"] - 1
            yield sparse.coo_array((values, (rows, columns)), self.shape)
            if (off := (rows != columns) & bool(self.mirror)).any():
                mirrored = self.mirror * values[off], (columns[off], rows[off])
                yield sparse.coo_array(mirrored, self.shape)
            found, self.nnz = found + len(values), self.nnz + len(values) + int(off.sum())
        self._check_count(self.n_entries, found)

    def dense(self) -> Array:
        """Return a matrix that is listed by columns, and if it is mirrored only by half."""
        values = np.concatenate([np.zeros(0), *(piece["value"] for piece in self._pieces())])
        is_listed = np.ones(self.shape, bool)
        is_listed = np.tril(is_listed, min(self.mirror, 0)) if self.mirror else is_listed
        self._check_count(int(is_listed.sum()), len(values))
        matrix = np.zeros(self.shape, self.dtype())
        matrix.T[is_listed.T] = values
        return matrix + self.mirror * np.tril(matrix, -1).T if self.mirror else matrix

    def _check_count(self, declared: int, found: int) -> None:
        if found != declared:
            raise InputError(
                f"{self.file} is damaged: it declares {declared:,} entries, and holds {found:,}."
            )

    def _parsed(self, text: bytes, is_tidied: bool = False) -> dict[str, Array] | None:
        """Return the columns of some lines, or None unless each line is an entry of the matrix."""
        try:
            table = csv.read_csv(
                io.BytesIO(text),
                csv.ReadOptions(column_names=list(self.columns), use_threads=False),
                csv.ParseOptions(delimiter=" ", quote_char=False),
                csv.ConvertOptions(column_types=self.columns, null_values=[]),
            )
        except pa.ArrowInvalid:  # Arrow takes only one space between numbers
            tidied = b"\n".join(b" ".join(line.split()) for line in text.splitlines())
            return None if is_tidied else self._parsed(tidied + b"\n", True)
        piece = {name: table[name].to_numpy() for name in self.columns}
        for name, size in zip(("row", "column"), self.shape, strict=True):
            if name in piece and not 1 <= piece[name].min() <= piece[name].max() <= size:
                return None
        return piece

    def _refuse(self, text: bytes, first_line: int) -> Any:
        lines = text.split(b"\n")
        while len(lines) > 1:  # halving finds the line among many
            half = len(lines) // 2
            upper = b"\n".join(lines[:half])
            if not upper.strip() or self._parsed(upper + b"\n"):
                first_line, lines = first_line + half, lines[half:]
            else:
                lines = lines[:half]
        shown = " ".join(lines[0][:80].decode("latin-1").split())
        raise InputError(
            f"Line {first_line} of {self.file} is {shown!r}, which is no entry of a matrix of "
            f"shape {self.shape}. Mend it to hold the {', '.join(self.columns)} as plain numbers."
        )
