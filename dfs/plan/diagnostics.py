"""The cost of the diagnostics, which read X only where G is not held."""

from dfs.plan.costs import Cost, Shape, holds_gram, summing_pass

MOST_PRODUCTS = 2**23
MOST_PICKS = 2000
MOST_PICKS_IN_A_PASS = 256


def described_picks(count: int, n_features: int, holds_gram: bool) -> int:
    """How many of the picks are compared with every column."""
    most = MOST_PICKS if holds_gram else MOST_PICKS_IN_A_PASS
    return min(count, most, max(1, MOST_PRODUCTS // n_features))


def diagnostics_cost(shape: Shape, count: int, with_gram: bool) -> Cost:
    held = with_gram and holds_gram(shape)
    products = shape.d * described_picks(count, shape.d, held)
    if held:
        return Cost("diagnostics", client=16 * products)
    return summing_pass(shape, "diagnostics", shape.itemsize * products).beside(client=8 * products)
