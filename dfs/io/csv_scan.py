"""The one pass over a file of delimited text, which stages its values and counts its cells.

A *field* is what may become a feature or a label. It is a column or, with `sample_dim=1`, a row.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa

from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import in_order
from dfs.dataset.dataset import default_names
from dfs.dataset.table import CELL_BYTES, Table
from dfs.errors import InputError
from dfs.files import File
from dfs.io.csv_cells import MISSING, Kind, Row, is_number, open_lines, parse_cells, rows_of
from dfs.io.csv_layout import FEATURE_HEADING, Layout, find_layout
from dfs.io.options import ReadOptions
from dfs.io.staging import Staging, table_of_blocks
from dfs.io.tables import IDENTIFIER, reason_by_name
from dfs.parameters import listed
from dfs.types import Array

MOST_CELLS_A_BATCH = 2**18
"""Each is a Python string for a while, many times the size of its value."""
CHARACTERS_A_CELL = 32

# With less evidence than this, a sample may equal the sums by chance.
FEWEST_TERMS, FEWEST_COLUMNS = 3, 2
ROUNDING, DOUBLINGS = 1e-3, 3

NEED_TEXT = [Kind.PADDED, Kind.LONG, Kind.HUGE, Kind.FORMATTED, Kind.CODE, Kind.WORD]


@dataclass
class Scan:
    """What a file holds. Fields are numbered in its order."""

    file: File
    layout: Layout
    headings: list[str]
    is_named: bool
    counts: Array
    """For each field, how many cells are of each `Kind`."""
    unreadable: dict[int, tuple[int, str]]
    """For a field, the line and the text of its first cell that is no number."""
    numbers: RowBlocks
    """A row for each sample, and a column for each field."""
    texts: Table
    """The cells as typed, under the numbers of some fields."""
    sample_names: list[str] | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Batch:
    """Some rows of a file, cut down to the columns that hold values."""

    rows: list[Row]
    cells: pa.Array
    values: Array
    kinds: Array

    def unreadable(self, row: int, column: int) -> tuple[int, str]:
        return self.rows[row][0], self.cells[row * self.values.shape[1] + column].as_py().strip()


def scan_columns(file: File, reading: ReadOptions, staging: Staging, keep: Collection[int]) -> Scan:
    """Scan a file whose rows are samples. The fields in `keep` are kept as text in any case."""
    layout = find_layout(file, reading)
    width, headings = layout.width, layout.header or default_names(layout.width).tolist()
    with_text = {*keep, *(at for at, it in enumerate(headings) if reason_by_name(it) == IDENTIFIER)}
    unreadable: dict[int, tuple[int, str]] = {}
    counts, totals = np.zeros((width, len(Kind)), np.int64), Totals(width)
    numbers, texts, bounds = [], [], [0]
    for batch in _batches(file, layout, reading, range(width)):
        counts += (own := _counted(batch.kinds.T))
        with_words = np.flatnonzero(own[:, Kind.FORMATTED :].any(axis=1)).tolist()
        for column in with_words - unreadable.keys():
            row = int(np.argmax(batch.kinds[:, column] >= Kind.FORMATTED))
            unreadable[column] = batch.unreadable(row, column)
        if len(bounds) == 1:  # a field that shows its need only later is read again
            is_empty = own[:, Kind.MISSING] == len(batch.rows)
            with_text |= set(np.flatnonzero(own[:, NEED_TEXT].any(axis=1) | is_empty).tolist())
        places = np.arange(len(batch.rows)) * width
        numbers.append(staging.keep(batch.values))
        if with_text:
            texts.append(
                staging.keep(pa.table({str(at): batch.cells.take(places + at) for at in with_text}))
            )
        totals.add(batch.values, [line for line, _ in batch.rows])
        bounds.append(bounds[-1] + len(batch.rows))
    totals.refuse("Line", file)
    schema = pa.schema({str(at): pa.string() for at in with_text})
    blocks = RowBlocks(numbers, np.array(bounds))
    found = counts, unreadable, blocks, table_of_blocks(blocks.with_parts(texts), schema)
    return Scan(file, layout, headings, layout.header is not None, *found)


def scan_rows(file: File, reading: ReadOptions, staging: Staging, keep: Collection[int]) -> Scan:
    """Scan a file whose columns are samples, as those of an expression table are."""
    layout = find_layout(file, reading)
    name_column, samples, notes = _sort_columns(layout, reading, file)
    names: list[str] = []
    counts, unreadable, texts, pieces, totals = [], {}, {}, [], Totals(len(samples))
    columns = Staging(staging.block_bytes)  # which is removed once the rows are put together
    for batch in _batches(file, layout, reading, samples):
        if not names:
            by_sample = Totals(len(batch.rows))
            by_sample.add(batch.values.T, [column + 1 for column in samples])
            by_sample.refuse("Column", file)
        counts.append(own := _counted(batch.kinds))
        needs_text = own[:, NEED_TEXT].sum(axis=1) > 0
        for row, (_, cells) in enumerate(batch.rows):
            at, name = len(names), "" if name_column is None else cells[name_column].strip()
            names.append(name or f"x{at}")
            if at in keep or needs_text[row] or reason_by_name(name) == IDENTIFIER:
                texts[str(at)] = pa.array([cells[column] for column in samples])
            if needs_text[row] and (is_bad := batch.kinds[row] >= Kind.FORMATTED).any():
                unreadable[at] = batch.unreadable(row, int(is_bad.argmax()))
        pieces.append(columns.keep(batch.values))
        totals.add(batch.values, [line for line, _ in batch.rows])
    totals.refuse("Line", file)
    if layout.header is not None and FEATURE_HEADING.fullmatch(names[0]):
        raise InputError(
            f"Line {layout.first_line} of {file} begins with {names[0]!r}, as a second header "
            "would. Skip the lines above it with skip_rows= (--skip-rows), or rename that row."
        )
    size = len(samples) * len(names) * CELL_BYTES
    numbers = staging.keep_by_rows((it.T for it in in_order(pieces)), len(samples), size)
    sample_names = layout.header and [layout.header[column] for column in samples]
    found = np.concatenate(counts), unreadable, numbers, Table.of_arrays(texts)
    return Scan(file, layout, names, name_column is not None, *found, sample_names, notes)


def _batches(
    file: File, layout: Layout, reading: ReadOptions, columns: Sequence[int]
) -> Iterator[Batch]:
    most = min(MOST_CELLS_A_BATCH, reading.block_bytes // CELL_BYTES) * CHARACTERS_A_CELL
    rows: list[Row] = []
    size = 0
    with open_lines(file, reading) as lines:
        for line, cells in rows_of(lines, layout.separator, (reading.skip_rows or 0) + 1, file):
            if line < layout.first_line:
                continue
            if len(cells) != layout.width:
                cells = _without_margin(line, cells, layout, file)
            rows.append((line, cells))
            size += max(layout.width * CHARACTERS_A_CELL, len("".join(cells)))
            if size >= most:
                yield _parsed(rows, layout, reading, columns)
                rows, size = [], 0
    if rows:
        yield _parsed(rows, layout, reading, columns)


def _without_margin(line: int, cells: list[str], layout: Layout, file: File) -> list[str]:
    if len(cells) < layout.width or any(map(str.strip, cells[layout.width :])):
        raise InputError(
            f"Line {line} of {file} has {len(cells)} cells where {layout.width} were expected, "
            f"with the separator {layout.separator!r}. Mend or delete the line, or see separator=, "
            "skip_rows= and comment= (--separator, --skip-rows, --comment)."
        )
    return cells[: layout.width]


def _parsed(rows: list[Row], layout: Layout, reading: ReadOptions, columns: Sequence[int]) -> Batch:
    """Parse all cells as one array, so that a wide table is as quick as a narrow one."""
    cells = pa.array(list(chain.from_iterable(cells for _, cells in rows)), pa.string())
    if len(columns) < layout.width:
        cells = cells.take(np.add.outer(np.arange(len(rows)) * layout.width, columns).ravel())
    found = parse_cells(cells, layout.decimal, reading.thousands, reading.missing_values)
    values, kinds = (it.reshape(len(rows), -1) for it in found)
    return Batch(rows, cells, values, kinds)


def _counted(kinds: Array) -> Array:
    """Return how many cells of each kind a field has. `kinds` has a row for each field."""
    # A line without any number, such as a repeated header, holds no codes.
    has_numbers = ((kinds > Kind.MISSING) & (kinds < Kind.FORMATTED)).any(axis=0)
    if not has_numbers.all():
        kinds = np.where((kinds == Kind.CODE) & ~has_numbers, Kind.WORD, kinds)
    return np.column_stack([np.count_nonzero(kinds == kind.value, axis=1) for kind in Kind])


def _sort_columns(
    layout: Layout, reading: ReadOptions, file: File
) -> tuple[int | None, list[int], list[str]]:
    """Return the column that names the features, those that are samples, and notes on others."""
    header, missing = layout.header, {*MISSING, *reading.missing_values}
    headings = header or [f"column {column + 1}" for column in range(layout.width)]
    head = (row[: layout.width] for row in layout.head if len(row) >= layout.width)
    describing: list[int] = []
    numbering: list[int] = []
    samples: list[int] = []
    for column, (heading, *cells) in enumerate(zip(headings, *head, strict=True)):
        filled = [cell for cell in cells if cell not in missing]
        is_first = not (describing or numbering or samples)
        if not any(cells) and not (header and heading):
            continue  # a spreadsheet's blank margin
        if FEATURE_HEADING.fullmatch(heading) or 2 * sum(map(is_number, filled)) < len(filled):
            describing.append(column)
        elif is_first and (not heading or reason_by_name(heading)):
            numbering.append(column)
        else:
            samples.append(column)
    if not samples:
        raise InputError(
            f"{file} has no columns of real numbers: {listed(headings)}. Skip any lines above the "
            "table with skip_rows= or comment= (--skip-rows, --comment)."
        )
    notes = []
    if others := [repr(headings[column]) for column in describing[1:]]:
        notes.append(
            f"These columns describe the features, and were not read: {listed(others)}. Every "
            f"column of numbers was read as a sample: {listed([headings[at] for at in samples])}. "
            "If some are none, delete them, or name the others with --where sample=A,B."
        )
    if header and not describing and not numbering:
        notes.append(
            f"The column {headings[samples[0]]!r} was read as a sample. If it holds the names of "
            "the features, give it the heading 'feature'."
        )
    return next(iter(describing + numbering), None), samples, notes


class Totals:
    """Notices a spreadsheet's row of totals, which as a sample would outweigh all the others."""

    def __init__(self, width: int) -> None:
        self.sums, self.nonzeros = np.zeros(width), np.zeros(width, np.int64)
        self.first: list[tuple[int, Array]] = []
        self.last: list[tuple[int, Array]] = []

    @np.errstate(all="ignore")
    def add(self, values: Array, lines: list[int]) -> None:
        self.sums += np.nansum(values, axis=0)
        self.nonzeros += (np.abs(values) > 0).sum(axis=0)
        filled = np.flatnonzero(np.isfinite(values).any(axis=1))
        first, last = (
            [(lines[row], values[row].copy()) for row in rows]
            for rows in (filled[:DOUBLINGS], filled[::-1][:DOUBLINGS])
        )
        self.first, self.last = (self.first + first)[:DOUBLINGS], (last + self.last)[:DOUBLINGS]

    @np.errstate(all="ignore")
    def refuse(self, what: str, file: File) -> None:
        """Raise an error if the first or the last row is the sum of the others."""
        for end in filter(None, (self.first, self.last)):
            (line, row), *inner = end
            telling = np.isfinite(row) & (self.nonzeros > FEWEST_TERMS)
            agreeing = telling & (np.abs(self.sums / row - 2) < ROUNDING)
            # In a series that doubles, every row is the sum of those before it.
            doubles = [
                np.abs(row / it / 2**step - 1) < ROUNDING for step, (_, it) in enumerate(inner, 1)
            ]
            agreeing &= ~np.all(doubles, axis=0)
            if agreeing.sum() >= max(FEWEST_COLUMNS, telling.sum() / 2):
                raise InputError(
                    f"{what} {line} of {file} holds the totals of the others. Delete it. If it is "
                    "data after all, move it in among them."
                )
