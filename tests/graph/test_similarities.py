from functools import cache

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import dfs
from tests import planted
from tests.oracles import similarities as oracle

X = planted.with_zeros(planted.factors(70, 14))
X[0, 0] = 40  # beyond the outer bins
SIMILARITIES = ("pearson", "cosine", "euclidean", "manhattan", "gaussian", "jaccard", "mutual_info")
each_similarity = pytest.mark.parametrize("name", SIMILARITIES)


@cache
def expected(name):
    return oracle.similarities(X, name)


def graph(values, name, **rule):
    return dfs.feature_graph(values, similarity=name, **rule).to_scipy().toarray()


@pytest.fixture
def tiled(shrink):
    """As on wide data: G is not held, and there are several tiles, each of several blocks."""
    sides = dict.fromkeys(SIMILARITIES, 5)
    shrink(WIDEST_HELD_GRAM=0, SIDES=sides, fits_each_worker=lambda *_: False)
    with dask.config.set({"dfs.block-size": 1200, "dfs.gather-limit": 0}):
        yield


@each_similarity
def test_each_similarity(placement, stored, name):
    assert_allclose(graph(stored(X), name), expected(name), atol=1e-10)


@each_similarity
def test_neighbours_across_tiles(tiled, stored, name):
    found = graph(stored(X), name, n_neighbors=1)
    assert_allclose(found, oracle.strongest(expected(name), 1), atol=1e-10)


@each_similarity
def test_a_quantile_leaves_out_a_constant_column(tiled, name):
    cut = np.quantile(expected(name)[np.triu_indices(14, 1)], 0.65)
    found = graph(np.insert(X, 0, 3, axis=1), name, quantile=0.65)
    assert_allclose(found, np.pad(expected(name) * (expected(name) > cut), (1, 0)), atol=1e-10)


@pytest.mark.parametrize("name", ["pearson", "cosine", "euclidean", "jaccard"])
def test_sparse_stripes(placement, shrink, name):
    shrink(WIDEST_HELD_GRAM=0, TILE_COLUMNS=5, STRIPE_VALUES=20)
    values, wanted = sparse.csr_array(np.insert(X, 0, 0, axis=1)), np.pad(expected(name), (1, 0))
    found = dfs.feature_graph(values, 2, similarity=name)
    assert_allclose(found.to_scipy().toarray(), oracle.strongest(wanted, 2), atol=1e-10)
    assert sum(found.diagnostics["similarities"]) == 14 * 13 / 2
    assert_allclose(graph(values, name, threshold=0.311), wanted * (wanted > 0.311), atol=1e-10)


@each_similarity
def test_on_workers(client, name):
    assert_allclose(graph(da.from_array(X, chunks=(20, 5)), name), expected(name), atol=1e-10)


@pytest.mark.parametrize("name", ["euclidean", "manhattan", "gaussian"])
def test_distances_in_float32_far_from_the_origin(name):
    far = (X + 10_000).astype(np.float32)
    assert_allclose(graph(far, name), oracle.similarities(far.astype(float), name), atol=1e-5)


@each_similarity
def test_a_selector_scales_all_but_cosine_and_jaccard(stored, name):
    values = X[1:]  # without the outlier, which a selector would compress
    fitted = dfs.MarkovSelector(3, similarity=name, scale="zscore").fit(stored(values))
    if name not in ("cosine", "jaccard", "mutual_info"):
        values = (values - values.mean(0)) / values.std(0)
    wanted = oracle.similarities(values, name)
    assert_allclose(fitted.graph_.to_scipy().toarray(), wanted, atol=1e-10)


def test_cosine_reads_sparse_rows_before_they_are_scaled():
    fitted = dfs.MarkovSelector(3, similarity="cosine", scale="l2").fit(X)
    assert_allclose(fitted.graph_.to_scipy().toarray(), expected("cosine"))


def test_the_histogram_counts_each_pair_once(tiled):
    counts = dfs.feature_graph(X, 2, similarity="cosine").diagnostics["similarities"]
    pairs = expected("cosine")[np.triu_indices(14, 1)]
    assert counts == np.histogram(pairs, 50, (0, 1))[0].tolist()


def test_only_pearson_is_searched_approximately():
    with pytest.raises(dfs.InputError, match="always exact"):
        dfs.feature_graph(X, similarity="jaccard", neighbors="approximate")
