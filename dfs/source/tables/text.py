"""CSV and its kin. Opening takes one pass, after which any piece can be read by itself."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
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
from dfs.source.checks import default_names
from dfs.source.cursors import cursor
from dfs.source.dataset import Dataset
from dfs.source.files import File, explained
from dfs.source.labels import TEXT, Columns
from dfs.source.options import OF_TABLES, OF_TEXT, Reading
from dfs.source.tables.joining import check_same_columns, joined
from dfs.source.tables.layout import NoRowsError
from dfs.source.tables.records import lines_of, open_text
from dfs.source.tables.roles import IDENTIFIER, Roles, assign_roles, reason_by_name
from dfs.source.tables.scan import (
    CELL_BYTES,
    Census,
    Piece,
    Scan,
    as_floats,
    checked_rows,
    missing_cells,
    parse,
    scan_file,
)
from dfs.types import Array

# Parsing holds the text several times over.
PIECES_A_BLOCK = 4
# Before pandas 3.1 the default parser may be off in the last digit. Since then it has only one.
PANDAS_RELEASE = tuple(map(int, pd.__version__.split(".")[:2]))
EXACTLY = {"float_precision": "round_trip"} if PANDAS_RELEASE < (3, 1) else {}


def open_delimited(files: Sequence[File], reading: Reading, place: File) -> Dataset:
    reading.allow("delimited text", *OF_TABLES, *OF_TEXT)
    scans = _scans(files, reading, place)
    headers = [scan.header or default_names(len(scan.census.whole)).tolist() for scan in scans]
    check_same_columns([scan.pieces[0].file for scan in scans], headers)
    census = reduce(add, (scan.census for scan in scans))
    roles = _roles(headers[0], census, reading, place)
    pieces = [piece for scan in scans for piece in scan.pieces]
    row_bytes = len(roles.features) * CELL_BYTES
    parts = [Recipe(_values, (piece, np.array(roles.features))) for piece in pieces]
    blocks = joined(parts, [piece.height for piece in pieces], row_bytes)
    dataset = roles.dataset(blocks, np.float64, partial(_label_columns, pieces, roles, census))
    packed = [scan for scan in scans if len(scan.pieces) > 1 and scan.pieces[0].file.compression]
    tallest = max((sum(piece.height for piece in scan.pieces) for scan in packed), default=0)
    notes = tuple(dict.fromkeys(note for scan in scans for note in scan.notes))
    is_confirmed = roles.names[0] in reading.as_features
    if pieces[0].layout.is_numbered and roles.features[0] == 0 and not is_confirmed:
        notes += (
            f"The column {roles.names[0]!r} counts the rows, and is ranked as a feature. If it is "
            "none, set it aside with labels= (--labels).",
        )
    is_named = scans[0].header is not None
    return replace(dataset, _named=is_named, _undivided=tallest * row_bytes, _notes=notes)


def _scans(files: Sequence[File], reading: Reading, place: File) -> list[Scan]:
    size = block_bytes() // PIECES_A_BLOCK
    with stage("scanning"):
        if len(files) == 1:
            return [scan_file(files[0], reading, size)]
        found = compute([Recipe(_scan_part, (file, reading, size)) for file in files])
    if not any(found):
        raise InputError(f"None of the {len(files):,} files at {place} has any rows.")
    return [scan for scan in found if scan]


def _scan_part(file: File, reading: Reading, size: int) -> Scan | None:
    try:
        return scan_file(file, reading, size)
    except NoRowsError:
        return None


def _roles(header: list[str], census: Census, reading: Reading, place: File) -> Roles:
    names = [name or f"Unnamed: {column}" for column, name in enumerate(header)]
    empty = np.flatnonzero(census.numbers + census.texts == 0).tolist()
    unfit = {
        column: "text" for column in census.misfits if census.texts[column] > census.numbers[column]
    }
    roles = assign_roles(names, unfit | dict.fromkeys(empty, "empty"), reading, place)
    for column in roles.features:
        if column in census.misfits:
            where, cell = census.misfits[column]
            raise InputError(
                f"{where} has {cell!r} in the column {roles.names[column]!r}, which otherwise "
                "looks like numbers. Mend the cell; or say how to read it with decimal=, "
                "thousands= or missing_values=; or skip lines above the header with skip_rows=; "
                "or set the column aside with labels= (--decimal, --thousands, --missing-values, "
                "--skip-rows, --labels)."
            )
    for column in empty:
        if not header[column]:  # a spreadsheet's blank margin
            roles.labels.pop(roles.names[column])
            roles.set_aside.pop(roles.names[column], None)
    return roles


def _read(piece: Piece, **options: Any) -> Any:
    file, layout = piece.file, piece.layout
    span = f"{piece.first_row} to {piece.first_row + piece.height - 1}"
    with explained(f"read rows {span} of {file}"):
        with cursor(file, partial(open_text, file, layout.encoding)) as text:
            if text.tell() != piece.position:
                text.seek(piece.position)
            found = islice(checked_rows(lines_of(text), layout, file), piece.height)
            frame = parse((row for _, row in found), layout, **EXACTLY, **options)
        if len(frame) != piece.height:
            raise ValueError("the file has changed since it was opened.")
    return frame


def _values(piece: Piece, columns: Array) -> Array:
    frame = _read(piece, usecols=columns.tolist())
    with explained(f"read {piece.file}, which has changed since it was opened"):
        return as_floats(frame, piece.layout)


def _label_columns(
    pieces: Sequence[Piece], roles: Roles, census: Census, names: Sequence[str]
) -> Columns:
    kinds = {roles.labels[name]: _label_dtype(name, roles.labels[name], census) for name in names}
    parts = [Recipe(_labels, (piece, kinds)) for piece in pieces]
    bounds = np.cumsum([0, *(piece.height for piece in pieces)])
    return RowBlocks(list(parts), bounds), list(kinds.values())


def _label_dtype(name: str, column: int, census: Census) -> np.dtype[Any]:
    """An identifier is kept as typed, with its leading zeros."""
    if column in census.misfits or reason_by_name(name) == IDENTIFIER:
        return TEXT
    return np.dtype(np.int64 if census.whole[column] else np.float64)


def _labels(piece: Piece, kinds: Mapping[int, np.dtype[Any]]) -> tuple[Array, ...]:
    texts = {column: object for column, kind in kinds.items() if kind == TEXT}
    # Among texts "NA" and "None" may well be classes.
    missing = {column: missing_cells(piece.layout) for column in kinds if column not in texts}
    frame = _read(piece, usecols=list(kinds), dtype=texts, na_values=missing)
    return tuple(
        as_floats(frame[[column]].copy(), piece.layout)[:, 0]
        if kind.kind == "f"
        else frame[column].to_numpy(kind)
        for column, kind in kinds.items()
    )
