"""Separation without labels: the groups that it finds, and the picks that follow."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import zscore
from sklearn.metrics import adjusted_rand_score, homogeneity_score

import dfs
from dfs.errors import InputError, SelectionWarning
from tests import planted
from tests.oracles import separation as oracle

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


def test_all_rows_show_a_group_that_a_sample_misses():
    X = with_rare_group(60_000, 60)
    selector = dfs.SeparationSelector(10).fit(da.from_array(X, (10_000, -1)))
    assert np.isin(selector.selected_, range(16, 22)).sum() >= 2
    assert selector.selected_.max() < 22
    assert not np.isin(selector.labels_[:-60], selector.labels_[-60:]).any()
    assert_array_equal(dfs.SeparationSelector(10).fit(X).selected_, selector.selected_)


def test_a_rare_cell_type_earns_its_marker_among_many_genes():
    random, types = np.random.default_rng(0), np.repeat([0, 1, 2], [500, 485, 15])
    rates = np.tile(random.gamma(0.3, 0.3, 4200), (3, 1))
    rates[:, :30] = np.kron(np.eye(3), np.full(10, 8)) + 0.05
    counts = sparse.csr_array(random.poisson(rates[types]))
    selector = dfs.SeparationSelector(9, n_clusters=3, normalize="counts").fit(counts)
    marks = selector.result_.explain()["marks"].to_numpy()
    assert set(selector.selected_ // 10) == {0, 1, 2}
    for gene in selector.selected_:
        assert set(types[selector.labels_ == marks[gene]]) == {gene // 10}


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
