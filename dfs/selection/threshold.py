"""Selection down the ranking, past the columns that are too like those already taken."""

from collections.abc import Sequence

import numpy as np

from dfs.records import Array

ROUNDING = 1e-6
"""An |r| that is this little above the limit meets it, or no column would meet a limit of 0."""


def below_redundancy(
    correlation: Array, order: Array, count: int, kept: Sequence[int], max_redundancy: float
) -> list[int]:
    """Up to `count` places whose mean |r| with the earlier picks is at most `max_redundancy`."""
    picks = list(kept)
    total = np.abs(correlation[picks]).sum(axis=0, dtype=np.float64)
    for place in order[~np.isin(order, picks)].tolist():
        if len(picks) == count:
            break
        if total[place] <= (max_redundancy + ROUNDING) * len(picks):
            picks.append(place)
            total += np.abs(correlation[place])
    return picks
