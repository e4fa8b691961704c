from numpy.testing import assert_allclose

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


def test_a_working_set_finds_the_same_lassos(monkeypatch, stored):
    monkeypatch.setattr("dfs.methods.mcfs.WORKING_SET", 24)
    monkeypatch.setattr("dfs.moments.survey.WIDEST_HELD_GRAM", 24)
    X = planted.factors(40, 200)
    fitted = dfs.MCFSSelector(6, n_clusters=2, n_neighbors=5, scale="zscore").fit(stored(X))
    assert fitted.n_iter_ > 1
    assert_allclose(fitted.scores_, expected(X, 2, 6), atol=1e-5)
