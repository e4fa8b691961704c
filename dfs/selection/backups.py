"""For each pick of a panel, the genes that could take its place."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dfs.kernels.block import reciprocal
from dfs.selection.base_panel import has_base
from dfs.selection.covariance import Covariance
from dfs.selection.eligibility import ALONE, Eligibility, Tier
from dfs.selection.expression import Markers, within_limits
from dfs.selection.separation import MOST_GREEDY_PICKS, PairLoss, Separation
from dfs.types import Array

BACKUPS, NO_BACKUP = 3, -1
RESTORED = 0.5
"""A backup gives back at least this share of its pick's gain, in the same pairs of groups."""
HARMLESS, HARMFUL = 0.05, 0.1
"""Rises in a pair's loss. Near the worst, they confuse about 2 and 4 more of a hundred cells."""
ALIKE = 0.7
"""The least correlation between the groups' means in a pick and in its backup."""
SHORTLIST = 50


def backups_of(
    objective: Separation, asked: Eligibility, covariance: Covariance, picks: Array, compared: Array
) -> Array:
    """Return a row of columns for each pick, the best first. `compared` is a mask of the picks."""
    assert objective.raw_counts is not None
    backups = np.full((len(picks), BACKUPS), NO_BACKUP)
    is_own = compared & (asked.group_of[picks] == ALONE) & ~(has_base(asked) & asked.is_kept[picks])
    if not is_own.any() or (~asked.is_kept[picks]).sum() > MOST_GREEDY_PICKS:
        return backups
    columns, loss = covariance.candidates, objective.start(covariance, asked)
    no_picks = loss.branch()  # which takes no pick, and so can share the factor
    for place in covariance.places(picks[compared & ~is_own]):
        loss.add(place)
    is_free = within_limits(asked, objective.raw_counts).tiers <= Tier.BATCH
    is_free &= asked.group_of == ALONE
    is_free[picks] = False
    markers, firsts = Markers.among(columns, objective.raw_counts), set()
    stands_out, marked = markers.stands_out, markers.marked
    profiles = objective.as_shown.groups.means
    profiles = profiles - profiles.mean(axis=0)
    profiles *= reciprocal(np.linalg.norm(profiles, axis=0))
    own = _each_left_out(loss, covariance.places(picks[is_own]))
    for row, (place, others) in zip(np.flatnonzero(is_own), own, strict=True):
        allowed = is_free & _affordable(asked, picks, picks[row])
        allowed = allowed[columns] & (asked.tiers[columns] <= asked.tiers[picks[row]])
        allowed &= profiles[:, place] @ profiles >= ALIKE
        if stands_out[:, place].any():
            allowed &= stands_out[marked[place]]
        found = columns[_restoring(others, no_picks, place, allowed)].tolist()
        # Two picks may fail together, so each has a first backup of its own if there is one.
        first = [column for column in found if column not in firsts][:1]
        found = list(dict.fromkeys(first + found))[:BACKUPS]
        firsts.update(first)
        backups[row, : len(found)] = found
    return backups


def _each_left_out(loss: PairLoss, places: Array) -> Iterator[tuple[int, PairLoss]]:
    """Yield each place, and the loss with all the others. Halving takes m·log m steps, not m²."""
    if len(places) == 1:
        yield places[0], loss
        return
    halves = np.array_split(places, 2)
    for left_out, taken in (halves, halves[::-1]):
        branch = loss.branch()
        for place in taken:
            branch.add(place)
        yield from _each_left_out(branch, left_out)


def _restoring(others: PairLoss, no_picks: PairLoss, place: int, allowed: Array) -> Array:
    """Return the places that give back most of what this one gives, the best first.

    That is most of what it adds to the `others`. Where they leave it little to add, it is most of
    what it gives alone, as long as no pair suffers from the swap.
    """
    best = np.argsort(-np.where(allowed, others.gains(), -1), kind="stable")[:SHORTLIST]
    best = best[allowed[best]]
    restored, most_lost = _given_back(others, place, best)
    is_like = _given_back(no_picks, place, best)[0] > RESTORED
    serves = ((restored > RESTORED) & (most_lost < HARMFUL)) | (is_like & (most_lost <= HARMLESS))
    return best[serves][np.argsort(-restored[serves], kind="stable")]


def _given_back(loss: PairLoss, place: int, others: Array) -> tuple[Array, Array]:
    """Return the share of a place's gain that each other has, pair by pair, and its worst lack."""
    own = loss.gains_by_pair(np.array([place]))
    shared = np.minimum(loss.gains_by_pair(others), own)
    shares = loss.mean_over_pairs(shared) * reciprocal(loss.mean_over_pairs(own))
    return shares, (own - shared).max(axis=0)


def _affordable(asked: Eligibility, picks: Array, pick: int) -> Array | bool:
    """Return what the budget pays for in a pick's place or, without one, is as cheap as a pick."""
    if asked.costs is None:
        return True
    if asked.budget is None:
        return asked.costs <= asked.costs[[pick, *picks[~asked.is_kept[picks]]]].max()
    return asked.costs <= asked.spending_limit - asked.costs[picks].sum() + asked.costs[pick]
