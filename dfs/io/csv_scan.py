"""The one pass over a file of delimited text, which stages its values and counts its cells.

A *field* is what may become a feature or a label. It is a column or, with `sample_dim=1`, a row.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import in_order
from dfs.dataset.dataset import default_names, distinct_names
from dfs.dataset.table import CELL_BYTES, Table
from dfs.errors import InputError
from dfs.files import File
from dfs.io.csv_cells import MISSING, Kind, Row, is_number, open_lines, parse_cells, rows_of
from dfs.io.csv_layout import FEATURE_HEADING, find_layout
from dfs.io.options import ReadOptions
from dfs.io.staging import Staging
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


class Scan:
    """What a file holds. Fields are numbered in its order, and those in `keep` are kept as text."""

    headings: list[str]
    counts: Array
    """For each field, how many cells are of each `Kind`."""
    numbers: RowBlocks
    """A row for each sample, and a column for each field."""
    texts: Table
    """The cells as typed, under the numbers of some fields."""

    def __init__(
        self, file: File, reading: ReadOptions, staging: Staging, keep: Collection[int] = ()
    ) -> None:
        self.file, self.reading, self.staging = file, reading, staging
        self.layout = find_layout(file, reading)
        self.notes, self.is_named = self.layout.notes, self.layout.header is not None
        self.sample_names: list[str] | None = None
        # For a field, the line and the text of its first cell that is no number.
        self.unreadable: dict[int, tuple[int, str]] = {}
        (self._scan_rows if reading.is_transposed else self._scan_columns)(keep)
        names = (it or f"Unnamed: {at}" for at, it in enumerate(self.headings))
        self.names: list[str] = distinct_names(names).tolist()

    def with_text(self, names: Collection[str]) -> "Scan":
        """Return the scan, made again if a field showed too late that it must be kept as typed."""
        wanted = {at for at, name in enumerate(self.names) if name in names}
        has_all = set(map(str, wanted)) <= set(self.texts.names)
        return self if has_all else Scan(self.file, self.reading, self.staging, wanted)

    def _scan_columns(self, keep: Collection[int]) -> None:
        width = self.layout.width
        self.headings = self.layout.header or default_names(width).tolist()
        self.counts = np.zeros((width, len(Kind)), np.int64)
        numbers, texts, bounds = [], [], [0]
        for rows, cells, values, kinds in self._batches(range(width)):
            self.counts += (counts := _counted(kinds.T))
            for at in _with_words(counts) - self.unreadable.keys():
                line, row = rows[np.argmax(kinds[:, at] >= Kind.FORMATTED)]
                self.unreadable[at] = line, row[at].strip()
            if bounds == [0]:  # a field that shows its need only later is read again
                is_empty = counts[:, Kind.MISSING] == len(rows)
                needs_text = _needs_text(self.headings, counts) | is_empty
                with_text = {*keep, *np.flatnonzero(needs_text).tolist()}
            numbers.append(self.staging.keep(values))
            if with_text:
                starts = np.arange(len(rows)) * width
                typed = pa.table({str(at): cells.take(starts + at) for at in with_text})
                texts.append(self.staging.keep(typed))
            bounds.append(bounds[-1] + len(rows))
        self.numbers = RowBlocks(numbers, np.array(bounds))
        schema = pa.schema({str(at): pa.string() for at in with_text})
        self.texts = Table.of_blocks(self.numbers.with_parts(texts), schema)

    def _scan_rows(self, keep: Collection[int]) -> None:
        """Scan a file whose columns are samples, as those of an expression table are."""
        header, (name_column, samples) = self.layout.header, self._sort_columns()
        self.headings, counted, texts, pieces = [], [], {}, []
        columns = Staging(self.staging.block_bytes)  # it is removed once the rows are put together
        for rows, _, values, kinds in self._batches(samples):
            if not (first := len(self.headings)):
                by_sample = Totals(len(rows))
                by_sample.add(values.T, [column + 1 for column in samples])
                by_sample.refuse("Column", self.file)
            names = ["" if name_column is None else row[name_column].strip() for _, row in rows]
            counted.append(counts := _counted(kinds))
            for at, needs_text in enumerate(_needs_text(names, counts)):
                self.headings.append(names[at] or f"x{first + at}")
                if needs_text or first + at in keep:
                    texts[str(first + at)] = pa.array([rows[at][1][column] for column in samples])
            for at in _with_words(counts):
                (line, row), column = rows[at], samples[np.argmax(kinds[at] >= Kind.FORMATTED)]
                self.unreadable[first + at] = line, row[column].strip()
            pieces.append(columns.keep(values))
        if header and FEATURE_HEADING.fullmatch(self.headings[0]):
            raise InputError(
                f"Line {self.layout.first_line} of {self.file} begins with {self.headings[0]!r}, "
                "as a second header would. Skip the lines above it with skip_rows= (--skip-rows), "
                "or rename that row."
            )
        size = len(samples) * len(self.headings) * CELL_BYTES
        transposed = (piece.T for piece in in_order(pieces))
        self.numbers = self.staging.keep_by_rows(transposed, len(samples), size)
        self.counts, self.texts = np.concatenate(counted), Table.of_arrays(texts)
        self.is_named = name_column is not None
        self.sample_names = header and [header[column] for column in samples]

    def _batches(
        self, columns: Sequence[int]
    ) -> Iterator[tuple[list[Row], pa.Array, Array, Array]]:
        """Yield runs of rows, each with these columns' cells, their numbers and their kinds."""
        reading, width, totals = self.reading, self.layout.width, Totals(len(columns))
        for rows in self._runs_of_rows():
            # All cells are parsed as one array, so that a wide table is as quick as a narrow one.
            cells = pa.array(list(chain.from_iterable(row for _, row in rows)), pa.string())
            if len(columns) < width:
                cells = cells.take(np.add.outer(np.arange(len(rows)) * width, columns).ravel())
            found = parse_cells(cells, self.layout.decimal, reading)
            values, kinds = (it.reshape(len(rows), -1) for it in found)
            totals.add(values, [line for line, _ in rows])
            yield rows, cells, values, kinds
        totals.refuse("Line", self.file)

    def _runs_of_rows(self) -> Iterator[list[Row]]:
        file, reading, layout = self.file, self.reading, self.layout
        most = min(MOST_CELLS_A_BATCH, reading.block_bytes // CELL_BYTES) * CHARACTERS_A_CELL
        rows, size, width = [], 0, layout.width
        with open_lines(file, reading) as lines:
            for line, cells in rows_of(lines, layout.separator, (reading.skip_rows or 0) + 1, file):
                if line < layout.first_line:
                    continue
                if len(cells) != width:
                    cells = self._without_margin(line, cells)
                rows.append((line, cells))
                size += max(width * CHARACTERS_A_CELL, len("".join(cells)))
                if size >= most:
                    yield rows
                    rows, size = [], 0
        if rows:
            yield rows

    def _without_margin(self, line: int, cells: list[str]) -> list[str]:
        if len(cells) < (width := self.layout.width) or any(map(str.strip, cells[width:])):
            raise InputError(
                f"Line {line} of {self.file} has {len(cells)} cells where {width} were expected, "
                f"with the separator {self.layout.separator!r}. Mend or delete the line, or see "
                "separator=, skip_rows= and comment= (--separator, --skip-rows, --comment)."
            )
        return cells[:width]

    def _sort_columns(self) -> tuple[int | None, list[int]]:
        """Return the column that names the features, and those that are samples. Note any other."""
        layout, missing = self.layout, {*MISSING, *self.reading.missing_values}
        headings = layout.header or [f"column {column + 1}" for column in range(layout.width)]
        head = (row[: layout.width] for row in layout.head if len(row) >= layout.width)
        describing: list[int] = []
        samples: list[int] = []
        numbering = None
        for column, (heading, *cells) in enumerate(zip(headings, *head, strict=True)):
            filled = [cell for cell in cells if cell not in missing]
            is_first = not describing and not samples and numbering is None
            if not any(cells) and not (layout.header and heading):
                continue  # a spreadsheet's blank margin
            if FEATURE_HEADING.fullmatch(heading) or 2 * sum(map(is_number, filled)) < len(filled):
                describing.append(column)
            elif is_first and (not heading or reason_by_name(heading)):
                numbering = column
            else:
                samples.append(column)
        if not samples:
            raise InputError(
                f"{self.file} has no columns of real numbers: {listed(headings)}. Skip any lines "
                "above the table with skip_rows= or comment= (--skip-rows, --comment)."
            )
        if others := [repr(headings[column]) for column in describing[1:]]:
            read = [headings[column] for column in samples]
            self.notes.append(
                f"These columns describe the features, and were not read: {listed(others)}. Every "
                f"column of numbers was read as a sample: {listed(read)}. "
                "If some are none, delete them, or name the others with --where sample=A,B."
            )
        if layout.header and not describing and numbering is None:
            self.notes.append(
                f"The column {headings[samples[0]]!r} was read as a sample. If it holds the names "
                "of the features, give it the heading 'feature'."
            )
        return describing[0] if describing else numbering, samples


def _counted(kinds: Array) -> Array:
    """Return how many cells of each kind a field has. `kinds` has a row for each field."""
    # A line without any number, such as a repeated header, holds no codes.
    has_numbers = ((kinds > Kind.MISSING) & (kinds < Kind.FORMATTED)).any(axis=0)
    if not has_numbers.all():
        kinds = np.where((kinds == Kind.CODE) & ~has_numbers, Kind.WORD, kinds)
    return np.column_stack([np.count_nonzero(kinds == kind.value, axis=1) for kind in Kind])


def _with_words(counts: Array) -> set[int]:
    return set(np.flatnonzero(counts[:, Kind.FORMATTED :].any(axis=1)).tolist())


def _needs_text(headings: list[str], counts: Array) -> Array:
    are_identifiers = [reason_by_name(heading) == IDENTIFIER for heading in headings]
    return np.logical_or(counts[:, NEED_TEXT].any(axis=1), are_identifiers)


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
        ends = np.union1d(filled[:DOUBLINGS], filled[-DOUBLINGS:])
        rows = [(lines[row], values[row].copy()) for row in ends]
        self.first, self.last = (self.first + rows)[:DOUBLINGS], (self.last + rows)[-DOUBLINGS:]

    @np.errstate(all="ignore")
    def refuse(self, what: str, file: File) -> None:
        """Raise an error if the first or the last row is the sum of the others."""
        for end in filter(None, (self.first, self.last[::-1])):
            (line, row), *inner = end
            telling = np.isfinite(row) & (self.nonzeros > FEWEST_TERMS)
            agreeing = telling & (np.abs(self.sums / row - 2) < ROUNDING)
            # In a series that doubles, every row is the sum of those before it.
            ratios = np.array([row / it / 2**step for step, (_, it) in enumerate(inner, 1)])
            agreeing &= ~np.all(np.abs(ratios - 1) < ROUNDING, axis=0)
            if agreeing.sum() >= max(FEWEST_COLUMNS, telling.sum() / 2):
                raise InputError(
                    f"{what} {line} of {file} holds the totals of the others. Delete it. If it is "
                    "data after all, move it in among them."
                )
