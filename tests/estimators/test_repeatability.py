import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests import planted

TIES = """
import dfs, numpy, pandas
X = pandas.DataFrame({name: numpy.sin(numpy.arange(30)) for name in "edcba"})
for kind in dfs.BalancedSpectralSelector, dfs.LaplacianSelector, dfs.MarkovSelector:
    print(*kind(2).fit(X).selected_, *kind(4, keep=set("abcd")).fit(X).selected_)
"""


def test_ties_do_not_depend_on_the_hash_seed():
    environment = {**os.environ, "PYTHONHASHSEED": "1"}  # under which that set is out of order
    printed = subprocess.check_output([sys.executable, "-c", TIES], env=environment, text=True)
    assert printed.splitlines() == ["0 1 1 2 3 4"] * 3


@pytest.mark.parametrize("seed", [int, np.int64, np.random.default_rng, np.random.RandomState])
def test_a_seed_repeats_a_run(make_selector, seed):
    X = planted.factors(100)
    first, again, other = (
        make_selector(4, max_samples=50, random_state=seed(value)).fit(X) for value in (1, 1, 2)
    )
    assert_array_equal(first.scores_, again.scores_)
    assert not np.allclose(first.scores_, other.scores_)
