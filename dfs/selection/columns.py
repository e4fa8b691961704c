"""Finding the columns that a user means by names, patterns, indices or a mask; or what is wrong."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from dfs.dataset.names import texts_in
from dfs.errors import InputError, warn
from dfs.parameters import listed
from dfs.types import Array

WILDCARDS = frozenset("*?[")

MOST_COMPARISONS = 20_000
NEIGHBOURS = 2
FROM_A_SPREADSHEET = re.compile(
    r"(?i)\d\d?[-/. ]+[a-zä]{3,9}\.?([-/ ]\d{2,4})?|(mar|mrz|sep|dec|dez|oct|okt|nov|feb|apr)-\d\d"
    r"|\d{1,4}[-/.]\d\d?[-/.]\d{1,4}( [\d:]+)?|\d[.,]\d+e\+\d+|(3[6-9]|4\d)\d{3}"
)
"""A date, a number in scientific notation, or a date's serial number."""


class ColumnFinder:
    def __init__(self, names: Array, ids: Sequence[str] = (), var: Any = None) -> None:
        """An id serves as a name too. The columns of `var` only help to explain an absent one."""
        self.names, self.ids, self.var = names, ids, var

    @cached_property
    def _by_name(self) -> dict[Any, list[int]]:
        places: dict[Any, list[int]] = {}
        for index, name in enumerate(self.names):
            places.setdefault(name, []).append(index)
        for index, own in enumerate(self.ids):
            places.setdefault(own, [index])
        for index, own in enumerate(self.ids):
            if (shared := self.names[index].removesuffix(f"_{own}")) != self.names[index]:
                places.setdefault(shared, []).append(index)
        return places

    def has(self, name: Any) -> bool:
        return name in self._by_name

    def find(
        self,
        option: str,
        columns: Any,
        groups: Mapping[str, Array] | None = None,
        set_aside: Collection[str] = (),
    ) -> Array:
        """Return distinct indices in the order given. Those of a set or a pattern ascend.

        The name of one of the `groups` means its columns, and one that is `set_aside` means none.
        """
        items, width = _items(columns), len(self.names)
        if items and set(map(type, items)) <= {bool, np.bool_}:
            if len(items) != width:
                raise InputError(f"{option} is a mask of {len(items)} values, for {width} columns.")
            ordered = in_column_order(option, columns, self.names)
            return np.flatnonzero(items if ordered is columns else ordered)
        self._check_distinct(option, items)
        found = [self._meant_by(option, item, groups or {}, set_aside) for item in items]
        if unknown := [item for item, meant in zip(items, found, strict=True) if meant is None]:
            raise InputError(
                f"{option} has columns that are not among the {width} of X: "
                + described_absent(unknown, [*self.names, *self.ids], self.var)
            )
        indices = np.array(list(dict.fromkeys(i for meant in found for i in meant)), np.int64)
        # The order of a set of names changes from one process to the next.
        return np.sort(indices) if isinstance(columns, set | frozenset) else indices

    def named(self, option: str, columns: Any, groups: Mapping[str, Array]) -> Array:
        """Return the indices that `find` gives without the patterns."""
        items = _items(columns)
        exact = [it for it in items if not isinstance(it, str) or self.has(it) or it in groups]
        return self.find(option, columns if len(exact) == len(items) else exact, groups)

    def _check_distinct(self, option: str, items: list[Any]) -> None:
        shared = [it for it in items if isinstance(it, str) and len(self._by_name.get(it, ())) > 1]
        if shared:
            own = [self.names[index] for name in shared for index in self._by_name[name]]
            remedy = f"their ids, or these: {listed(own, len(own))}" if self.ids else "indices"
            raise InputError(
                f"{option} has names that several columns share: {listed(shared, len(shared))}. "
                f"Use {remedy}."
            )

    def _meant_by(
        self, option: str, item: Any, groups: Mapping[str, Array], set_aside: Collection[str]
    ) -> Any:
        width = len(self.names)
        if isinstance(item, Integral) and not isinstance(item, bool):
            return [int(item) % width] if -width <= int(item) < width else None
        if not isinstance(item, str):
            return None
        if (places := self._by_name.get(item, [])) or item in groups or item in set_aside:
            return places or groups.get(item, [])
        if WILDCARDS.isdisjoint(item):
            return None
        places = [index for index, name in enumerate(self.names) if fnmatchcase(name, item)]
        if not places and not any(fnmatchcase(name, item) for name in set_aside):
            warn(f"The pattern {item!r} in {option} matches no column. Letter case counts.")
        return places


