"""From a table to a dataset: which columns are features, and the matrix that they make."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfs.blocks.job import stage
from dfs.blocks.resources import aligned_bounds
from dfs.blocks.rows import RowBlocks
from dfs.dataset.columns import (
    Column,
    as_numbers,
    as_text,
    is_list_of_numbers,
    is_number,
    is_text,
    list_lengths,
    number_dtype,
    value_type,
)
from dfs.dataset.dataset import Dataset, Expansion, dataset_of, expanded_names, named
from dfs.dataset.table import Table
from dfs.errors import InputError, TooLargeError
from dfs.io.options import ReadOptions
from dfs.kernels.block import pooled_array, working_dtype
from dfs.parameters import listed
from dfs.types import Array

MOST_COLUMNS = 200_000
MOST_CATEGORIES = 1000
CELLS_AT_ONCE, FEWEST_ROWS_AT_ONCE = 2**17, 2048
"""Turning columns into rows is quickest in pieces that fit the processor's cache."""

EMPTY, UNTYPED, CATEGORY = "empty", "of type null", "of type category"
ROW_INDEX, IDENTIFIER, LABEL = "the row index", "an identifier, by its name", "a label, by its name"
BY_NAME = {
    ROW_INDEX: re.compile(r"(?i)unnamed: 0(\.\d+)?|__index_level_\d+__|index"),
    IDENTIFIER: re.compile(r"(?i:(.*[ _.-])?id)|.*[a-z]I[Dd]"),
    LABEL: re.compile(r"(?i)labels?|class|target"),
    "a date, by its name": re.compile(r"(?i)date|datetime|timestamp"),
}


@dataclass(frozen=True)
class ColumnRoles:
    names: Sequence[str]
    features: list[int]
    labels: list[str]
    set_aside: dict[str, str]
    expanded: dict[str, Expansion | None]
    """The labels that give several features each. The value is the earlier table's, if any."""

    @property
    def feature_names(self) -> list[str]:
        return [self.names[at] for at in self.features]


def check_width(width: int, place: Any) -> None:
    if width > MOST_COLUMNS:
        raise TooLargeError(
            f"{place} has {width:,} columns, and the limit for a table is {MOST_COLUMNS:,}. Save "
            "it as .npy or Zarr, which may be wider."
        )


def reason_by_name(name: str) -> str | None:
    return next((reason for reason, pattern in BY_NAME.items() if pattern.fullmatch(name)), None)


def reason_by_type(kind: pa.DataType) -> str | None:
    if pa.types.is_dictionary(kind):
        return CATEGORY
    return None if is_number(kind) else f"of type {pa.string() if is_text(kind) else kind}"


def assign_roles(
    names: Sequence[str], unusable: Mapping[str, str | None], reading: ReadOptions, place: Any
) -> ColumnRoles:
    """Return each column's role. `unusable` says why one cannot be a feature, such as "text"."""
    wanted, known, present = set(reading.as_features), reading.known, set(names)
    if unknown := sorted({*reading.labels, *wanted} - present):
        raise InputError(
            f"{place} has no column {listed(list(map(repr, unknown)))}. Its columns are: "
            f"{listed(names, most=30)}."
        )
    # A table that `apply` wrote has the expanded features themselves.
    expected = {
        name: it
        for name, it in known.expanded.items()
        if present.isdisjoint(expanded_names(name, it))
    }
    features, labels, set_aside, expanded = [], [], {}, {}
    for column, name in enumerate(names):
        reason = unusable.get(name)
        if name in wanted and (name in reading.labels or reason == EMPTY):
            why = "among the labels" if name in reading.labels else reason
            raise InputError(f"{name!r} cannot be a feature: it is {why}.")
        if name in reading.labels or (name in known.labels and name not in wanted):
            labels.append(name)
        elif name in expected or (name in wanted and reason):
            labels.append(name)
            expanded[name] = expected.get(name)
        elif name in wanted or (name in known.features and reason in (None, EMPTY, UNTYPED)):
            features.append(column)
        elif reason := reason_by_name(name) or reason:
            labels.append(name)
            set_aside[name] = reason
        else:
            features.append(column)
    if not features and not expanded and known.needs_numbers:
        raise InputError(
            f"{place} has no columns of real numbers. It has: {described(set_aside)}. as_features= "
            "(--as-features) makes features of a category, or of lists of numbers. Separation "
            "takes categories as they are, if it is given the file or the frame itself."
        )
    return ColumnRoles(names, features, labels, set_aside, expanded)


def described(set_aside: Mapping[str, str]) -> str:
    return listed([f"{name!r} ({reason})" for name, reason in set_aside.items()])


