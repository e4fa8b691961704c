import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse
from sklearn.exceptions import ConvergenceWarning

import dfs
from tests import planted
from tests.oracles import spectra

PRIOR = np.random.default_rng(0).uniform(0.1, 3, 40)


def test_a_directed_graph_with_a_prior_and_dead_ends(everywhere):
    A, prior = planted.weights(directed=True), PRIOR * (np.arange(40) % 9 > 0)
    A[[4, 20]] = 0
    found = dfs.stationary_distribution(sparse.csr_array(A), 0.7, prior)
    assert_allclose(found, spectra.stationary(A, 0.7, prior), atol=1e-8)


@pytest.mark.parametrize("damping", [0, 0.5, 0.85, 0.99])
def test_damping(damping):
    A = planted.weights()
    found = dfs.stationary_distribution(A, damping)
    assert_allclose(found, spectra.stationary(A, damping), atol=1e-8)


def test_without_damping_it_is_the_weighted_degree(placement):
    A = planted.weights()
    degrees = PRIOR * (A @ PRIOR)
    assert_allclose(dfs.stationary_distribution(A, 1, PRIOR), degrees / degrees.sum(), atol=1e-8)


def test_components_are_weighted_by_their_size():
    small, large = planted.weights(10), planted.weights(30)
    apart = np.concatenate([spectra.stationary(small) / 4, spectra.stationary(large) * 3 / 4])
    assert_allclose(dfs.stationary_distribution(linalg.block_diag(small, large)), apart, atol=1e-8)


def test_a_graph_without_edges_gives_the_prior(placement):
    found = dfs.stationary_distribution(sparse.csr_array((40, 40)), prior=PRIOR)
    assert_allclose(found, PRIOR / PRIOR.sum())


def test_running_out_of_rounds_warns_and_still_gives_a_distribution():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        found = dfs.stationary_distribution(planted.weights(), max_iter=2)
    assert found.sum() == pytest.approx(1)
