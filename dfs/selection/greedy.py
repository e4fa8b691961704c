"""The one greedy loop. A rule supplies the gains, and the loop sees to what may be picked.

It works on some ascending `columns`, and a "place" is an index into those.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dfs.selection.eligibility import ALONE, Eligibility, Tier
from dfs.types import Array

FREE_OF_CHARGE = 1e-12
"""What a cost of 0 counts as, as a share of the highest, so that its gains still compare."""


class Objective(ABC):
    """What the picks are to achieve, and how far those so far have come."""

    most_picks: float = math.inf
    """Past so many, a count is filled by score."""

    @abstractmethod
    def gains(self) -> Array:
        """What each place would add as the next pick. It is at least 0, or −∞ to refuse it."""

    @abstractmethod
    def joint_gain(self, places: Array) -> float:
        """What these places would add together."""

    @abstractmethod
    def add(self, place: int) -> None:
        """Take a place."""

    def foresee(self, standing: Array) -> None:  # noqa: B027
        """Hear which places are likely to come next, the highest first, to prepare for them."""

    def waiting(self) -> Array | None:
        """A mask of the places that are to be picked only once no others are left."""
        return None


@dataclass(frozen=True, eq=False)
class Picks:
    """Columns in the order picked, and what each added to the objective."""

    columns: Array
    gains: Array


class Offer:
    """What can be picked among some columns. A group's first place stands for all of it."""

    def __init__(self, columns: Array, eligibility: Eligibility) -> None:
        self.columns, self.tiers = columns, eligibility.tiers[columns]
        self.costs = np.ones(len(columns))
        if eligibility.costs is not None:
            self.costs = eligibility.costs[columns]
        self.groups: dict[int, Array] = {}
        self._firsts, group_of = np.arange(len(columns)), eligibility.group_of[columns]
        for group in np.unique(group_of[group_of != ALONE]):
            places = np.flatnonzero(group_of == group)
            first, tiers = int(places[0]), self.tiers[places]
            tier = Tier.BATCH if Tier.BATCH in tiers else tiers.min()
            self.groups[first], self._firsts[places] = places, first
            self.tiers[places], self.tiers[first] = Tier.BARRED, tier
            if eligibility.costs is not None:
                self.costs[first] = self.costs[places].sum()
        self.prices = np.maximum(self.costs, FREE_OF_CHARGE * (self.costs.max(initial=0) or 1))

    def members(self, first: int) -> Array:
        return self.groups.get(first, np.array([first]))

    def firsts(self, columns: Array) -> list[int]:
        """The distinct picks that some of the columns make up, in order."""
        return list(dict.fromkeys(self._firsts[np.searchsorted(self.columns, columns)].tolist()))


def pick_greedily(
    objective: Objective,
    columns: Array,
    eligibility: Eligibility,
    tolerance: float,
    enough: Callable[[Array], bool] = lambda places: False,
) -> Picks:
    """Take `keep`, and then the most gain for its cost, up to the count or the budget.

    `enough` hears the places of each pick, and can end the loop sooner.
    """
    offer = Offer(columns, eligibility)
    kept, free = offer.firsts(eligibility.keep), offer.tiers <= Tier.BATCH
    count = math.inf if eligibility.count is None else min(eligibility.count, objective.most_picks)
    left = eligibility.spending_limit
    places: list[int] = []
    gains: list[float] = []
    turn, done = 0, False
    while turn < len(kept) or (turn < count and free.any() and not done):
        single_gains = objective.gains()
        if turn < len(kept):
            standing = np.full(len(columns), -np.inf)
            pick, standing[kept[turn:]] = kept[turn], -np.arange(turn, len(kept))
        else:
            allowed = _next_in_line(free, offer.tiers, objective.waiting(), offer.costs <= left)
            worth = np.where(allowed, single_gains, -np.inf)
            for first, members in offer.groups.items():
                if allowed[first]:
                    worth[first] = objective.joint_gain(members)
            if worth.max() == -np.inf:
                break
            pick = first_best(standing := worth / offer.prices, tolerance)
        objective.foresee(standing)
        for place in (members := offer.members(pick)).tolist():
            places.append(place)
            gains.append((single_gains if place == pick else objective.gains())[place])
            objective.add(place)
        free[pick], left, turn, done = False, left - offer.costs[pick], turn + 1, enough(members)
    return Picks(columns[places], np.array(gains, np.float64))


def _next_in_line(free: Array, tiers: Array, waiting: Array | None, affordable: Array) -> Array:
    """Money that is left over buys nothing of a later tier."""
    allowed = free & (tiers == tiers[free].min()) & affordable
    return allowed if waiting is None or waiting[allowed].all() else allowed & ~waiting


def first_best(values: Array, tolerance: float) -> int:
    """The lowest place whose value ties with the highest."""
    best = values.max()
    return int(np.argmax(values >= best - tolerance * abs(best)))
