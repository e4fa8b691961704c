"""Cluster rows by k-means in a way that keeps rare groups."""

from __future__ import annotations

import numpy as np
from scipy.spatial.distance import cdist

from dfs.blocks.rows import RowBlocks
from dfs.kernels.block import reciprocal, row_noise, sample_rows, squared_norms, unit_rows
from dfs.kernels.groups import SignalSpace, are_rare, coordinates
from dfs.kernels.kmeans import (
    best_centres,
    cluster_means,
    cluster_totals,
    nearest_centre,
    squared_distances,
)
from dfs.preprocessing.data import PreparedData
from dfs.types import Array

ROWS_A_GROUP = 10
CELLS_A_TYPE, DISTINCT = 3, 0.5
"""So few cells stay a group if no centre is within this share of their distance from the mean."""
SAMPLED_ROWS = 10_000
SAMPLED_ROWS_A_GROUP = 50
UNRELATED = 0.7
"""Rows of eigenvectors with a cosine below this are unrelated."""
ONLY_NOISE = 2.5
"""Centres within this many standard deviations are merged. A normal group's halves are at 1.6."""


def cluster(
    points: RowBlocks, count: int, seed: int, is_free: bool, is_spectral: bool, of_cells: bool
) -> RowBlocks:
    """Return each row's group by k-means, numbered from the largest.

    If the count `is_free`, small groups are dissolved, and rare ones get at most half of it.
    """
    uniform = points.take(sample_rows(points.n_rows, sample_size(count), seed)).astype(np.float64)
    sample = _sample_with_rare_rows(points, uniform, count, seed)
    centres = best_centres(sample, count, seed, starts=2)
    least_rows = max(min(ROWS_A_GROUP, points.n_rows // count // 2) * is_free, 1)
    if is_spectral:
        centres = _with_detached_groups(centres, sample, least_rows, seed)
    least_if_distinct = min(CELLS_A_TYPE, least_rows) if of_cells else least_rows
    centres = _without_small(centres, sample, least_rows, least_if_distinct)
    if is_free and not is_spectral:
        centres = _with_half_for_common_rows(centres, count, uniform, sample, seed)
        centres = _without_small(centres, sample, least_rows, least_if_distinct)
    labels = points.map(nearest_centre, centres, None, np.float64).persist()
    return _from_the_largest(labels, len(centres))


def _with_half_for_common_rows(
    centres: Array, count: int, uniform: Array, sample: Array, seed: int
) -> Array:
    """Give common rows half of the centres. A few very varied rows would take nearly all."""
    labels, half = nearest_centre(uniform, centres), count // 2
    rare = are_rare(np.bincount(labels, minlength=len(centres)))
    rare_rows = sample[rare[nearest_centre(sample, centres)]]
    if min(rare.sum(), len(rare_rows)) <= half:
        return centres
    common = best_centres(uniform[~rare[labels]], count - half, seed, starts=2)
    return np.vstack([common, best_centres(rare_rows, half, seed, starts=2)])


def _with_detached_groups(centres: Array, sample: Array, least_rows: int, seed: int) -> Array:
    """Move a centre to each small group that the graph hardly joins to the rest.

    Its unit rows are alike, and at right angles to all others. Yet k-means gains more by halving a
    large group than by giving it a centre.
    """
    fit = (sample @ unit_rows(centres).T).max(axis=1)
    detached, others = [], np.ones(len(sample), bool)
    for _ in range(len(centres) - 1):
        if fit.min() > UNRELATED:
            break
        stray = fit.argmin()
        near = sample @ sample[stray] > UNRELATED / 2
        fit[near] = fit[stray] = 1
        if least_rows <= near.sum() <= len(sample) / len(centres) / 2:
            detached.append(sample[near].mean(axis=0))
            others &= ~near
    if not detached:
        return centres
    return np.vstack(
        [best_centres(sample[others], len(centres) - len(detached), seed, 2), detached]
    )


def merged_across_noise(
    labels: RowBlocks, located: RowBlocks, space: SignalSpace, data: PreparedData
) -> RowBlocks:
    """Merge the closest groups while the columns' noise could explain their distance."""
    assert data.gram is not None
    vectors, count = space.vectors, max(labels.map(np.max).collect()) + 1
    left = np.maximum(data.squared_lengths - (vectors * (data.gram @ vectors)).sum(axis=1), 0)
    noise = (vectors.T * left) @ vectors / data.n_rows
    sums, sizes = located.map(coordinates).reduce(cluster_totals, labels, count)
    sums, homes = sums / space.weights, np.arange(count)
    while len(living := np.unique(homes)) > 2:
        a, b = living[np.array(np.triu_indices(len(living), 1))]
        centres = cluster_means(sums, sizes)
        gaps = centres[a] - centres[b]
        closeness = ((gaps @ noise) * gaps).sum(axis=1) * reciprocal(squared_norms(gaps) ** 2)
        if closeness.max() < ONLY_NOISE**-2:
            break
        stays, goes = a[closeness.argmax()], b[closeness.argmax()]
        sums[stays] += sums[goes]
        sizes[stays] += sizes[goes]
        homes[homes == goes] = stays
    return _from_the_largest(labels.map(_renumbered, homes), count)


def _from_the_largest(labels: RowBlocks, count: int) -> RowBlocks:
    by_size = np.argsort(-labels.reduce(np.bincount, None, count), kind="stable")
    return labels.map(_renumbered, np.argsort(by_size).astype(np.int32)).persist()


def _without_small(centres: Array, sample: Array, least_rows: int, least_if_distinct: int) -> Array:
    """Drop small groups' centres one by one, so that the pieces of a rare group join each other."""
    while len(centres) > 2:
        sizes = np.bincount(nearest_centre(sample, centres), minlength=len(centres))
        gaps = np.sort(cdist(centres, centres), axis=1)[:, 1]
        distinct = gaps > DISTINCT * np.sqrt(squared_norms(centres))
        small = np.flatnonzero(sizes < np.where(distinct, least_if_distinct, least_rows))
        if not len(small):
            break
        centres = np.delete(centres, small[sizes[small].argmin()], axis=0)
    return centres


def _renumbered(labels: Array, numbers: Array) -> Array:
    return numbers[labels]


def sample_size(n_groups: int) -> int:
    return max(SAMPLED_ROWS, SAMPLED_ROWS_A_GROUP * n_groups)


def _sample_with_rare_rows(points: RowBlocks, uniform: Array, count: int, seed: int) -> Array:
    """Sample rows by their sensitivity to a first k-means (Bachem, Lucic and Krause, 2017).

    A rare group is either far from those centres, or has one for few rows. Both make it likely.
    """
    size = len(uniform)
    if points.n_rows <= size:
        return uniform
    centres = best_centres(uniform, count, seed, starts=1)
    sizes, cost = points.reduce(_sizes_and_cost, centres)
    by_group, by_distance = size / 2 * reciprocal(count * sizes), size / 2 / (cost or 1)
    drawn = points.map(_drawn, points.row_numbers(), centres, by_group, by_distance, seed)
    return np.concatenate(drawn.collect(), dtype=np.float64)


def _nearest(points: Array, centres: Array) -> tuple[Array, Array]:
    labels = nearest_centre(points, centres, dtype=np.float64)
    return labels, squared_distances(points, centres, labels, np.ones(points.shape[1]))


def _sizes_and_cost(points: Array, centres: Array) -> tuple[Array, float]:
    labels, squares = _nearest(points, centres)
    return np.bincount(labels, minlength=len(centres)).astype(np.float64), squares.sum()


def _drawn(
    points: Array, rows: Array, centres: Array, by_group: Array, by_distance: float, seed: int
) -> Array:
    labels, squares = _nearest(points, centres)
    draws = (row_noise(rows, 1, seed, np.dtype(np.float64))[:, 0] + 1) / 2
    return points[draws < by_group[labels] + by_distance * squares]
