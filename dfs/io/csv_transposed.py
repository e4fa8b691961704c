"""Delimited text with a row for each feature, as expression tables have.

Its rows take the roles that another table's columns have, so a row of text is a label.
"""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, islice

import numpy as np
import pandas as pd

from dfs.blocks.job import stage
from dfs.blocks.resources import block_bytes
from dfs.errors import InputError
from dfs.io.csv import (
    CELL_BYTES,
    EXACTLY,
    CellCounts,
    Totals,
    as_floats,
    checked_rows,
    classify_cells,
    missing_cells,
    parse,
    roles_from_counts,
)
from dfs.io.csv_layout import (
    FEATURE_HEADING,
    MOST_HEAD_LINES,
    Layout,
    find_layout,
    is_number,
    lines_of,
    open_text,
)
from dfs.io.dataset import TEXT, Columns, Dataset, Labels, distinct_names
from dfs.io.files import File, explained
from dfs.io.joining import join_by_name, source_names
from dfs.io.options import OF_TABLES, OF_TEXT, ReadOptions
from dfs.io.tables import IDENTIFIER, reason_by_name
from dfs.io.transposing import scanned_blocks
from dfs.parameters import listed
from dfs.types import Array

SAMPLE, HEADER = "sample", -1
"""The label that the header gives, and its place among the rows."""

# A cell is a Python string for a while, many times the size of its value.
BATCHES_A_BLOCK = 32

Row = tuple[int, list[str]]
"""The number of a line, and its cells."""


@dataclass(frozen=True)
class Table:
    file: File
    layout: Layout
    batch_height: int

    def rows(self) -> Iterator[Row]:
        with open_text(self.file, self.layout.encoding) as text:
            lines = islice(lines_of(text), self.layout.first_line - 1, None)
            for line, record in checked_rows(lines, self.layout, self.file):
                cells = csv.reader([record], delimiter=self.layout.separator, skipinitialspace=True)
                yield line, next(cells)

    def batches(self, rows: Iterable[Row]) -> Iterator[list[Row]]:
        remaining = iter(rows)
        while batch := list(islice(remaining, self.batch_height)):
            yield batch


@dataclass(frozen=True)
class Scan:
    table: Table
    samples: list[int]
    sample_names: Array | None
    row_names: list[str]
    is_named: bool
    counts: CellCounts
    """By row."""
    notes: list[str]


def open_transposed(files: Sequence[File], reading: ReadOptions) -> Dataset:
    """Each file holds other samples."""
    reading.allow("delimited text", "sample_dim", "join", *OF_TABLES, *OF_TEXT)
    with stage("scanning"):
        scans = [_scan(file, reading) for file in files]
    pairs = zip(scans, _pooled_counts(scans), strict=True)
    datasets = [_dataset(scan, counts, reading) for scan, counts in pairs]
    return join_by_name(datasets, source_names(files), reading.join)


def _scan(file: File, reading: ReadOptions) -> Scan:
    with explained(f"read {file}"):
        layout, header, notes = find_layout(file, reading)
        batch_height = block_bytes() // (BATCHES_A_BLOCK * CELL_BYTES * layout.width) + 1
        table = Table(file, layout, batch_height)
        name_column, samples, column_notes = _sort_columns(table, header)
        names, counts = _count_cells(table, name_column, samples)
    if header is not None and FEATURE_HEADING.fullmatch(names[0]):
        raise InputError(
            f"Line {layout.first_line} of {file} begins with {names[0]!r}, as a second header "
            "would. Skip the lines above it with skip_rows= (--skip-rows), or rename that row."
        )
    sample_names = None if header is None else np.array(header, TEXT)[samples]
    is_named = name_column is not None
    return Scan(table, samples, sample_names, names, is_named, counts, notes + column_notes)


def _pooled_counts(scans: Sequence[Scan]) -> Iterator[CellCounts]:
    """For each file, what its rows hold in all files: one file alone may have only "NA" there."""
    names = [distinct_names(scan.row_names) for scan in scans]
    own = (np.column_stack([scan.counts.numbers, scan.counts.texts]) for scan in scans)
    sums = pd.concat(map(pd.DataFrame, own, names)).groupby(level=0, sort=False).sum()
    non_numbers = {
        rows[row]: found
        for scan, rows in zip(scans, names, strict=True)
        for row, found in scan.counts.non_numbers.items()
    }
    for scan, rows in zip(scans, names, strict=True):
        numbers, texts = sums.loc[rows].to_numpy().T
        found = {row: non_numbers[name] for row, name in enumerate(rows) if name in non_numbers}
        yield replace(scan.counts, numbers=numbers, texts=texts, non_numbers=found)


def _dataset(scan: Scan, counts: CellCounts, reading: ReadOptions) -> Dataset:
    table, samples = scan.table, scan.samples
    roles = roles_from_counts(scan.row_names, counts, reading, table.file, "row")
    is_feature = np.isin(np.arange(len(scan.row_names)), roles.features)
    size = len(samples) * len(roles.features) * CELL_BYTES
    blocks = scanned_blocks(partial(_values, table, is_feature, samples), len(samples), size)
    if scan.sample_names is not None:
        label = distinct_names([*roles.labels, SAMPLE])[-1]
        roles = replace(roles, labels={label: HEADER, **roles.labels})
    read_labels = partial(_read_labels, scan, roles.labels, set(counts.non_numbers))
    return replace(
        roles.dataset(blocks, np.float64, read_labels),
        _named=scan.is_named,
        _sequential_bytes=size if len(blocks.parts) > 1 else 0,
        _notes=tuple(scan.notes),
    )


