import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import dfs
from dfs.kernels.moments import block_moments
from tests import planted
from tests.oracles import columns


def test_matches_the_definition(everywhere, stored):
    X = planted.with_zeros(planted.factors())
    assert_allclose(dfs.correlation(stored(X)), columns.correlation(X), atol=1e-12)


def test_a_constant_column_correlates_with_nothing(placement, stored):
    X = planted.factors()
    X[:, 2], X[:, 5] = 0.1, 0
    found = dfs.correlation(stored(X))
    assert not found[[2, 5]].any()
    assert_allclose(found, columns.correlation(X), atol=1e-12)


def test_more_columns_than_one_tile_holds(stored):
    X = planted.with_zeros(planted.factors(12, 4100))
    found = dfs.correlation(da.from_array(stored(X), chunks=(7, -1)))
    assert np.abs(found - columns.correlation(X)).max() < 1e-10


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_float32_values_whose_squares_leave_its_range(placement, stored, unit):
    X = (planted.factors() * unit).astype(np.float32)
    assert_allclose(dfs.correlation(stored(X)), columns.correlation(X), atol=1e-5)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int64, np.float16, ">f4"])
def test_any_real_type(placement, dtype):
    X = np.abs(planted.with_zeros(planted.factors()) * 10).astype(dtype)
    assert_allclose(dfs.correlation(X), columns.correlation(X), atol=1e-5)


def test_entries_that_a_csr_matrix_stores_twice_are_added():
    entries = [1.0, 2, 5, 4, 1, 7, 0], [1, 1, 0, 0, 1, 0, 1], [0, 3, 5, 7]
    X = sparse.csr_array(entries, shape=(3, 2))
    assert_allclose(dfs.correlation(X), columns.correlation([[5, 3], [4, 1], [7, 0]]))
    assert_array_equal(X.data, entries[0])


@pytest.mark.parametrize("cut", [1, 17, 59])
def test_moments_of_two_blocks_merge_far_from_the_origin(stored, cut):
    X = planted.factors() + 1e8
    merged = block_moments(stored(X[:cut])) + block_moments(stored(X[cut:]))
    assert_allclose(merged.mean, X.mean(axis=0), rtol=1e-14)
    assert_allclose(merged.scatter / merged.count, X.var(axis=0), rtol=1e-7)
    assert_array_equal([merged.low, merged.high], [X.min(axis=0), X.max(axis=0)])
