import numpy as np
from numpy.testing import assert_allclose
from scipy import sparse

import dfs
from tests import planted
from tests.oracles import columns, graphs, selection, spectra

X = planted.with_zeros(planted.factors())


def test_from_values_to_picks(everywhere, stored):
    fitted = dfs.LaplacianSelector(5, n_neighbors=6, scale="zscore").fit(stored(X))
    scores = spectra.laplacian_scores(X, graphs.sample_graph(columns.scaled(X, "zscore"), 6))
    assert_allclose(fitted.laplacian_scores_, scores)
    assert_allclose(fitted.scores_, 1 - scores)
    Z, weights = columns.design(X, "zscore"), np.maximum(1 - scores, 1e-6)
    assert list(fitted.selected_) == selection.cover(Z, 5, weights=weights, noise=1 - weights)


def test_an_own_graph_keeps_its_loops_and_isolated_nodes(placement, stored):
    A = np.pad(planted.weights(58) + np.eye(58), 1)
    fitted = dfs.LaplacianSelector(5, scale="center", graph=sparse.csr_array(A)).fit(stored(X))
    assert_allclose(fitted.laplacian_scores_, spectra.laplacian_scores(X, A))


def test_scores_on_an_approximate_graph(everywhere):
    many = planted.factors(1000, 6)
    fitted = dfs.LaplacianSelector(2, neighbors="approximate").fit(many)
    expected = spectra.laplacian_scores(many, fitted.graph_.to_scipy().toarray())
    assert_allclose(fitted.laplacian_scores_, expected, rtol=1e-5)


def test_it_finds_planted_columns():
    for X, _, informative in (planted.clusters(), planted.documents()):
        fitted = dfs.LaplacianSelector(6, selection="top").fit(X)
        assert sorted(fitted.selected_) == list(informative)
