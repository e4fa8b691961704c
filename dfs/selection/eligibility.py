"""Which columns may be picked, which must be, which go together, at what cost, and how many."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from dfs.errors import InputError, warn
from dfs.parameters import check_number, listed
from dfs.selection.columns import ColumnFinder
from dfs.types import Array

ALONE = -1
COST_ROUNDING = 1e-9
FREE_OF_CHARGE = 1e-12
"""What a cost of 0 counts as, as a share of the highest, so that its gains still compare."""


class Tier(IntEnum):
    """A column is picked only once those of the lower tiers have run out."""

    ORDINARY = 0
    BATCH = 1
    NEARLY_CONSTANT = 2
    CONSTANT = 3
    BARRED = 4


@dataclass(frozen=True, eq=False)
class Eligibility:
    """The constraints on the picks. A pick is a column or a whole group, and every limit holds."""

    keep: Array
    """The columns that must be picked, in this order."""
    excluded: Array
    """A mask."""
    group_of: Array
    """Each column's place in `group_names`, or `ALONE`."""
    group_names: tuple[str, ...] = ()
    costs: Array | None = None
    """Of each column. A group's is the sum of its columns'."""
    count: int | None = None
    budget: float | None = None
    min_r2: float | None = None
    data_tiers: Array | None = None
    """Those that the values give, once they are read."""
    min_expression: float | None = None
    max_expression: float | None = None
    """Separation turns these into exclusions, once it has the groups' counts."""

    @classmethod
    def of(
        cls,
        names: Array,
        set_aside: Collection[str] = (),
        *,
        keep: Any = None,
        exclude: Any = None,
        column_groups: Any = None,
        costs: Any = None,
        one_hot: Mapping[str, Sequence[str]] | None = None,
        ids: Sequence[str] = (),
        var: Any = None,
    ) -> Eligibility:
        """Check and resolve the options. A column that is `set_aside` may be excluded or priced."""
        finder = ColumnFinder(names, ids, var)
        groups = _groups(column_groups, finder, one_hot or {})
        group_of, excluded = np.full(len(names), ALONE, np.int32), np.zeros(len(names), bool)
        for number, members in enumerate(groups.values()):
            group_of[members] = number
        excluded[finder.find("exclude", exclude, groups, set_aside)] = True
        kept = finder.find("keep", keep, groups)
        if excluded[kept].any():  # a name in one wins over a pattern in the other
            wanted = finder.named("keep", keep, groups)
            unwanted = finder.named("exclude", exclude, groups)
            excluded[np.setdiff1d(wanted, unwanted)] = False
            kept = kept[~np.isin(kept, np.setdiff1d(unwanted, wanted))]
        prices = _costs(costs, finder, groups, set_aside)
        found = cls(kept, excluded, group_of, tuple(groups), prices)
        if len(both := kept[found.barred[kept]]):
            raise InputError(f"keep and exclude both have columns {listed(names[both])}.")
        if found.barred.all():
            raise InputError(f"exclude leaves none of the {len(names)} columns.")
        if split := [name for name, members in groups.items() if len(set(excluded[members])) > 1]:
            warn(
                "A group is picked whole or not at all, so these, of which exclude has a part, "
                f"cannot be picked: {listed(split)}."
            )
        return found

    @classmethod
    def of_all(cls, width: int) -> Eligibility:
        """Return constraints under which any single column may be picked."""
        return cls(np.empty(0, np.int64), np.zeros(width, bool), np.full(width, ALONE, np.int32))

    def limited(self, count: Any, budget: Any = None, min_r2: Any = None) -> Eligibility:
        """Return these constraints with new limits. Only with another may the count be None."""
        if budget is not None and min_r2 is not None:
            raise InputError("budget and min_r2 each set the number of picks. Give only one.")
        if min_r2 is not None:
            check_number("min_r2", min_r2, "(0, 1]")
            min_r2 = float(min_r2)
        if budget is not None:
            check_number("budget", budget, "[0, inf)")
            self._check_budget(budget := float(budget))
        if count is not None or (budget is None and min_r2 is None):
            count = self.count_of(count)
        return replace(self, count=count, budget=budget, min_r2=min_r2)

    @property
    def exact_count(self) -> int | None:
        """The count, unless another limit may end the picks sooner."""
        return self.count if self.budget is None and self.min_r2 is None else None

    @property
    def is_plain(self) -> bool:
        """Whether the picks are a fixed number of single columns without costs."""
        return self.exact_count is not None and self.costs is None and not self.group_names

    @property
    def limits_expression(self) -> bool:
        return self.min_expression is not None or self.max_expression is not None

    @cached_property
    def is_kept(self) -> Array:
        """The mask of the kept columns and the others of their groups."""
        return self.with_groups(np.isin(np.arange(len(self.excluded)), self.keep))

    @property
    def groups(self) -> dict[str, Array]:
        return {name: np.flatnonzero(self.group_of == i) for i, name in enumerate(self.group_names)}

    @cached_property
    def barred(self) -> Array:
        """The mask of the excluded columns and the others of their groups."""
        return self.with_groups(self.excluded)

    @cached_property
    def tiers(self) -> Array:
        return np.where(self.barred, Tier.BARRED, 0 if self.data_tiers is None else self.data_tiers)

    @cached_property
    def leaders(self) -> Array:
        """For each column, the first of its group, or itself."""
        leaders, grouped = np.arange(len(self.group_of)), np.flatnonzero(self.group_of != ALONE)
        _, firsts, groups = np.unique(self.group_of[grouped], True, True)
        leaders[grouped] = grouped[firsts][groups]
        return leaders

    @cached_property
    def prices(self) -> Array:
        """For each column, the cost of its group, or its own. Without costs, a pick costs 1."""
        if self.costs is None:
            return np.ones(len(self.leaders))
        return np.bincount(self.leaders, self.costs)[self.leaders]

    def with_groups(self, mask: Array) -> Array:
        """Return the mask, widened to the whole of each group that it touches."""
        return np.isin(self.leaders, self.leaders[mask]) if self.group_names else mask

    def n_picks(self, columns: Array) -> int:
        """Return how many picks some columns, or a mask of them, make up."""
        return int(np.count_nonzero(np.bincount(self.leaders[columns])))

    def first_picks(self, columns: Array, count: int) -> Array:
        """Return the columns of the first `count` picks that these belong to, pick by pick."""
        leaders, firsts = np.unique(self.leaders[columns], return_index=True)
        turns = np.full(len(self.leaders), len(columns))
        turns[leaders] = np.argsort(np.argsort(firsts))
        turns = turns[self.leaders]
        taken = np.flatnonzero(turns < min(count, len(leaders)))
        return taken[np.argsort(turns[taken], kind="stable")]

    def ranked(self, first: Array, by_score: Array) -> Array:
        """Return all columns: the `first` in their order, then the others by tier and by score."""
        first = first[np.sort(np.unique(first, return_index=True)[1])]
        others = by_score[~np.isin(by_score, first)]
        return np.concatenate([first, others[np.argsort(self.tiers[others], kind="stable")]])

    @property
    def most_picks(self) -> int:
        """The count, or a bound on it that is known before any value is read."""
        if self.exact_count is not None:
            return self.exact_count
        totals = np.cumsum(np.sort(self._prices(~self.barred)))
        return int((totals[: self.count] <= self.spending_limit).sum())

    @property
    def spending_limit(self) -> float:
        return math.inf if self.budget is None else self.budget * (1 + COST_ROUNDING)

    def count_of(self, requested: Any) -> int:
        """Return a count, from a count or a fraction. A fraction yields to `keep` and `exclude`."""
        width, available = self.n_picks(self.leaders), self.n_picks(~self.barred)
        kept = self.n_picks(self.keep)
        if isinstance(requested, Real) and 0 < float(requested) < 1:
            # The nudge makes 0.29 of 100 columns 29, in float32 too.
            share = math.floor(float(requested) * width * (1 + 1e-7))
            return min(max(1, share, kept), available)
        if (
            isinstance(requested, bool)
            or not isinstance(requested, Integral)
            or not 1 <= int(requested) <= available
        ):
            less = f" less {width - available} excluded" if available < width else ""
            less += ", where a group counts as one" if self.group_names else ""
            raise InputError(
                f"n_features_to_select must be a count from 1 to {available} "
                f"(n_features={width}{less}) or a fraction in (0, 1); got {requested!r}."
            )
        if kept > int(requested):
            raise InputError(
                f"keep has {kept} columns, more than n_features_to_select={requested}. The count "
                f"includes them, so {kept + int(requested)} would add {requested} to them."
            )
        return int(requested)

    def _prices(self, columns: Array) -> Array:
        """Return the costs of the picks that some columns belong to."""
        return self.prices[np.unique(self.leaders[columns])]

    def _check_budget(self, budget: float) -> None:
        limit = budget * (1 + COST_ROUNDING)
        if (kept := self._prices(self.keep).sum()) > limit:
            raise InputError(f"budget={budget:g} does not pay for keep, which costs {kept:g}.")
        if (cheapest := self._prices(~self.barred).min()) > limit:
            raise InputError(
                f"budget={budget:g} is below the cheapest column or group, at {cheapest:g}."
            )


