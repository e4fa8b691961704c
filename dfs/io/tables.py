"""What all tables share: which columns are features, and how several parts become one."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dfs.blocks.resources import aligned_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe
from dfs.errors import InputError, TooLargeError
from dfs.io.dataset import Columns, Dataset, Expansion, Labels, dataset_of, distinct_names, named
from dfs.io.expansion import expanded_blocks, expanded_names, find_expansions, unknown_categories
from dfs.io.options import ReadOptions
from dfs.io.typed import Table
from dfs.kernels.block import working_dtype
from dfs.parameters import listed

MOST_COLUMNS = 200_000

EMPTY, UNTYPED = "empty", "of type null"
ROW_INDEX, IDENTIFIER, LABEL = "the row index", "an identifier, by its name", "a label, by its name"
BY_NAME = {
    ROW_INDEX: re.compile(r"(?i)unnamed: 0(\.\d+)?|__index_level_\d+__|index"),
    IDENTIFIER: re.compile(r"(?i:(.*[ _.-])?id)|.*[a-z]I[Dd]"),
    LABEL: re.compile(r"(?i)labels?|class|target"),
    "a date, by its name": re.compile(r"(?i)date|datetime|timestamp"),
}


@dataclass(frozen=True)
class KnownColumns:
    """The roles that an earlier table's columns had. The user's options come before them."""

    features: Set[str] = frozenset()
    labels: Set[str] = frozenset()
    expanded: Mapping[str, Expansion] = field(default_factory=dict)


_known: ContextVar[KnownColumns | None] = ContextVar("known columns", default=None)


@contextmanager
def knowing(columns: KnownColumns) -> Iterator[None]:
    """A table that is opened meanwhile gives its columns those roles, as far as it has them."""
    token = _known.set(columns)
    try:
        yield
    finally:
        _known.reset(token)


@dataclass(frozen=True)
class ColumnRoles:
    names: list[str]
    features: list[int]
    labels: dict[str, int]
    set_aside: dict[str, str]
    expanded: dict[str, Expansion | None] = field(default_factory=dict)
    """The labels that give several features each: as in an earlier table, or as they show."""

    def dataset(
        self,
        blocks: RowBlocks,
        dtype: Any,
        read_labels: Callable[[Sequence[str]], Columns],
        table: Table | None = None,
    ) -> Dataset:
        """`blocks` and `dtype` are those of the columns of numbers."""
        names, labels = [self.names[at] for at in self.features], tuple(self.labels)
        if self.expanded:
            dataset = self._with_expansions(table, dtype if names else bool)
            labels = tuple(it for it in labels if not isinstance(dataset._expanded.get(it), int))
        else:
            dataset = named(dataset_of(blocks, len(names), dtype), names)
            dataset = replace(dataset, _table=table and replace(table, sources=tuple(names)))
        return replace(dataset, set_aside=self.set_aside, _labels=Labels(labels, read_labels))

    def _with_expansions(self, table: Table | None, dtype: Any) -> Dataset:
        if table is None:
            raise InputError(f"{min(self.expanded)!r} cannot be a feature: it is a row of text.")
        found, common = find_expansions(table, list(self.expanded))
        expanded = {name: known or found[name] for name, known in self.expanded.items()}
        places = sorted([*self.features, *(self.labels[name] for name in expanded)])
        columns = {self.names[at]: expanded.get(self.names[at]) for at in places}
        names = [name for column in columns.items() for name in expanded_names(*column)]
        if len(set(names)) < len(names):
            twice = next(name for name, count in Counter(names).items() if count > 1)
            raise InputError(f"as_features would give two features the name {twice!r}. Rename one.")
        dtype = working_dtype(np.result_type(dtype, common))
        dataset = dataset_of(expanded_blocks(table, columns, dtype), len(names), dtype)
        for name, values in found.items():
            is_new = isinstance(values, list) and self.expanded[name] is None
            if is_new and 2 < len(expanded_names(name, values)) == dataset.shape[0]:
                raise InputError(f"{name!r} cannot be a feature: no two rows have the same value.")
        notes = (
            it for name in found for it in unknown_categories(name, found[name], expanded[name])
        )
        return replace(
            named(dataset, names),
            _table=replace(table, sources=tuple(it if it in columns else None for it in names)),
            _expanded=expanded,
            _notes=tuple(notes),
        )


def check_width(width: int, place: Any) -> None:
    if width > MOST_COLUMNS:
        raise TooLargeError(
            f"{place} has {width:,} columns, and the limit for a table is {MOST_COLUMNS:,}. Save "
            "it as .npy or Zarr, which may be wider."
        )


def reason_by_name(name: str) -> str | None:
    return next((reason for reason, pattern in BY_NAME.items() if pattern.fullmatch(name)), None)


def assign_roles(
    headings: Sequence[Any], unusable: Mapping[int, str], reading: ReadOptions, place: Any
) -> ColumnRoles:
    """`unusable` tells why a column cannot be a feature, such as that it holds text."""
    names = distinct_names(headings).tolist()
    wanted = set(reading.as_features)
    if unknown := sorted({*reading.labels, *wanted} - set(names)):
        raise InputError(
            f"{place} has no column {listed(list(map(repr, unknown)))}. Its columns are: "
            f"{listed(names, most=30)}."
        )
    known, present = _known.get() or KnownColumns(), set(names)
    # What `apply` wrote has the features themselves.
    expected = {
        name: it
        for name, it in known.expanded.items()
        if present.isdisjoint(expanded_names(name, it))
    }
    features, labels, set_aside, expanded = [], {}, {}, {}
    for column, name in enumerate(names):
        reason = unusable.get(column)
        if name in wanted and (name in reading.labels or reason == EMPTY):
            why = "among the labels" if name in reading.labels else reason
            raise InputError(f"{name!r} cannot be a feature: it is {why}.")
        if name in reading.labels or (name in known.labels and name not in wanted):
            labels[name] = column
        elif name in expected or (name in wanted and reason):
            labels[name], expanded[name] = column, expected.get(name)
        elif name in wanted or (name in known.features and reason in (None, EMPTY, UNTYPED)):
            features.append(column)
        elif reason := reason_by_name(name) or reason:
            labels[name], set_aside[name] = column, reason
        else:
            features.append(column)
    if not features and not expanded:
        raise InputError(
            f"{place} has no columns of real numbers. It has: {described(set_aside)}. as_features= "
            "(--as-features) makes features of a category, or of lists of numbers."
        )
    return ColumnRoles(names, features, labels, set_aside, expanded)


def described(set_aside: Mapping[str, str]) -> str:
    return listed([f"{name!r} ({reason})" for name, reason in set_aside.items()])


def joined(pieces: Sequence[Recipe], heights: Sequence[int], row_bytes: float) -> RowBlocks:
    """The pieces in order, with small ones merged."""
    blocks = RowBlocks(list(pieces), np.cumsum([0, *heights]))
    return blocks.reblock(aligned_bounds(blocks.bounds, row_bytes, whole_chunks=True))
