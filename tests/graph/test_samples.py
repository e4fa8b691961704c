import numpy as np
import pytest
from numpy.testing import assert_allclose

import dfs
from tests import planted
from tests.oracles import columns, graphs

X = planted.with_zeros(planted.factors())
BANDWIDTHS = ["local", "median", "binary", 2.5]


def assert_weights(graph, expected):
    assert_allclose(graph.to_scipy().toarray(), expected, rtol=1e-6)
    assert graph.nnz == np.count_nonzero(expected)


def test_the_default_graph(everywhere, stored):
    assert_weights(
        dfs.sample_graph(stored(X)), graphs.sample_graph(X, 5 if stored is np.asarray else 15)
    )


@pytest.mark.parametrize("bandwidth", BANDWIDTHS)
def test_bandwidths(placement, stored, bandwidth):
    options = {"bandwidth": bandwidth, "bandwidth_scale": 1.5}
    assert_weights(dfs.sample_graph(stored(X), 4, **options), graphs.sample_graph(X, 4, **options))


def test_a_radius_joins_all_rows_within_it(everywhere, stored):
    expected = graphs.sample_graph(X, radius=4.5)
    assert 0 < expected.any(axis=1).sum() < len(X)
    assert_weights(dfs.sample_graph(stored(X), radius=4.5), expected)


@pytest.mark.parametrize("bandwidth", BANDWIDTHS)
def test_a_row_exactly_at_the_radius_is_within_it(placement, bandwidth):
    grid = np.indices((5, 5)).reshape(2, -1).T
    options = {"radius": 1, "bandwidth": bandwidth}
    assert_weights(dfs.sample_graph(grid, **options), graphs.sample_graph(grid, **options))


def test_cosine_is_the_distance_between_unit_rows(everywhere, stored):
    expected = graphs.sample_graph(columns.unit_rows(X), 6)
    assert_weights(dfs.sample_graph(stored(X), 6, metric="cosine"), expected)


def test_a_constant_column_joins_no_cosine_graph():
    biased = np.column_stack([X, np.full(len(X), 5.0)])
    expected = graphs.sample_graph(columns.unit_rows(X), 6)
    assert_weights(dfs.sample_graph(biased, 6, metric="cosine"), expected)


def test_cosine_reads_unscaled_values_in_a_selector():
    graph = dfs.LaplacianSelector(3, n_neighbors=6, metric="cosine").fit(X).graph_
    assert_weights(graph, graphs.sample_graph(columns.unit_rows(X), 6))


def test_a_cosine_radius_is_one_less_the_similarity(placement):
    unit = columns.unit_rows(X)
    graph = dfs.sample_graph(X, radius=0.3, metric="cosine", bandwidth="binary")
    assert_weights(graph, (1 - unit @ unit.T <= 0.3) - np.eye(len(X)))


def test_duplicates_and_outliers_keep_weights_that_matter(placement, stored):
    odd = np.vstack([X, np.repeat(X[:1], 6, axis=0), X[1] + 1000])
    graph = dfs.sample_graph(stored(odd), 4)
    assert_weights(graph, graphs.sample_graph(odd, 4))
    assert graph.to_scipy().data.min() == pytest.approx(np.exp(-10))


@pytest.mark.parametrize(("n_rows", "expected"), [(3, 2), (100, 5), (2000, 6)])
def test_auto_neighbours_grow_with_the_rows(n_rows, expected):
    assert dfs.sample_graph(planted.factors(n_rows, 2)).diagnostics["n_neighbors"] == expected


def test_an_approximate_graph_is_in_the_order_of_the_rows(everywhere):
    many = planted.factors(1200, 6)
    graph = dfs.sample_graph(many, 6, neighbors="approximate")
    found, exact = graph.to_scipy().toarray(), graphs.sample_graph(many, 6)
    assert_allclose(found, found.T)
    assert np.isclose(found, exact, rtol=0.1)[exact > 0].mean() > 0.9
    assert_allclose(graph.transition() @ many, found @ many / found.sum(1)[:, None], atol=1e-5)
