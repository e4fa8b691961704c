"""Exactly m columns, in order, by one of the selection rules."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np

from dfs.blocks.checkpoint import resumable
from dfs.errors import SelectionWarning
from dfs.moments.gram import correlation_among, gram_among
from dfs.moments.scaled import Scaled
from dfs.parameters import check_choice, check_number
from dfs.records import Array
from dfs.selection.cover import Columns, Embedding, Goal, Surplus, cover
from dfs.selection.ranking import rank_order
from dfs.selection.threshold import below_redundancy

RULES = ("cover", "plain_cover", "top", "threshold")
POOL = 8192
MOST_GREEDY_PICKS = 2000
LARGEST_FLOAT64_POOL = 5000
LEAST_RIDGE, PLAIN_RIDGE = 0.05, 1.0


@dataclass(frozen=True, eq=False)
class Merits:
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
class Request:
    count: int
    selection: str
    keep: Array
    max_redundancy: float

    def __post_init__(self) -> None:
        check_choice("selection", self.selection, RULES)
        check_number("max_redundancy", self.max_redundancy, "[0, 1]")


def order_columns(data: Scaled, merits: Merits, request: Request) -> Array:
    """All columns: the picks in their order, and then the others by score."""
    ranked = _by_score(data, merits)
    picks = request.keep
    if request.selection != "top" and len(picks) < request.count:
        picks = resumable(
            "selection",
            lambda: [data.identity, merits, request],
            lambda: {"picks": _pick_from_pool(data, merits, request, ranked)},
        )["picks"]
        if request.selection == "threshold" and len(picks) < request.count:
            warnings.warn(
                f"Only {len(picks)} columns meet max_redundancy={request.max_redundancy}, so the "
                f"other {request.count - len(picks)} were filled in by rank.",
                SelectionWarning,
                stacklevel=2,
            )
    found = data.survey
    everything = [picks, ranked, np.flatnonzero(found.constant), np.flatnonzero(found.excluded)]
    columns, first_places = np.unique(np.concatenate(everything), return_index=True)
    return columns[np.argsort(first_places)]


def _by_score(data: Scaled, merits: Merits) -> Array:
    active = np.flatnonzero(data.survey.active)
    ranked = active[rank_order(merits.scores[active], data.tolerance)]
    if merits.tiebreak is not None:
        at_zero = merits.scores[ranked] == 0
        tied = ranked[at_zero]
        ranked[at_zero] = tied[rank_order(merits.tiebreak[tied], data.tolerance)]
    return ranked


def _pick_from_pool(data: Scaled, merits: Merits, request: Request, ranked: Array) -> Array:
    pool = np.union1d(ranked[:POOL], request.keep)
    kept = np.searchsorted(pool, request.keep).tolist()
    count = min(request.count, len(pool))
    dtype = np.float64 if len(pool) <= LARGEST_FLOAT64_POOL else np.float32
    if request.selection == "threshold":
        correlation, order = (
            correlation_among(data, pool, dtype),
            np.searchsorted(pool, ranked[:POOL]),
        )
        return pool[below_redundancy(correlation, order, count, kept, request.max_redundancy)]
    gram = gram_among(data, pool, dtype)
    plain = request.selection == "plain_cover"
    ridges = np.full(len(pool), PLAIN_RIDGE)
    if merits.noise is not None and not plain:
        ridges = np.clip(merits.noise[pool], LEAST_RIDGE, PLAIN_RIDGE)
    goals: list[Goal] = [] if merits.target is None else [Embedding(merits.target[pool])]
    if merits.weights is not None:
        weights = merits.weights[pool]
        goals += [Columns(gram, weights), Surplus(weights, data.tolerance)]
    count = max(len(kept), min(count, MOST_GREEDY_PICKS))
    return pool[cover(gram, ridges, goals[:1] if plain else goals, count, kept, data.tolerance)]
