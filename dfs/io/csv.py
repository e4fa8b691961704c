"""CSV and its kin. Each file is read once into a temporary copy, which gives a typed table."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dfs.blocks.job import stage
from dfs.blocks.resources import aligned_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import call
from dfs.dataset.dataset import Dataset, Naming, distinct_names
from dfs.dataset.table import CELL_BYTES, Table
from dfs.errors import InputError
from dfs.files import File
from dfs.io.csv_cells import MISSING, Kind
from dfs.io.csv_layout import FEATURE_HEADING, NoRowsError
from dfs.io.csv_scan import Scan, scan_columns, scan_rows
from dfs.io.joining import join_by_name, source_names
from dfs.io.options import OF_TABLES, OF_TEXT, ReadOptions
from dfs.io.staging import Staging, as_staged
from dfs.io.tables import (
    EMPTY,
    IDENTIFIER,
    ColumnRoles,
    assign_roles,
    reason_by_name,
    table_dataset,
)
from dfs.kernels.block import take_columns
from dfs.types import Array

SAMPLE = "sample"
"""The label that the header gives, where the columns are the samples."""

FEWEST_CODES, SHARE_OF_CODES = 3, 0.2
"""With this many cells like "V57", or this share of them, a column of numbers holds codes."""
FEWEST_IN_A_COUNT = 10
ENSEMBL_ID = re.compile(r"ENS[A-Z]*[GT]\d{6,}.*")
FEWEST_GENES, GENES_A_SAMPLE = 1000, 50

Scanner = Callable[[File, ReadOptions, Staging, Collection[int]], Scan]


def open_delimited(files: Sequence[File], reading: ReadOptions, place: File) -> Dataset:
    if reading.sample_dim not in (None, 0, -2, 1, -1):
        raise InputError(f"For a table, sample_dim must be 0 or 1; got {reading.sample_dim!r}.")
    is_transposed = reading.sample_dim in (1, -1)
    reading.allow("delimited text", "sample_dim", *OF_TABLES, *OF_TEXT, *["join"] * is_transposed)
    staging, scanner = Staging(reading.block_bytes), scan_rows if is_transposed else scan_columns
    with stage("scanning"):
        scans = _scans(files, scanner, reading, staging, place)
        if not is_transposed:
            _check_same_columns(scans)
        # One file alone may have only "NA" in a field, so the counts of all decide.
        counts = pd.concat(pd.DataFrame(it.counts, _names(it)) for it in scans)
        counts = counts.groupby(level=0, sort=False).sum()
        groups = [[scan] for scan in scans] if is_transposed else [scans]
        datasets = [_dataset(it, counts, scanner, reading, staging) for it in groups]
    return as_staged(join_by_name(datasets, source_names([it[0].file for it in groups]), reading))


def _scans(
    files: Sequence[File], scanner: Scanner, reading: ReadOptions, staging: Staging, place: File
) -> list[Scan]:
    scans = []
    for file in files:
        with suppress(*[NoRowsError] * (len(files) > 1)):
            scans.append(scanner(file, reading, staging, ()))
    if not scans:
        raise InputError(f"None of the {len(files):,} files at {place} has any rows.")
    return scans


def _names(scan: Scan) -> list[str]:
    return distinct_names(it or f"Unnamed: {at}" for at, it in enumerate(scan.headings)).tolist()


def _places(scan: Scan) -> dict[str, int]:
    return {name: at for at, name in enumerate(_names(scan))}


def _with_text(
    scan: Scan, names: set[str], scanner: Scanner, reading: ReadOptions, staging: Staging
) -> Scan:
    """Return the scan, made again if a field showed too late that it must be kept as typed."""
    wanted = set(map(_places(scan).__getitem__, names))
    has_all = set(map(str, wanted)) <= set(scan.texts.names)
    return scan if has_all else scanner(scan.file, reading, staging, wanted)


def _columns(scan: Scan, names: list[str]) -> RowBlocks:
    places = np.fromiter(map(_places(scan).__getitem__, names), int)
    return scan.numbers.with_parts([call(take_columns, it, places) for it in scan.numbers.parts])


def _check_same_columns(scans: Sequence[Scan]) -> None:
    first = scans[0]
    for scan in (scan for scan in scans if scan.headings != first.headings):
        if differing := set(scan.headings) ^ set(first.headings):
            raise InputError(
                f"The files must have the same columns, but only one of {scan.file} and "
                f"{first.file} has {min(differing)!r}. Name only the files that belong together."
            )
        if len(set(scan.headings)) < max(len(scan.headings), len(first.headings)):
            raise InputError(
                f"{scan.file} and {first.file} have their columns in different orders, and some "
                "share a name. Give each column a name of its own."
            )


def _dataset(
    scans: list[Scan],
    pooled: pd.DataFrame,
    scanner: Scanner,
    reading: ReadOptions,
    staging: Staging,
) -> Dataset:
    """Return the dataset of files that have the same fields."""
    first, names = scans[0], _names(scans[0])
    counts = pooled.loc[names].to_numpy()
    roles = _roles(scans, names, counts, reading, "row" if scanner is scan_rows else "column")
    labels, by_name = set(roles.labels), dict(zip(names, counts, strict=True))
    types = {name: _type(name, own, name in labels) for name, own in by_name.items()}
    as_typed = {
        name for name, it in types.items() if it == pa.string() or _is_long(by_name[name], it)
    }
    scans = [_with_text(scan, as_typed, scanner, reading, staging) for scan in scans]
    gaps = {name: bool(it[Kind.MISSING]) for name, it in by_name.items() if name not in as_typed}
    tables = [_table(scan, types, as_typed, reading) for scan in scans]
    table = Table.stacked(tables, [scan.numbers.n_rows for scan in scans])
    numbers = RowBlocks.stacked([_columns(scan, roles.feature_names) for scan in scans])
    bounds = aligned_bounds(numbers.bounds, len(names) * CELL_BYTES, reading.block_bytes, True)
    joined = Table(table.schema, lambda wanted: table.read(wanted).reblock(bounds), gaps)
    if first.sample_names is not None:
        label = distinct_names([*names, SAMPLE])[-1]
        joined = Table.of_arrays({label: pa.array(first.sample_names)}).with_columns(joined)
        roles = replace(roles, labels=[label, *roles.labels])
    dataset = table_dataset(joined, roles, reading, lambda: (numbers.reblock(bounds), np.float64))
    notes = [note for scan in scans for note in (*scan.layout.notes, *scan.notes)]
    notes += [] if scanner is scan_rows else _doubts(first, roles, dataset, reading)
    naming: Naming = "named" if first.is_named else "unnamed"
    return replace(dataset, naming=naming, notes=(*dict.fromkeys(notes), *dataset.notes))


def _roles(
    scans: list[Scan], names: list[str], counts: Array, reading: ReadOptions, field: str
) -> ColumnRoles:
    numbers, codes = counts[:, Kind.TRUTH : Kind.CODE].sum(axis=1), counts[:, Kind.CODE]
    words = counts[:, Kind.WORD]
    has_codes = (codes > words) & (codes >= np.minimum(FEWEST_CODES, SHARE_OF_CODES * numbers))
    unusable = {names[at]: "text" for at in np.flatnonzero((codes + words > numbers) | has_codes)}
    empty = np.flatnonzero(numbers + codes + words == 0)
    roles = assign_roles(
        names, unusable | {names[at]: EMPTY for at in empty}, reading, scans[0].file
    )
    features = set(roles.feature_names)
    for scan in (scan for scan in scans if scan.unreadable):
        own = _names(scan)
        for at, (line, cell) in sorted(scan.unreadable.items()):
            if own[at] in features:
                raise InputError(
                    f"Line {line} of {scan.file} has {cell!r} in the {field} {own[at]!r}, which "
                    "otherwise looks like numbers. Mend the cell, or say how to read it with "
                    "decimal=, thousands= or missing_values=. Skip a title or the upper rows of a "
                    f"header with skip_rows= or comment=. Or set the {field} aside with labels= "
                    "(--decimal, --thousands, --missing-values, --skip-rows, --comment, --labels)."
                )
    margin = {names[at] for at in empty if not scans[0].headings[at]}  # as spreadsheets leave one
    set_aside = {name: why for name, why in roles.set_aside.items() if name not in margin}
    return replace(
        roles, labels=[it for it in roles.labels if it not in margin], set_aside=set_aside
    )


def _type(name: str, counts: Array, is_label: bool) -> pa.DataType:
    """Return a field's type. A label is text wherever a number would not be what was typed."""
    kinds = set(np.flatnonzero(counts).tolist()) - {Kind.MISSING}
    is_identifier = is_label and reason_by_name(name) == IDENTIFIER
    is_whole = kinds <= {Kind.WHOLE, Kind.PADDED, Kind.LONG, Kind.HUGE}
    is_inexact = bool(kinds & {Kind.PADDED, Kind.HUGE}) or (Kind.LONG in kinds and not is_whole)
    if max(kinds, default=0) >= Kind.FORMATTED or is_identifier or (is_label and is_inexact):
        return pa.string()
    if kinds == {Kind.TRUTH}:
        return pa.bool_()
    if not kinds or not is_whole:
        return pa.float64()
    return pa.decimal256(76) if Kind.HUGE in kinds else pa.int64()


