"""Naming the features by a column of `var`, while its index goes on identifying them."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

from dfs.dataset.dataset import Dataset, distinct_names, named
from dfs.errors import InputError
from dfs.parameters import listed

NO_SYMBOL = {"", "nan", "NaN", "NA", "<NA>", "None"}
"""What a missing value becomes once it has been written as text."""


def texts_in(column: Any) -> list[str]:
    """Return the values of a series or an index as text, with "" for a missing one."""
    texts = (str(it).removesuffix(".0") if isinstance(it, float) else str(it) for it in column)
    return ["" if text.strip() in NO_SYMBOL else text for text in texts]


def named_by(dataset: Dataset, column: str) -> Dataset:
    """Return the dataset with these names. A missing one is the id, and a shared one "name_id"."""
    var = dataset.var
    if not isinstance(column, str) or column not in (*var.columns, var.index.name):
        raise InputError(
            f"names= (--names) must be a column of the input's var; got {column!r}. It has: "
            f"{listed(var.columns, most=30) or 'none'}."
        )
    if column not in var:
        return dataset
    if not var.index.is_unique:
        raise InputError(
            "With names= (--names), the index of var identifies the features, but it repeats "
            f"{listed(var.index[var.index.duplicated()].unique())}. Make it distinct, as "
            "AnnData's var_names_make_unique does."
        )
    symbols = texts_in(var[column])
    pairs = list(zip(map(str, var.index), symbols, strict=True))
    times = Counter(symbols) + Counter(it for it, symbol in pairs if it != symbol)
    names = distinct_names(
        it if symbol in ("", it) else symbol if times[symbol] == 1 else f"{symbol}_{it}"
        for it, symbol in pairs
    )
    if origin := dataset.origin:
        reading, reopen = {**origin.reading, "names": column}, origin.reopen
        origin = replace(
            origin, reading=reading, reopen=reopen and (lambda: named_by(reopen(), column))
        )
    return replace(dataset, given_names=names, origin=origin)


def indexed_by_names(dataset: Dataset) -> Dataset:
    """Return the dataset with any given names as the index of `var`, and the ids as a column."""
    if dataset.given_names is None:
        return dataset
    title = distinct_names([*dataset.var.columns, dataset.var.index.name or "id"])[-1]
    var = dataset.var.assign(**{title: dataset.ids})
    return named(dataset, var.set_axis(dataset.given_names))
