"""Pick the columns that tell every group of rows from every other, whatever their sizes.

The picks S minimise the mean over pairs of groups of (1 + D²/16)⁻², where D² is the Mahalanobis
distance between the two means on S. A pair that is far apart adds nothing, so the picks go to those
that are still confused. docs/mathematics.md has the corrections to D², and their reasons.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial.distance import pdist, squareform

from dfs.kernels.block import as_dense, reciprocal
from dfs.kernels.compiling import summing_kernel
from dfs.kernels.expression import GroupCounts
from dfs.kernels.groups import GroupMoments, are_rare, block_group_moments
from dfs.kernels.sample import GroupSample
from dfs.selection.base_panel import has_base, with_stand_ins, with_whole_base
from dfs.selection.covariance import Covariance, Residual
from dfs.selection.eligibility import Eligibility
from dfs.selection.expression import check_limits, within_limits
from dfs.selection.greedy import NO_PICKS, Gains, Objective, Picks
from dfs.types import Array

FAR_APART = 16.0
"""The D² at which 2% of a pair's rows are confused, and a quarter of its loss is left."""
OWN_SPREAD = 0.75
"""So much of a group's variance is taken from its own rows, and the rest from all groups."""
MOST_GROUPS_ALL_PAIRED = 64
PARTNERS = 32
MOST_GREEDY_PICKS, GREEDY_AMONG_MORE = 512, 64
"""A longer list is for a later analysis of all of it, in which the order matters little."""


