"""Random draws that depend on a seed and on row numbers, and never on how rows are blocked."""

import numpy as np

from dfs.records import Array


def sample_rows(n_rows: int, size: int, seed: int) -> Array:
    """At most `size` distinct row numbers, ascending."""
    if size >= n_rows:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(seed).choice(n_rows, size, replace=False))


def row_noise(rows: Array, width: int, seed: int, dtype: np.dtype) -> Array:
    """`width` uniform numbers in [−1, 1) for each row number, from the SplitMix64 hash."""
    noise = np.empty((len(rows), width), dtype)
    counters = rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for column, key in enumerate(np.random.SeedSequence(seed).generate_state(width, np.uint64)):
        bits = counters + key
        bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
        noise[:, column] = (bits ^ (bits >> 31)) / 2.0**63 - 1
    return noise
