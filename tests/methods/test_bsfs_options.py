import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import dfs
from tests import planted
from tests.methods.test_bsfs import assert_reports_its_objective
from tests.oracles import columns, graphs, spectra

X = planted.factors(90, 14)


@pytest.mark.parametrize("n_clusters", [2, 4, 7])
def test_the_eigengap_counts_planted_clusters(n_clusters):
    data = planted.clusters(20 * n_clusters, 3 * n_clusters + 2, 3 * n_clusters, n_clusters).X
    fitted = dfs.BalancedSpectralSelector(7, n_neighbors=12).fit(data)
    diagnostics, A = fitted.result_.diagnostics, fitted.graph_.to_scipy().toarray()
    assert fitted.n_clusters_ == diagnostics["n_clusters"] == n_clusters
    lowest = np.linalg.eigvalsh(spectra.laplacian(A))[:20]
    found = np.array(diagnostics["n_clusters_estimated_from"])
    assert_allclose(found[:10], lowest[:10], atol=1e-5)
    assert_allclose(found, lowest, rtol=0.05, atol=1e-5)  # the solver's spare vectors are rougher
    assert fitted.embedding_.shape[1] == max(n_clusters - 1, 2)
    if n_clusters > 4:  # a given number has at least four dimensions
        told = dfs.BalancedSpectralSelector(7, n_clusters=n_clusters, n_neighbors=12).fit(data)
        assert_allclose(fitted.scores_, told.scores_, atol=1e-5)


def test_the_eigengap_also_counts_more_clusters_than_the_usual_ten():
    data = planted.clusters(390, 41, 39, 13).X
    assert dfs.BalancedSpectralSelector(13).fit(data).n_clusters_ == 13


def test_without_a_clear_gap_there_are_ten_clusters_or_one_for_each_row():
    assert dfs.BalancedSpectralSelector(9).fit(X).n_clusters_ == 10
    complete = sparse.csr_array(1 - np.eye(8))
    assert dfs.BalancedSpectralSelector(7, graph=complete).fit(X[:8]).n_clusters_ == 8


@pytest.mark.parametrize("init", ["laplacian", "random"])
def test_other_starts_take_another_way_to_the_same_weights(init):
    options = {"n_clusters": 3, "tol": 1e-10, "max_iter": 2000}
    usual, other = (
        dfs.BalancedSpectralSelector(5, init=start, **options).fit(np.c_[X, np.ones(90)])
        for start in ("embedding", init)
    )
    assert other.history_[0] != usual.history_[0]
    assert (np.diff(other.history_) <= 1e-12).all()
    assert_allclose(other.scores_, usual.scores_, atol=2e-3)


def test_a_random_start_repeats_and_reaches_columns_outside_its_working_set(shrink):
    shrink(WORKING_SET=12)
    data, _, informative = planted.clusters(200, 30, 10, 5)
    selector = dfs.BalancedSpectralSelector(10, n_clusters=5, init="random", selection="top")
    scores = selector.fit(data).scores_
    assert sorted(selector.selected_) == list(informative)
    assert (selector.fit(data).scores_ == scores).all()


def test_an_update_builds_the_graph_on_the_predictions_and_starts_again(placement, stored):
    before, after = (
        dfs.BalancedSpectralSelector(
            5, n_clusters=3, scale="zscore", n_neighbors=6, graph_updates=updates
        ).fit(stored(X))
        for updates in (1, 2)
    )
    Z = columns.design(X, "zscore")
    A = graphs.sample_graph(Z @ before.weights_, 6)
    assert_allclose(after.graph_.to_scipy().toarray(), A, atol=1e-8)
    assert_reports_its_objective(after, Z, A, n_clusters=3)
    assert (np.diff(after.history_) <= 0).all()


def test_updates_recover_clusters_that_noise_hid():
    data, labels, informative = planted.clusters(150, 120, 10, 5)
    before, after = (
        dfs.BalancedSpectralSelector(10, n_clusters=5, graph_updates=updates).fit(data)
        for updates in (0, 3)
    )
    assert adjusted_rand_score(labels, before.labels_) < 0.5
    assert adjusted_rand_score(labels, after.labels_) > 0.95
    assert sorted(after.selected_) == list(informative)


def test_empty_rows_stay_out_of_an_updated_graph():
    documents = sparse.vstack([planted.documents().X, sparse.csr_array((20, 30))], format="csr")
    fitted = dfs.BalancedSpectralSelector(6, n_clusters=3, graph_updates=1).fit(documents)
    assert fitted.graph_.to_scipy()[-20:].nnz == 0


def test_all_options_give_the_same_answer_on_workers_and_resume(client, tmp_path):
    options = {"n_clusters": "auto", "init": "laplacian", "graph_updates": 1, "scale": "whiten"}
    selector, data = dfs.BalancedSpectralSelector(6, **options), planted.clusters(60, 8).X
    expected = selector.fit(data).selected_
    with dask.config.set({"dfs.work-dir": str(tmp_path)}):
        for _ in range(2):
            assert (selector.fit(da.from_array(data, chunks=(25, -1))).selected_ == expected).all()
    assert selector.result_.diagnostics["resumed"].count("graph") == 2


def test_the_plan_counts_each_update():
    def stages(**options):
        return dfs.BalancedSpectralSelector(5, subspace=True, **options).plan(X).to_frame()

    usual = stages()["passes"].sum()
    assert stages(graph_updates=2)["passes"].sum() == usual + 4
    assert stages(init="laplacian")["passes"].sum() == usual + 1


@pytest.mark.parametrize(
    "options",
    [
        {"n_clusters": "many"},
        {"init": "zeros"},
        {"graph_updates": -1},
        {"graph_updates": 1, "radius": 2.0},
        {"graph_updates": 1, "bandwidth": 2.0},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises(dfs.InputError, match=next(iter(options))):
        dfs.BalancedSpectralSelector(5, **options).fit(X)
