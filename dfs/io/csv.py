"""CSV and its kin. Opening takes one pass, after which any piece can be read by itself."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import islice
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from dfs.blocks.job import stage
from dfs.blocks.resources import block_bytes
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe, compute
from dfs.errors import InputError
from dfs.io.csv_layout import (
    ANY_NUMBER,
    FEATURE_HEADING,
    MISSING,
    PLAIN_NUMBER,
    Layout,
    NoRowsError,
    find_layout,
    fitted,
    lines_of,
    open_text,
    records,
)
from dfs.io.dataset import TEXT, Columns, Dataset, Labels, default_names
from dfs.io.files import File, cursor, explained
from dfs.io.options import OF_TABLES, OF_TEXT, ReadOptions
from dfs.io.tables import (
    EMPTY,
    IDENTIFIER,
    ColumnRoles,
    assign_roles,
    joined,
    reason_by_name,
)
from dfs.io.typed import Table
from dfs.types import Array

# Parsing holds the text several times over.
PIECES_A_BLOCK = 4
# Before pandas 3.1 the default parser may be off in the last digit. Since then it has only one.
PANDAS_RELEASE = tuple(map(int, pd.__version__.split(".")[:2]))
EXACTLY = {"float_precision": "round_trip"} if PANDAS_RELEASE < (3, 1) else {}

CELL_BYTES = 8
TRUTHS = {"true": "1", "false": "0"}

# With less evidence than this, a sample may equal the sums by chance.
FEWEST_TERMS, FEWEST_COLUMNS = 3, 2
ROUNDING = 1e-3


def open_delimited(files: Sequence[File], reading: ReadOptions, place: File) -> Dataset:
    reading.allow("delimited text", "sample_dim", *OF_TABLES, *OF_TEXT)
    scans = _scans(files, reading, place)
    headers = [scan.header or default_names(len(scan.counts.whole)).tolist() for scan in scans]
    scans = [
        _matched(scan, own, scans[0], headers[0]) for scan, own in zip(scans, headers, strict=True)
    ]
    counts = reduce(add, (scan.counts for scan in scans))
    roles = roles_from_counts(headers[0], counts, reading, place, "column")
    pieces = [piece for scan in scans for piece in scan.pieces]
    row_bytes = len(roles.features) * CELL_BYTES
    parts = [Recipe(_values, (piece, np.array(roles.features))) for piece in pieces]
    blocks = joined(parts, [piece.height for piece in pieces], row_bytes)
    read = partial(_label_columns, pieces, roles, counts)
    dataset = roles.dataset(
        blocks, np.float64, read, Table.of_labels(Labels(tuple(roles.names), read))
    )
    packed = [scan for scan in scans if len(scan.pieces) > 1 and scan.pieces[0].file.compression]
    tallest = max((sum(piece.height for piece in scan.pieces) for scan in packed), default=0)
    notes = (*dict.fromkeys(note for scan in scans for note in scan.notes), *dataset._notes)
    is_confirmed = roles.names[0] in reading.as_features
    if pieces[0].layout.is_numbered and 0 in roles.features and not is_confirmed:
        notes += (
            f"The column {roles.names[0]!r} counts the rows, and is ranked as a feature. If it is "
            "none, set it aside with labels= (--labels).",
        )
    if reading.sample_dim is None and FEATURE_HEADING.fullmatch(roles.names[0]):
        notes += (
            f"The first column is headed {roles.names[0]!r}, but each row was read as a sample. If "
            "the rows are the features, say sample_dim=1 (--sample-dim 1); if not, sample_dim=0.",
        )
    is_named = scans[0].header is not None
    return replace(
        dataset,
        _named=is_named,
        _sequential_bytes=tallest * dataset.shape[1] * CELL_BYTES,
        _notes=notes,
    )


def _matched(scan: Scan, own: list[str], first: Scan, names: list[str]) -> Scan:
    """A part of a table, with its columns numbered as those of the same name in the first."""
    if own == names:
        return scan
    file, first_file = scan.pieces[0].file, first.pieces[0].file
    if differing := set(own) ^ set(names):
        raise InputError(
            f"The files must have the same columns, but only one of {file} and {first_file} has "
            f"{min(differing)!r}. Name only the files that belong together."
        )
    if len(set(own)) < max(len(own), len(names)):
        raise InputError(
            f"{file} and {first_file} have their columns in different orders, and some share a "
            "name. Give each column a name of its own."
        )
    places = tuple(pd.Index(own).get_indexer(pd.Index(names)).tolist())
    pieces = [replace(piece, places=places) for piece in scan.pieces]
    return replace(scan, pieces=pieces, counts=scan.counts.taken(places))


def _scans(files: Sequence[File], reading: ReadOptions, place: File) -> list[Scan]:
    size = block_bytes() // PIECES_A_BLOCK
    with stage("scanning"):
        if len(files) == 1:
            return [scan_file(files[0], reading, size)]
        found = compute([Recipe(_scan_part, (file, reading, size)) for file in files])
    if not any(found):
        raise InputError(f"None of the {len(files):,} files at {place} has any rows.")
    return [scan for scan in found if scan]


def _scan_part(file: File, reading: ReadOptions, size: int) -> Scan | None:
    try:
        return scan_file(file, reading, size)
    except NoRowsError:
        return None


def roles_from_counts(
    header: list[str], counts: CellCounts, reading: ReadOptions, place: File, along: str
) -> ColumnRoles:
    """`along` says what a feature is in the file: a "column" or a "row"."""
    names = [name or f"Unnamed: {column}" for column, name in enumerate(header)]
    empty = np.flatnonzero(counts.numbers + counts.texts == 0).tolist()
    unusable = {
        column: "text"
        for column in counts.non_numbers
        if counts.texts[column] > counts.numbers[column]
    }
    roles = assign_roles(names, unusable | dict.fromkeys(empty, EMPTY), reading, place)
    for column in roles.features:
        if column in counts.non_numbers:
            where, cell = counts.non_numbers[column]
            raise InputError(
                f"{where} has {cell!r} in the {along} {roles.names[column]!r}, which otherwise "
                "looks like numbers. Mend the cell; or say how to read it with decimal=, "
                "thousands= or missing_values=; or skip lines with skip_rows= or comment=; "
                f"or set the {along} aside with labels= (--decimal, --thousands, --missing-values, "
                "--skip-rows, --comment, --labels)."
            )
    for column in empty:
        if not header[column]:  # a spreadsheet's blank margin
            roles.labels.pop(roles.names[column])
            roles.set_aside.pop(roles.names[column], None)
    return roles


def _read(piece: Piece, columns: list[int], **by_column: dict[int, Any]) -> Any:
    file, layout = piece.file, piece.layout
    own = {column: piece.places[column] if piece.places else column for column in columns}
    options = {name: {own[at]: it[at] for at in it} for name, it in by_column.items()}
    used = list(own.values())
    span = f"{piece.first_row} to {piece.first_row + piece.height - 1}"
    with explained(f"read rows {span} of {file}"):
        with cursor(file, partial(open_text, file, layout.encoding)) as text:
            if text.tell() != piece.position:
                text.seek(piece.position)
            found = islice(checked_rows(lines_of(text), layout, file), piece.height)
            frame = parse((row for _, row in found), layout, usecols=used, **EXACTLY, **options)
        if len(frame) != piece.height:
            raise ValueError("the file has changed since it was opened.")
    return frame[used].set_axis(columns, axis=1) if piece.places else frame


def _values(piece: Piece, columns: Array) -> Array:
    frame = _read(piece, columns.tolist())
    with explained(f"read {piece.file}, which has changed since it was opened"):
        return as_floats(frame, piece.layout)


def _label_columns(
    pieces: Sequence[Piece], roles: ColumnRoles, counts: CellCounts, names: Sequence[str]
) -> Columns:
    """Or features, which then have their own types too."""
    places = {name: column for column, name in enumerate(roles.names)}
    kinds = {places[name]: _label_dtype(name, places[name], roles, counts) for name in names}
    parts = [Recipe(_labels, (piece, kinds)) for piece in pieces]
    bounds = np.cumsum([0, *(piece.height for piece in pieces)])
    return RowBlocks(list(parts), bounds), list(kinds.values())


def _label_dtype(name: str, column: int, roles: ColumnRoles, counts: CellCounts) -> np.dtype[Any]:
    """An identifier is kept as typed, with its leading zeros."""
    if column in counts.non_numbers or (
        name in roles.labels and reason_by_name(name) == IDENTIFIER
    ):
        return TEXT
    return np.dtype(np.int64 if counts.whole[column] else np.float64)


def _labels(piece: Piece, kinds: Mapping[int, np.dtype[Any]]) -> tuple[Array, ...]:
    texts = {column: object for column, kind in kinds.items() if kind == TEXT}
    # Among texts "NA" and "None" may well be classes.
    missing = {column: missing_cells(piece.layout) for column in kinds if column not in texts}
    frame = _read(piece, list(kinds), dtype=texts, na_values=missing)
    return tuple(
        as_floats(frame[[column]].copy(), piece.layout)[:, 0]
        if kind.kind == "f"
        else frame[column].to_numpy(kind)
        for column, kind in kinds.items()
    )


@dataclass(frozen=True)
class Piece:
    """Some rows of a file. `position` is what `tell` gave just before them."""

    file: File
    layout: Layout
    position: int
    first_row: int
    height: int
    places: tuple[int, ...] = ()
    """Where the file has each column of the table, if its order is not the first file's."""


