"""What a fit keeps of X: small, the same size for any number of rows, and mergeable."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfs.errors import InputError, warn
from dfs.kernels.block import reciprocal
from dfs.kernels.moments import Moments
from dfs.parameters import listed
from dfs.preprocessing.steps import Step
from dfs.selection.covariance import Covariance
from dfs.selection.criterion import Criterion
from dfs.selection.eligibility import Eligibility, Tier
from dfs.selection.explanation import Explanation, explain
from dfs.selection.greedy import Picks
from dfs.selection.rules import ByScore
from dfs.types import Array

MOST_ANCHORS = 256
MOST_PRODUCTS = 2**23
MOST_SAVED_VALUES = 12_000_000
"""Of G, so that a saved result stays under about 100 MB."""


@dataclass(frozen=True, eq=False)
class Summary:
    """Of Z = (X after the `steps` − mean) · factor."""

    steps: tuple[Step, ...]
    scale: str
    moments: Moments
    """Of X after the steps."""
    low: Array
    high: Array
    """Each column's range, before any scaling of the rows or centring within batches."""
    factor: Array
    excluded: Array
    """The mask of the columns that the fit did not read."""
    flat: Array
    """The columns that vary only in a few rows, or by rounding."""
    covariance: Covariance
    criterion: Criterion
    scores: Array
    by_score: Array
    """All columns, from the highest score down."""
    eligibility: Eligibility
    seed: int
    method_state: Any = None
    """What else the method needs in order to take more rows."""

    @property
    def mean(self) -> Array:
        return self.moments.mean

    def explanation(self, picks: Picks) -> Explanation:
        is_measured, marks = self.covariance.is_candidate[picks.columns], None
        if (known := self.criterion.marks(self.covariance, picks.columns[is_measured])) is not None:
            marks = np.full(len(is_measured), None, object)
            marks[is_measured] = known
        return explain(self.covariance, self.eligibility, picks, marks)

    def decoder(self, picks: Array) -> tuple[Array, Array]:
        """W and b, for which X[:, picks]·W + b is nearest to X, both after the steps."""
        weights, is_measured = (
            np.zeros((len(picks), len(self.factor))),
            self.covariance.is_candidate,
        )
        known = is_measured[picks]
        weights[known] = self.covariance.regression(picks[known])
        weights *= self.factor[picks, None] * reciprocal(self.factor)
        weights[:, picks] = np.eye(len(picks))
        return weights, self.mean - self.mean[picks] @ weights

    def select(self, names: Array, earlier: Array | None = None) -> Picks:
        """Among the candidates. `earlier` are picks of the fit that are still to come first."""
        covariance, asked = self.covariance, self.eligibility
        offered = among_candidates(asked, covariance, names)
        # On wide data a rule compared more columns than the summary holds, so its order is better.
        knew_more = isinstance(self.criterion, ByScore) and not covariance.is_complete
        if knew_more and earlier is not None and asked.count:
            offered = replace(offered, keep=asked.first_picks(earlier, asked.count))
        picks = self.criterion.pick(covariance, offered)
        return completed(picks, self.criterion, self.by_score, offered)


def anchor_count(n_features: int, n_picks: int, most: int = MOST_ANCHORS) -> int:
    """How many of the picks are compared with every column."""
    return min(n_picks, most, max(1, MOST_PRODUCTS // n_features))


def room_for_anchors(n_features: int, n_candidates: int) -> int:
    return max(1, (MOST_SAVED_VALUES - n_candidates**2 // 2) // n_features)


def completed(
    picks: Picks, criterion: Criterion, by_score: Array, eligibility: Eligibility
) -> Picks:
    """The greedy picks, and then as many by score as the count still asks for."""
    count, made = eligibility.count, eligibility.n_picks(picks.columns)
    if count is None and not made:
        raise InputError(
            f"budget={eligibility.budget:g} buys none of the columns that are worth picking."
            if eligibility.budget is not None
            else "Every eligible column is constant, so there is nothing to choose."
        )
    if count is not None and made < count:
        if isinstance(criterion, ByScore) and criterion.selection == "threshold":
            warn(
                f"Only {made} columns meet max_redundancy={criterion.max_redundancy}, so the "
                f"other {count - made} were filled in by rank."
            )
        columns = eligibility.first_picks(ranked(picks.columns, by_score, eligibility), count)
        idle = eligibility.tiers[columns[len(picks.gains) :]] > Tier.BATCH
        picks = Picks(columns, np.concatenate([picks.gains, np.where(idle, 0, np.nan)]))
    return Picks(picks.columns, criterion.gains_of(picks))


def ranked(picks: Array, by_score: Array, eligibility: Eligibility) -> Array:
    """All columns: the picks in their order, and then the others by tier and by score."""
    others = by_score[~np.isin(by_score, picks)]
    return np.concatenate([picks, others[np.argsort(eligibility.tiers[others], kind="stable")]])


def among_candidates(asked: Eligibility, covariance: Covariance, names: Array) -> Eligibility:
    if covariance.is_complete:
        return asked
    offered = replace(asked, excluded=asked.excluded | ~covariance.is_candidate)
    available, remedy = offered.n_picks(~offered.barred), "Fit again to choose among all columns."
    if len(outside := asked.keep[offered.barred[asked.keep]]):
        raise InputError(
            f"keep has columns that are not among the summary's candidates: "
            f"{listed(names[outside])}. {remedy}"
        )
    if (asked.count or 1) > available:
        raise InputError(
            f"{asked.count or 1:,} picks are more than the summary has candidates: {available:,} "
            f"can be picked. {remedy}"
        )
    barred = offered.barred & ~asked.barred
    if split := [name for name, members in asked.groups.items() if barred[members].any()]:
        warn(f"These groups are not among the summary's candidates: {listed(split)}. {remedy}")
    if asked.min_r2 is not None:
        warn(f"min_r2 is met only for the summary's {available:,} candidates. {remedy}")
    return offered
