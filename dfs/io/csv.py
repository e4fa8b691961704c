"""CSV and its kin. Each file is read once into a temporary copy, which gives a typed table."""

import re
from collections.abc import Sequence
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
from dfs.dataset.dataset import Dataset, distinct_names, with_storage
from dfs.dataset.table import CELL_BYTES, Table
from dfs.errors import InputError
from dfs.files import File
from dfs.io.csv_cells import MISSING, Kind
from dfs.io.csv_layout import FEATURE_HEADING, NoRowsError
from dfs.io.csv_scan import Scan
from dfs.io.joining import join_by_name, source_names
from dfs.io.options import OF_TABLES, OF_TEXT, ReadOptions
from dfs.io.staging import Staging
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


def open_delimited(files: Sequence[File], reading: ReadOptions, place: File) -> Dataset:
    if reading.sample_dim not in (None, 0, -2, 1, -1):
        raise InputError(f"For a table, sample_dim must be 0 or 1; got {reading.sample_dim!r}.")
    is_transposed, staging, scans = reading.is_transposed, Staging(reading.block_bytes), []
    reading.allow("delimited text", "sample_dim", *OF_TABLES, *OF_TEXT, *["join"] * is_transposed)
    with stage("scanning"):
        for file in files:
            with suppress(*[NoRowsError] * (len(files) > 1)):
                scans.append(Scan(file, reading, staging))
        if not scans:
            raise InputError(f"None of the {len(files):,} files at {place} has any rows.")
        # One file alone may have only "NA" in a field, so the counts of all decide.
        counts = pd.concat(pd.DataFrame(it.counts, it.names) for it in scans)
        counts = counts.groupby(level=0, sort=False).sum()
        groups = [[scan] for scan in scans] if is_transposed else [scans]
        datasets = [_dataset(it, counts.loc[it[0].names].to_numpy(), reading) for it in groups]
    joined = join_by_name(datasets, source_names([it[0].file for it in groups]), reading)
    return with_storage(joined, is_staged=True)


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


def _dataset(scans: list[Scan], counts: Array, reading: ReadOptions) -> Dataset:
    """Return the dataset of files that have the same fields, with these counts of their cells."""
    _check_same_columns(scans)
    first, roles = scans[0], _roles(scans, counts, reading)
    labels, types, gaps, as_typed = set(roles.labels), {}, {}, set()
    for name, own in zip(first.names, counts, strict=True):
        types[name] = kind = _type(name, own, name in labels)
        if kind == pa.string() or ((own[Kind.LONG] or own[Kind.HUGE]) and kind != pa.float64()):
            as_typed.add(name)
        else:
            gaps[name] = bool(own[Kind.MISSING])
    scans = [scan.with_text(as_typed) for scan in scans]
    tables = [_table(scan, types, as_typed) for scan in scans]
    stacked = Table.stacked(tables, [scan.numbers.n_rows for scan in scans])
    numbers = RowBlocks.stacked([_numbers(scan, roles.feature_names) for scan in scans])
    bounds = aligned_bounds(numbers.bounds, len(types) * CELL_BYTES, reading.block_bytes, True)
    table = replace(stacked, gaps=gaps).take_rows(lambda blocks: blocks.reblock(bounds))
    if first.sample_names is not None:
        label = distinct_names([*first.names, SAMPLE])[-1]
        table = Table.of_arrays({label: pa.array(first.sample_names)}).with_columns(table)
        roles = replace(roles, labels=[label, *roles.labels])
    dataset = table_dataset(table, roles, reading, lambda: (numbers.reblock(bounds), np.float64))
    notes = [*dict.fromkeys(note for scan in scans for note in scan.notes), *dataset.notes]
    notes += [] if reading.is_transposed else _doubts(first, roles, dataset, reading)
    return replace(dataset, naming="named" if first.is_named else "unnamed", notes=tuple(notes))


def _numbers(scan: Scan, names: list[str]) -> RowBlocks:
    places = pd.Index(scan.names).get_indexer(names)
    return scan.numbers.with_parts([call(take_columns, it, places) for it in scan.numbers.parts])


def _roles(scans: list[Scan], counts: Array, reading: ReadOptions) -> ColumnRoles:
    names, field = scans[0].names, "row" if reading.is_transposed else "column"
    numbers, codes = counts[:, Kind.TRUTH : Kind.CODE].sum(axis=1), counts[:, Kind.CODE]
    words = counts[:, Kind.WORD]
    has_codes = (codes > words) & (codes >= np.minimum(FEWEST_CODES, SHARE_OF_CODES * numbers))
    unusable = {names[at]: "text" for at in np.flatnonzero((codes + words > numbers) | has_codes)}
    empty = np.flatnonzero(numbers + codes + words == 0)
    unusable |= {names[at]: EMPTY for at in empty}
    roles = assign_roles(names, unusable, reading, scans[0].file)
    features = set(roles.feature_names)
    for scan in scans:
        for at, (line, cell) in sorted(scan.unreadable.items()):
            if (name := scan.names[at]) in features:
                raise InputError(
                    f"Line {line} of {scan.file} has {cell!r} in the {field} {name!r}, which "
                    "otherwise looks like numbers. Mend the cell, or say how to read it with "
                    "decimal=, thousands= or missing_values=. Skip a title or the upper rows of a "
                    f"header with skip_rows= or comment=. Or set the {field} aside with labels= "
                    "(--decimal, --thousands, --missing-values, --skip-rows, --comment, --labels)."
                )
    margin = {names[at] for at in empty if not scans[0].headings[at]}  # as spreadsheets leave one
    set_aside = {name: why for name, why in roles.set_aside.items() if name not in margin}
    labels = [name for name in roles.labels if name not in margin]
    return replace(roles, labels=labels, set_aside=set_aside)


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


def _table(scan: Scan, types: dict[str, pa.DataType], as_typed: set[str]) -> Table:
    """Return a file's fields in their types, made from its text where the floats would not do."""
    numbers = Table.of_matrix(scan.numbers, pa.schema({name: types[name] for name in scan.names}))
    places = {name: str(at) for at, name in enumerate(scan.names) if name in as_typed}
    marks = scan.reading.missing_values, scan.reading.thousands

    def read(names: list[str]) -> RowBlocks:
        texts = scan.texts.read([places[name] for name in names]).reblock(scan.numbers.bounds)
        return texts.map(_from_text, pa.schema({name: types[name] for name in names}), *marks)

    from_text = Table(pa.schema({name: types[name] for name in places}), read)
    return replace(from_text.with_columns(numbers), schema=numbers.schema)


def _from_text(
    block: pa.Table, schema: pa.Schema, missing: tuple[str, ...], thousands: str | None
) -> pa.Table:
    columns = []
    for cells, kind in zip(map(pc.utf8_trim_whitespace, block.columns), schema.types, strict=True):
        # Among texts, "NA" and "None" may well be classes.
        marks = pa.array(["", *missing, *(() if kind == pa.string() else MISSING)])
        cells = pc.if_else(pc.is_in(cells, marks), None, cells)
        if kind != pa.string():
            cells = pc.replace_substring(pc.ascii_ltrim(cells, "+"), thousands or "+", "")
        columns.append(cells.cast(kind))
    return pa.table(columns, schema=schema)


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
