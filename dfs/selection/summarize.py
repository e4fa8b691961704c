"""A fit's way from scores to picks and to the summary, with the passes that those take."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.blocks.job import stage
from dfs.errors import InputError
from dfs.kernels.block import cross, gram_tile, self_cross, take_columns
from dfs.preprocessing.data import WIDEST_HELD_GRAM, PreparedData
from dfs.preprocessing.gram import gram_among
from dfs.selection.covariance import Covariance
from dfs.selection.eligibility import Eligibility, Tier
from dfs.selection.greedy import Picks
from dfs.selection.rules import FeatureScores, SelectionRule
from dfs.selection.summary import (
    MOST_PRODUCTS,
    among_candidates,
    anchor_count,
    completed,
    ranked,
    room_for_anchors,
)
from dfs.types import Array, Block

MOST_CANDIDATES = WIDEST_HELD_GRAM
FEWEST_CANDIDATES = 2000
POOL = 8192
"""So many of the best columns are compared by a rule, whatever the summary keeps."""
LARGEST_FLOAT64_POOL = 5000

LARGEST_DECODER = 2**26
"""In values. The picks past it are not compared with the columns that are no candidates."""
NO_COLUMNS = np.empty(0, np.int64)


def with_tiers(eligibility: Eligibility, data: PreparedData) -> Eligibility:
    tiers = np.zeros(data.n_features, np.int8)
    tiers[data.batch_columns] = Tier.BATCH
    tiers[data.nearly_constant] = Tier.NEARLY_CONSTANT
    tiers[data.constant] = Tier.CONSTANT
    return replace(eligibility, data_tiers=tiers)


def score_order(data: PreparedData, features: FeatureScores) -> Array:
    """All columns. The scores of those that take no part mean nothing."""
    active = features.order(np.flatnonzero(data.active), data.tolerance)
    return np.concatenate([active, np.flatnonzero(~data.active)])


def pick_by_rule(
    data: PreparedData,
    features: FeatureScores,
    rule: SelectionRule,
    merged: Covariance | None = None,
) -> Picks:
    """Once rows have been added, the `merged` covariance is all that is known of their products."""
    criterion = rule.applied_to(features)
    eligibility, by_score = with_tiers(rule.eligibility, data), score_order(data, features)
    if not rule.compares_columns:
        picks = criterion.pick_top(np.arange(data.n_features), eligibility, data.tolerance)
        return completed(picks, criterion, by_score, eligibility)
    if merged is not None:
        offered = among_candidates(eligibility, merged, data.dataset.feature_names)
        return completed(criterion.pick(merged, offered), criterion, by_score, offered)

    def among_the_best() -> Bundle:
        best = ranked(NO_COLUMNS, by_score, eligibility)[: min(POOL, int(data.active.sum()))]
        pool = _whole_groups(np.concatenate([eligibility.keep, best]), eligibility)
        picks = criterion.pick(_pool_covariance(data, pool), eligibility)
        return {"picks": picks.columns, "gains": picks.gains}

    if eligibility.count == eligibility.n_picks(eligibility.keep):  # only the gains are wanted
        kept = eligibility.first_picks(eligibility.keep, rule.count)
        found = among_the_best() if data.gram is not None else {"picks": kept}
    else:
        inputs = [data.fingerprint, features, _key(rule), *np.flatnonzero(data.batch_columns)]
        found = resumable("selection", lambda: inputs, among_the_best)
    # The checkpoints of release 1 have no gains.
    gains = found.get("gains", np.full(len(found["picks"]), np.nan))
    return completed(Picks(found["picks"], gains), criterion, by_score, eligibility)


def _pool_covariance(data: PreparedData, pool: Array) -> Covariance:
    if data.gram is not None:
        return measure_covariance(data, np.arange(data.n_features))
    gram = gram_among(data, pool, np.float64 if len(pool) <= LARGEST_FLOAT64_POOL else np.float32)
    return Covariance(pool, gram, data.squared_lengths, data.tolerance)


def _key(rule: SelectionRule) -> dict[str, Any]:
    """The exclusions are in the data's fingerprint."""
    asked = rule.eligibility
    key = {**vars(rule), "count": asked.count, "keep": asked.keep}
    return {
        name: value for name, value in key.items() if name != "eligibility" or not asked.is_plain
    }


def candidate_count(n_features: int, n_picks: int) -> int:
    if n_features <= MOST_CANDIDATES:
        return n_features
    return min(max(FEWEST_CANDIDATES, 2 * n_picks), MOST_CANDIDATES)


def choose_candidates(
    data: PreparedData,
    eligibility: Eligibility,
    priority: Array | None = None,
    first: Array = NO_COLUMNS,
    count: int | None = None,
) -> Array:
    """All columns if they are few. Else `keep`, the `first`, and the highest in `priority`."""
    if data.n_features <= MOST_CANDIDATES:
        return np.arange(data.n_features)
    if priority is None:
        priority = data.stats.moments.scatter if data.deviance is None else data.deviance
    eligibility = with_tiers(eligibility, data)
    musts = np.concatenate([eligibility.keep, eligibility.watched, first])
    musts = musts[np.sort(np.unique(musts, return_index=True)[1])]
    by_priority = np.argsort(-priority, kind="stable")
    order = ranked(musts, by_priority, eligibility)
    order = order[(eligibility.tiers[order] <= Tier.BATCH) | np.isin(order, musts)]
    count = count or candidate_count(data.n_features, eligibility.most_picks)
    count += len(np.setdiff1d(eligibility.keep, by_priority[:count]))
    return _whole_groups(order[: max(count, len(musts))], eligibility, MOST_CANDIDATES)


