"""Groups of rows in one block: each group's moments, and each row's position among the groups."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dfs.kernels.batches import less_shifts
from dfs.kernels.block import (
    Scaling,
    entries,
    float64_pieces,
    reciprocal,
    squared_norms,
    take_rows,
    times,
)
from dfs.kernels.compiling import kernel, summing_kernel
from dfs.kernels.kmeans import squared_distances
from dfs.kernels.moments import block_moments
from dfs.types import Array, ArrayRecord, Block, Entries

RARE_ROWS = 0.05


def are_rare(sizes: Array) -> Array:
    """Return the mask of the smallest groups that together hold at most 5% of the rows."""
    return sizes @ (sizes[:, None] <= sizes) <= RARE_ROWS * sizes.sum()


@dataclass(frozen=True)
class GroupMoments(ArrayRecord):
    """Each group's size, and its mean, scatter and number of non-zeros in each column."""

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

    def of_columns(self, columns: Array) -> GroupMoments:
        tables = self.means, self.scatters, self.nonzeros
        return GroupMoments(self.sizes, *(table[:, columns] for table in tables))

    def of_groups(self, groups: Array) -> GroupMoments:
        return GroupMoments(*(table[groups] for table in vars(self).values()))

    def joined(self, homes: Array) -> GroupMoments:
        """Return the moments of the larger groups that these are parts of."""
        members = (homes == np.arange(homes.max() + 1)[:, None]).astype(np.float64)
        sizes = members @ self.sizes
        means = members @ (self.sizes[:, None] * self.means) * reciprocal(sizes)[:, None]
        scatters = self.scatters + self.sizes[:, None] * (self.means - means[homes]) ** 2
        return GroupMoments(sizes, means, members @ scatters, members @ self.nonzeros)

    def placed_at(self, places: Array, n_groups: int) -> GroupMoments:
        """Return these moments at `places` among `n_groups` groups. The others are empty."""
        wider = GroupMoments.empty(n_groups, self.means.shape[1])
        for name, table in vars(self).items():
            getattr(wider, name)[places] = table
        return wider


def block_group_moments(
    block: Block, labels: Array, n_groups: int, batches: Array | None, shifts: Array | None
) -> GroupMoments:
    """Return each group's moments after subtracting batch `shifts`. Zeros are counted before."""
    if sparse.issparse(block):
        return _sparse_group_moments(block, labels, n_groups, *_or_one(block, batches, shifts))
    found = GroupMoments.empty(n_groups, block.shape[1])
    for group in np.unique(labels):
        rows = take_rows(block, members := np.flatnonzero(labels == group))
        found.nonzeros[group] = np.count_nonzero(rows, axis=0)
        if batches is not None and shifts is not None:
            rows = less_shifts(rows, batches[members], shifts)
        moments = block_moments(rows)
        found.sizes[group], found.means[group] = moments.count, moments.mean
        found.scatters[group] = moments.scatter
    return found


def _or_one(block: Block, batches: Array | None, shifts: Array | None) -> tuple[Array, Array]:
    """Return the batches and shifts or, without any, a single batch that is not shifted."""
    if batches is None or shifts is None:
        return np.zeros(block.shape[0], np.int32), np.zeros((1, block.shape[1]))
    return batches, shifts


def _sparse_group_moments(
    block: Block, labels: Array, n_groups: int, batches: Array, shifts: Array
) -> GroupMoments:
    """Compute the moments as if all rows were zero, and then add the stored values."""
    members = sparse.csr_array((np.ones(len(labels)), (labels, batches)), (n_groups, len(shifts)))
    sizes, sums, squares = members.sum(axis=1), -(members @ shifts), members @ shifts**2
    nonzeros = _add_stored(entries(block), labels, batches, shifts, sums, squares)
    means = sums * reciprocal(sizes)[:, None]
    return GroupMoments(sizes, means, np.maximum(squares - sums * means, 0), nonzeros)


@kernel
def _add_stored(
    block: Entries, labels: Array, batches: Array, shifts: Array, sums: Array, squares: Array
) -> Array:
    indptr, columns, stored = block
    nonzeros = np.zeros_like(sums)
    for i in np.argsort(batches, kind="mergesort"):  # so that a batch's shifts stay in the cache
        group, shift = labels[i], shifts[batches[i]]
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            j, x = columns[entry], stored[entry]
            sums[group, j] += x
            squares[group, j] += x * (x - 2 * shift[j])
            nonzeros[group, j] += x != 0
    return nonzeros


@dataclass(frozen=True, eq=False)
class SignalSpace(ArrayRecord):
    """The leading components of some scaled columns, and the weight of each in a distance."""

    scaling: Scaling
    vectors: Array
    weights: Array


@dataclass(frozen=True, eq=False)
class GroupCentres(ArrayRecord):
    """The centres of found groups. `reach` is the radius beyond which a row does not fit one."""

    space: SignalSpace
    centres: Array
    reach: Array


def position_in(
    block: Block, space: SignalSpace, batches: Array | None, shifts: Array | None
) -> Array:
    """Return each row's weighted coordinates, and last its squared distance from the space."""
    if sparse.issparse(block):
        inside, lengths = _sparse_position(block, space, *_or_one(block, batches, shifts))
    else:
        if batches is not None and shifts is not None:
            block = less_shifts(block, batches, shifts)
        pieces = map(space.scaling.apply, float64_pieces(block))
        found = [(times(rows, space.vectors), squared_norms(rows)) for rows in pieces]
        inside, lengths = map(np.concatenate, zip(*found, strict=True))
    outside = np.maximum(lengths - squared_norms(inside), 0)
    return np.column_stack([inside * space.weights, outside]).astype(np.float32)


def _sparse_position(
    block: Block, space: SignalSpace, batches: Array, shifts: Array
) -> tuple[Array, Array]:
    """Return coordinates and squared lengths, starting from each batch's row of zeros."""
    origins, factor = shifts + space.scaling.mean, space.scaling.factor
    origins *= -factor
    inside, lengths = (origins @ space.vectors)[batches], squared_norms(origins)[batches]
    inside += times(block, space.vectors * factor[:, None])
    _add_stored_squares(entries(block), factor, batches, origins, lengths)
    return inside, lengths


@summing_kernel
def _add_stored_squares(
    block: Entries, factor: Array, batches: Array, origins: Array, lengths: Array
) -> None:
    indptr, columns, stored = block
    for i in np.argsort(batches, kind="mergesort"):
        origin, length = origins[batches[i]], 0.0
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            x = stored[entry] * factor[columns[entry]]
            length += x * (x + 2 * origin[columns[entry]])
        lengths[i] += length


def coordinates(positions: Array) -> Array:
    return positions[:, :-1]


def distances_from(positions: Array, centres: Array, labels: Array, weights: Array) -> Array:
    """Return each row's distance to its centre, over all columns and without the weights."""
    return np.sqrt(squared_distances(positions, centres, labels, 1 / weights) + positions[:, -1])
