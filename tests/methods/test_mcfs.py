import numpy as np
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import make_blobs

import dfs
from tests import planted
from tests.oracles import columns, graphs, spectral_selectors


def expected(X, n_clusters, count):
    Z = columns.design(X, "zscore")
    return spectral_selectors.mcfs(Z, graphs.sample_graph(Z, 5), n_clusters, count)


def test_scores_are_the_largest_lasso_coefficients(placement, stored):
    X = planted.with_zeros(planted.factors())
    fitted = dfs.MCFSSelector(4, n_clusters=3, n_neighbors=5, scale="zscore").fit(stored(X))
    assert_allclose(fitted.scores_, expected(X, 3, 4), atol=1e-5)


def test_a_working_set_finds_the_same_lassos(shrink, stored):
    shrink(WORKING_SET=24, WIDEST_HELD_GRAM=24)
    X = planted.factors(40, 200)
    fitted = dfs.MCFSSelector(6, n_clusters=2, n_neighbors=5, scale="zscore").fit(stored(X))
    assert fitted.n_iter_ > 1
    assert_allclose(fitted.scores_, expected(X, 2, 6), atol=1e-5)


def test_rounding_does_not_part_equal_columns():
    column = make_blobs(90, 8, centers=3, random_state=0)[0][:, :1]
    assert list(dfs.MCFSSelector(2).fit(np.tile(column, 5)).selected_) == [0, 1]


def test_a_column_that_unit_rows_make_constant_scores_zero():
    X = sparse.csr_array(np.arange(1.0, 41)[:, None])
    assert list(dfs.MCFSSelector(1).fit(X).scores_) == [0]
