"""Sorting all rows into k-means cells, across the cluster."""

import math
from itertools import pairwise

import numpy as np

from dfs.blocks.exchange import exchange
from dfs.blocks.rows import RowBlocks
from dfs.blocks.sizing import aligned_bounds
from dfs.blocks.tasks import call
from dfs.kernels.cells import ROWS_PER_CENTRE, Locator, build_shard, fit_centres
from dfs.kernels.draws import sample_rows
from dfs.kernels.kmeans import nearest_centre, similar_together
from dfs.kernels.search import Points
from dfs.records import Array

LARGEST_REGION = 4
"""Times the mean size. A larger region is dealt out into several."""


def partition(
    points: RowBlocks, row_bytes: float, locate: Locator, cell_size: int, seed: int
) -> RowBlocks:
    """Held `Shard` blocks. Regions are fitted here on a sample, and cells where their rows are."""
    n = points.n_rows
    count = max(1, math.isqrt(n // cell_size))
    sample: Points = points.take(sample_rows(n, count * ROWS_PER_CENTRE, seed))
    coordinates = locate(sample[np.flatnonzero(sample.present | ~sample.present.any())].rows)
    centres = similar_together(fit_centres(coordinates, count, [seed]))

    nearest = points.map(_nearest_region, locate, centres).hold()
    sizes = nearest.reduce(_counts, len(centres) + 1)
    slices = np.ceil(sizes / (LARGEST_REGION * n / count)).astype(np.int64)
    regions = nearest.map(_dealt_out, points.row_numbers(), slices).hold()
    counts = np.array(regions.map(_counts, slices.sum()).collect())

    region_bounds = np.cumsum([0, *counts.sum(axis=0)])
    bounds = aligned_bounds(region_bounds, row_bytes, whole_chunks=True)
    bounds = bounds if points.is_lazy else np.array([0, n])
    cuts = np.searchsorted(region_bounds, bounds)
    spans = list(pairwise(cuts))
    traffic = np.stack([counts[:, low:high].any(axis=1) for low, high in spans], axis=1)
    inboxes = exchange(points.map(_with_regions, regions), _in_regions, spans, traffic)
    shards = [
        call(build_shard, pieces, first, locate, cell_size, seed)
        for pieces, first in zip(inboxes, bounds.tolist(), strict=False)
    ]
    return RowBlocks(shards, bounds).hold()


def _nearest_region(points: Points, locate: Locator, centres: Array) -> Array:
    """Absent points get a region of their own, the last."""
    return np.where(points.present, nearest_centre(locate(points.rows), centres), len(centres))


def _counts(labels: Array, count: int) -> Array:
    return np.bincount(labels, minlength=count)


def _dealt_out(regions: Array, rows: Array, slices: Array) -> Array:
    return ((np.cumsum(slices) - slices)[regions] + rows % slices[regions]).astype(np.int32)


def _with_regions(points: Points, regions: Array) -> tuple[Points, Array]:
    return points, regions


def _in_regions(labelled: tuple[Points, Array], span: tuple[int, int]) -> tuple[Points, Array]:
    points, regions = labelled
    going = np.flatnonzero((regions >= span[0]) & (regions < span[1]))
    return points[going], regions[going]
