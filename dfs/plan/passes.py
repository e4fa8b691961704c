"""The cost of the passes over X that give moments, parts of G and principal components."""

import math
from dataclasses import replace

from dfs.graph.neighbors import COMPONENTS
from dfs.moments.components import SKETCH_PASSES, SKETCH_SPARE
from dfs.moments.gram import STRIPE_ROWS, gathered_tile_columns
from dfs.moments.survey import WIDEST_HELD_GRAM, specimen_count
from dfs.plan.shape import Cost, Shape
from dfs.selection.choose import LARGEST_FLOAT64_POOL, MOST_GREEDY_PICKS, POOL

COPIES_OF_A_BLOCK = 4
"""The stored chunks, the decoded block, its scaled copy, and a piece cut from that."""
NUMBERS_A_COLUMN = 24


def holds_gram(shape: Shape) -> bool:
    return shape.d <= WIDEST_HELD_GRAM


def survey_bytes(shape: Shape) -> float:
    """What the first pass gives, which the client keeps to the end."""
    gram = 8 * shape.d**2 * holds_gram(shape)
    return gram + 8 * NUMBERS_A_COLUMN * shape.d + specimen_count(shape.d) * shape.row_bytes


def summing_pass(shape: Shape, stage: str, result: float, passes: int = 1) -> Cost:
    """Each task adds up a result of this size, and a few of those wait to be merged."""
    waiting = min(shape.n_blocks, 5 * shape.resources.slots)
    task = COPIES_OF_A_BLOCK * shape.block_bytes + 3 * result
    return Cost(stage, passes, task, held=waiting * result, client=2 * result)


def moments_cost(shape: Shape) -> Cost:
    return summing_pass(shape, "moments", survey_bytes(shape))


def components_cost(shape: Shape, stage: str) -> Cost:
    if holds_gram(shape):
        return Cost(stage, client=8 * shape.d**2)
    sketch = 8 * shape.d * (COMPONENTS + SKETCH_SPARE)
    return summing_pass(shape, stage, sketch, SKETCH_PASSES).beside(client=2 * sketch)


def gram_among_cost(shape: Shape, stage: str, columns: int, itemsize: int) -> Cost:
    if holds_gram(shape):
        return Cost(stage, client=(8 + itemsize) * columns**2)
    runs = math.ceil(columns / gathered_tile_columns(shape.resources, shape.itemsize))
    narrow = shape.nbytes * columns / shape.d
    kept = runs > 1 and narrow <= shape.resources.room / 2
    passes = 1 if kept else runs * (runs + 1) // 2
    cost = summing_pass(shape, stage, shape.itemsize * (columns / runs) ** 2, passes)
    stripes = 4 * 8 * STRIPE_ROWS * columns / runs
    return replace(cost, client=itemsize * columns**2 + stripes).beside(held=narrow * kept)


def selection_cost(shape: Shape, selection: str, count: int) -> Cost:
    if selection == "top":
        return Cost("selection")
    pool = min(shape.d, POOL)
    cost = gram_among_cost(shape, "selection", pool, 8 if pool <= LARGEST_FLOAT64_POOL else 4)
    return cost.beside(client=8 * pool * min(count, MOST_GREEDY_PICKS))
