"""The one way to select: an objective gives the gains, and one greedy loop makes the picks.

The loop owns `keep`, `exclude`, groups, costs and every limit. It works on some ascending columns,
and a "place" is an index into those.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from dfs.errors import InputError
from dfs.selection.covariance import Covariance
from dfs.selection.eligibility import Choices, Eligibility, Tier
from dfs.selection.lossless import Shortfall, needed
from dfs.types import Array

LEAST_GAIN = 1e-3
"""With costs, a column counts as gaining at least this share of what the best one gains."""


@dataclass(frozen=True, eq=False)
class Picks:
    """The columns in the order picked, and what each added to the objective."""

    columns: Array
    gains: Array


NO_PICKS = Picks(np.empty(0, np.int64), np.empty(0))


class Objective(ABC):
    """What the picks are to achieve. A subclass is a frozen dataclass, which a result saves."""

    @abstractmethod
    def start(self, covariance: Covariance, eligibility: Eligibility) -> Gains:
        """Return the gains of the covariance's candidates, before any pick."""

    def start_among(self, picks: Array, covariance: Covariance, eligibility: Eligibility) -> Gains:
        """Return gains that need cover only these columns, which can be quicker."""
        return self.start(covariance, eligibility)

    def check(self, eligibility: Eligibility, covariance: Covariance, names: Array) -> None:  # noqa: B027
        """Refuse constraints that the objective shows to be too tight."""

    def select(self, eligibility: Eligibility, by_score: Array, covariance: Covariance) -> Picks:
        """Return the picks of a fit, of `partial_fit` or of `reselect`."""
        return filled(self, greedy_picks(self, eligibility, covariance), eligibility, by_score)

    def most_greedy_picks(self, eligibility: Eligibility) -> float:
        """Return the number of picks after which the rest of a count is filled by score."""
        return math.inf

    def reported(self, picks: Picks, n_filled: int, n_picks: int) -> Picks:
        """Return the picks with the gains to show. The last `n_filled` were filled by score."""
        return picks


class Gains(ABC):
    """The state of an objective while the loop runs."""

    columns: Array

    @abstractmethod
    def gains(self) -> Array:
        """Return each place's gain, given the picks. It is at least 0, or −∞ to refuse it."""

    @abstractmethod
    def joint_gain(self, places: Array) -> float:
        """Return the gain of picking these places together."""

    @abstractmethod
    def add(self, place: int) -> None:
        """Take a pick."""

    def prefetch(self, priority: Array) -> None:  # noqa: B027
        """Prepare for the places with the highest priority, which are likely to come next."""

    def deferred(self) -> Array | None:
        """Return a mask of the places that are to be picked only once no others are left."""
        return None

    def improved(self, picks: Array, eligibility: Eligibility) -> Array | None:
        """Return a better set of columns that costs no more, if the objective can find one."""
        return None


def filled(objective: Objective, picks: Picks, eligibility: Eligibility, by_score: Array) -> Picks:
    """Return the picks with any rest of the count, in the order `by_score` and cheapest first."""
    columns = np.concatenate([picks.columns, eligibility.keep])
    count, made = eligibility.exact_count, eligibility.n_picks(columns)
    if count is None and not made:
        raise InputError(
            f"budget={eligibility.budget:g} buys none of the columns that can be picked."
            if eligibility.budget is not None
            else "Every eligible column is constant, so there is nothing to choose."
        )
    count = count or made
    if eligibility.n_picks(picks.columns) < count:
        if eligibility.costs is not None:
            by_score = by_score[np.argsort(eligibility.prices[by_score], kind="stable")]
        columns = eligibility.first_picks(eligibility.ranked(columns, by_score), count)
        idle = eligibility.tiers[columns[len(picks.gains) :]] > Tier.BATCH
        picks = Picks(columns, np.concatenate([picks.gains, np.where(idle, 0, np.nan)]))
    return objective.reported(picks, count - made, count)


