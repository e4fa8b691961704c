"""Groups of rows in one block: each group's moments, and each row's position among the groups."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dfs.kernels.batches import less_shifts
from dfs.kernels.block import Scaling, reciprocal, squared_norms, take_rows, times
from dfs.kernels.moments import block_moments
from dfs.types import Array, ArrayRecord, Block

ROWS_AT_ONCE = 1024
"""Sparse rows become dense when they are centred."""


@dataclass(frozen=True)
class GroupMoments(ArrayRecord):
    """Each table has a row for each group."""

    sizes: Array
    means: Array
    scatters: Array
    """The sums of squared deviations from the group's own mean."""
    nonzeros: Array

    @classmethod
    def empty(cls, n_groups: int, width: int) -> GroupMoments:
        return cls(np.zeros(n_groups), *np.zeros((3, n_groups, width)))

    def __add__(self, other: GroupMoments) -> GroupMoments:
        sizes, delta = self.sizes + other.sizes, other.means - self.means
        share = (other.sizes * reciprocal(sizes))[:, None]
        scatters = self.scatters + other.scatters + self.sizes[:, None] * share * delta**2
        means = self.means + share * delta
        return GroupMoments(sizes, means, scatters, self.nonzeros + other.nonzeros)

    def placed_at(self, places: Array, n_groups: int) -> GroupMoments:
        """Among more groups, of which the others are empty."""
        wider = GroupMoments.empty(n_groups, self.means.shape[1])
        for name, table in vars(self).items():
            getattr(wider, name)[places] = table
        return wider


def block_group_moments(
    block: Block,
    labels: Array,
    n_groups: int,
    batches: Array | None = None,
    shifts: Array | None = None,
) -> GroupMoments:
    """With `batches`, of the rows less their batch's `shifts`. Zeros are counted before that."""
    found = GroupMoments.empty(n_groups, block.shape[1])
    for group in np.unique(labels):
        members, parts = np.flatnonzero(labels == group), []
        for some in np.array_split(members, -(-len(members) // ROWS_AT_ONCE)):
            rows = take_rows(block, some)
            found.nonzeros[group] += (rows != 0).sum(axis=0)
            if batches is not None and shifts is not None:
                rows = less_shifts(rows, batches[some], shifts)
            parts.append(block_moments(rows))
        moments = sum(parts[1:], parts[0])
        found.sizes[group], found.means[group] = moments.count, moments.mean
        found.scatters[group] = moments.scatter
    return found


@dataclass(frozen=True, eq=False)
class SignalSpace(ArrayRecord):
    """The leading components of some scaled columns, and the weight of each in a distance."""

    scaling: Scaling
    vectors: Array
    weights: Array


@dataclass(frozen=True, eq=False)
class GroupCentres(ArrayRecord):
    """Where found groups lie. A row that is beyond its nearest group's `reach` fits none."""

    space: SignalSpace
    centres: Array
    reach: Array


def position_in(block: Block, space: SignalSpace) -> Array:
    """Each row's weighted coordinates, and last its squared distance from the space."""
    rows, offset = space.scaling.apply(block), space.scaling.offset(block)
    lengths, inside = squared_norms(rows), times(rows, space.vectors)
    if offset.any():
        lengths += offset @ offset - 2 * (rows @ offset)
        inside -= offset @ space.vectors
    outside = np.maximum(lengths - squared_norms(inside), 0)
    return np.column_stack([inside * space.weights, outside]).astype(np.float32)


def coordinates(positions: Array) -> Array:
    return np.ascontiguousarray(positions[:, :-1])


def distances_from(positions: Array, centres: Array, labels: Array, weights: Array) -> Array:
    """From each row to its centre, over all columns and without the weights."""
    inside = squared_norms((coordinates(positions) - centres[labels]) / weights)
    return np.sqrt(inside + positions[:, -1])
