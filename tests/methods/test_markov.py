import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import dfs
from tests import planted
from tests.oracles import columns, graphs, selection, spectra

X = planted.with_zeros(planted.factors())


def test_from_values_to_picks(everywhere, stored):
    fitted = dfs.MarkovSelector(5, n_neighbors=4, scale="zscore", damping=0.5).fit(stored(X))
    scores = spectra.stationary(graphs.feature_graph(X, 4), 0.5)
    assert_allclose(fitted.scores_, scores, atol=1e-8)
    assert list(fitted.selected_) == selection.cover(columns.design(X, "zscore"), 5, weights=scores)
    assert fitted.converged_
    assert fitted.n_iter_ == len(fitted.history_)
    assert fitted.history_[-1] < 1e-8 <= fitted.history_[-2]


@pytest.mark.parametrize("rule", [{"threshold": 0.25}, {"quantile": 0.5}], ids=str)
def test_edge_rules_with_damping_and_a_prior(placement, rule):
    prior = np.arange(12.0)
    fitted = dfs.MarkovSelector(5, prior=prior, **rule).fit(X)
    expected = spectra.stationary(graphs.feature_graph(X, **rule), 0.85, prior)
    assert_allclose(fitted.scores_, expected, atol=1e-8)


def test_an_own_graph_may_be_directed_and_loses_its_constant_columns(placement):
    A, flat = planted.weights(13, directed=True), np.insert(X, 0, 1, axis=1)
    fitted = dfs.MarkovSelector(5, graph=sparse.csr_array(A)).fit(flat)
    assert_allclose(fitted.scores_, [0, *spectra.stationary(A[1:, 1:])], atol=1e-8)


def test_running_out_of_rounds_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        fitted = dfs.MarkovSelector(5, max_iter=2).fit(X)
    assert (fitted.n_iter_, fitted.converged_) == (2, False)


def test_it_finds_planted_columns():
    for X, _, informative in (planted.clusters(), planted.documents()):
        assert sorted(dfs.MarkovSelector(6).fit(X).selected_) == list(informative)