class Choices:
    """What can be picked among some columns. A group is represented by its first place."""

    def __init__(self, columns: Array, eligibility: Eligibility) -> None:
        self.columns, self.tiers = columns, eligibility.tiers[columns]
        self.costs = eligibility.prices[columns]
        self.groups: dict[int, Array] = {}
        self._firsts, group_of = np.arange(len(columns)), eligibility.group_of[columns]
        for group in np.unique(group_of[group_of != ALONE]):
            places = np.flatnonzero(group_of == group)
            first, tiers = int(places[0]), self.tiers[places]
            tier = Tier.BATCH if Tier.BATCH in tiers else tiers.min()
            self.groups[first], self._firsts[places] = places, first
            self.tiers[places], self.tiers[first] = Tier.BARRED, tier
        self.prices = np.maximum(self.costs, FREE_OF_CHARGE * (self.costs.max(initial=0) or 1))

    def members(self, first: int) -> Array:
        return self.groups.get(first, np.array([first]))

    def firsts(self, columns: Array) -> list[int]:
        """Return the distinct picks that some of the columns make up, in order."""
        return list(dict.fromkeys(self._firsts[np.searchsorted(self.columns, columns)].tolist()))


def _groups(
    given: Any, finder: ColumnFinder, one_hot: Mapping[str, Sequence[str]]
) -> dict[str, Array]:
    """Return the groups. A category's columns form one, unless a given group has any of them."""
    given = {} if given is None else given
    if not hasattr(given, "items"):
        raise InputError(
            "column_groups must be a dict from each group's name to its columns; got a "
            f"{type(given).__name__}."
        )
    categories = {name: finder.find("as_features", members) for name, members in one_hot.items()}
    groups = {
        str(name): np.sort(finder.find(f"column_groups[{name!r}]", members, categories))
        for name, members in given.items()
    }
    times = np.bincount(np.concatenate([np.empty(0, np.int64), *groups.values()]))
    if len(shared := np.flatnonzero(times > 1)):
        owners = [name for name, members in groups.items() if (times[members] > 1).any()]
        raise InputError(
            f"The column_groups {listed(owners)} overlap in {listed(finder.names[shared])}. "
            "A column can be in only one group."
        )
    free = {name: it for name, it in categories.items() if not np.isin(it, times.nonzero()).any()}
    return {name: members for name, members in (free | groups).items() if len(members)}


