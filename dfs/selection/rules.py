"""Exactly m columns, in order, by one of the selection rules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dfs.blocks.checkpoint import resumable
from dfs.errors import warn
from dfs.kernels.block import reciprocal
from dfs.parameters import check_choice, check_number
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.gram import correlation_among, gram_among
from dfs.selection.eligibility import Eligibility
from dfs.types import Array

RULES = ("cover", "plain_cover", "top", "threshold")
POOL = 8192
MOST_GREEDY_PICKS = 2000
LARGEST_FLOAT64_POOL = 5000
LEAST_RIDGE, PLAIN_RIDGE = 0.05, 1.0

CORRELATION_ROUNDING = 1e-6
"""An |r| that is this little above the limit meets it, or no column would meet a limit of 0."""

COPY = 0.999
ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class FeatureScores:
    """What a method thinks of the columns. `cover` needs `weights`, a `target` or both."""

    scores: Array
    weights: Array | None = None
    """How much each column is worth explaining."""
    target: Array | None = None
    """ZᵀY, for an embedding Y that is to be explained."""
    tiebreak: Array | None = None
    """Orders the columns whose score is 0."""
    noise: Array | None = None
    """The share of each column that is noise, if the method can tell. It is the column's ridge."""


@dataclass(frozen=True, eq=False)
class SelectionRule:
    count: int
    selection: str
    max_redundancy: float
    eligibility: Eligibility

    def __post_init__(self) -> None:
        check_choice("selection", self.selection, RULES)
        check_number("max_redundancy", self.max_redundancy, "[0, 1]")

    @property
    def compares_columns(self) -> bool:
        return self.selection != "top"

    @property
    def fingerprint(self) -> dict[str, Any]:
        """The exclusions are in the data's fingerprint."""
        fields = vars(self) | {"keep": self.eligibility.keep}
        return {name: value for name, value in fields.items() if name != "eligibility"}


def order_columns(data: PreparedData, features: FeatureScores, rule: SelectionRule) -> Array:
    """All columns: the picks in their order, and then the others by score."""
    ranked = _by_score(data, features)
    picks = rule.eligibility.keep
    if rule.compares_columns and len(picks) < rule.count:
        picks = resumable(
            "selection",
            lambda: [data.fingerprint, features, rule.fingerprint],
            lambda: {"picks": _pick_from_pool(data, features, rule, ranked)},
        )["picks"]
        if rule.selection == "threshold" and len(picks) < rule.count:
            warn(
                f"Only {len(picks)} columns meet max_redundancy={rule.max_redundancy}, so the "
                f"other {rule.count - len(picks)} were filled in by rank."
            )
    everything = [picks, ranked, np.flatnonzero(data.constant), np.flatnonzero(data.excluded)]
    columns, first_places = np.unique(np.concatenate(everything), return_index=True)
    return columns[np.argsort(first_places)]


def _by_score(data: PreparedData, features: FeatureScores) -> Array:
    active = np.flatnonzero(data.active)
    ranked = active[rank_order(features.scores[active], data.tolerance)]
    if features.tiebreak is not None:
        at_zero = features.scores[ranked] == 0
        tied = ranked[at_zero]
        ranked[at_zero] = tied[rank_order(features.tiebreak[tied], data.tolerance)]
    return ranked


def _pick_from_pool(
    data: PreparedData, features: FeatureScores, rule: SelectionRule, ranked: Array
) -> Array:
    pool = np.union1d(ranked[:POOL], rule.eligibility.keep)
    kept = np.searchsorted(pool, rule.eligibility.keep).tolist()
    count = min(rule.count, len(pool))
    dtype = np.float64 if len(pool) <= LARGEST_FLOAT64_POOL else np.float32
    if rule.selection == "threshold":
        correlation, order = (
            correlation_among(data, pool, dtype),
            np.searchsorted(pool, ranked[:POOL]),
        )
        return pool[below_redundancy(correlation, order, count, kept, rule.max_redundancy)]
    gram = gram_among(data, pool, dtype)
    plain = rule.selection == "plain_cover"
    ridges = np.full(len(pool), PLAIN_RIDGE)
    if features.noise is not None and not plain:
        ridges = np.clip(features.noise[pool], LEAST_RIDGE, PLAIN_RIDGE)
    goals: list[Objective] = (
        [] if features.target is None else [ExplainEmbedding(features.target[pool])]
    )
    if features.weights is not None:
        weights = features.weights[pool]
        goals += [ExplainColumns(gram, weights), ExplainSurplus(weights, data.tolerance)]
    count = max(len(kept), min(count, MOST_GREEDY_PICKS))
    return pool[cover(gram, ridges, goals[:1] if plain else goals, count, kept, data.tolerance)]


def below_redundancy(
    correlation: Array, order: Array, count: int, kept: Sequence[int], max_redundancy: float
) -> list[int]:
    """Up to `count` places whose mean |r| with the earlier picks is at most `max_redundancy`."""
    picks = list(kept)
    total = np.abs(correlation[picks]).sum(axis=0, dtype=np.float64)
    for place in order[~np.isin(order, picks)].tolist():
        if len(picks) == count:
            break
        if total[place] <= (max_redundancy + CORRELATION_ROUNDING) * len(picks):
            picks.append(place)
            total += np.abs(correlation[place])
    return picks


