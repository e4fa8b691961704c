import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, sparse

import dfs
from tests import planted
from tests.oracles import spectra

STAR = np.pad(np.ones((1, 29)), [(0, 29), (1, 0)])
AWKWARD = {
    "complete": 1 - np.eye(30),
    "star": STAR + STAR.T,
    "long path": planted.path(300).toarray(),
    "three components": linalg.block_diag(*(planted.weights(size) for size in (8, 12, 20))),
    "more components than vectors": np.kron(np.eye(30), [[0, 1], [1, 0]]),
    "isolated nodes": np.pad(planted.weights(), (2, 1)),
    "only loops": np.eye(20),
    "tiny weights": planted.weights() * 1e-30,
}


def assert_lowest_eigenpairs(A, count):
    """Vectors are judged by their residuals, since a multiple eigenvalue leaves them open."""
    values, vectors = map(np.asarray, dfs.spectral_embedding(sparse.csr_array(A), count))
    assert_allclose(values, spectra.eigenpairs(A, count)[0], atol=1e-6)
    assert_allclose(spectra.laplacian(A) @ vectors, vectors * values, atol=1e-6)
    assert_allclose(vectors.T @ vectors, np.eye(count), atol=1e-8)
    assert_allclose(np.sqrt(A.sum(axis=1) / A.sum()) @ vectors, 0, atol=1e-8)
    assert not vectors[~A.any(axis=1)].any()


def test_matches_a_dense_eigensolver(everywhere):
    assert_lowest_eigenpairs(planted.weights(), 4)


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_spectra(name):
    assert_lowest_eigenpairs(AWKWARD[name], 4)


@given(
    n=st.integers(2, 30), share=st.floats(0, 1), density=st.floats(0, 1), seed=st.integers(0, 99)
)
def test_any_count_on_any_small_graph(n, share, density, seed):
    A = planted.weights(n, density=density, seed=seed)
    assert_lowest_eigenpairs(A, max(1, round(share * (n - 1))))


def test_more_vectors_than_the_graph_has_are_refused():
    with pytest.raises(dfs.InputError, match=r"n_components=3.*at most 2"):
        dfs.spectral_embedding(planted.path(3), 3)


def test_the_order_of_an_approximate_graph_saves_products():
    X = planted.clusters(21_000, 12, dtype=np.float32).X
    warm = dfs.BalancedSpectralSelector(4, n_clusters=3).fit(X)
    cold = dfs.BalancedSpectralSelector(4, n_clusters=3, graph=warm.graph_.to_scipy()).fit(X)
    products = [fit.result_.diagnostics["eigensolver_products"] for fit in (warm, cold)]
    assert products[0] < 0.7 * products[1]
    assert_allclose(warm.eigenvalues_, cold.eigenvalues_, atol=1e-3)
