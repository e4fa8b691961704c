"""The approximate search among columns, against the exact one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dfs
from tests import planted
from tests.oracles import graphs


def modules(n_rows=150, n_columns=900, n_modules=30):
    """Each column follows one factor, with either sign."""
    random = np.random.default_rng(0)
    factors = random.standard_normal((n_rows, n_modules))[:, np.arange(n_columns) % n_modules]
    return factors * random.choice([-2, 2], n_columns) + random.standard_normal(factors.shape) + 1


def recall(graph, X):
    found, exact = graph.to_scipy().toarray(), graphs.feature_graph(X, 8)
    assert_allclose(found[found > 0], np.abs(np.corrcoef(X.T))[found > 0], atol=1e-9)
    assert not found.diagonal().any()
    return (found[exact > 0] > 0).mean()


def test_it_finds_the_edges_of_both_signs_and_weighs_them_exactly(placement, stored, shrink):
    shrink(WIDEST_HELD_GRAM=0)
    X = planted.with_zeros(modules())
    graph = dfs.feature_graph(stored(X), 8, neighbors="approximate")
    assert recall(graph, X) > 0.9
    assert graph.diagnostics["recall"] > 0.85


def test_it_reports_that_noise_defeats_it():
    X = np.random.default_rng(0).standard_normal((600, 3000))
    with pytest.warns(dfs.SelectionWarning, match="weight of the true strongest.*'exact'"):
        graph = dfs.feature_graph(X, 8, neighbors="approximate")
    assert graph.diagnostics["recall"] == pytest.approx(recall(graph, X), abs=0.1)
    assert graph.diagnostics["recall"] < 0.7


@pytest.mark.parametrize("width", [2, 5, 40])
def test_few_columns_and_a_constant_one(width):
    X = planted.factors(60, width)
    found = dfs.feature_graph(np.insert(X, 0, 1, axis=1), 1, neighbors="approximate")
    assert_allclose(found.to_scipy().toarray(), np.pad(graphs.feature_graph(X, 1), (1, 0)))