def _is_long(counts: Array, kind: pa.DataType) -> bool:
    return bool(counts[Kind.LONG] or counts[Kind.HUGE]) and kind != pa.float64()


def _table(
    scan: Scan, types: dict[str, pa.DataType], as_typed: set[str], reading: ReadOptions
) -> Table:
    """Return a file's fields in their types, made from its text where the floats would not do."""
    places, marks = _places(scan), (reading.missing_values, reading.thousands)

    def read(names: list[str]) -> RowBlocks:
        fields = tuple((name, places[name], types[name]) for name in names)
        with_text = [str(places[name]) for name in names if name in as_typed]
        texts = scan.texts.read(with_text).reblock(scan.numbers.bounds) if with_text else None
        numbers = scan.numbers if len(with_text) < len(names) else None
        blocks = scan.numbers.with_parts([fields] * len(scan.numbers.parts))
        return blocks.map(_typed_block, numbers, texts, *marks)

    return Table(pa.schema(types), read)


def _typed_block(
    fields: tuple[tuple[str, int, pa.DataType], ...],
    numbers: Array,
    texts: pa.Table | None,
    missing: tuple[str, ...],
    thousands: str | None,
) -> pa.Table:
    columns, with_text = {}, set(() if texts is None else texts.column_names)
    for name, place, kind in fields:
        if texts is None or str(place) not in with_text:
            columns[name] = pa.array(numbers[:, place], from_pandas=True).cast(kind)
            continue
        cells, is_text = pc.utf8_trim_whitespace(texts[str(place)]), kind == pa.string()
        # Among texts, "NA" and "None" may well be classes.
        marks = pa.array(["", *missing, *(() if is_text else MISSING)])
        cells = pc.if_else(pc.is_in(cells, marks), None, cells)
        if not is_text:
            cells = pc.replace_substring(pc.ascii_ltrim(cells, "+"), thousands or "+", "")
        columns[name] = cells.cast(kind)
    return pa.table(columns)


