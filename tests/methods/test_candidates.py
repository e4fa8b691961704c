"""The genes that separation compares do not depend on the chunks."""

import dask.array as da
import numpy as np
from numpy.testing import assert_array_equal
from scipy import sparse

from dfs.io.opening import open_floats
from dfs.methods.separation_candidates import excess_dispersion
from dfs.preprocessing.prepare import prepare_data


def test_rounding_does_not_rank_the_genes_at_the_median_dispersion():
    random = np.random.default_rng(0)
    X = sparse.csr_array(np.log1p(random.poisson(random.gamma(0.3, 0.3, 2000), (600, 2000))))
    whole, chunked = (
        excess_dispersion(prepare_data(open_floats(it), "center", with_gram=False))
        for it in (X, da.from_array(X, chunks=(70, -1)))
    )
    assert_array_equal(np.sign(whole), np.sign(chunked))