def _whole_groups(columns: Array, eligibility: Eligibility, most: int | None = None) -> Array:
    """These columns and the others of their groups, ascending; the first `most` of them."""
    whole = eligibility.first_picks(columns, len(columns))
    cut_off = eligibility.leaders[whole[len(whole) if most is None else most :]]
    return np.sort(whole[~np.isin(eligibility.leaders[whole], cut_off)])


def final_covariance(
    data: PreparedData,
    measured: Covariance | None,
    eligibility: Eligibility,
    by_score: Array,
    picks: Array,
) -> Covariance:
    """What the summary keeps. Unless G is held or the method `measured` all, it takes a pass."""
    if data.gram is not None:
        return measure_covariance(data, np.arange(data.n_features))
    room = room_for_anchors(data.n_features, candidate_count(data.n_features, len(picks)))
    most = anchor_count(data.n_features, room)
    anchors = np.union1d(picks[:most], eligibility.watched[:most])
    with stage("diagnostics"):
        if measured is not None:
            return anchored(data, measured, anchors[measured.is_candidate[anchors]], "diagnostics")
        candidates = choose_candidates(data, eligibility, -np.argsort(by_score), picks)
        return measure_covariance(
            data, candidates, np.intersect1d(anchors, candidates), "diagnostics"
        )


def measure_covariance(
    data: PreparedData, candidates: Array, anchors: Array = NO_COLUMNS, name: str = "covariance"
) -> Covariance:
    """In one pass, unless G is held."""
    diagonal, tolerance = data.squared_lengths, data.tolerance
    if data.gram is not None:
        return Covariance(np.arange(data.n_features), data.gram, diagonal, tolerance)
    anchors = NO_COLUMNS if len(candidates) == data.n_features else np.sort(anchors)
    among, with_anchors = _measure(data, candidates, anchors, name)
    return Covariance(candidates, among, diagonal, tolerance, anchors, with_anchors)


def anchored(data: PreparedData, covariance: Covariance, columns: Array, name: str) -> Covariance:
    """With these candidates among its anchors. Each pass adds as many as a task can hold."""
    if covariance.knows_all_about(columns):
        return covariance
    anchors = np.union1d(covariance.anchors, columns)
    is_new, products = (
        ~np.isin(anchors, covariance.anchors),
        np.empty((data.n_features, len(anchors))),
    )
    if covariance.with_anchors is not None:
        products[:, ~is_new] = covariance.with_anchors
    new = np.flatnonzero(is_new)
    for places in np.array_split(new, anchoring_passes(data.n_features, len(new))):
        products[:, places] = _measure(data, NO_COLUMNS, anchors[places], name)[1]
    return replace(covariance, anchors=anchors, with_anchors=products)


def anchoring_passes(n_features: int, n_anchors: int) -> int:
    return math.ceil(n_anchors / max(1, MOST_PRODUCTS // n_features))


def check_candidates_hold(eligibility: Eligibility, with_keep: bool) -> None:
    """Refuse a group, or a group and `keep`, that is too wide to be compared."""
    width = len(eligibility.excluded)
    if width <= MOST_CANDIDATES or not (eligibility.group_names or len(eligibility.keep)):
        return
    kept = eligibility.with_groups(np.isin(np.arange(width), eligibility.keep)) & with_keep
    needed = kept.sum() + np.bincount(eligibility.leaders[~kept], minlength=1).max()
    if needed > MOST_CANDIDATES:
        raise InputError(
            f"At most {MOST_CANDIDATES:,} columns can be compared with each other, and "
            f"{'keep and ' * bool(kept.any())}the largest column or group have {needed:,}. "
            "Make them fewer."
        )


def _measure(data: PreparedData, among: Array, anchors: Array, name: str) -> tuple[Array, Array]:
    def read() -> Bundle:
        sparse, between = data.sparse_part, data.between()
        (square, tall), offset = sparse.blocks.reduce(_products, among, anchors), sparse.offset
        square = gram_tile(square, offset[among], offset[among], data.n_rows)
        tall = gram_tile(tall, offset, offset[anchors], data.n_rows)
        if len(between):
            square -= between[:, among].T @ between[:, among]
            tall -= between.T @ between[:, anchors]
        return {"among": square, "with_anchors": tall}

    found = resumable(name, lambda: [data.fingerprint, "covariance", among, anchors], read)
    return found["among"].astype(np.float64, copy=False), found["with_anchors"]


def _products(block: Block, among: Array, anchors: Array) -> tuple[Array, Array]:
    return self_cross(take_columns(block, among)), cross(block, take_columns(block, anchors))
