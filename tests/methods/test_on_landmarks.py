"""Each selector on landmarks, against its oracle on the dense A; and when "auto" takes them."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import dfs
from tests import planted
from tests.cluster.watching import resumed, take_reads, tallied, write_store
from tests.methods.test_bsfs import assert_reports_its_objective
from tests.oracles import columns, graphs, spectra, spectral_selectors
from tests.plan.test_plan import unreadable

X = planted.with_zeros(planted.factors(90, 14))
Z = columns.design(X, "zscore")
OPTIONS = {"neighbors": "landmarks", "scale": "zscore"}


def dense_graph(fitted):
    return fitted.graph_.to_scipy().toarray()


def in_blocks(X):
    return da.from_array(X, chunks=(25, -1), asarray=False)


@pytest.mark.parametrize("subspace", [False, True], ids=["full", "subspace"])
def test_bsfs(placement, stored, subspace):
    selector = dfs.BalancedSpectralSelector(5, n_clusters=3, subspace=subspace, tol=0.01, **OPTIONS)
    fitted = selector.fit(in_blocks(stored(X)))
    assert_reports_its_objective(fitted, Z, dense_graph(fitted), n_clusters=3)


@pytest.mark.parametrize("criterion", ["phi1", "phi2", "phi3"])
def test_spec(placement, stored, criterion):
    fitted = dfs.SPECSelector(
        4, criterion=criterion, n_clusters=4 if criterion == "phi3" else 10, **OPTIONS
    ).fit(stored(X))
    phi = spectral_selectors.spec(Z, dense_graph(fitted), 4)[criterion]
    assert_allclose(fitted.spec_scores_, phi, rtol=1e-7)


def test_mcfs(placement, stored):
    fitted = dfs.MCFSSelector(4, n_clusters=3, **OPTIONS).fit(stored(X))
    assert_allclose(
        fitted.scores_, spectral_selectors.mcfs(Z, dense_graph(fitted), 3, 4), atol=1e-7
    )


def test_ndfs_ends_at_a_fixed_point():
    X = planted.clusters(60, 10).X
    terms = {"alpha": 2.0, "gamma": 10.0, "tol": 1e-11, "max_iter": 2000}
    fitted = dfs.NDFSSelector(4, n_clusters=3, **terms, **OPTIONS).fit(X)
    state = columns.design(X, "zscore"), dense_graph(fitted), fitted.embedding_, fitted.weights_
    assert_allclose(spectral_selectors.ndfs_step(*state, 2, 10), fitted.embedding_, atol=1e-5)


@pytest.mark.parametrize("widest", [4096, 5], ids=["one pass", "panels"])
def test_laplacian_scores_within_batches(shrink, stored, widest):
    shrink(WIDEST_HELD_GRAM=widest)
    batch = np.arange(90) % 2
    with dask.config.set({"dfs.block-size": 800}):
        fitted = dfs.LaplacianSelector(4, **OPTIONS).fit(stored(X), batch=batch)
    centred = X - np.array([X[::2].mean(axis=0), X[1::2].mean(axis=0)])[batch]
    expected = spectra.laplacian_scores(centred, dense_graph(fitted))
    assert_allclose(fitted.laplacian_scores_, expected)


def test_empty_rows_take_no_part_in_laplacian_scores():
    holed = np.insert(X, [3, 50], 0, axis=0)
    fitted = dfs.LaplacianSelector(4, neighbors="landmarks").fit(sparse.csr_array(holed))
    expected = spectra.laplacian_scores(columns.unit_rows(holed), dense_graph(fitted))
    assert_allclose(fitted.laplacian_scores_, expected)
    graph = fitted.result_.diagnostics["graph"]
    assert (graph["isolated"], graph["component_sizes"]) == (2, [90, 1, 1])


@pytest.mark.parametrize(
    "options",
    [{"graph_updates": 1}, {"init": "laplacian", "metric": "cosine"}],
    ids=str,
)
def test_planted_columns_are_found_among_components(options):
    X, _, informative = planted.clusters(400, 130, 12, dtype=np.float32)
    fitted = dfs.BalancedSpectralSelector(3, n_clusters=3, neighbors="landmarks", **options).fit(X)
    assert set(fitted.selected_) <= set(informative)


def test_whitened_rows_are_linked(shrink):
    shrink(ROWS_PER_LANDMARK=1)
    fitted = dfs.LaplacianSelector(4, neighbors="landmarks", scale="whiten").fit(X)
    whitened = np.linalg.svd(Z, full_matrices=False)[0]
    assert_allclose(dense_graph(fitted), graphs.through_landmarks(whitened, whitened, 5), atol=1e-9)


def test_separation_takes_them_when_asked():
    X, _, informative = planted.clusters()
    fitted = dfs.SeparationSelector(3, n_clusters=3, neighbors="landmarks").fit(X)
    assert fitted.graph_.diagnostics["search"] == "landmarks"
    assert set(fitted.selected_) <= set(informative)


def test_udfs_refuses_them():
    graph = dfs.sample_graph(X, neighbors="landmarks")
    for options in ({"neighbors": "landmarks"}, {"graph": graph}):
        with pytest.raises(dfs.InputError, match="UDFS needs each row's neighbours"):
            dfs.UDFSSelector(4, **options).fit(X)


@pytest.mark.filterwarnings("ignore:.*(cop|duplicate|repeat)")
def test_the_graph_keeps_a_node_for_each_dropped_row_and_serves_another_fit(placement):
    rows = np.repeat(np.arange(90), 2)
    clean = dfs.LaplacianSelector(4, **OPTIONS).fit(X)
    fitted = dfs.LaplacianSelector(4, **OPTIONS).fit(in_blocks(X[rows]))
    assert_allclose(dense_graph(fitted), np.kron(dense_graph(clean), [[1, 0], [0, 0]]), atol=1e-9)
    again = dfs.LaplacianSelector(4, graph=fitted.graph_).fit(in_blocks(X[rows]))
    assert_allclose(again.scores_, clean.scores_)


def test_the_passes_are_the_plans_and_a_rerun_makes_none(tmp_path, work_dir):
    path = write_store(tmp_path / "X.zarr", X)
    selector = dfs.BalancedSpectralSelector(5, n_clusters=3, subspace=True, **OPTIONS)
    with dask.config.set({"dfs.gather-limit": 0, "dfs.block-size": X[:30].nbytes}):
        first = selector.fit(tallied(path)).selected_
        assert take_reads(path) == 3 * selector.plan(tallied(path)).to_frame()["passes"].sum()
        selector.fit(path)
        assert_array_equal(selector.fit(path).selected_, first)
    assert {"moments", "graph", "alternation"} <= set(resumed(selector))


def test_auto_plans_landmarks_only_where_neighbours_do_not_fit():
    tall = unreadable((20_000_000, 64), 100_000)

    def plan(selector, workers=2):
        return selector.plan(tall, workers=workers, memory_limit="1.5GB")

    assert "takes 'landmarks'" in repr(plan(dfs.BalancedSpectralSelector(10)))
    assert "landmarks" not in repr(plan(dfs.BalancedSpectralSelector(10), workers=64))
    assert not plan(dfs.BalancedSpectralSelector(10, neighbors="approximate")).fits
    assert not plan(dfs.UDFSSelector(10)).fits
    assert not plan(dfs.SeparationSelector(10, grouping="graph")).fits


def test_a_fit_says_that_auto_took_landmarks(shrink):
    shrink(COPIES_WHILE_MIRRORED=1e12)
    with pytest.warns(UserWarning, match="takes 'landmarks'"):
        fitted = dfs.BalancedSpectralSelector(5, graph_updates=1).fit(X)
    assert fitted.graph_.diagnostics["search"] == "landmarks"
    assert "takes 'landmarks'" in fitted.result_.diagnostics["warnings"][0]


@pytest.mark.parametrize("selector", [dfs.LaplacianSelector, dfs.SPECSelector])
def test_scores_of_a_large_dense_matrix_need_no_copy_of_it(shrink, selector):
    def search(values, **options):
        return selector(3, **options).fit(values).graph_.diagnostics["search"]

    shrink(MOST_ROWS_FOR_EXACT=50, MOST_COPIED_VALUES=X.size)
    assert search(X) == "approximate"
    shrink(MOST_COPIED_VALUES=X.size - 1)
    assert search(X) == search(in_blocks(X)) == "landmarks"
    assert search(X, n_neighbors=5) == search(X, neighbors="approximate") == "approximate"
    assert search(sparse.csr_array(X)) == "approximate"
    shrink(WIDEST_UNCOPIED=X.shape[1] - 1)
    assert search(X) == "approximate"


def test_the_plan_of_a_tall_laplacian_score_has_no_scratch_files():
    tall = da.zeros((2_000_000, 2048), dtype=np.float32, chunks=(4096, -1))
    cluster = {"workers": 2, "memory_limit": "1.5GB"}
    usual, chosen = (
        dfs.LaplacianSelector(20, neighbors=search).plan(tall, **cluster).to_frame()
        for search in ("auto", "approximate")
    )
    assert usual["scratch"].sum() == 0
    assert usual["passes"].sum() == 3
    assert chosen["scratch"].sum() == tall.nbytes
