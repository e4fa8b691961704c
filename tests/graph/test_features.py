import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import dfs
from tests import planted
from tests.oracles import graphs

X = planted.with_zeros(planted.factors(60, 40))
RULES = [{"n_neighbors": 3}, {"threshold": 0.2}, {"quantile": 0.8}]


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_each_rule_keeps_its_edges(everywhere, stored, rule):
    found = dfs.feature_graph(stored(X), **rule).to_scipy().toarray()
    assert_allclose(found, graphs.feature_graph(X, **rule))


@pytest.mark.parametrize(("width", "n_neighbors"), [(40, 32), (5, 4), (1, 0)])
def test_the_default_is_32_neighbours_or_all_there_are(width, n_neighbors):
    found = dfs.feature_graph(X[:, :width]).to_scipy().toarray()
    assert_allclose(found, graphs.feature_graph(X[:, :width], n_neighbors))


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_a_constant_column_is_isolated_and_changes_nothing(placement, rule):
    found = dfs.feature_graph(np.insert(X, 0, 0.1, axis=1), **rule).to_scipy().toarray()
    assert_allclose(found, np.pad(graphs.feature_graph(X, **rule), (1, 0)))


def test_equal_similarities_go_to_the_lower_index(placement):
    copies = X[:, :1] * [1, 3, -7, 0.1]
    star = [[0, 1, 1, 1], [1, 0, 0, 0], [1, 0, 0, 0], [1, 0, 0, 0]]
    assert_allclose(dfs.feature_graph(copies, 1).to_scipy().toarray(), star)


def test_edges_across_tiles(client):
    wide = planted.factors(20, 4100)
    found = dfs.feature_graph(da.from_array(wide, chunks=(10, -1)), threshold=0.9).to_scipy()
    assert np.abs(found - graphs.feature_graph(wide, threshold=0.9)).max() < 1e-10
