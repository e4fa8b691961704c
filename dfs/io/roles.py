"""The roles that a table's values give its columns: categories, and identifiers.

A reader takes the numbers of a table as its features, and sets the rest aside. A fit that can use
categories takes those back, and sets aside the numbers that only name a row.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from hashlib import blake2b
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfs.dataset.columns import (
    Column,
    as_arrow,
    as_numbers,
    as_text,
    is_number,
    is_text,
    texts_of,
    value_type,
)
from dfs.dataset.dataset import Dataset, typed_features
from dfs.errors import InputError
from dfs.io.tables import EMPTY, IDENTIFIER, described, reason_by_name
from dfs.types import Array

BY_VALUES, SAME_AS_Y = "an identifier, by its values", "the same as y"
NUMBERS_A_THING = re.compile(
    r"(?i:(.*[ _.-])?(id|nbr|nr|no|num|number|key|uid|uuid|guid|serial))"
    r"|.*[a-z](I[Dd]|Nbr|Nr|No|Num|Number|Key)"
)
FIRST_ROWS, FIRST_VALUES = 20_000, 2**22
FEW_LEVELS = 20
COMMON_ROWS, COMMON_SHARE = 20, 0.05
"""A column is a category if its levels with so many rows together have this share of the rows."""
ROWS_A_LEVEL, ROWS_A_NAMED_LEVEL = 2, 10
"""With fewer rows to a level, a column is an identifier. The second holds if its name says so."""
FEWEST_COUNTED_ROWS = 50


def first_row_count(shape: tuple[int, int]) -> int:
    """Return the number of rows by which a column's kind is told. Only those are read."""
    return min(shape[0], FIRST_ROWS, FIRST_VALUES // (shape[1] or 1) + 2)


def is_identifier(name: str, column: Column) -> bool:
    """Return whether a column's first values only name their rows, or a few rows each."""
    is_named = bool(NUMBERS_A_THING.fullmatch(name))
    if is_number(value_type(column.type)):
        values = as_numbers(column)
        if np.isinf(values).any() or (np.nan_to_num(values) % 1).any():
            return False
        if not is_named:
            return len(values) >= FEWEST_COUNTED_ROWS and bool((np.diff(values) == 1).all())
    counts = pc.value_counts(as_text(column).drop_null()).field("counts").to_numpy()
    if len(counts) <= FEW_LEVELS:
        return bool(2 < len(counts) == counts.sum())
    has_common = counts[counts >= COMMON_ROWS].sum() >= COMMON_SHARE * counts.sum()
    return not has_common and counts.mean() < (ROWS_A_NAMED_LEVEL if is_named else ROWS_A_LEVEL)


def with_roles(
    dataset: Dataset, y: Any, batch: Any, *, identifiers: bool, categories: bool
) -> Dataset:
    """Return a table with the features that a fit is to choose among, or any other input as it is.

    A feature that y or the batch names becomes a label. With `identifiers`, the numbers that are
    one are set aside. With `categories`, those that the reader set aside become features.
    """
    named = [it for it in (y, batch) if isinstance(it, str)]
    numbers = typed_features(dataset)
    dataset = _as_labels(dataset, [name for name in numbers if name in named], {})
    if used := [name for name in dataset.set_aside if name in named]:
        others = {name: why for name, why in dataset.set_aside.items() if name not in used}
        dataset = replace(dataset, set_aside=others, named_labels=(*dataset.named_labels, *used))
    if not identifiers or not (numbers or dataset.set_aside):
        return dataset
    taken = {*named, *dataset.named_features, *dataset.categories}
    numbers = [name for name in numbers if name not in taken]
    texts = [name for name in dataset.set_aside if categories and _may_be_category(dataset, name)]
    texts = [name for name in texts if name not in taken]
    if not numbers + texts:
        return dataset
    first = dataset.table.read(numbers + texts).take(np.arange(first_row_count(dataset.shape)))
    aside = {name: BY_VALUES for name in first.column_names if is_identifier(name, first[name])}
    aside |= {name: SAME_AS_Y for name in texts if _is_given(name, first[name], y)}
    aside |= {name: "the same as batch" for name in texts if _is_given(name, first[name], batch)}
    dataset = _as_labels(dataset, [name for name in numbers if name in aside], aside)
    dataset = with_categories(dataset, [name for name in texts if name not in aside])
    if not dataset.n_features:
        raise InputError(
            f"The table has no column to choose from. It has: {described(dataset.set_aside)}. "
            "as_features= (--as-features) makes a feature of a column that is set aside."
        )
    return dataset


def as_it_is(dataset: Dataset) -> Dataset:
    """Return the dataset so that `with_roles` changes none of its features."""
    return replace(dataset, named_features=tuple(dataset.table.names))


def _may_be_category(dataset: Dataset, name: str) -> bool:
    if name not in dataset.label_names or dataset.set_aside[name] in (EMPTY, BY_VALUES):
        return False
    kind = value_type(dataset.table.type_of(name))
    return reason_by_name(name) in (None, IDENTIFIER) and (is_text(kind) or is_number(kind))


def _is_given(name: str, column: Column, given: Any) -> bool:
    """Return whether labels that were given as an array came from this column."""
    if getattr(given, "name", None) == name:
        return True
    if isinstance(given, str) or not hasattr(given, "__len__") or hasattr(given, "dask"):
        return False
    values = np.asarray(getattr(given, "iloc", given)[: len(column)]).ravel()
    return np.array_equal(texts_of(as_arrow(values)), texts_of(column))


def _as_labels(dataset: Dataset, features: Collection[str], reasons: Mapping[str, str]) -> Dataset:
    if features:
        others = np.flatnonzero([name not in features for name in dataset.feature_names])
        dataset = replace(
            dataset.take_columns(others),
            origin=dataset.origin and replace(dataset.origin, reopen=None),
            label_names=(*dataset.label_names, *features),
            named_labels=(*dataset.named_labels, *(it for it in features if it not in reasons)),
        )
    return replace(dataset, set_aside={**dataset.set_aside, **reasons}) if reasons else dataset


def with_categories(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """Return the dataset with these columns of its table as features, in the table's order.

    X holds a hash of each level. So a level means the same in any block or file, and nothing has
    to know all levels.
    """
    import pandas as pd

    names = [it for it in names if it in dataset.table.names and it not in dataset.categories]
    if not names:
        return dataset
    numbers = np.flatnonzero([name not in names for name in dataset.feature_names])
    every = [*dataset.feature_names[numbers], *names]
    places = {name: place for place, name in enumerate(dataset.table.names)}
    order = np.argsort([places.get(name, -1) for name in every], kind="stable")
    return replace(
        dataset,
        blocks=dataset.blocks.map(_with_hashes, dataset.table.read(names), numbers, order),
        dtype=np.dtype(np.float64),
        var=pd.DataFrame(index=pd.Index([every[at] for at in order], object)),
        naming="named",
        categories=(*dataset.categories, *names),
        label_names=tuple(name for name in dataset.label_names if name not in names),
        named_labels=tuple(name for name in dataset.named_labels if name not in names),
        set_aside={name: why for name, why in dataset.set_aside.items() if name not in names},
        origin=dataset.origin and replace(dataset.origin, reopen=None),
    )


def _with_hashes(block: Array, categories: pa.Table, numbers: Array, order: Array) -> Array:
    values, places = np.empty((len(block), len(order))), np.argsort(order)
    values[:, places[: len(numbers)]] = block[:, numbers]
    for place, column in zip(places[len(numbers) :], categories.columns, strict=True):
        values[:, place] = _hashes(column)
    return values


def _hashes(column: pa.ChunkedArray) -> Array:
    """Return 48 bits for each value's text, or NaN for a missing one, "" or "?"."""
    parts = []
    for chunk in column.chunks:
        coded = chunk.dictionary_encode()
        levels = [
            int.from_bytes(blake2b(text.encode(), digest_size=6).digest())
            if text not in (None, "", "?")
            else np.nan
            for text in as_text(coded.dictionary).to_pylist()
        ]
        parts.append(as_numbers(pa.array(levels, pa.float64()).take(coded.indices)))
    return np.concatenate(parts)
