import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import dfs
from tests import planted
from tests.oracles import bsfs, columns, graphs, spectra

X = planted.with_zeros(planted.factors(90, 14))
both_spaces = pytest.mark.parametrize("subspace", [False, True], ids=["full", "subspace"])


def assert_reports_its_objective(fitted, Z, A, **terms):
    Y, labels = np.asarray(fitted.embedding_), np.asarray(fitted.labels_)
    assert_allclose(Y.T @ Y, np.eye(Y.shape[1]), atol=1e-5)
    assert_allclose(Y.mean(axis=0), 0, atol=1e-6)
    assert_allclose(fitted.eigenvalues_, spectra.eigenpairs(A, Y.shape[1])[0], atol=1e-4)
    assert_allclose(fitted.scores_, np.linalg.norm(fitted.weights_, axis=1))
    expected = bsfs.objective(Z, A, Y, fitted.weights_, labels, **terms)
    assert fitted.history_[-1] == pytest.approx(expected, rel=1e-4)


@both_spaces
def test_the_history_ends_at_the_objective(everywhere, subspace):
    few = X[:13]  # the eigensolver's block spans so small a graph, which saves many round trips
    fitted = dfs.BalancedSpectralSelector(5, n_clusters=3, subspace=subspace, tol=0.01).fit(few)
    A = graphs.sample_graph(columns.scaled(few, "zscore"), 5)
    assert_reports_its_objective(fitted, columns.design(few, "zscore"), A, n_clusters=3)


@both_spaces
def test_every_term_has_its_weight(placement, stored, subspace):
    terms = {"n_clusters": 6, "alpha": 2, "beta": 0.1, "gamma": 1.5, "balance": 9, "ridge": 0.2}
    fitted = dfs.BalancedSpectralSelector(5, n_neighbors=7, scale="l2", subspace=subspace, **terms)
    Z, A = columns.design(X, "l2"), graphs.sample_graph(columns.scaled(X, "l2"), 7)
    assert_reports_its_objective(fitted.fit(stored(X)), Z, A, **terms)


@both_spaces
def test_an_approximate_graph_keeps_rows_and_embedding_aligned(placement, subspace):
    many = planted.factors(700, 6)
    fitted = dfs.BalancedSpectralSelector(
        2, n_clusters=3, neighbors="approximate", subspace=subspace
    ).fit(many)
    A = fitted.graph_.to_scipy().toarray().astype(float)
    assert_reports_its_objective(fitted, columns.design(many, "zscore"), A, n_clusters=3)


@both_spaces
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(
    shape=st.sampled_from([(80, 10), (30, 40), (12, 5)]),
    seed=st.integers(0, 999),
    terms=st.fixed_dictionaries(
        {
            "n_clusters": st.integers(1, 8),
            "alpha": st.floats(0.01, 50),
            "beta": st.floats(0.01, 0.99),
            "gamma": st.floats(0, 50),
            "balance": st.floats(0, 50),
            "ridge": st.floats(0, 1),
        }
    ),
)
def test_the_objective_never_rises(subspace, shape, seed, terms):
    selector = dfs.BalancedSpectralSelector(3, subspace=subspace, tol=0, max_iter=8, **terms)
    history = selector.fit(planted.factors(*shape, seed=seed)).history_
    assert (np.diff(history) <= 1e-9 * history[0]).all()


@both_spaces
def test_at_convergence_the_weights_are_the_elastic_nets(subspace):
    options = {"n_clusters": 3, "subspace": subspace, "tol": 1e-12, "max_iter": 2000}
    fitted = dfs.BalancedSpectralSelector(5, **options).fit(X)
    Z = columns.design(X, "zscore")
    penalty = 0.3 * bsfs.vanishing_penalty(Z, fitted.graph_.to_scipy().toarray(), 4)
    assert_allclose(
        fitted.weights_, bsfs.best_weights(Z, fitted.embedding_, penalty, 1e-4), atol=1e-3
    )
    assert fitted.history_[-1] < fitted.history_[0]


def test_columns_at_zero_are_ranked_by_their_gradient():
    fitted = dfs.BalancedSpectralSelector(3, n_clusters=3, beta=0.8, selection="top").fit(X)
    Z, order = columns.design(X, "zscore"), np.argsort(fitted.ranking_)
    pull = np.linalg.norm(Z.T @ (fitted.embedding_ - Z @ fitted.weights_), axis=1)
    at_zero = order[fitted.scores_[order] == 0]
    assert len(at_zero) > 3
    assert (np.diff(pull[at_zero]) < 0).all()


@both_spaces
@pytest.mark.parametrize("make", [planted.clusters, planted.documents])
def test_it_finds_planted_clusters_and_a_column_for_each(make, subspace):
    X, labels, informative = make(200, 30, 10, 5)
    fitted = dfs.BalancedSpectralSelector(10, n_clusters=5, subspace=subspace).fit(X)
    assert sorted(fitted.selected_) == list(informative)
    assert adjusted_rand_score(labels, fitted.labels_) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_balance_evens_out_the_clusters_that_a_long_tail_leaves_small(seed):
    random = np.random.default_rng(seed)
    skewed = random.lognormal(size=(400, 3)) @ random.random((3, 12))
    skewed += 0.3 * random.standard_normal(skewed.shape)

    def spread(balance):
        fitted = dfs.BalancedSpectralSelector(4, n_clusters=5, balance=balance).fit(skewed)
        return np.bincount(fitted.labels_, minlength=5).std()

    assert max(spread(50), spread(500)) < spread(5) < spread(0)


def test_running_out_of_rounds_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        fitted = dfs.BalancedSpectralSelector(5, n_clusters=3, tol=0, max_iter=2).fit(X)
    assert (fitted.n_iter_, fitted.converged_) == (2, False)