def resolve_columns(option: str, columns: Any, feature_names: Array) -> Array:
    return ColumnFinder(feature_names).find(option, columns)


def in_column_order(name: str, values: Any, feature_names: Array) -> Any:
    """Return a value for each column. A series that is indexed by the names is matched by name."""
    index = getattr(values, "index", None)
    labels = list(index) if np.iterable(index) else []
    if labels == list(feature_names) or set(labels).isdisjoint(feature_names):
        return values
    if not len(set(labels) & set(feature_names)) == len(labels) == len(feature_names):
        odd = sorted(map(str, set(labels) ^ set(feature_names)))
        raise InputError(
            f"{name} is a series, whose index must name each column of X once. "
            + (f"These are in only one of the two: {listed(odd)}." if odd else "A name repeats.")
        )
    return values.loc[feature_names]


def _items(columns: Any) -> list[Any]:
    if columns is None:
        return []
    return list(columns) if np.iterable(columns) and not isinstance(columns, str) else [columns]


def described_absent(absent: Sequence[Any], names: Iterable[str], var: Any = None) -> str:
    """Return all the absent items, and then any advice, as the end of a sentence."""
    absent = list(dict.fromkeys(it if isinstance(it, str | int) else repr(it) for it in absent))
    texts = [item for item in absent if isinstance(item, str)]
    advice, matched = other_names(texts, var)
    if dates := list(filter(FROM_A_SPREADSHEET.fullmatch, texts)):
        advice += (
            " A spreadsheet such as Excel seems to have turned names into dates or numbers, as it "
            f"makes 1-Mar of MARCH1: {listed(dates)}. Type them again, in cells formatted as text."
        )
    is_explained = matched == len(absent)
    closest = {} if is_explained else closest_names(texts, names)
    items = [f"{it} (closest: {closest[it]})" if it in closest else it for it in absent]
    return f"{listed(items, most=10 if is_explained else len(items))}.{advice}"


def other_names(texts: Iterable[str], var: Any) -> tuple[str, int]:
    """Return a sentence on the column of `var` that has most of the texts, and how many it has."""
    wanted = set(map(str.casefold, texts))
    counts = {
        name: len(wanted.intersection(map(str.casefold, texts_in(column))))
        for name, column in ({} if var is None else var).items()
        if column.dtype.kind == "O"
    }
    column, count = max(counts.items(), key=lambda item: item[1], default=("", 0))
    advice = (
        f" The column {column!r} of var has {count:,} of these. To name the features by it, "
        f"give --names {column} (names={column!r} in open_dataset)."
    )
    return advice if count else "", count


def closest_names(texts: Sequence[str], names: Iterable[str], cutoff: float = 0) -> dict[str, str]:
    """Return the name that is most like each text, whatever the letter case.

    Among many, only those are compared that are one slip away, or next to it in the alphabet.
    """
    spelt = {str(name).casefold(): name for name in names} if texts else {}
    ordered, keys = sorted(spelt), {text: text.casefold() for text in texts}
    near: dict[str, list[str]] = {it: [] for key in keys.values() for it in _slips(key)}
    compares_all = len(keys) * len(ordered) <= MOST_COMPARISONS
    for name in () if compares_all else ordered:
        for slip in near.keys() & _slips(name):
            near[slip].append(name)
    found = {}
    for text, key in keys.items():
        at = bisect_left(ordered, key)
        rivals = {name for slip in _slips(key) for name in near[slip][:NEIGHBOURS]}
        rivals.update(ordered[max(at - NEIGHBOURS, 0) : at + NEIGHBOURS])
        for match in get_close_matches(key, ordered if compares_all else rivals, 1, cutoff):
            found[text] = spelt[match]
    return found


def _slips(text: str) -> set[str]:
    """Return the text, and what is left of it without any one character."""
    return {text[:at] + text[at + 1 :] for at in range(len(text) + 1)}
