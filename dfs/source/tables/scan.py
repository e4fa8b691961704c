"""One pass over delimited text: where its pieces start, and what each column holds."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from dfs.errors import InputError
from dfs.source.files import File, explained
from dfs.source.options import Reading
from dfs.source.tables.cells import ANY_NUMBER, MISSING, PLAIN_NUMBER
from dfs.source.tables.layout import Layout, find_layout
from dfs.source.tables.records import fitted, lines_of, open_text, records
from dfs.source.tables.totals import Totals
from dfs.types import Array

CELL_BYTES = 8
TRUTHS = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class Piece:
    """Some rows of a file. `position` is what `tell` gave just before them."""

    file: File
    layout: Layout
    position: int
    first_row: int
    height: int


@dataclass
class Census:
    """By column: how many cells look like numbers and how many do not, and the first misfit."""

    numbers: Array
    texts: Array
    whole: Array
    """Whether every cell is a whole number."""
    misfits: dict[int, tuple[str, str]] = field(default_factory=dict)
    """Where the first cell that cannot be read as a number stands, and what it says."""

    @classmethod
    def empty(cls, width: int) -> Census:
        return cls(np.zeros(width, np.int64), np.zeros(width, np.int64), np.ones(width, bool))

    def __add__(self, other: Census) -> Census:
        counts = self.numbers + other.numbers, self.texts + other.texts
        return Census(*counts, self.whole & other.whole, other.misfits | self.misfits)


@dataclass(frozen=True)
class Scan:
    header: list[str] | None
    notes: list[str]
    pieces: list[Piece]
    census: Census


def scan_file(file: File, reading: Reading, piece_bytes: int) -> Scan:
    with explained(f"read {file}"):
        layout, header, notes = find_layout(file, reading)
        pieces, census, totals = [], Census.empty(layout.width), Totals(layout.width)
        with open_text(file, layout.encoding) as text:
            lines = lines_of(text)
            for _ in islice(lines, layout.first_line - 1):
                pass
            rows, position = checked_rows(lines, layout, file), text.tell()
            while taken := _take(rows, piece_bytes, layout.width):
                pieces.append(Piece(file, layout, position, totals.n_rows, len(taken)))
                frame = parse((row for _, row in taken), layout)
                census += _count(frame, taken, layout, file)
                totals.add(frame, lines=[line for line, _ in taken])
                position = text.tell()
    totals.check(file)
    return Scan(header, notes, pieces, census)


def checked_rows(lines: Iterable[str], layout: Layout, file: File) -> Iterator[tuple[int, str]]:
    """The line and the text of each row. pandas would pad a short one, and cut a cell at NUL."""
    for line, record, width in records(lines, layout.separator, layout.first_line):
        if "\0" in record:
            raise InputError(
                f"Line {line} of {file} holds a NUL character. Remove it, or see encoding= "
                "(--encoding)."
            )
        row = record if width == layout.width else None
        if not (row := row or fitted(record, width - layout.width, layout.separator)):
            raise InputError(
                f"Line {line} of {file} has {width} cells where {layout.width} were expected, with "
                f"the separator {layout.separator!r}. Mend or delete the line; or see separator= "
                "and skip_rows= (--separator, --skip-rows)."
            )
        yield line, row


def missing_cells(layout: Layout) -> list[str]:
    return [*MISSING, *layout.missing_values]


def parse(rows: Iterable[str], layout: Layout, **options: Any) -> pd.DataFrame:
    return pd.read_csv(
        io.BytesIO(b"".join(row.encode() for row in rows)),
        sep=layout.separator,
        decimal=layout.decimal,
        thousands=layout.thousands,
        header=None,
        skipinitialspace=True,
        low_memory=False,
        keep_default_na=False,
        **{"na_values": missing_cells(layout), **options},
    )


def _take(rows: Iterator[tuple[int, str]], most_bytes: int, width: int) -> list[tuple[int, str]]:
    taken, size = [], 0
    for row in rows:
        taken.append(row)
        size += max(len(row[1]), width * CELL_BYTES, 128)  # a Python string has a size of its own
        if size >= most_bytes:
            break
    return taken


def as_floats(frame: pd.DataFrame, layout: Layout) -> Array:
    """pandas leaves a column as text for a padded "NA", or for TRUE among numbers."""
    for column in _unparsed(frame):
        plain = _plain(_cells(frame[column], layout), layout).str.lower()
        frame[column] = plain.replace(TRUTHS).map(float)
    return frame.to_numpy(np.float64)


def _unparsed(frame: pd.DataFrame) -> list[int]:
    return [column for column, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]


def _cells(column: pd.Series, layout: Layout) -> pd.Series:
    """Those that are not missing, as text."""
    cells = column.dropna().map(str).astype(object).str.strip()
    return cells[~cells.isin(missing_cells(layout))]


def _plain(cells: pd.Series, layout: Layout) -> pd.Series:
    """With a decimal point, and nothing between thousands."""
    marks = {".": "?", layout.thousands: "", layout.decimal: "."}
    return cells.str.translate({ord(mark): new for mark, new in marks.items() if mark})


def _count(frame: pd.DataFrame, rows: list[tuple[int, str]], layout: Layout, file: File) -> Census:
    kinds = np.array([dtype.kind for dtype in frame.dtypes])
    census = Census(frame.count().to_numpy(copy=True), np.zeros(len(kinds), np.int64), kinds == "i")
    for column in _unparsed(frame):
        cells = _cells(frame[column], layout)
        census.texts[column] = (~cells.str.fullmatch(ANY_NUMBER)).sum()
        census.numbers[column] = len(cells) - census.texts[column]
        misfits = cells[~_plain(cells, layout).str.fullmatch(PLAIN_NUMBER)]
        if len(misfits):
            census.misfits[column] = f"Line {rows[misfits.index[0]][0]} of {file}", misfits.iloc[0]
    return census