@dataclass(frozen=True, eq=False)
class Separation(Objective):
    """Every row is in a group, so the scatter within groups is G less that between them."""

    names: Array
    groups: GroupMoments
    """Of the candidates, before they are centred and scaled."""
    factor: Array
    """What scales the candidates to those of Z."""
    ridge_share: float = 1.0
    """Of the usual variance within groups."""
    chance: float = 2.0
    """In standard errors: so much of a difference between means may be luck."""
    rare_share: float = 1.0
    """The most weight that the rare groups have together, as a share of all."""
    half_weight_rows: float = 0.0
    """A group of so many rows has half the weight of a large one."""

    joined: Array | None = None
    """For each found group, the one that the user sees it as a part of."""
    raw_counts: GroupCounts | None = None
    """Of the groups that the user sees, if X holds counts."""

    @cached_property
    def as_shown(self) -> Separation:
        """The objective with the groups that the user sees."""
        if self.joined is None:
            return self
        names = np.arange(self.joined.max() + 1)
        return replace(self, names=names, groups=self.groups.joined(self.joined), joined=None)

    def start(self, covariance: Covariance, eligibility: Eligibility) -> PairLoss:
        """Return the loss on the scatter within groups, with the means and λ in its units."""
        sizes, means = self.groups.sizes, self.groups.means
        means = (means - sizes @ means / sizes.sum()) * self.factor
        scatters, freedom = self.groups.scatters * self.factor**2, max((sizes - 1).sum(), 1)
        pooled, own = scatters.sum(axis=0), scatters / np.maximum(sizes - 1, 1)[:, None]
        spreads = 1 - OWN_SPREAD + OWN_SPREAD * own * freedom * reciprocal(pooled)
        # λ stays above the rounding of the scatter even if the groups have no spread.
        usual = pooled @ pooled / (pooled.sum() or 1)
        ridge = max(
            self.ridge_share * usual, 100 * covariance.tolerance * covariance.diagonal.max()
        )
        within = Residual(covariance.among, ridge, removed=means * np.sqrt(sizes)[:, None])
        weights = group_weights(sizes, self.rare_share) * sizes / (sizes + self.half_weight_rows)
        if self.joined is not None:  # or a common type's many parts would outweigh a rare type
            weights /= np.sqrt(np.bincount(self.joined)[self.joined])
        means, chance = means * np.sqrt(freedom), self.chance**2 / sizes
        return PairLoss(covariance.candidates, within, ridge, means, spreads, chance, weights)

    def check(self, eligibility: Eligibility, covariance: Covariance, names: Array) -> None:
        check_limits(eligibility, self.raw_counts, covariance, names)

    def select(self, eligibility: Eligibility, by_score: Array, covariance: Covariance) -> Picks:
        allowed = with_stand_ins(self, within_limits(eligibility, self.raw_counts), covariance)
        if not len(allowed.keep) and eligibility.count == eligibility.n_picks(eligibility.keep):
            return with_whole_base(NO_PICKS, eligibility)
        return with_whole_base(super().select(allowed, by_score, covariance), eligibility)

    def most_greedy_picks(self, eligibility: Eligibility) -> float:
        kept = eligibility.n_picks(eligibility.keep)
        is_long = eligibility.is_plain and eligibility.most_picks - kept > MOST_GREEDY_PICKS
        return kept + (GREEDY_AMONG_MORE if is_long else MOST_GREEDY_PICKS)

    def are_compared(self, picks: Picks, asked: Eligibility, covariance: Covariance) -> Array:
        """Return the mask of the picks that the figures and the classifier rest on.

        Of a base panel or a long list of genes, those are the ones that the loop took. The rest
        tell the groups no better, and would make the figures take longer than the fit.
        """
        may_be_many = has_base(asked) & asked.is_kept[picks.columns] | (self.raw_counts is not None)
        return covariance.is_candidate[picks.columns] & ~(may_be_many & np.isnan(picks.gains))

    def without(
        self, rows: GroupSample, shifts: Array | None, covariance: Covariance
    ) -> tuple[Separation, Covariance]:
        """Return the objective and the covariance as they would be without some of their rows."""
        assert rows.prepared is not None
        before, count = self.groups, len(self.names)
        taken = block_group_moments(rows.prepared, rows.groups, count, rows.batches, shifts)
        sizes = before.sizes - taken.sizes
        delta = (before.means - taken.means) * (taken.sizes * reciprocal(sizes))[:, None]
        moved = delta**2 * (sizes * before.sizes * reciprocal(taken.sizes))[:, None]
        scatters = np.maximum(before.scatters - taken.scatters - moved, 0)
        nonzeros, stay = before.nonzeros - taken.nonzeros, sizes > 0
        groups = GroupMoments(sizes, before.means + delta, scatters, nonzeros).of_groups(stay)
        # Counts are noisy in every group, so float32 leaves their scatter enough digits.
        dtype = rows.prepared.dtype if self.raw_counts is None else np.float32
        values = as_dense(rows.prepared.astype(dtype))
        values -= before.sizes @ before.means / before.sizes.sum()
        if shifts is not None:
            values -= shifts[rows.batches]
        values *= self.factor
        values = np.vstack([values, values.sum(axis=0) / np.sqrt(sizes.sum())], dtype=dtype)
        joined = None if self.joined is None else self.joined[stay]
        left = replace(self, names=self.names[stay], groups=groups, joined=joined)
        return left, replace(covariance, among=covariance.among - values.T @ values)


def group_weights(sizes: Array, rare_share: float) -> Array:
    """Return 1 for each group, or less for rare ones whose pairs would take every pick."""
    rare = are_rare(sizes)
    if rare.mean() <= rare_share:
        return np.ones(len(sizes))
    return np.where(rare, rare_share / (1 - rare_share) * (~rare).sum() / rare.sum(), 1)