@dataclass
class CellCounts:
    """By column: how many cells look like numbers and how many do not, and the first non-number."""

    numbers: Array
    texts: Array
    whole: Array
    """Whether every cell is a whole number."""
    non_numbers: dict[int, tuple[str, str]] = field(default_factory=dict)
    """Where the first cell that cannot be read as a number stands, and what it says."""

    @classmethod
    def empty(cls, width: int) -> CellCounts:
        return cls(np.zeros(width, np.int64), np.zeros(width, np.int64), np.ones(width, bool))

    def taken(self, columns: Sequence[int]) -> CellCounts:
        found = self.non_numbers
        moved = {new: found[old] for new, old in enumerate(columns) if old in found}
        at = list(columns)
        return CellCounts(self.numbers[at], self.texts[at], self.whole[at], moved)

    def __add__(self, other: CellCounts) -> CellCounts:
        sums = self.numbers + other.numbers, self.texts + other.texts
        return CellCounts(*sums, self.whole & other.whole, other.non_numbers | self.non_numbers)


@dataclass(frozen=True)
class Scan:
    header: list[str] | None
    notes: list[str]
    pieces: list[Piece]
    counts: CellCounts


def scan_file(file: File, reading: ReadOptions, piece_bytes: int) -> Scan:
    with explained(f"read {file}"):
        layout, header, notes = find_layout(file, reading)
        pieces, counts, totals = [], CellCounts.empty(layout.width), Totals(layout.width)
        with open_text(file, layout.encoding) as text:
            lines = lines_of(text)
            for _ in islice(lines, layout.first_line - 1):
                pass
            rows, position = checked_rows(lines, layout, file), text.tell()
            while taken := _take(rows, piece_bytes, layout.width):
                pieces.append(Piece(file, layout, position, totals.n_rows, len(taken)))
                frame = parse((row for _, row in taken), layout)
                counts += _count(frame, taken, layout, file)
                totals.add(frame, lines=[line for line, _ in taken])
                position = text.tell()
    if line := totals.find():
        raise InputError(
            f"Line {line} of {file} holds the totals of the other rows. Delete the line; or, if it "
            "is a sample after all, move it in among them."
        )
    return Scan(header, notes, pieces, counts)


