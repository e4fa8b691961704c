"""A long `keep`, such as a vendor's base panel. A few hundred of its columns stand for all."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dfs.kernels.block import reciprocal
from dfs.selection.covariance import NO_COLUMNS, Covariance
from dfs.selection.eligibility import Eligibility, Tier
from dfs.selection.greedy import Objective, Picks, pick_greedily
from dfs.types import Array

MOST_STAND_INS = 512
REPEATS = 0.95
"""A column that correlates so well with one of the base is picked only after all others."""


def has_base(asked: Eligibility) -> bool:
    return asked.n_picks(asked.keep) > MOST_STAND_INS


def compared_picks(asked: Eligibility) -> int:
    """Return a bound on the picks that the objective sees."""
    return asked.most_picks - max(asked.n_picks(asked.keep) - MOST_STAND_INS, 0)


def without_base(asked: Eligibility) -> Eligibility:
    """Return the constraints under which the columns of a base compete to be candidates."""
    if not has_base(asked):
        return asked
    return replace(asked, keep=NO_COLUMNS, count=compared_picks(asked), budget=None)


def with_stand_ins(objective: Objective, asked: Eligibility, covariance: Covariance) -> Eligibility:
    """Return the constraints that keep only the base's stand-ins, and leave as much to add.

    The stand-ins are what the objective would pick from the base. A short `keep` stands for itself,
    as far as it is among the candidates.
    """
    stand_ins = asked.keep[covariance.is_candidate[asked.keep]]
    if not has_base(asked) and len(stand_ins) == len(asked.keep):
        return asked
    tiers = _with_repeats_last(asked, covariance, stand_ins)
    if has_base(asked):
        base = replace(asked, keep=NO_COLUMNS, excluded=asked.excluded | ~asked.is_kept, costs=None)
        base = replace(base, count=MOST_STAND_INS, budget=None, min_r2=None)
        gains = objective.start(covariance, base)
        stand_ins = pick_greedily(gains, base, covariance.tolerance).columns
    rest = np.setdiff1d(np.flatnonzero(asked.is_kept), stand_ins)
    spent = asked.n_picks(rest) if asked.costs is None else asked.costs[rest].sum()
    excluded = asked.excluded.copy()
    excluded[rest] = True
    return replace(
        asked,
        keep=stand_ins,
        excluded=excluded,
        count=asked.count and asked.count - asked.n_picks(rest),
        budget=asked.budget and asked.budget - spent,
        data_tiers=tiers,
    )


def _with_repeats_last(asked: Eligibility, covariance: Covariance, kept: Array) -> Array:
    others = covariance.candidates[~asked.is_kept[covariance.candidates]]
    inverse = reciprocal(np.sqrt(covariance.diagonal))
    closest = np.abs(covariance.block(others, kept) * inverse[kept]).max(axis=1, initial=0)
    tiers = np.zeros(len(inverse), np.int8)
    tiers[others[closest * inverse[others] >= REPEATS]] = Tier.BATCH
    return tiers if asked.data_tiers is None else np.maximum(tiers, asked.data_tiers)


def with_whole_base(picks: Picks, asked: Eligibility) -> Picks:
    """Return all of `keep` in its order, and then the new picks. Only stand-ins have a gain."""
    kept = asked.first_picks(asked.keep, len(asked.keep))
    columns = np.concatenate([kept, picks.columns[~asked.is_kept[picks.columns]]])
    gains = np.full(len(asked.excluded), np.nan)
    gains[picks.columns] = picks.gains
    return Picks(columns, gains[columns])