class PairLoss(Gains):
    """Holds each pair's D², and what the picks leave of Σ and of the groups' means."""

    def __init__(
        self,
        columns: Array,
        within: Residual,
        ridge: float,
        means: Array,
        spreads: Array,
        chance: Array,
        weights: Array,
    ) -> None:
        self.columns, self._residual, self._ridge = columns, within, ridge
        self._means, self._spreads = np.ascontiguousarray(means), np.ascontiguousarray(spreads)
        self._pairs = compared_pairs(means)
        self._chance = chance[self._pairs].sum(axis=1)
        self._weights = weights[self._pairs].prod(axis=1)
        self._distances = np.zeros(len(self._pairs))

    def gains(self) -> Array:
        left = np.maximum(self._residual.diagonal, 0)
        pairs = self._pairs, self._weights, self._chance, self._distances
        return _mean_gains(self._means, self._spreads, left, self._ridge, *pairs)

    def gains_by_pair(self, places: Array) -> Array:
        """Return the fall in each pair's loss, down, that each of some places would bring."""
        shifted = FAR_APART + self._distances[:, None]
        share = (steps := self._steps(places)) / (steps + shifted)
        return (FAR_APART / shifted) ** 2 * share * (2 - share)

    def mean_over_pairs(self, values: Array) -> Array:
        return self._weights @ values / self._weights.sum()

    def branch(self) -> PairLoss:
        """Return a copy to add picks to. Only the latest branch may be used."""
        other = copy(self)
        other._residual = self._residual.branch()
        return other

    def joint_gain(self, places: Array) -> float:
        trial = copy(self)
        trial._residual = Residual(self._residual.among(places), self._ridge)
        trial._means, trial._spreads = self._means[:, places], self._spreads[:, places]
        for place in range(len(places)):
            trial.add(place)
        return self._loss() - trial._loss()

    def add(self, place: int) -> None:
        self._distances = self._distances + self._steps(np.array([place]))[:, 0]
        means, row = self._means[:, place], self._residual.next_row(place)
        self._means = self._means - np.outer(means / np.sqrt(self._residual.pivots[place]), row)
        self._residual.remove(row)

    def _steps(self, places: Array) -> Array:
        """Return what each of some places, across, would add to each pair's D²."""
        a, b = self._pairs.T
        means, spreads = self._means[:, places], self._spreads[:, places]
        variance = np.maximum(self._residual.diagonal[places], 0) * (spreads[a] + spreads[b]) / 2
        excess = np.maximum((means[a] - means[b]) ** 2 - self._chance[:, None] * variance, 0)
        return excess / (variance + self._ridge)

    def _loss(self) -> float:
        return float(np.average((1 + self._distances / FAR_APART) ** -2, weights=self._weights))


def compared_pairs(means: Array) -> Array:
    """Return all pairs of groups or, among many, each one's nearest and a few farther ones.

    Without far partners, nothing would ask for a column between two families of groups.
    """
    count = len(means)
    if count <= MOST_GROUPS_ALL_PAIRED:
        return np.transpose(np.triu_indices(count, 1)).copy()
    distances = squareform(pdist(means))
    np.fill_diagonal(distances, -1)
    ranks = np.unique(np.geomspace(1, count - 1, PARTNERS).round().astype(int))
    partners = np.argsort(distances, axis=1, kind="stable")[:, ranks]
    pairs = np.column_stack([np.repeat(np.arange(count), len(ranks)), partners.ravel()])
    return np.unique(np.sort(pairs, axis=1), axis=0)


@summing_kernel
def _mean_gains(
    means: Array,
    spreads: Array,
    left: Array,
    ridge: float,
    pairs: Array,
    weights: Array,
    chance: Array,
    distances: Array,
) -> Array:
    """Return the fall in the loss that `PairLoss.add` would bring, for every column."""
    gains = np.zeros(len(left))
    for pair in range(len(pairs)):
        a, b = pairs[pair, 0], pairs[pair, 1]
        shifted, by_chance = FAR_APART + distances[pair], chance[pair]
        loss = weights[pair] * (FAR_APART / shifted) ** 2
        for j in range(len(left)):
            variance = left[j] * (spreads[a, j] + spreads[b, j]) / 2
            excess = (means[a, j] - means[b, j]) ** 2 - by_chance * variance
            excess = excess if excess > 0 else 0.0
            # 1 − (shifted / (shifted + step))², in a form in which nothing cancels.
            share = excess / (excess + shifted * (variance + ridge))
            gains[j] += loss * share * (2 - share)
    return gains / weights.sum()