class Residual:
    def __init__(self, gram: Array, ridges: Array, most_picks: int) -> None:
        self._gram, self._ridges, self._rows = gram, ridges, np.empty((most_picks, len(gram)))
        self._factor = self._rows[:0]
        self.diagonal = np.diag(gram).astype(np.float64)

    @property
    def pivots(self) -> Array:
        return self.diagonal + self._ridges

    def times(self, vector: Array) -> Array:
        whole = self._gram @ vector.astype(self._gram.dtype, copy=False)
        return whole - (self._factor @ vector) @ self._factor

    def next_row(self, pick: int) -> Array:
        column = self._gram[pick] - self._factor[:, pick] @ self._factor
        return column / np.sqrt(self.pivots[pick])

    def remove(self, row: Array) -> None:
        self._factor = self._rows[: len(self._factor) + 1]
        self._factor[-1] = row
        self.diagonal -= row**2


class Objective(Protocol):
    """What the picks are to explain."""

    def gains(self, residual: Residual) -> Array: ...

    def remove(self, pick: int, row: Array, residual: Residual) -> None: ...


class ExplainEmbedding:
    """Explain Y, known as B = ZᵀY. A column gains ‖B_j‖²."""

    def __init__(self, target: Array) -> None:
        self._target = target.copy()

    def gains(self, residual: Residual) -> Array:
        return np.einsum("ij,ij->i", self._target, self._target)

    def remove(self, pick: int, row: Array, residual: Residual) -> None:
        self._target -= np.outer(row, self._target[pick] / np.sqrt(residual.pivots[pick]))


class ExplainColumns:
    """Explain the other columns, by weight. A column gains Σ_{i≠j} u_i·C_ij².

    Leaving out i = j matters: pure noise, which explains only itself, would win the late picks.
    """

    def __init__(self, gram: Array, weights: Array) -> None:
        self._weights = weights
        self._totals = np.einsum("ji,ji,i->j", gram, gram, weights)
        self._noise = ROUNDING * self._totals

    def gains(self, residual: Residual) -> Array:
        """What is left of a gain of 0 after rounding is cleared, so that such columns tie."""
        gains = self._totals - self._weights * residual.diagonal**2
        return np.where(gains > self._noise, gains, 0)

    def remove(self, pick: int, row: Array, residual: Residual) -> None:
        weighted = self._weights * row
        self._totals += row * (row * (weighted @ row) - 2 * residual.times(weighted))


class ExplainSurplus:
    """Explain a column's own variance, as far as it is above the mean of 1: u_j·(C_jj − 1)².

    A frequent word is worth having even if no other goes with it. Z-scores have no surplus.
    """

    def __init__(self, weights: Array, tolerance: float) -> None:
        self._weights, self._tolerance = weights, tolerance

    def gains(self, residual: Residual) -> Array:
        surplus = residual.diagonal - 1
        return np.where(surplus > self._tolerance, self._weights * surplus**2, 0)

    def remove(self, pick: int, row: Array, residual: Residual) -> None:
        """The residual's diagonal holds all there is to know."""


def cover(
    gram: Array,
    ridges: Array,
    goals: Sequence[Objective],
    count: int,
    kept: Sequence[int],
    tolerance: float,
) -> list[int]:
    """`count` places of `gram` in the order picked, starting with those `kept`."""
    residual, picks = Residual(gram, ridges, count), []
    inverse_length = reciprocal(np.sqrt(residual.diagonal))
    free, original = np.ones((2, len(gram)), bool)
    for turn in range(count):
        if turn < len(kept):
            pick = kept[turn]
        else:
            # The ridge leaves a copy something to gain, so copies wait until all else is taken.
            allowed = free & original if (free & original).any() else free
            gains = sum(goal.gains(residual) for goal in goals) / residual.pivots
            pick = first_best(np.where(allowed, gains, -np.inf), tolerance)
        row = residual.next_row(pick)
        for goal in goals:
            goal.remove(pick, row, residual)
        residual.remove(row)
        free[pick] = False
        original &= np.abs(gram[pick]) * inverse_length * inverse_length[pick] <= COPY
        picks.append(pick)
    return picks


def rank_order(scores: Array, tolerance: float) -> Array:
    """Places from the highest score down. Scores within `tolerance` tie; the lower place wins."""
    order = np.argsort(-scores, kind="stable")
    descending = scores[order]
    tie_ends = np.searchsorted(-descending, -descending + tolerance * np.abs(descending), "right")
    start = 0
    while start < len(order):
        order[start : tie_ends[start]].sort()
        start = tie_ends[start]
    return order


def first_best(values: Array, tolerance: float) -> int:
    """The lowest place whose value ties with the highest."""
    best = values.max()
    return int(np.argmax(values >= best - tolerance * abs(best)))
