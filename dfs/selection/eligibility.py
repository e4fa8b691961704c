"""Which columns may be picked, which must be, and how many."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from dfs.errors import InputError
from dfs.parameters import listed
from dfs.types import Array


@dataclass(frozen=True, eq=False)
class Eligibility:
    keep: Array
    """The columns that must be picked, in this order."""
    excluded: Array
    """The mask of the columns that take no part."""

    @classmethod
    def of(
        cls, keep: Any, exclude: Any, names: Array, set_aside: Iterable[str] = ()
    ) -> Eligibility:
        """To exclude a column that is `set_aside` already, such as an identifier, is no error."""
        excluded = np.zeros(len(names), bool)
        excluded[resolve_columns("exclude", exclude, names, set(set_aside) - set(names))] = True
        return cls(resolve_columns("keep", keep, names), excluded)

    def __post_init__(self) -> None:
        if len(both := self.keep[self.excluded[self.keep]]):
            raise InputError(f"keep and exclude both have columns {listed(both)}.")
        if self.excluded.all():
            raise InputError(f"exclude leaves none of the {len(self.excluded)} columns.")

    def count(self, requested: Any) -> int:
        """m, from a count or a fraction. A fraction gives way to `keep` and `exclude`."""
        width, available = len(self.excluded), int((~self.excluded).sum())
        if isinstance(requested, Real) and 0 < float(requested) < 1:
            # The nudge makes 0.29 of 100 columns 29, in float32 too.
            share = math.floor(float(requested) * width * (1 + 1e-7))
            return min(max(1, share, len(self.keep)), available)
        if (
            isinstance(requested, bool)
            or not isinstance(requested, Integral)
            or not 1 <= int(requested) <= available
        ):
            less = f" less {width - available} excluded" if available < width else ""
            raise InputError(
                f"n_features_to_select must be a count from 1 to {available} "
                f"(n_features={width}{less}) or a fraction in (0, 1); got {requested!r}."
            )
        if len(self.keep) > int(requested):
            raise InputError(
                f"keep has {len(self.keep)} columns, more than n_features_to_select={requested}."
            )
        return int(requested)


def resolve_columns(
    name: str, columns: Any, feature_names: Array, passed_over: Container[str] = ()
) -> Array:
    """Indices, names or a mask, as distinct indices in the order given; those of a set ascend."""
    if columns is None:
        return np.empty(0, np.int64)
    items: list[Any] = list(columns) if _is_collection(columns) else [columns]
    width = len(feature_names)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != width:
            raise InputError(f"{name} is a mask of {len(items)} values, for {width} columns.")
        ordered = in_column_order(name, columns, feature_names)
        return np.flatnonzero(items if ordered is columns else ordered)
    places: dict[Any, list[int]] = {}
    for index, feature in enumerate(feature_names):
        for key in (feature, index, index - width):
            places.setdefault(key, []).append(index)
    items = [item for item in items if not (isinstance(item, str) and item in passed_over)]
    if unknown := [item for item in items if not _is_key(item) or item not in places]:
        raise InputError(
            f"{name} has columns that are not among the {width} of X: {listed(unknown)}."
        )
    if shared := [item for item in items if len(places[item]) > 1]:
        raise InputError(
            f"{name} has names that several columns share: {listed(shared)}. Use indices."
        )
    indices = np.array(list(dict.fromkeys(places[item][0] for item in items)), np.int64)
    # The order of a set of names changes from one process to the next.
    return np.sort(indices) if isinstance(columns, set | frozenset) else indices


def in_column_order(name: str, values: Any, feature_names: Array) -> Any:
    """A value for each column. Those of a series that is indexed by the names go by name."""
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


def _is_collection(columns: Any) -> bool:
    return np.iterable(columns) and not isinstance(columns, str)


def _is_key(item: Any) -> bool:
    return isinstance(item, str | Integral) and not isinstance(item, bool)