def checked_rows(lines: Iterable[str], layout: Layout, file: File) -> Iterator[tuple[int, str]]:
    """The line and the text of each row. pandas would pad a short one, and cut a cell at NUL."""
    for line, record, width in records(lines, layout.separator, layout.first_line, layout.comment):
        if "\0" in record:
            raise InputError(
                f"Line {line} of {file} holds a NUL character. Remove it, or see encoding= "
                "(--encoding)."
            )
        row = record if width == layout.width else None
        if not (row := row or fitted(record, width - layout.width, layout.separator)):
            raise InputError(
                f"Line {line} of {file} has {width} cells where {layout.width} were expected, with "
                f"the separator {layout.separator!r}. Mend or delete the line; or see separator=, "
                "skip_rows= and comment= (--separator, --skip-rows, --comment)."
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


def classify_cells(column: pd.Series, layout: Layout) -> tuple[pd.Series, pd.Series]:
    """Whether each filled cell is text; and all cells that cannot be read, such as "5%" too."""
    cells = _cells(column, layout)
    is_readable = _plain(cells, layout).str.fullmatch(PLAIN_NUMBER).astype(bool)
    return ~cells.str.fullmatch(ANY_NUMBER).astype(bool), cells[~is_readable]


def _count(
    frame: pd.DataFrame, rows: list[tuple[int, str]], layout: Layout, file: File
) -> CellCounts:
    kinds = np.array([dtype.kind for dtype in frame.dtypes])
    counts = CellCounts(
        frame.count().to_numpy(copy=True), np.zeros(len(kinds), np.int64), kinds == "i"
    )
    for column in _unparsed(frame):
        is_text, non_numbers = classify_cells(frame[column], layout)
        counts.texts[column], counts.numbers[column] = is_text.sum(), (~is_text).sum()
        if len(non_numbers):
            counts.non_numbers[column] = (
                f"Line {rows[non_numbers.index[0]][0]} of {file}",
                non_numbers.iloc[0],
            )
    return counts


class Totals:
    """Notices a spreadsheet's row of totals, which as a sample would outweigh all the others."""

    def __init__(self, width: int) -> None:
        self.sums, self.nonzeros = np.zeros(width), np.zeros(width, np.int64)
        self.ends: list[tuple[int, Array]] = []
        self.n_rows = 0

    @np.errstate(all="ignore")
    def add(self, rows: pd.DataFrame, lines: list[int]) -> None:
        values = rows.select_dtypes("number").reindex(columns=rows.columns).to_numpy(float)
        self.sums += np.nansum(values, axis=0)
        self.nonzeros += (np.abs(values) > 0).sum(axis=0)
        self.n_rows += len(rows)
        if len(filled := np.flatnonzero(np.isfinite(values).any(axis=1))):
            first, last = ((lines[row], values[row].copy()) for row in filled[[0, -1]])
            self.ends = [self.ends[0] if self.ends else first, last]

    @np.errstate(all="ignore")
    def find(self) -> int | None:
        """The line of the first or the last row, if it is the sum of the others."""
        for line, row in self.ends:
            telling = np.isfinite(row) & (self.nonzeros > FEWEST_TERMS)
            agreeing = telling & (np.abs(self.sums / row - 2) < ROUNDING)
            if agreeing.sum() >= max(FEWEST_COLUMNS, telling.sum() / 2):
                return line
        return None
