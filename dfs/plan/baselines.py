"""The cost of the scores that look at one column at a time."""

from dfs.plan.costs import NUMBERS_A_COLUMN, Cost, Shape, summing_pass

ASSUMED_CLASSES = 32
"""A plan reads no labels. A table of classes that does not fit is refused once they are read."""


def variance_costs(shape: Shape, rereads: bool) -> list[Cost]:
    """The first pass gives the variances, unless it rescales the rows."""
    return [summing_pass(shape, "scores", 8 * NUMBERS_A_COLUMN * shape.d)] if rereads else []


def class_costs(shape: Shape) -> list[Cost]:
    return [summing_pass(shape, "scores", 8 * ASSUMED_CLASSES * shape.d)]
