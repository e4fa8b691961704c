import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dfs.blocks.resources import even_bounds
from dfs.blocks.rows import RowBlocks
from dfs.preprocessing.copies import Copies


@pytest.mark.parametrize("n_blocks", [1, 5, 40])
def test_each_copy_finds_its_first_row_in_any_block(n_blocks):
    random = np.random.default_rng(n_blocks)
    kinds = np.append(random.integers(2**64, size=90, dtype="u8"), np.uint64([0, 2**64 - 1]))
    hashes, compared = random.choice(kinds, 400), random.random(400) < 0.9
    blocks = RowBlocks.spread(hashes, even_bounds(400, 400 // n_blocks))

    copies = Copies.among(blocks, RowBlocks.spread(compared, blocks.bounds))

    equal = (hashes[:, None] == hashes) & compared & compared[:, None]
    others = np.maximum(equal.sum(axis=1) - 1, 0)
    expected = np.where(compared, equal.argmax(axis=1), np.arange(400))
    assert_array_equal(copies.originals.gather(), expected)
    assert (copies.n_compared, copies.n_distinct) == (compared.sum(), len({*hashes[compared]}))
    assert copies.n_pairs == others.sum()
    assert copies.commonest == (others.argmax(), others.max())
