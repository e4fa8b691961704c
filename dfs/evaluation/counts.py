"""The values of m at which a curve is measured."""

from typing import Any

import numpy as np

from dfs.errors import InputError
from dfs.parameters import check_count

ROUND_COUNTS = [1, 2, 3, 5, *(digit * 10**power for power in range(1, 8) for digit in (1, 2, 3, 5))]


def counts_up_to(largest: int) -> list[int]:
    """Round numbers, and then the largest.

    >>> counts_up_to(40)
    [1, 2, 3, 5, 10, 20, 30, 40]
    """
    return [*(count for count in ROUND_COUNTS if count < largest), largest]


def checked_counts(m: Any, available: int) -> list[int]:
    """The user's one count or several, distinct and ascending."""
    counts = list(m) if np.iterable(m) and not isinstance(m, str) else [m]
    if not counts:
        raise InputError("m is empty. Give at least one number of columns.")
    for count in counts:
        check_count("Each m", count)
    if max(counts) > available:
        raise InputError(f"m={max(counts)} is more than the {available} columns to choose from.")
    return sorted(set(map(int, counts)))