def table_dataset(
    table: Table,
    roles: ColumnRoles,
    reading: ReadOptions,
    numbers: Callable[[], tuple[RowBlocks, Any]] | None = None,
) -> Dataset:
    """Return the dataset of a table. A reader that has its `numbers` as a matrix can give them."""
    found = _find_expansions(table, list(roles.expanded))
    expanded = {name: known or found[name] for name, known in roles.expanded.items()}
    plain = set(roles.feature_names)
    columns = {name: expanded.get(name) for name in roles.names if name in plain or name in found}
    names = [name for column in columns.items() for name in expanded_names(*column)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"as_features would give two features the name {twice[0]!r}. Rename one.")
    if not names:
        blocks, dtype = table.read(table.names[:1]).map(_no_features), np.dtype(np.float64)
    elif numbers and not expanded:
        blocks, dtype = numbers()
    else:
        blocks, dtype = _features(table, columns, reading)
    notes = []
    for name, values in found.items():
        if not isinstance(values, list):
            continue
        if roles.expanded[name] is None and 2 < len(values) == blocks.n_rows:
            raise InputError(f"{name!r} cannot be a feature: no two rows have the same value.")
        if isinstance(fitted := expanded[name], list) and (new := sorted({*values} - {*fitted})):
            notes.append(f"The fit had no such {name!r} as {listed(new)}, so those rows have none.")
    return replace(
        named(dataset_of(blocks, len(names), dtype, table=table), names),
        label_names=tuple(it for it in roles.labels if not isinstance(expanded.get(it), int)),
        set_aside=roles.set_aside,
        named_labels=tuple(it for it in roles.labels if it not in roles.set_aside | found),
        named_features=reading.as_features,
        expanded=expanded,
        notes=tuple(notes),
    )


def _no_features(block: pa.Table) -> Array:
    return np.empty((len(block), 0))


def _find_expansions(table: Table, names: list[str]) -> dict[str, Expansion]:
    """Return the categories, or the length of the lists, in a pass over these columns."""
    if not names:
        return {}
    with stage("scanning"):
        found = table.survey(names, _contents)
    expansions: dict[str, Expansion] = {}
    for name, contents in found.items():
        is_list = is_list_of_numbers(table.type_of(name))
        if None in contents or (is_list and (len(contents) != 1 or not contents[0])):
            raise InputError(
                f"{name!r} cannot be a feature: it holds neither numbers, nor categories, nor "
                "lists of numbers that all have one length. Convert it, or leave it out of "
                "as_features=."
            )
        if len(contents) > MOST_CATEGORIES:
            raise InputError(
                f"{name!r} has more than {MOST_CATEGORIES:,} different values, each of which would "
                "be a feature. Merge the rare ones, or leave it out of as_features=."
            )
        expansions[name] = contents[0] if is_list else sorted(contents)
    return expansions


def _contents(column: Column) -> list[Any]:
    kind = column.type
    if is_list_of_numbers(kind):
        return list_lengths(column)
    if not (pa.types.is_dictionary(kind) or kind == pa.null() or is_text(kind) or is_number(kind)):
        return [None]
    return list(filter(None, as_text(column).unique()[: MOST_CATEGORIES + 3].to_pylist()))


def _features(
    table: Table, columns: Mapping[str, Expansion | None], reading: ReadOptions
) -> tuple[RowBlocks, np.dtype[Any]]:
    kinds = {table.type_of(name) for name, it in columns.items() if not isinstance(it, list)}
    numbers = (kind.value_type if is_list_of_numbers(kind) else value_type(kind) for kind in kinds)
    dtype = np.result_type(bool, *(number_dtype(kind) for kind in numbers if is_number(kind)))
    if any(columns.values()) or any(table.gaps.get(name, True) for name in columns):
        dtype = working_dtype(dtype)
    width = sum(len(expanded_names(*column)) for column in columns.items())
    blocks = table.read(list(columns))
    bounds = aligned_bounds(blocks.bounds, width * max(dtype.itemsize, 4), reading.block_bytes)
    return blocks.reblock(bounds).map(feature_values, tuple(columns.values()), dtype), dtype


def feature_values(block: pa.Table, expansions: Sequence[Expansion | None], dtype: Any) -> Array:
    """Return the matrix of a block's columns. One without an expansion is a feature as it is."""
    if np.dtype(dtype).kind == "f" and all(it is None for it in expansions):  # the quickest way
        kind, values, row = pa.from_numpy_dtype(dtype), pooled_array(block.shape, dtype), 0
        if not set(block.schema.types) <= {kind, pa.int64()}:  # which Arrow converts as it goes
            block = block.cast(pa.schema(dict.fromkeys(block.column_names, kind)), safe=False)
        for batch in block.to_batches(max(CELLS_AT_ONCE // block.num_columns, FEWEST_ROWS_AT_ONCE)):
            floats = batch.to_tensor(null_to_nan=True, row_major=False)
            values[row : (row := row + len(batch))] = floats.to_numpy()
        return values
    columns = zip(block.column_names, block.columns, expansions, strict=True)
    return np.column_stack([_expanded(*column, dtype) for column in columns])


def _expanded(name: str, column: Column, expansion: Expansion | None, dtype: Any) -> Array:
    """Return a column's features. A missing list is NaN, and an unknown category all zeros."""
    if expansion is None:
        return as_numbers(column, dtype)
    if isinstance(expansion, list):
        places = pc.index_in(as_text(column), pa.array(expansion, pa.string())).fill_null(-1)
        return (np.asarray(places)[:, None] == np.arange(len(expansion))).astype(dtype)
    rows = np.full((len(column), expansion), np.nan if column.null_count else 0, dtype)
    if column.null_count < len(column):
        if not is_list_of_numbers(column.type) or list_lengths(column) != [expansion]:
            raise InputError(f"Each row of {name!r} must be a list of {expansion} numbers.")
        values = as_numbers(pc.list_flatten(column), dtype)
        rows[np.asarray(column.is_valid())] = values.reshape(-1, expansion)
    return rows
