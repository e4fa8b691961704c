import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from dfs.blocks.mask import RowMask
from dfs.blocks.rows import RowBlocks


def in_blocks(values, random, count):
    cuts = random.choice(np.arange(1, values.shape[0]), count - 1, replace=False)
    return RowBlocks.spread(values, np.sort([0, *cuts, values.shape[0]]))


@pytest.mark.parametrize("seed", range(6))
def test_a_mask_takes_and_spreads_as_numpy_does_however_the_rows_are_cut(seed):
    random = np.random.default_rng(seed)
    flags = random.random(101) < (0.1, 0.5, 0.95)[seed % 3]
    values = random.standard_normal((101, 3))
    mask = RowMask.of(in_blocks(flags, random, 12))

    assert_array_equal(mask, flags)
    assert_array_equal(RowMask.without(np.flatnonzero(~flags), mask.rows), flags)
    assert_array_equal((~mask).numbers.gather(), np.flatnonzero(~flags))
    assert_array_equal(mask.ranks.gather(), np.where(flags, np.cumsum(flags) - 1, -1))
    taken = mask.take(in_blocks(values, random, 7))
    assert_array_equal(taken.gather(), values[flags])
    spread = mask.spread(taken.map(sparse.csr_array), sparse.csr_array((1, 3)))
    assert_array_equal(spread.gather().toarray(), values * flags[:, None])
