"""The cost of the diagnostics, which read X only where G is not held."""

from dfs.moments.likeness import described_picks
from dfs.plan.passes import holds_gram, summing_pass
from dfs.plan.shape import Cost, Shape


def diagnostics_cost(shape: Shape, count: int, with_gram: bool) -> Cost:
    held = with_gram and holds_gram(shape)
    products = shape.d * described_picks(count, shape.d, held)
    if held:
        return Cost("diagnostics", client=16 * products)
    return summing_pass(shape, "diagnostics", shape.itemsize * products).beside(client=8 * products)
