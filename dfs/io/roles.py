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

from dfs.blocks.resources import aligned_bounds, block_bytes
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
from dfs.dataset.table import Table
from dfs.errors import InputError
from dfs.io.csv_cells import MISSING
from dfs.io.options import ReadOptions
from dfs.io.tables import EMPTY, IDENTIFIER, described, feature_values, reason_by_name
from dfs.parameters import listed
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
    aside |= dict.fromkeys(sources_of(y, first), SAME_AS_Y)
    aside |= dict.fromkeys(sources_of(batch, first), "the same as batch")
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


def sources_of(labels: Any, first: pa.Table) -> list[str]:
    """Return the columns, among a table's first rows, that an array of labels was taken from."""
    if labels is None or isinstance(labels, str):
        return []
    name = getattr(labels, "name", None)
    is_list = isinstance(labels, list | tuple)
    is_array = hasattr(labels, "__array__") and not hasattr(labels, "dask") and np.ndim(labels) > 0
    if not (is_list or is_array):  # it has no values at hand
        return [it for it in first.column_names if it == name]
    values = np.asarray(getattr(labels, "iloc", labels)[: len(first)], object if is_list else None)
    if values.shape not in ((len(first),), (len(first), 1)) or values.dtype.kind == "c":
        return []  # the fit will refuse them
    given = as_arrow(values.ravel())
    texts = texts_of(given)
    if len(set(texts)) < 2:  # in a sorted table, any column may start with one value too
        return [it for it in first.column_names if it == name]
    numbers = as_numbers(given) if is_number(value_type(given.type)) else None

    def is_source(title: str, column: Column) -> bool:
        if is_number(column.type):
            with np.errstate(over="ignore"):  # the labels may have been rounded
                own = as_numbers(column).astype("f4" if given.type == pa.float32() else "f8")
            return numbers is not None and np.array_equal(own, numbers, equal_nan=True)
        levels = texts_of(column)
        if title == name:  # a series keeps its name when it is recoded, but also under added noise
            return len(set(zip(levels, texts, strict=True))) == len(set(levels))
        return np.array_equal(levels, texts)

    return [it for it in first.column_names if is_source(it, first[it])]


def as_stored_table(
    dataset: Dataset, set_aside: Mapping[str, str], reading: ReadOptions
) -> Dataset:
    """Return a store that was made from a table, with the roles that the table would give."""
    names = dataset.feature_names.tolist()
    labels = {*reading.labels, *reading.known.labels}.difference(reading.as_features)
    if others := [name for name in reading.as_features if name not in names]:
        raise InputError(
            f"The store's matrix lacks {listed(others)}. Give as_features= (--as-features) to the "
            "table, and convert it again."
        )
    types = dict.fromkeys(names, pa.from_numpy_dtype(dataset.dtype))
    numbers = Table.of_matrix(dataset.blocks, pa.schema(types, dataset.table.schema.metadata))
    dataset = replace(
        dataset,
        table=numbers.with_columns(dataset.table),
        set_aside={name: why for name, why in set_aside.items() if name not in labels},
        named_features=reading.as_features,
    )
    return _as_labels(dataset, [name for name in names if name in labels], {})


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
    # One read gives all that the table has. Another would decode a Parquet row group again.
    typed = {*typed_features(dataset), *names}
    in_table = [name for name in dataset.table.names if name in typed]
    others = np.flatnonzero([name not in typed for name in dataset.feature_names])
    columns, row_bytes = dataset.table.read(in_table), 8 * (len(others) + len(in_table))
    size = min(block_bytes(), dataset.blocks.most_rows * row_bytes)
    columns = columns.reblock(aligned_bounds(columns.bounds, row_bytes, size))
    blocks = columns.map(_with_hashes, (*dataset.categories, *names))
    return replace(
        dataset,
        blocks=dataset.blocks.map(_after_others, blocks, others) if len(others) else blocks,
        dtype=np.dtype(np.float64),
        var=pd.DataFrame(index=pd.Index([*dataset.feature_names[others], *in_table], object)),
        naming="named",
        categories=(*dataset.categories, *names),
        label_names=tuple(name for name in dataset.label_names if name not in names),
        named_labels=tuple(name for name in dataset.named_labels if name not in names),
        set_aside={name: why for name, why in dataset.set_aside.items() if name not in names},
        origin=dataset.origin and replace(dataset.origin, reopen=None),
    )


def _with_hashes(block: pa.Table, categories: Collection[str]) -> Array:
    names = block.column_names
    columns = [_hashes(block[name]) if name in categories else block[name] for name in names]
    return feature_values(pa.table(columns, names), [None] * len(names), np.float64)


def _after_others(block: Array, values: Array, others: Array) -> Array:
    return np.hstack([block[:, others], values])


def _hashes(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return 48 bits for each value's text, or NaN for any of the usual ways to say "missing".

    So a text file and the frame that pandas reads from it agree.
    """
    parts = []
    for chunk in column.chunks:
        coded = chunk.dictionary_encode()
        used = coded.indices.unique().drop_null()  # a category lists the levels of all its blocks
        levels = np.empty(len(coded.dictionary))
        levels[np.asarray(used)] = [
            np.nan
            if text in MISSING
            else int.from_bytes(blake2b(text.encode(), digest_size=6).digest())
            for text in as_text(coded.dictionary.take(used)).to_pylist()
        ]
        parts.append(pa.array(levels).take(coded.indices))
    return pa.chunked_array(parts, pa.float64())