def greedy_picks(objective: Objective, asked: Eligibility, covariance: Covariance) -> Picks:
    """Run the loop, improve the set, and order it so that a prefix is a good selection too."""
    most, tolerance = objective.most_greedy_picks(asked), covariance.tolerance
    if not most or not len(covariance.candidates):
        return NO_PICKS
    gains = objective.start(covariance, asked)
    if asked.min_r2 is None:
        limits = replace(asked, count=int(most)) if most < (asked.exact_count or 0) else asked
        picks = pick_greedily(gains, limits, tolerance)
        better = gains.improved(picks.columns, asked)
    else:
        shortfall = Shortfall(covariance, asked)
        picks = pick_greedily(gains, asked, tolerance, shortfall)
        shortfall.warn()
        fewer = needed(picks.columns, covariance, asked)
        better = fewer if len(fewer) < len(picks.columns) else None
    if better is None:
        return picks
    del gains
    others = ~np.isin(np.arange(len(asked.excluded)), better)
    only = replace(asked, excluded=others, count=None, budget=None, min_r2=None)
    return pick_greedily(objective.start_among(better, covariance, asked), only, tolerance)


def pick_greedily(
    gains: Gains, eligibility: Eligibility, tolerance: float, shortfall: Shortfall | None = None
) -> Picks:
    """Take `keep`, and then the most gain for its cost, until any of the limits is reached."""
    choices = Choices(gains.columns, eligibility)
    kept, free = choices.firsts(eligibility.keep), choices.tiers <= Tier.BATCH
    count, left = eligibility.count or math.inf, eligibility.spending_limit
    places: list[int] = []
    added: list[float] = []
    turn, done = 0, False
    while turn < len(kept) or (turn < count and free.any() and not done):
        single_gains = gains.gains()
        if turn < len(kept):
            priority = np.full(len(free), -np.inf)
            pick, priority[kept[turn:]] = kept[turn], -np.arange(turn, len(kept))
        else:
            deferred = gains.deferred()
            if shortfall is not None and shortfall.needless is not None:
                deferred = shortfall.needless
            allowed = _next_in_line(free, choices.tiers, deferred, choices.costs <= left)
            values = np.where(allowed, single_gains, -np.inf)
            for first, members in choices.groups.items():
                if allowed[first]:
                    values[first] = gains.joint_gain(members)
            if values.max() == -np.inf:
                break
            priority = values / choices.prices
            pick = first_best(priority, tolerance)
            if eligibility.costs is not None:
                pick = _best_buy(values, choices.prices, tolerance)
        gains.prefetch(priority)
        for place in (members := choices.members(pick)).tolist():
            places.append(place)
            added.append((single_gains if place == pick else gains.gains())[place])
            gains.add(place)
        free[pick], left, turn = False, left - choices.costs[pick], turn + 1
        done = shortfall is not None and shortfall.ends_with(members)
    return Picks(gains.columns[places], np.array(added, np.float64))


def _best_buy(gains: Array, prices: Array, tolerance: float) -> int:
    """Return the place with the most gain for its price. Ties go to the cheaper, then the better.

    Once the cheap columns have no gain left, any trifle would otherwise justify any price.
    """
    ratios = np.maximum(gains, LEAST_GAIN * gains.max()) / prices
    ratios[gains == -np.inf] = -np.inf
    tied = ratios >= ratios.max() * (1 - tolerance)
    return first_best(np.where(tied & (prices == prices[tied].min()), gains, -np.inf), tolerance)


def _next_in_line(free: Array, tiers: Array, deferred: Array | None, affordable: Array) -> Array:
    """Return the mask of what can be picked next. Spare money buys nothing of a later tier."""
    allowed = free & (tiers == tiers[free].min()) & affordable
    return allowed if deferred is None or deferred[allowed].all() else allowed & ~deferred


def first_best(values: Array, tolerance: float) -> int:
    """Return the lowest place whose value ties with the highest."""
    best = values.max()
    return int(np.argmax(values >= best - tolerance * abs(best)))
