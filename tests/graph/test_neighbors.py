import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import NearestNeighbors

import dfs
from dfs.kernels import neighbors
from tests import planted
from tests.oracles import columns, graphs


def assert_exact(X, k, given_as=None):
    distances, indices = dfs.nearest_neighbors(X if given_as is None else given_as, k)
    expected = graphs.neighbors(X, k)
    assert_array_equal(indices, expected[1])
    assert_allclose(distances, expected[0], rtol=1e-6, atol=1e-12)


def test_exact_search_matches_all_pairs(everywhere, stored):
    assert_exact(stored(planted.with_zeros(planted.factors())), 7)


def test_exact_search_across_tiles():
    assert_exact(planted.factors(2500, 5).astype(np.float32), 3)


def test_every_other_row_may_be_a_neighbour(placement):
    assert_exact(planted.factors(9), 8)


@given(
    X=arrays(np.int8, st.tuples(st.integers(5, 24), st.integers(1, 3)), elements=st.integers(0, 3)),
    k=st.integers(1, 4),
    rows=st.integers(2, 24),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_equal_distances_go_to_the_lower_index(stored, X, k, rows, dtype):
    assert_exact(X, k, da.from_array(stored(X.astype(dtype)), chunks=(rows, -1)))


@given(
    n=st.integers(4, 150),
    width=st.sampled_from([1, 5, 33, neighbors.WIDEST_FUSED, neighbors.WIDEST_FUSED + 1]),
    n_queries=st.integers(1, 14),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_any_queries_find_their_nearest_among_any_targets(n, width, n_queries, dtype):
    X = np.random.default_rng(n).standard_normal((n, width)).astype(dtype)
    points = neighbors.Points(np.arange(n), X, np.ones(n, bool))
    spec = neighbors.SearchSpec(np.ones(width), 3)
    found = neighbors.search_among(points, points[:n_queries], spec)
    assert_array_equal(found.indices, graphs.neighbors(X, 3)[1][:n_queries])


def test_approximate_search_finds_most_neighbours_and_their_true_distances(everywhere, stored):
    X = planted.with_zeros(planted.factors(1500, 10))
    distances, indices = map(np.asarray, dfs.nearest_neighbors(stored(X), 6, "approximate"))
    assert graphs.recall(indices, graphs.neighbors(X, 6)[1]) >= 0.95
    assert_allclose(distances, np.take_along_axis(graphs.distances(X), indices, 1), rtol=1e-5)
    assert (np.diff(distances) >= 0).all()
    assert np.diff(np.sort(indices)).all()


@pytest.mark.parametrize("width", [8, 150])
def test_the_reported_recall_is_that_of_all_rows(width):
    X = planted.factors(4000, width, n_factors=6)
    found = dfs.nearest_neighbors(X, 10, "approximate")
    recall = graphs.recall(found[1], np.asarray(dfs.nearest_neighbors(X, 10, "exact")[1]))
    assert 0.95 <= recall < 1
    assert found.recall == pytest.approx(recall, abs=0.012)


def test_a_graph_on_components_reports_what_they_lose():
    X = np.random.default_rng(0).standard_normal((1200, 160)) * np.linspace(2, 1, 160)
    facts = dfs.sample_graph(X, 8, neighbors="approximate").diagnostics
    centred = columns.scaled(X, "center")
    leading = np.linalg.svd(centred, full_matrices=False)[2][: facts["components"]]
    kept = graphs.recall(graphs.neighbors(centred @ leading.T, 8)[1], graphs.neighbors(X, 8)[1])
    assert kept < 0.7 < facts["recall"]
    assert facts["recall_original"] == pytest.approx(kept, abs=0.06)


@pytest.mark.parametrize("distinct", [1, 3, 40])
def test_approximate_search_among_many_copies(placement, distinct):
    X = planted.factors(distinct, 4)[np.arange(800) % distinct]
    distances, indices = map(np.asarray, dfs.nearest_neighbors(X, 5, "approximate"))
    assert not distances.any()
    assert (indices != np.arange(800)[:, None]).all()
    assert_array_equal(X[indices[:, -1]], X)


@pytest.mark.parametrize("method", ["exact", "approximate"])
def test_copies_of_a_row_are_not_all_measured_against_each_other(monkeypatch, stored, method):
    X, measured, measure = planted.factors(3000, 5), [], neighbors.pair_distances
    X[300:] = X[0]

    def counting(left, right, rows, *rest):
        measured.append(len(rows))
        return measure(left, right, rows, *rest)

    monkeypatch.setattr(neighbors, "pair_distances", counting)
    distances, _ = dfs.nearest_neighbors(stored(X), 5, method)
    assert sum(measured) < 30 * len(X)
    assert not distances[300:].any()
    reach = graphs.neighbors(X[:306], 5)[0][:300, -1:]
    assert (distances[:300] <= reach + 1e-9).mean() > 0.95


def test_a_graph_probes_as_many_cells_as_its_recall_needs():
    X = np.random.default_rng(0).standard_normal((16_000, 32), np.float32)
    graph = dfs.sample_graph(X, 5, neighbors="approximate")
    true = NearestNeighbors(n_neighbors=6).fit(X).kneighbors(X[:500])[1][:, 1:]
    assert graph.diagnostics["probes"] > 16
    assert (graph.to_scipy()[np.arange(500).repeat(5), true.ravel()] > 0).mean() > 0.9


def test_approximate_search_of_a_few_rows_is_exact(placement):
    X = planted.factors(7)
    assert_array_equal(dfs.nearest_neighbors(X, 6, "approximate")[1], graphs.neighbors(X, 6)[1])
