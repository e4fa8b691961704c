"""Choose the landmarks by k-means on a sample of the rows, and link every row to its nearest."""

from __future__ import annotations

import numpy as np

from dfs.blocks.resources import Resources, current_resources
from dfs.blocks.rows import FEWEST_TASKS, MOST_BLOCKS_A_TASK, RowBlocks
from dfs.errors import InputError
from dfs.kernels.block import sample_rows
from dfs.kernels.cells import ROWS_PER_CENTRE, fit_centres
from dfs.kernels.kmeans import nearest_centre
from dfs.kernels.landmarks import link, nearest_landmarks
from dfs.kernels.neighbors import Points

MOST_LANDMARKS, FEWEST_LANDMARKS = 512, 8
ROWS_PER_LANDMARK = 4
SAMPLED_ROWS = MOST_LANDMARKS * ROWS_PER_CENTRE
USUAL_LINKS = 5

LARGEST_HELD_SHARE = 1 / 8
"""Coordinates are kept only up to this share of X's size. Above it, X is read again."""
BYTES_A_ROW = 256
"""The bytes in a row of B, with the eigenvectors that a task makes from it."""


def landmark_count(n_rows: int) -> int:
    return min(max(n_rows // ROWS_PER_LANDMARK, FEWEST_LANDMARKS), MOST_LANDMARKS, n_rows)


def link_count(n_neighbors: int | None, n_rows: int) -> int:
    most = landmark_count(n_rows) - 1
    if n_neighbors is not None and n_neighbors > most:
        raise InputError(
            f"With neighbors='landmarks', n_neighbors counts landmarks, and {n_rows} rows have "
            f"only {most + 1}. Ask for at most {most}, not {n_neighbors}."
        )
    return n_neighbors or min(USUAL_LINKS, most)


def holds_points(resources: Resources, nbytes: float, data_bytes: float) -> bool:
    """Return whether the coordinates are kept in memory between sampling and linking."""
    return nbytes <= min(LARGEST_HELD_SHARE * data_bytes, resources.room)


def most_block_rows(resources: Resources, n_blocks: int, block_rows: int, row_bytes: float) -> int:
    """Return the most rows in a block of B, which is a run of X's blocks so that neither moves."""
    run = min(n_blocks // FEWEST_TASKS, MOST_BLOCKS_A_TASK)
    fitting = resources.block_bytes / max(row_bytes, BYTES_A_ROW) // block_rows
    return block_rows * max(int(min(run, fitting)), 1)


def link_to_landmarks(
    points: RowBlocks,
    row_bytes: float,
    data_bytes: float,
    count: int,
    bandwidth: float | str,
    bandwidth_scale: float,
    seed: int,
) -> RowBlocks:
    """Return B as lazy blocks, from blocks of `Points` that take `row_bytes` a row."""
    points = points.joined(max(row_bytes, BYTES_A_ROW))
    if holds_points(current_resources(), points.n_rows * row_bytes, data_bytes):
        points = points.persist()
    sample: Points = points.take(sample_rows(points.n_rows, SAMPLED_ROWS, seed))
    rows = sample.rows[sample.present | ~sample.present.any()]
    centres = fit_centres(rows, landmark_count(len(rows)), [seed])
    landmarks = centres[np.unique(nearest_centre(rows, centres))]
    count = max(min(count, len(landmarks) - 1), 1)  # copies of a row can leave too few

    sigma = {"local": None, "binary": np.inf}.get(bandwidth, bandwidth)  # type: ignore[arg-type]
    if bandwidth == "median":
        sigma = float(np.median(np.sqrt(nearest_landmarks(rows, landmarks, count)[0])))
    return points.map(link, landmarks, count, sigma, bandwidth_scale)
