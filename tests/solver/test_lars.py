import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dfs.solver.lars import lasso_with
from tests import planted
from tests.oracles import columns, spectral_selectors


def problem(n_rows, n_columns, seed):
    Z = columns.design(planted.factors(n_rows, n_columns, seed=seed), "center")
    return Z, np.random.default_rng(seed).standard_normal(n_rows)


@given(seed=st.integers(0, 1000), count=st.integers(1, 20), n_rows=st.sampled_from([25, 60]))
def test_it_stops_on_the_lasso_path(seed, count, n_rows):
    Z, y = problem(n_rows, 40, seed)
    weights, level = lasso_with(Z.T @ Z, Z.T @ y, count, 1e-10)
    assert_allclose(weights, spectral_selectors.lasso_with(Z, y, count), atol=1e-7)
    assert np.count_nonzero(weights) == count
    assert np.abs(Z.T @ (y - Z @ weights)).max() == pytest.approx(level)


def test_with_room_to_spare_it_ends_at_least_squares():
    Z, y = problem(12, 40, 0)
    weights, _ = lasso_with(Z.T @ Z, Z.T @ y, 30, 1e-10)
    assert_allclose(Z @ weights, y - y.mean(), atol=1e-7)


def test_of_equal_columns_the_first_is_used():
    Z, y = problem(30, 20, 1)
    twice = np.c_[Z, -Z]
    weights, _ = lasso_with(twice.T @ twice, twice.T @ y, 15, 1e-10)
    assert_allclose(weights, np.pad(spectral_selectors.lasso_with(Z, y, 15), (0, 20)), atol=1e-7)


def test_a_target_of_zeros_needs_no_column():
    assert not lasso_with(np.eye(3), np.zeros(3), 2, 1e-10)[0].any()
