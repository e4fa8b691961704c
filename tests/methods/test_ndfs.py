import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import MultiTaskLasso
from sklearn.metrics import adjusted_rand_score

import dfs
from tests import planted
from tests.oracles import columns, graphs, spectral_selectors

X, LABELS, _ = planted.clusters(60, 10)
Z = columns.design(X, "zscore")
A = graphs.sample_graph(Z, 5)


def test_the_indicators_are_orthonormal_and_find_the_clusters(placement, stored):
    fitted = dfs.NDFSSelector(4, n_clusters=3, n_neighbors=5, scale="zscore").fit(stored(X))
    F = np.asarray(fitted.embedding_)
    assert F.min() >= 0
    assert_allclose(F.T @ F, np.eye(3), atol=1e-5)
    assert adjusted_rand_score(LABELS, np.asarray(fitted.labels_)) == 1
    assert (np.diff(fitted.history_) <= 0).all()


def test_it_ends_at_a_fixed_point_of_the_papers_updates(stored):
    options = {"alpha": 2.0, "gamma": 10.0, "tol": 1e-11, "max_iter": 2000, "scale": "zscore"}
    fitted = dfs.NDFSSelector(4, n_clusters=3, n_neighbors=5, **options).fit(stored(X))
    F, W = fitted.embedding_, fitted.weights_
    assert_allclose(spectral_selectors.ndfs_step(Z, A, F, W, 2, 10), F, atol=1e-5)
    penalty = 2 * np.linalg.norm(Z.T @ (F - Z @ W), axis=1).max()
    lasso = MultiTaskLasso(penalty / 2 / len(Z), fit_intercept=False, tol=1e-10).fit(Z, F)
    assert_allclose(W, lasso.coef_.T, atol=1e-3)
    objective = spectral_selectors.ndfs_objective(Z, A, F, W, 2, penalty, 10)
    assert fitted.history_[-1] == pytest.approx(objective, rel=1e-4)
    assert (np.diff(fitted.history_) <= 1e-12).all()


def test_a_larger_beta_leaves_fewer_columns():
    fits = [dfs.NDFSSelector(4, n_clusters=3, beta=beta).fit(X) for beta in (0.01, 0.9)]
    assert np.count_nonzero(fits[0].scores_) > np.count_nonzero(fits[1].scores_) > 0
