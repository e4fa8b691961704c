"""The graph through landmarks, as a `Graph`."""

import json
import pickle
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import dfs
from tests import planted
from tests.oracles import columns, graphs, spectra

X = planted.with_zeros(planted.factors(90, 14))


def through_landmarks(X, *arguments, **options):
    return dfs.sample_graph(X, *arguments, neighbors="landmarks", **options)


@pytest.mark.parametrize("bandwidth", ["local", "median", "binary", 2])
def test_the_weights_where_every_row_is_a_landmark(shrink, stored, bandwidth):
    shrink(ROWS_PER_LANDMARK=1)
    graph = through_landmarks(stored(X), 4, bandwidth=bandwidth, bandwidth_scale=0.8)
    expected = graphs.through_landmarks(X, X, 4, bandwidth, 0.8)
    assert_allclose(graph.to_scipy().toarray(), expected, atol=1e-9)


def test_under_cosine_a_row_of_zeros_has_no_edges(shrink, stored):
    shrink(ROWS_PER_LANDMARK=1)
    graph = through_landmarks(stored(np.insert(X, 7, 0, axis=0)), metric="cosine")
    expected = graphs.through_landmarks(columns.unit_rows(X), columns.unit_rows(X), 5)
    expected = np.insert(np.insert(expected, 7, 0, axis=0), 7, 0, axis=1)
    assert_allclose(graph.to_scipy().toarray(), expected, atol=1e-9)


def test_operators_and_eigenvectors_are_those_of_the_dense_graph(everywhere):
    graph = through_landmarks(da.from_array(X, chunks=(25, -1)))
    A = through_landmarks(X).to_scipy().toarray()
    assert_allclose(A.sum(axis=1), 1)
    assert (graph.nnz, graph.diagnostics["landmarks"]) == (5 * 90, 22)
    assert_allclose(graph.transition() @ X, spectra.transition(A) @ X, atol=1e-9)
    assert_allclose(X[:, 0] @ graph.laplacian(), X[:, 0] @ spectra.laplacian(A), atol=1e-9)
    assert_allclose(np.asarray(graph.laplacian()), spectra.laplacian(A), atol=1e-9)
    values, vectors = dfs.spectral_embedding(graph, 6)
    expected_values, expected = spectra.eigenpairs(A, 6)
    assert_allclose(values, expected_values, atol=1e-9)
    assert_allclose(np.abs(expected.T @ np.asarray(vectors)), np.eye(6), atol=1e-7)


def test_it_is_saved_and_pickled_whole(placement, tmp_path):
    graph = through_landmarks(da.from_array(X, chunks=(25, -1)))
    graph.save(tmp_path)
    for copy in (dfs.Graph.load(tmp_path), pickle.loads(pickle.dumps(graph))):
        assert_allclose(copy.to_scipy().toarray(), graph.to_scipy().toarray())
        assert copy.diagnostics == graph.diagnostics


def test_format_version_2_is_still_read(placement):
    folder = Path(__file__).parents[1] / "fixtures" / "graph-v2"
    assert json.loads((folder / "dfs.json").read_text())["version"] == 2
    line = np.array([[0.0], [1], [3], [7]])
    expected = graphs.through_landmarks(line, line, 2)
    assert_allclose(dfs.Graph.load(folder).to_scipy().toarray(), expected)


def test_a_few_distinct_rows_are_each_one_landmark():
    graph = through_landmarks(np.tile(X[:3], (40, 1)))
    assert (graph.diagnostics["landmarks"], graph.diagnostics["n_neighbors"]) == (3, 2)
    assert_allclose(graph.transition() @ np.ones(120), 1)


def test_what_landmarks_cannot_do_is_refused():
    with pytest.raises(dfs.InputError, match="Ask for at most 21"):
        through_landmarks(X, 22)
    with pytest.raises(dfs.InputError, match="radius search is always exact"):
        through_landmarks(X, radius=1.0)
    with pytest.raises(dfs.InputError, match="stores no edges"):
        dfs.stationary_distribution(through_landmarks(X))
    with pytest.raises(dfs.InputError, match="tells none apart"):
        dfs.spectral_embedding(through_landmarks(np.ones((20, 2))), 1)


def test_too_many_edges_are_not_formed(shrink):
    shrink(BYTES_AN_EDGE=10**12)
    with pytest.raises(dfs.TooLargeError, match="with @"):
        through_landmarks(X).to_scipy()
