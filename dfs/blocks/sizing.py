"""Where to cut rows into blocks."""

import math
from itertools import pairwise

import numpy as np

from dfs.blocks.settings import block_bytes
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
