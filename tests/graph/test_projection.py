import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import dfs
from tests import planted
from tests.oracles import columns, graphs

X = planted.with_zeros(planted.factors(90, 8))


def whitened(X, count):
    return np.linalg.svd(columns.scaled(X, "zscore"))[0][:, :count] * np.sqrt(len(X))


def graph_of(X, **options):
    fitted = dfs.LaplacianSelector(2, scale="whiten", **options).fit(X)
    return fitted.graph_.to_scipy().toarray()


def test_whitening_builds_the_graph_on_principal_components_of_variance_1(stored):
    expected = graphs.sample_graph(whitened(X, 8), 6, bandwidth=2.0)
    assert_allclose(graph_of(stored(X), n_neighbors=6, bandwidth=2.0), expected, atol=1e-8)


def test_whitening_in_blocks(everywhere):
    lazy = da.from_array(X, chunks=(25, -1))
    assert_allclose(graph_of(lazy), graphs.sample_graph(whitened(X, 8), 5), atol=1e-8)


def test_whitening_with_a_radius_or_cosines():
    points = whitened(X, 8)
    assert_allclose(graph_of(X, radius=3.5), graphs.sample_graph(points, radius=3.5), atol=1e-8)
    expected = graphs.sample_graph(columns.unit_rows(points), 5)
    assert_allclose(graph_of(X, metric="cosine"), expected, atol=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_copies_and_constants_add_no_component(dtype):
    padded = np.c_[X, X[:, 0] - X[:, 1], np.ones(len(X))].astype(dtype)
    assert_allclose(graph_of(padded), graph_of(X), atol=1e-4)


def test_few_rows_get_few_components():
    wide = planted.factors(24, 50)
    assert_allclose(graph_of(wide), graphs.sample_graph(whitened(wide, 8), 5), atol=1e-8)


def test_an_approximate_search_is_in_the_whitened_space_too():
    many = planted.factors(700, 6)
    found, exact = graph_of(many, neighbors="approximate") > 0, graph_of(many) > 0
    assert found[exact].mean() > 0.85


def test_the_columns_stay_z_scores():
    given = dfs.LaplacianSelector(4, scale="whiten").fit(X)
    same = dfs.LaplacianSelector(4, scale="zscore", graph=given.graph_).fit(X)
    assert_allclose(given.scores_, same.scores_)
    assert list(given.selected_) == list(same.selected_)
