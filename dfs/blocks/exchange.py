"""Work in which blocks meet other blocks."""

from collections.abc import Callable
from itertools import combinations_with_replacement
from operator import getitem
from typing import Any

import numpy as np

from dfs.blocks.rows import RowBlocks, add_up
from dfs.blocks.running import hold
from dfs.blocks.tasks import Part, as_task, task
from dfs.records import Array

SQUARE = 6


def exchange(
    blocks: RowBlocks, cut: Callable[..., Any], targets: list[Any], traffic: Array | None = None
) -> list[list[Part]]:
    """For each target, `cut(block, target)` of each block, made where that block lies.

    With `traffic`, block i is left out for target j unless `traffic[i, j]` is true.
    """
    sources = blocks.as_tasks().parts
    if traffic is None:
        traffic = np.ones((len(sources), len(targets)), bool)
    return [
        [task(cut, sources[source], target) for source in np.flatnonzero(senders)]
        for target, senders in zip(targets, traffic.T, strict=True)
    ]


def visit_pairs(count: int, visit: Callable[[int, int], Part]) -> list[Part]:
    """Visit each pair of blocks i ≤ j once, and add up what each block gains.

    A visit gives a tuple: the gain of i and, unless it is the same block, that of j. Pairs go in
    squares, one square at a time, so few blocks and few partial results are alive at once.
    """
    squares: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for i, j in combinations_with_replacement(range(count), 2):
        squares.setdefault((i // SQUARE, j // SQUARE), []).append((i, j))
    totals: dict[int, Part] = {}
    for pairs in squares.values():
        visits = [as_task(visit(i, j)) for i, j in pairs]
        gains: dict[int, list[Part]] = {}
        for pair, result in zip(pairs, visits, strict=True):
            for side, block in enumerate(sorted(set(pair))):
                earlier = [totals[block]] if block in totals else []
                gains.setdefault(block, earlier).append(task(getitem, result, side))
        held = hold([add_up(parts) for parts in gains.values()], watch=visits)
        totals.update(zip(gains, held, strict=True))
    return [totals[block] for block in range(count)]
