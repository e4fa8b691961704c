"""Small inputs on which tools of this kind go wrong, and their right answers."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris

import dfs
from dfs.kernels.block import as_float
from dfs.kernels.moments import block_moments
from tests import planted
from tests.oracles import columns, graphs

pytestmark = pytest.mark.usefixtures("placement")


def variances(block):
    moments = block_moments(as_float(block))
    return moments.scatter / moments.count


def test_narrow_integers_do_not_overflow(stored):
    X = stored(np.array([[200, 10], [100, 20], [0, 30]], np.uint8))
    assert_allclose(variances(X), [6666.67, 66.67], atol=0.005)
    assert dfs.correlation(X)[0, 1] == pytest.approx(-1)


def test_float32_far_from_the_origin(stored):
    X = (columns.scaled(planted.factors(200), "zscore") + 10_000).astype(np.float32)
    assert_allclose(dfs.correlation(stored(X)), columns.correlation(X), atol=1e-5)
    distances, indices = dfs.nearest_neighbors(stored(X), 5)
    assert_array_equal(indices, graphs.neighbors(X, 5)[1])
    assert_allclose(distances, graphs.neighbors(X, 5)[0], rtol=1e-5)


def test_rounding_does_not_hide_a_constant(make_selector):
    fitted = make_selector(1).fit(np.array([[0.1, 0.1, 0.1], [0.7, 0.7, 0.7], [1, 2, 4]]).T)
    assert list(fitted.selected_) == [2]
    assert fitted.result_.diagnostics["constant_columns"] == [0, 1]
    assert list(fitted.scores_[:2]) == [-1 if isinstance(fitted, dfs.LaplacianSelector) else 0] * 2


def test_sparse_blocks_count_their_zeros():
    X = sparse.csr_array([[1, 0], [0, 2], [3, 0], [0, 0]])
    assert_allclose(variances(X), [1.5, 0.75])
    for given in (X, da.from_array(X, chunks=(1, 2))):
        assert dfs.correlation(given)[0, 1] == pytest.approx(-0.4714, abs=5e-5)


@pytest.mark.parametrize("form", [np.array, da.array])
def test_one_row(make_selector, form):
    with pytest.raises(ValueError, match="n_samples=1"):
        make_selector(1).fit(form([[3, 5, 9]]))


@pytest.mark.parametrize("selection", ["cover", "top"])
def test_identical_columns_tie(make_selector, selection):
    X = np.repeat(planted.factors(30, 1), 5, axis=1)
    assert list(make_selector(2, selection=selection).fit(X).selected_) == [0, 1]


def test_duplicate_rows_list_each_other():
    X = [[5], [5], [5], [9]]
    assert np.asarray(dfs.nearest_neighbors(X, 2)[1])[:3].tolist() == [[1, 2], [0, 2], [0, 1]]
    weights = dfs.sample_graph(X, 2).to_scipy().toarray()
    assert np.isfinite(weights).all()
    assert_array_equal(weights[:3, :3], 1 - np.eye(3))


def with_an_outlier():
    X = planted.factors(120)
    X[0] += 1000 * X.std(axis=0)
    return X, [0]


def with_empty_documents():
    X = planted.documents().X.toarray()
    X[:20] = 0
    return sparse.csr_array(X), list(range(20))


@pytest.mark.parametrize("make", [with_an_outlier, with_empty_documents])
def test_odd_rows_leave_scores_finite(make_selector, make):
    assert np.isfinite(make_selector(4).fit(make()[0]).scores_).all()


@pytest.mark.parametrize("make", [with_an_outlier, with_empty_documents])
def test_odd_rows_become_neither_hubs_nor_eigenvectors(make):
    X, odd = make()
    graph = dfs.LaplacianSelector(4).fit(X).graph_
    edges = np.diff(graph.to_scipy().indptr)
    assert edges[odd].max() <= np.median(edges)
    vectors = np.asarray(dfs.spectral_embedding(graph, 4)[1])
    assert np.square(vectors[odd]).sum(axis=0).max() < 0.05


def test_an_own_sparse_graph():
    X = np.array([[0, 0, 1, 1], [0, 1, 0, 1], [-1, -1, 1, 1]]).T
    fitted = dfs.LaplacianSelector(1, graph=planted.path(4)).fit(X)
    assert_allclose(fitted.laplacian_scores_, [2 / 3, 2, 2 / 3])


def test_the_ranking_of_iris_that_matlab_documents():
    X = load_iris().data
    graph = sparse.csr_array(np.exp(-cdist(X, X, "sqeuclidean")))
    fitted = dfs.LaplacianSelector(4, scale="none", selection="top", graph=graph).fit(X)
    assert_allclose(fitted.laplacian_scores_, [0.1770, 0.4006, 0.0329, 0.0816], atol=5e-5)
    assert list(fitted.selected_) == [2, 3, 0, 1]


def test_the_laplacian_is_scaled_by_degree():
    graph = dfs.Graph.from_scipy(planted.path(3))
    laplacian = graph.laplacian().to_scipy().toarray()
    assert_allclose(np.linalg.eigvalsh(laplacian), [0, 1, 2], atol=1e-12)
    assert_allclose(dfs.spectral_embedding(graph, 2)[0], [1, 2])


def test_a_periodic_walk_settles():
    assert_allclose(dfs.stationary_distribution(planted.path(3), damping=1), [0.25, 0.5, 0.25])
