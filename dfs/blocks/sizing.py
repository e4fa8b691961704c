"""Where to cut rows into blocks."""

import math
from itertools import pairwise

import numpy as np

from dfs.blocks.settings import block_bytes, current_resources
from dfs.records import Array

FEWEST_BLOCKS = 4
LARGEST_CHUNK_IN_BLOCKS = 4


def even_bounds(n_rows: int, most_rows: int) -> Array:
    """Bounds of equal blocks, each of at most `most_rows`."""
    count = math.ceil(n_rows / max(1, most_rows))
    return np.arange(count + 1) * n_rows // count


def rows_per_block(n_rows: int, row_bytes: float) -> int:
    """As many rows as fit in a block, but few enough that several workers get some."""
    return max(1, min(int(block_bytes() / max(row_bytes, 1)), math.ceil(n_rows / FEWEST_BLOCKS)))


def block_bounds(n_rows: int, row_bytes: float) -> Array:
    return even_bounds(n_rows, rows_per_block(n_rows, row_bytes))


def merged_bounds(bounds: Array, most_rows: float) -> Array:
    """Bounds that join runs of whole blocks."""
    run = max(1, int(most_rows / np.diff(bounds).max()))
    return np.unique([*bounds[::run], bounds[-1]])


def blocks_at_once(block_costs: Array) -> int:
    """How many blocks to compute together, when each needs so many bytes from other blocks."""
    resources = current_resources()
    return max(resources.slots, int(resources.room / 4 / max(block_costs.max(), 1)))


def aligned_bounds(chunk_bounds: Array, row_bytes: float, whole_chunks: bool = False) -> Array:
    """Bounds that merge small chunks, and cut only those too large to work on whole."""
    target = rows_per_block(int(chunk_bounds[-1]), row_bytes)
    largest = max(1, int(LARGEST_CHUNK_IN_BLOCKS * block_bytes() / max(row_bytes, 1)))
    bounds = [0]
    for start, stop in pairwise(np.unique(chunk_bounds).tolist()):
        # End the block here if that is nearer to the target than ending it after this chunk.
        if start > bounds[-1] and (start + stop) / 2 - bounds[-1] > target:
            bounds.append(start)
        if stop - start > largest and not whole_chunks:
            bounds.extend((start + even_bounds(stop - start, largest)[1:]).tolist())
    return np.unique([*bounds, chunk_bounds[-1]])
