"""Separation with known groups, against its dense oracle."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse
from scipy.stats import zscore

import dfs
from dfs.errors import InputError, SelectionWarning, TooLargeError
from dfs.result.record import summary_of
from tests import planted
from tests.oracles import separation as oracle
from tests.oracles.batches import without_shifts
from tests.preprocessing import dirt

NAMES = np.array(["B", "NK", "T", "mono"], object)


def overlapping(seed=0, n_rows=150):
    """Four groups of unequal sizes and spreads, in correlated columns."""
    random = np.random.default_rng(seed)
    labels = random.permutation(np.digitize(np.arange(n_rows) / n_rows, [0.5, 0.8, 0.95]))
    X = planted.factors(n_rows, 10, seed=seed) * random.uniform(0.5, 2, (4, 10))[labels]
    return X + random.normal(0, 2, (4, 10))[labels], labels


def gains_of(result):
    return result.explain()["gain"].to_numpy()[result.selected]


@given(seed=st.integers(0, 1000), scale=st.sampled_from(["zscore", "center"]))
def test_picks_gains_and_scores_are_the_oracles(seed, scale):
    X, labels = overlapping(seed)
    Z = zscore(X) if scale == "zscore" else X
    picks, gains = oracle.greedy(Z, labels, 4)
    selector = dfs.SeparationSelector(4, scale=scale).fit(X, labels)
    assert selector.selected_.tolist() == picks
    assert_allclose(gains_of(selector.result_), gains)
    assert_allclose(
        selector.scores_, [1 - oracle.loss(Z, labels, [j]) for j in range(10)], atol=1e-12
    )


@pytest.mark.parametrize("form", [sparse.csr_array, lambda X: da.from_array(X, (40, -1))])
def test_every_form_of_input_gives_the_same(form):
    X, labels = overlapping()
    X = planted.with_zeros(X)
    expected, found = (dfs.SeparationSelector(5).fit(it, labels) for it in (X, form(X)))
    assert_array_equal(found.selected_, expected.selected_)
    assert_allclose(found.scores_, expected.scores_)
    assert_array_equal(found.labels_, labels)


def test_counts_are_separated_on_their_centred_logarithms():
    random, labels = np.random.default_rng(0), np.arange(200) % 4
    counts = random.poisson(random.gamma(1, 3, (4, 10))[labels] * random.uniform(1, 3, (200, 1)))
    logs = np.log1p(counts * 1e4 / counts.sum(axis=1, keepdims=True))
    selector = dfs.SeparationSelector(4, normalize="counts").fit(sparse.csr_array(counts), labels)
    picks, gains = oracle.greedy(logs, labels, 4, ridge_share=0.25)
    assert selector.selected_.tolist() == picks
    assert_allclose(gains_of(selector.result_), gains, rtol=1e-5)


def test_it_says_what_each_pick_marks_and_what_stays_confused():
    X, labels = overlapping()
    result = dfs.SeparationSelector(3).fit(X, NAMES[labels]).result_
    highest = np.argmax([X[labels == k][:, result.selected].mean(axis=0) for k in range(4)], axis=0)
    assert result.explain()["marks"].iloc[result.selected].tolist() == NAMES[highest].tolist()
    pairs = result.confusions()
    assert len(pairs) == 6
    assert pairs["confusion"].is_monotonic_decreasing
    sizes = dict(zip(NAMES, np.bincount(labels), strict=True))
    for pair in pairs.itertuples():
        assert (pair.size_a, pair.size_b) == (sizes[pair.group_a], sizes[pair.group_b])


def test_the_confusion_is_the_error_between_normal_groups():
    labels = np.arange(20_000) % 2
    X = np.random.default_rng(0).normal(size=(20_000, 3)) + np.outer(labels, [2, 0, 0])
    pairs = dfs.SeparationSelector(1).fit(X, labels).result_.confusions()
    assert pairs["confusion"][0] == pytest.approx(np.mean((X[:, 0] > 1) != labels), abs=0.01)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_batches_are_centred_but_their_zeros_counted(form):
    X, labels = overlapping()
    X, batch = planted.with_zeros(X), np.arange(len(X)) % 3
    centred = without_shifts(X, labels, batch)
    result = (
        dfs.SeparationSelector(4, max_batch_variance=1).fit(form(X), labels, batch=batch).result_
    )
    assert result.selected.tolist() == oracle.greedy(zscore(centred), labels, 4)[0]
    groups = summary_of(result).criterion.groups
    for k in range(4):
        assert_allclose(groups.means[k], centred[labels == k].mean(axis=0))
        assert_allclose(groups.nonzeros[k], (X[labels == k] != 0).sum(axis=0))


def test_column_groups_and_costs_follow_the_oracle(tmp_path):
    X, labels = overlapping(1)
    costs, offers = np.linspace(1, 3, 10), [[0, 1, 2], [3, 4], *([j] for j in range(5, 10))]
    options = {"column_groups": {"a": offers[0], "b": offers[1]}, "costs": costs}
    picks, _ = oracle.greedy(zscore(X), labels, 5, offers, costs)
    assert dfs.SeparationSelector(5, **options).fit(X, labels).selected_.tolist() == picks
    dfs.SeparationSelector(2).fit(X, NAMES[labels]).result_.save(tmp_path / "run")
    again = dfs.load_result(tmp_path / "run").reselect(5, **options)
    assert again.selected.tolist() == picks


@pytest.mark.parametrize("form", [np.asarray, lambda X: da.from_array(X, (40, -1))])
def test_rows_without_a_label_take_no_part(form, work_dir):
    X, labels = overlapping()
    for known in (np.arange(150) >= 50, np.arange(150) < 100):  # as many rows, but other ones
        y = np.where(known, labels, -7)
        selector = dfs.SeparationSelector(4, missing_label=-7).fit(form(X), y)
        expected = dfs.SeparationSelector(4).fit(X[known], labels[known])
        assert_allclose(selector.scores_, expected.scores_)
        assert_array_equal(selector.labels_, np.where(known, labels, -1))


def test_partial_fit_equals_one_fit_though_a_group_comes_late():
    X, labels = overlapping()
    order = np.argsort(labels == 1, kind="stable")
    X, y, selector = X[order], NAMES[labels[order]], dfs.SeparationSelector(5)
    y[::10] = ""
    for rows in (slice(60), slice(60, 120), slice(120, None)):
        selector.partial_fit(X[rows], y[rows])
    whole = dfs.SeparationSelector(5).fit(X, y)
    assert_array_equal(selector.selected_, whole.selected_)
    assert_allclose(selector.scores_, whole.scores_)
    assert_frame_equal(selector.result_.reselect(data=(X, y)).groups(), whole.result_.groups())
    with pytest.raises(InputError, match="had labels"):
        selector.partial_fit(X)
    with pytest.raises(InputError, match="all numbers or all text"):
        selector.partial_fit(X + 1, labels)


def test_among_many_groups_two_families_get_their_column():
    random, labels = np.random.default_rng(0), np.arange(2000) % 100
    X = random.normal(size=(2000, 12)) + random.normal(0, 0.5, (100, 12))[labels]
    X[:, 7] = random.normal(size=2000) + 12 * (labels % 2)
    selector = dfs.SeparationSelector(2, scale="center").fit(X, labels)
    assert 7 in selector.selected_
    assert len(selector.result_.confusions()) == 100 * 99 // 2


def test_a_varied_minority_leaves_groups_and_picks_for_the_other_rows():
    """Eight kinds have a pair of markers each. 4% of the rows lie in 60 tiny, distant groups."""
    random, kinds = np.random.default_rng(0), np.arange(24_000) % 8
    X = random.standard_normal((24_000, 56))
    X[:, :16] += 4 * (kinds[:, None] == np.arange(16) // 2)
    X[:960, 16:] += np.repeat(random.normal(0, 4, (60, 40)), 16, axis=0)

    selector = dfs.SeparationSelector(12).fit(X)

    picks, labels = selector.selected_, np.asarray(selector.labels_)
    assert len({*picks[picks < 16] // 2}) >= 7
    assert len({np.bincount(labels[kinds == kind]).argmax() for kind in range(8)}) == 8
    rare = np.cumsum(np.bincount(labels)[::-1])[::-1] <= 0.05 * len(X)
    weights = np.where(rare, (~rare).sum() / rare.sum() / 2, 1)
    left = oracle.loss(zscore(X), labels, picks.tolist(), weights=weights)
    assert_allclose(gains_of(selector.result_).sum(), 1 - left)


def test_groups_without_spread_are_told_apart():
    labels = np.arange(30) % 3
    selector = dfs.SeparationSelector(2).fit(np.eye(3)[labels][:, [0, 0, 1]], labels)
    assert selector.selected_.tolist() == [0, 2]
    assert_allclose(selector.result_.confusions()["confusion"], 0)


def test_a_group_of_one_row_is_warned_of():
    X, labels = overlapping()
    y = NAMES[labels]
    y[3] = "platelet"
    with pytest.warns(SelectionWarning, match="one row each.*platelet"):
        selector = dfs.SeparationSelector(3).fit(X, y)
    assert np.isfinite(selector.result_.confusions()["confusion"]).sum() == 6  # not its pairs


def test_labels_that_cannot_be_separated_are_refused():
    X, labels = overlapping()
    with pytest.raises(InputError, match="one group only"):
        dfs.SeparationSelector(3).fit(X, np.zeros(len(X)))
    with pytest.raises(InputError, match="one label for each of the 150 rows"):
        dfs.SeparationSelector(3).fit(X, labels[1:])
    with pytest.raises(TooLargeError, match="at most 1,000 groups"):
        dfs.SeparationSelector(1).fit(np.zeros((4000, 2)), np.arange(4000) // 2)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("n_labels", "size"), [(20, 2), (60, 2), (40, 3)])
def test_tiny_labels_take_no_picks_for_noise(seed, n_labels, size):
    X, labels = dirt.groups(seed=seed)
    X = np.c_[X, np.random.default_rng([seed, 1]).normal(size=(len(X), 200))]
    labels[: n_labels * size] = 5 + np.arange(n_labels * size) // size
    assert set(dfs.SeparationSelector(6).fit(X, labels).selected_) <= dirt.SIGNAL


@pytest.mark.parametrize("seed", range(3))
def test_a_small_label_that_really_differs_earns_a_pick(seed):
    X, labels = dirt.groups(seed=seed)
    X[np.flatnonzero(labels == 0)[:6], 20] += 8
    labels[np.flatnonzero(labels == 0)[:6]] = 5
    assert 20 in dfs.SeparationSelector(6).fit(X, labels).selected_
