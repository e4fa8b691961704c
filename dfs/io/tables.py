"""What all tables share: which columns are features, and how several parts become one."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfs.blocks.resources import aligned_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe
from dfs.errors import InputError, TooLargeError
from dfs.io.dataset import Columns, Dataset, Labels, dataset_of, distinct_names, named
from dfs.io.files import File
from dfs.io.options import ReadOptions
from dfs.parameters import listed

MOST_COLUMNS = 200_000

ROW_INDEX, IDENTIFIER, LABEL = "the row index", "an identifier, by its name", "a label, by its name"
BY_NAME = {
    ROW_INDEX: re.compile(r"(?i)unnamed: 0(\.\d+)?|__index_level_\d+__|index"),
    IDENTIFIER: re.compile(r"(?i:(.*[ _.-])?id)|.*[a-z]I[Dd]"),
    LABEL: re.compile(r"(?i)labels?|class|target"),
    "a date, by its name": re.compile(r"(?i)date|datetime|timestamp"),
}


@dataclass(frozen=True)
class ColumnRoles:
    names: list[str]
    features: list[int]
    labels: dict[str, int]
    set_aside: dict[str, str]

    def dataset(
        self, blocks: RowBlocks, dtype: Any, read_labels: Callable[[Sequence[str]], Columns]
    ) -> Dataset:
        dataset = dataset_of(blocks, len(self.features), dtype)
        dataset = named(dataset, [self.names[column] for column in self.features])
        labels = Labels(tuple(self.labels), read_labels)
        return replace(dataset, set_aside=self.set_aside, _labels=labels)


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
    features, labels, set_aside = [], {}, {}
    for column, name in enumerate(names):
        reason = unusable.get(column)
        if name not in wanted:
            reason = reason_by_name(name) or reason
        elif reason or name in reading.labels:
            raise InputError(f"{name!r} cannot be a feature: it is {reason or 'among the labels'}.")
        if name in reading.labels:
            labels[name] = column
        elif reason:
            labels[name], set_aside[name] = column, reason
        else:
            features.append(column)
    if not features:
        raise InputError(f"{place} has no columns of real numbers. It has: {described(set_aside)}.")
    return ColumnRoles(names, features, labels, set_aside)


def described(set_aside: Mapping[str, str]) -> str:
    return listed([f"{name!r} ({reason})" for name, reason in set_aside.items()])


def joined(pieces: Sequence[Recipe], heights: Sequence[int], row_bytes: float) -> RowBlocks:
    """The pieces in order, with small ones merged."""
    blocks = RowBlocks(list(pieces), np.cumsum([0, *heights]))
    return blocks.reblock(aligned_bounds(blocks.bounds, row_bytes, whole_chunks=True))


def check_same_columns(files: Sequence[File], names: Sequence[Sequence[Any]]) -> None:
    for file, own in zip(files, names, strict=True):
        if list(own) != list(names[0]):
            pairs = enumerate(zip([*own, None], [*names[0], None], strict=False))
            column, (here, there) = next(pair for pair in pairs if pair[1][0] != pair[1][1])
            raise InputError(
                f"The files must have the same columns in the same order, but column {column + 1} "
                f"is {here!r} in {file} and {there!r} in {files[0]}."
            )
