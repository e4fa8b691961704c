import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import dfs
from tests import planted
from tests.oracles import columns, spectral_selectors
from tests.oracles.draws import sample_rows

X = planted.with_zeros(planted.factors())
Z = columns.scaled(X, "zscore")


def check(fitted, Z, groups):
    M = spectral_selectors.udfs_matrix(Z, groups, fitted.ridge)
    scores, objective = spectral_selectors.udfs(M, 3, fitted.gamma, fitted.n_iter_)
    assert_allclose(np.linalg.norm(fitted.weights_, axis=1), scores, atol=1e-3)
    assert_allclose(fitted.scores_, scores, atol=0.03)
    assert fitted.history_[-1] == pytest.approx(objective, rel=1e-5)
    assert (np.diff(fitted.history_) <= 1e-8).all()


def test_it_follows_the_papers_iteration(placement, stored):
    fitted = dfs.UDFSSelector(4, n_clusters=3, ridge=2.0, n_neighbors=5, scale="zscore").fit(
        stored(X)
    )
    check(fitted, Z, spectral_selectors.neighborhoods(Z, 5))


def test_sampled_neighbourhoods_in_many_batches(placement):
    selector = dfs.UDFSSelector(4, n_clusters=3, max_neighborhoods=25)
    with dask.config.set({"dfs.block-size": 3000}):
        selector.fit(da.from_array(X, chunks=(20, -1)))
    check(selector, Z, spectral_selectors.neighborhoods(Z, 5)[sample_rows(len(X), 25, 0)])


def test_an_own_graph_with_loops_small_neighbourhoods_and_isolated_rows():
    A = np.pad(planted.path(58).toarray() + np.eye(58), 1)
    fitted = dfs.UDFSSelector(4, n_clusters=3, graph=sparse.csr_array(A)).fit(X)
    check(fitted, Z, [np.flatnonzero(row) for row in A[1:-1]])


def test_a_graph_in_another_order_of_rows(placement):
    many = planted.factors(600, 6)
    selector = dfs.UDFSSelector(2, n_clusters=3, neighbors="approximate", max_neighborhoods=100)
    scores = selector.fit(many).scores_
    selector.set_params(graph=selector.graph_.to_scipy(), neighbors="auto")
    assert_allclose(selector.fit(many).scores_, scores)


def test_columns_at_zero_are_ordered_by_their_local_scatter():
    X, _, informative = planted.clusters(600, 50, 10)
    fitted = dfs.UDFSSelector(10, n_clusters=3, gamma=0.5).fit(X)
    assert np.count_nonzero(fitted.scores_) < 10
    assert sorted(fitted.selected_) == list(informative)


def test_wide_data_is_refused_before_it_is_read():
    unreadable = da.zeros((10, 4097)).map_blocks(lambda block: 1 / 0, meta=np.empty((0, 0)))
    with pytest.raises(dfs.TooLargeError, match="at most 4,096, and X has 4,097"):
        dfs.UDFSSelector(2).fit(unreadable)