def _costs(
    given: Any, finder: ColumnFinder, groups: dict[str, Array], set_aside: Collection[str]
) -> Array | None:
    """Return each column's cost. A group's own cost is spread over its columns, and wins."""
    if given is None:
        return None
    width = len(finder.names)
    if not hasattr(given, "items"):
        if np.shape(given) != (width,):
            raise InputError(
                f"costs must be a dict by column or group, or {width} numbers, one for each "
                f"column; got shape {np.shape(given)}."
            )
        given = dict(enumerate(given))
    costs, items = np.full(width, np.nan), dict(given.items())
    for key, cost in items.items():
        check_number(f"The cost of {key}", cost, "[0, inf)")
    for key in sorted(items.keys() - groups.keys(), key=lambda key: (finder.has(key), str(key))):
        # Patterns come first, so that a name wins.
        costs[finder.find("costs", key, None, set_aside)] = items[key]
    unpriced = []
    for name, members in groups.items():
        if name in items or np.isnan(costs[members]).all():
            costs[members] = items.get(name, 1) / len(members)
            unpriced += [name] * (name not in items)
    if unpriced := [*unpriced, *finder.names[np.isnan(costs)]]:
        warn(f"costs leaves out {listed(unpriced)}, so each of those costs 1.")
    return np.nan_to_num(costs, nan=1.0)
