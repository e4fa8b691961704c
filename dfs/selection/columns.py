"""Finding the columns that a user means by names, patterns, indices or a mask."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from dfs.errors import InputError, warn
from dfs.parameters import listed
from dfs.selection.absent import described_absent
from dfs.types import Array

WILDCARDS = frozenset("*?[")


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
            raise InputError(
                f"{option} has names that several columns share: {listed(shared, len(shared))}. "
                + (
                    f"Use their ids, or these: {listed(own, len(own))}."
                    if self.ids
                    else "Use indices."
                )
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
