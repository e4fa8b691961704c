"""Separation without labels: the groups that it finds, and the picks that follow."""

import dask.array as da
import numpy as np
import pytest
from anndata import AnnData
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import zscore
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score, homogeneity_score

import dfs
from dfs.errors import InputError, SelectionWarning
from tests import planted
from tests.oracles import separation as oracle
from tests.preprocessing import dirt

groupings = pytest.mark.parametrize("grouping", ["graph", "kmeans"])


def with_rare_group(n_rows, n_rare, seed=0):
    """Four common groups in columns 0–15, and the last rows higher in columns 16–21, of 48."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows, 48), np.float32)
    X[:, :16] += random.normal(0, 1.5, (4, 16))[random.integers(4, size=n_rows)]
    X[-n_rare:, 16:22] += 4
    return X


@groupings
def test_the_groups_are_found_and_the_picks_are_the_oracles_for_them(grouping):
    X, labels, _ = planted.clusters()
    selector = dfs.SeparationSelector(4, n_clusters=3, grouping=grouping).fit(X)
    assert adjusted_rand_score(labels, selector.labels_) == 1
    assert selector.selected_.tolist() == oracle.greedy(zscore(X), selector.labels_, 4)[0]
    assert (selector.graph_ is not None) == (grouping == "graph")


@groupings
@pytest.mark.parametrize("n_clusters", [2, 3, 6])
def test_too_many_groups_do_not_bring_in_noise(grouping, n_clusters):
    X, labels, informative = planted.clusters(600, 60, 12, n_clusters, seed=n_clusters)
    selector = dfs.SeparationSelector(10, grouping=grouping).fit(X)
    assert set(selector.selected_) <= set(informative)
    assert homogeneity_score(labels, selector.labels_) > 0.98
    sizes = selector.result_.diagnostics["groups"]["sizes"]
    assert sizes == np.bincount(selector.labels_).tolist() == sorted(sizes, reverse=True)
    assert min(sizes) >= 5


@groupings
@pytest.mark.parametrize("seed", range(3))
def test_a_small_group_far_from_the_others_is_found_in_a_small_table(grouping, seed):
    X, _ = dirt.groups(seed=seed)
    X[:12, 20:24] += 8
    selector = dfs.SeparationSelector(8, grouping=grouping).fit(X)
    assert np.flatnonzero(selector.labels_ == selector.labels_[0]).tolist() == list(range(12))
    assert np.isin(selector.selected_, range(20, 24)).any()


def test_all_rows_show_a_group_that_a_sample_misses():
    X = with_rare_group(60_000, 60)
    selector = dfs.SeparationSelector(10).fit(da.from_array(X, (10_000, -1)))
    assert np.isin(selector.selected_, range(16, 22)).sum() >= 2
    assert selector.selected_.max() < 22
    assert not np.isin(selector.labels_[:-60], selector.labels_[-60:]).any()
    assert selector.labels_.max() < 16, "the 64 pieces of eight true groups are joined again"
    assert_array_equal(dfs.SeparationSelector(10).fit(X).selected_, selector.selected_)


@pytest.mark.parametrize(
    ("n_rows", "n_noise", "grouping"),
    [(60_000, 0, "kmeans"), (3000, 0, "graph"), (3000, 1000, "kmeans")],
)
def test_float32_rows_get_the_same_groups_in_any_chunks(n_rows, n_noise, grouping):
    noise = np.random.default_rng(1).standard_normal((n_rows, n_noise), np.float32)
    X, selector = (
        np.c_[with_rare_group(n_rows, 60), noise],
        dfs.SeparationSelector(10, grouping=grouping),
    )
    whole = clone(selector).fit(X)
    for rows in (n_rows // 6, n_rows * 7 // 60, n_rows // 18):
        chunked = clone(selector).fit(da.from_array(X, (rows, -1)))
        assert_array_equal(chunked.labels_, whole.labels_)
        assert_array_equal(chunked.selected_, whole.selected_)
        assert_allclose(chunked.scores_, whole.scores_, atol=1e-10)


@pytest.mark.parametrize("is_logged", [False, True])
def test_a_rare_cell_type_earns_a_marker_that_deviance_passes_over(is_logged):
    random, types = np.random.default_rng(0), np.repeat([0, 1, 2], [500, 488, 12])
    rates = np.tile(random.gamma(0.5, 0.6, 4200), (3, 1))
    rates[:, -30:] = np.kron([[8, 0, 0], [0, 8, 0], [0, 8, 4]], np.ones(10))
    counts = random.poisson(rates[types]).astype(np.float32)
    values = np.log1p(counts * 10_000 / counts.sum(axis=1, keepdims=True)) if is_logged else counts
    selector = dfs.SeparationSelector(10).fit(AnnData(sparse.csr_array(values)))
    marks, picks = selector.result_.explain()["marks"], selector.selected_
    assert (picks >= 4190).any()
    for pick in picks[picks >= 4190]:
        assert_array_equal(selector.labels_ == marks.iloc[pick], types == 2)
    for pick in picks:
        assert pick >= 4170
        if not is_logged and 4180 <= pick < 4190:  # two of the three types have it
            assert marks.iloc[pick] is None
            continue
        (marked,) = set(types[selector.labels_ == marks.iloc[pick]])
        assert rates[marked, pick] > 0


def with_rare_type(seed, n_rare, height, n_genes=1500):
    """Counts of three common types. The last cells also have some of the last eight genes."""
    random, types = np.random.default_rng(seed), np.arange(2000) % 3
    rates = np.tile(random.gamma(0.8, 0.5, n_genes), (3, 1))
    rates[:, :60] *= random.lognormal(0.5, 1, (3, 60))
    rates[:, -8:], types[-n_rare:] = 0.1, 0
    rates = rates[types]
    rates[-n_rare:, -8:] += height
    return sparse.csr_array(random.poisson(rates).astype(np.float32))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("n_rare", "height"), [(20, 2.5), (7, 30)], ids=["faint", "few"])
def test_a_type_that_raises_no_eigenvalue_is_found_by_its_module(seed, n_rare, height):
    selector = dfs.SeparationSelector(20, normalize="counts")
    labels = selector.fit(with_rare_type(seed, n_rare, height)).labels_
    assert (selector.selected_ >= 1492).sum() >= 2
    assert (selector.selected_[selector.selected_ < 1492] < 60).all()
    assert np.mean(labels[-n_rare:] == np.bincount(labels[-n_rare:]).argmax()) > 0.8


def test_a_faint_type_is_found_among_cells_that_are_all_alike():
    rates = np.tile(np.linspace(1, 0.1, 1000), (2000, 1))
    rates[-20:, -8:] += 2.5
    counts = sparse.csr_array(np.random.default_rng(0).poisson(rates).astype(np.float32))
    assert dfs.SeparationSelector(4, normalize="counts").fit(counts).selected_.min() >= 992


def test_modules_are_the_same_in_any_chunks_and_take_new_rows():
    counts, selector = with_rare_type(0, 40, 2.5), dfs.SeparationSelector(20, normalize="counts")
    chunked = clone(selector).fit(da.from_array(counts[::2], (300, -1)))
    assert_array_equal(chunked.labels_, selector.fit(counts[::2]).labels_)
    assert_array_equal(chunked.selected_, selector.selected_)
    rare = np.bincount(selector.labels_[-20:]).argmax()
    assert (selector.partial_fit(counts[1::2]).labels_[-20:] == rare).mean() > 0.7


@pytest.mark.parametrize("n_genes", [30, 100, 400])
def test_noise_makes_no_modules(n_genes):
    random, types = np.random.default_rng(n_genes), np.arange(3000) % 3
    rates = np.ones((3, n_genes))
    rates[:, :12] += 4 * np.repeat(np.eye(3), 4, axis=1)
    selector = dfs.SeparationSelector(8, normalize="counts").fit(random.poisson(rates[types]))
    assert selector.selected_.max() < 12


@pytest.mark.parametrize("labelled", [False, True])
def test_wide_data_finds_its_columns_though_they_vary_least(labelled):
    random, labels = np.random.default_rng(0), np.arange(200) % 3
    X = random.standard_normal((200, 4200), np.float32)
    X[:, -60:] = (X[:, -60:] + random.normal(0, 2, (3, 60))[labels]) / 10
    selector = dfs.SeparationSelector(4, n_clusters="auto" if labelled else 3)
    selector.fit(X, labels if labelled else None)
    assert selector.selected_.min() >= 4140


def test_sparse_rows_in_batches_give_what_dense_ones_do():
    random, batch = np.random.default_rng(0), np.arange(1200) % 7
    rates = random.gamma(1, 1, (3, 150))[random.integers(3, size=1200)] * np.geomspace(0.02, 3, 150)
    counts = random.poisson(rates * random.uniform(0.8, 1.2, (7, 150))[batch]).astype(float)
    forms = counts, sparse.csr_array(counts), da.from_array(sparse.csr_array(counts), (500, -1))
    selector = dfs.SeparationSelector(6, normalize="counts", n_clusters=3)
    dense, *others = (clone(selector).fit(X, batch=batch) for X in forms)
    for other in others:
        assert_array_equal(other.labels_, dense.labels_)
        assert_allclose(other.scores_, dense.scores_, atol=1e-9)
        assert_allclose(other.result_.explain()["r2"], dense.result_.explain()["r2"], atol=1e-9)


def test_a_long_list_begins_with_the_panel():
    X, labels, _ = planted.clusters(120, 600)
    short, long = (dfs.SeparationSelector(m).fit(X, labels).selected_ for m in (50, 550))
    assert_array_equal(long[:50], short)
    assert len(set(long)) == 550


def test_an_evaluation_gives_no_labels_to_a_selector_that_is_to_find_groups():
    X, _, _ = planted.clusters()
    X[:, 0] = (secret := np.arange(120) % 2) + np.random.default_rng(0).normal(0, 0.1, 120)
    selector = dfs.SeparationSelector(1, n_clusters=3)
    assert clone(selector).set_params(n_clusters="auto").fit(X, secret).selected_.tolist() == [0]
    curves = dfs.evaluation.compare(X, selector, secret, m=1, measures="accuracy")
    assert curves.set_index("method")["accuracy"]["separation"] < 0.7


def test_a_given_graph_decides_the_groups():
    X, _, _ = planted.clusters()
    X[:, 0] += 20 * (halves := np.arange(120) // 60)
    selector = dfs.SeparationSelector(
        1, n_clusters=2, graph=dfs.sample_graph(X[:, :1], n_neighbors=20)
    )
    assert adjusted_rand_score(halves, selector.fit(X).labels_) == 1
    assert selector.selected_.tolist() == [0]


@groupings
def test_a_rerun_resumes_every_stage(grouping, work_dir):
    X = da.from_array(planted.clusters().X, (50, -1))
    first, second = (dfs.SeparationSelector(4, grouping=grouping).fit(X) for _ in range(2))
    assert {"moments", "grouping", "groups"} <= set(second.result_.diagnostics["resumed"])
    assert_array_equal(second.labels_, first.labels_)
    assert_allclose(second.scores_, first.scores_)
    other = dfs.SeparationSelector(4, grouping=grouping, n_clusters=3).fit(X)
    assert not {"grouping", "groups"} & set(other.result_.diagnostics["resumed"])


@groupings
def test_new_rows_join_the_groups_and_strangers_are_counted(grouping):
    X, labels, informative = planted.clusters(900)
    selector = dfs.SeparationSelector(4, n_clusters=3, grouping=grouping).fit(X[:400])
    found = np.append(selector.labels_, selector.partial_fit(X[400:800]).labels_)
    assert adjusted_rand_score(labels[:800], found) == 1
    assert selector.result_.diagnostics["unassigned_share"] < 0.02
    assert_allclose(selector.scores_, dfs.SeparationSelector(4).fit(X[:800], found).scores_)
    strangers, noise = X[800:], np.setdiff1d(range(16), informative)[:4]
    strangers[:30, noise] += 5 * X[:, noise].std(axis=0)
    with pytest.warns(SelectionWarning, match="30% of the new rows fit none of the groups"):
        selector.partial_fit(strangers)
    with pytest.raises(InputError, match="had no labels"):
        selector.partial_fit(X, labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 1}, "one group only"),
        ({"n_clusters": 121}, "more than n_samples=120"),
        ({"n_clusters": "many"}, "n_clusters"),
        ({"grouping": "leiden"}, "grouping"),
        ({"grouping": "kmeans", "graph": planted.path(120)}, "uses no graph"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        dfs.SeparationSelector(3, **options).fit(planted.clusters().X)