def _doubts(scan: Scan, roles: ColumnRoles, dataset: Dataset, reading: ReadOptions) -> list[str]:
    """Return notes on a first column that counts the rows, or that may name features."""
    heading, starts = roles.names[0], [row[0] for row in scan.layout.head]
    if reading.sample_dim is None and all(map(ENSEMBL_ID.fullmatch, starts)):
        raise InputError(
            f"The rows of {scan.file} are named like genes, such as {starts[0]!r}. If they are the "
            "features, say sample_dim=1 (--sample-dim 1). If they are samples, say sample_dim=0."
        )
    notes = []
    is_count = len(starts) >= FEWEST_IN_A_COUNT and all(map(str.isdecimal, starts))
    is_count = is_count and all(int(below) - int(above) == 1 for above, below in pairwise(starts))
    if is_count and 0 in roles.features and heading not in reading.as_features:
        notes.append(
            f"The column {heading!r} counts the rows, and is ranked as a feature. If it is none, "
            "set it aside with labels= (--labels)."
        )
    is_tall = dataset.n_rows >= max(FEWEST_GENES, GENES_A_SAMPLE * dataset.n_features)
    has_row_names = not scan.headings[0] and 0 in scan.unreadable and len(roles.labels) == 1
    if reading.sample_dim is None and (
        FEATURE_HEADING.fullmatch(heading) or (has_row_names and is_tall)
    ):
        notes.append(
            "The first column may name features, but each row was read as a sample. If the rows "
            "are the features, say sample_dim=1 (--sample-dim 1). If not, say sample_dim=0."
        )
    return notes