def _sort_columns(
    table: Table, header: list[str] | None
) -> tuple[int | None, list[int], list[str]]:
    """The column that names the features, those that are samples, and notes on the others."""
    head = [cells for _, cells in islice(table.rows(), MOST_HEAD_LINES)]
    missing = set(missing_cells(table.layout))
    headings = header or [f"column {column + 1}" for column in range(table.layout.width)]
    describing: list[int] = []
    numbering: list[int] = []
    samples: list[int] = []
    for column, (heading, *cells) in enumerate(zip(headings, *head, strict=True)):
        filled = [cell for cell in map(str.strip, cells) if cell not in missing]
        is_first = not (describing or numbering or samples)
        if not any(map(str.strip, cells)) and not (header and heading):
            continue  # a spreadsheet's blank margin
        if FEATURE_HEADING.fullmatch(heading) or 2 * sum(map(is_number, filled)) < len(filled):
            describing.append(column)
        elif is_first and (not heading or reason_by_name(heading)):
            numbering.append(column)
        else:
            samples.append(column)
    if not samples:
        raise InputError(f"{table.file} has no columns of real numbers: {listed(headings)}.")
    notes = []
    if others := [repr(headings[column]) for column in describing[1:]]:
        notes.append(
            f"These columns describe the features, and were not read: {listed(others)}. Every "
            f"column of numbers was read as a sample: {listed([headings[at] for at in samples])}. "
            f"If some are none, delete them, or name the others with --where {SAMPLE}=A,B."
        )
    if header and not describing and not numbering:
        notes.append(
            f"The column {headings[samples[0]]!r} was read as a sample. If it holds the names of "
            "the features, give it the heading 'feature'."
        )
    return next(iter(describing + numbering), None), samples, notes


def _count_cells(
    table: Table, name_column: int | None, samples: list[int]
) -> tuple[list[str], CellCounts]:
    """The name of each row, and what its cells hold."""
    names: list[str] = []
    numbers, texts, non_numbers, totals = [], [], {}, Totals(len(samples))
    for batch in table.batches(table.rows()):
        shape, cells = (len(batch), len(samples)), _parsed(batch, samples, table.layout)
        is_text = np.zeros(len(cells), bool)
        is_filled = cells[0].notna().to_numpy()
        if cells[0].dtype.kind not in "biuf":
            wordy, unreadable = classify_cells(cells[0], table.layout)
            is_text[wordy.index[wordy]], is_filled = True, cells.index.isin(wordy.index)
            for at, cell in unreadable[::-1].items():  # so that a row's first one stays
                row = at // len(samples)
                non_numbers[len(names) + row] = f"Line {batch[row][0]} of {table.file}", cell
            cells = cells.drop(unreadable.index).reindex(cells.index)
        values = pd.DataFrame(as_floats(cells, table.layout).reshape(shape))
        totals.add(values, [line for line, _ in batch])
        if not names:
            sample_totals = Totals(len(batch))
            sample_totals.add(values.T, [column + 1 for column in samples])
            _refuse_totals("Column", sample_totals, table.file)
        numbers.append((is_filled & ~is_text).reshape(shape).sum(axis=1))
        texts.append(is_text.reshape(shape).sum(axis=1))
        for _, cells in batch:
            name = "" if name_column is None else cells[name_column].strip()
            names.append(name or f"x{len(names)}")
    _refuse_totals("Line", totals, table.file)
    whole = np.zeros(len(names), bool)
    return names, CellCounts(np.concatenate(numbers), np.concatenate(texts), whole, non_numbers)


def _refuse_totals(kind: str, totals: Totals, file: File) -> None:
    if number := totals.find():
        raise InputError(
            f"{kind} {number} of {file} holds the totals of the others. Delete it; or, if it is "
            "data after all, move it in among them."
        )


def _parsed(rows: Sequence[Row], columns: Sequence[int], layout: Layout) -> pd.DataFrame:
    """All their cells as one column, since pandas is slow on a table of many."""
    cells = (row[column].strip().replace('"', '""') for _, row in rows for column in columns)
    return parse(['"', '"\n"'.join(cells), '"\n'], layout, skip_blank_lines=False, **EXACTLY)


def _values(
    table: Table, is_feature: Array, samples: list[int], start: int, stop: int
) -> Iterator[Array]:
    left = is_feature.sum()
    with explained(f"read {table.file}, which has changed since it was opened"):
        for batch in table.batches(compress(table.rows(), is_feature)):
            floats = as_floats(_parsed(batch, samples[start:stop], table.layout), table.layout)
            yield np.ascontiguousarray(floats.reshape(len(batch), -1).T)
            left -= len(batch)
        if left:
            raise EOFError("it has lost rows.")


def _read_labels(
    scan: Scan, rows: dict[str, int], text_rows: set[int], names: Sequence[str]
) -> Columns:
    """An identifier is kept as typed, with its leading zeros."""
    wanted, layout = {rows[name]: name for name in names}, scan.table.layout
    labels = {wanted[HEADER]: scan.sample_names} if HEADER in wanted else {}
    with explained(f"read the labels of {scan.table.file}"):
        for at, row in enumerate(islice(scan.table.rows(), max(wanted) + 1)):
            if (name := wanted.get(at)) is None:
                continue
            if at in text_rows or reason_by_name(name) == IDENTIFIER:
                labels[name] = np.array([row[1][column].strip() for column in scan.samples], TEXT)
            elif (cells := _parsed([row], scan.samples, layout))[0].dtype.kind == "i":
                labels[name] = cells[0].to_numpy()
            else:
                labels[name] = as_floats(cells, layout)[:, 0]
    return Labels.of(labels).read(names)
