"""Dirt gives the picks of the clean table and a warning; what only looks so is left alone."""

from functools import partial

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits

import dfs
from tests.preprocessing import dirt
from tests.preprocessing.dirt import SIGNAL, fitted

BSFS = partial(dfs.BalancedSpectralSelector, n_clusters=5)
CASES = {
    "duplicates": (dirt.repeated, "Duplicate rows: 1,800 of 2,000"),
    "mostly one row": (dirt.mostly_one_row, "has the most, 5,400"),
    "flags": (dirt.with_flags, "Nearly constant columns: 4, namely x40, x41, x42, x43."),
    "mostly missing": (dirt.mostly_missing, "Nearly constant columns: 4, namely x40"),
    "rounding": (dirt.with_rounding, "constant but for rounding: 1, namely x40."),
}
VARIANTS = {
    "appended twice": (lambda: np.tile(dirt.groups(500)[0], (2, 1)), "Duplicate rows: 500 of"),
    "flags that are mostly set": (partial(dirt.with_flags, usual=1), "Nearly constant columns: 4"),
    "widened rounding": (partial(dirt.with_rounding, np.float64), "rounding: 1"),
}


@pytest.mark.parametrize(
    "kind", [BSFS, dfs.MarkovSelector, dfs.LaplacianSelector, dfs.SeparationSelector]
)
@pytest.mark.parametrize(("make", "message"), CASES.values(), ids=CASES)
def test_the_picks_are_right_and_the_dirt_is_named(kind, make, message):
    selector, warned = fitted(kind(6, nan_policy="mean"), make())
    assert set(selector.selected_) <= SIGNAL
    assert message in warned
    assert message in " ".join(selector.result_.diagnostics["warnings"])


@pytest.mark.parametrize("form", ["dense", "csr", "blocks"])
@pytest.mark.parametrize(("make", "message"), (CASES | VARIANTS).values(), ids=CASES | VARIANTS)
def test_each_kind_is_found_in_each_form(form, make, message):
    forms = {"csr": sparse.csr_array, "blocks": partial(da.from_array, chunks=(333, -1))}
    X = forms.get(form, np.asarray)(make())
    selector, warned = fitted(dfs.MarkovSelector(6, nan_policy="mean", scale="zscore"), X)
    assert set(selector.selected_) <= SIGNAL
    assert message in warned
    assert len(selector.result_.diagnostics["warnings"]) == 1


def test_a_fit_without_dirty_rows_is_that_of_the_others_but_answers_for_all(placement):
    clean, _ = dirt.groups(150)
    X = np.vstack([clean[:5], clean[2], clean[5:], clean[:100]])
    rows = np.r_[:5, 6:151]
    expected = BSFS(6).fit(clean)
    found, _ = fitted(BSFS(6), da.from_array(X, chunks=(130, -1)))
    assert found.selected_.tolist() == expected.selected_.tolist()
    labels, embedding = np.asarray(found.labels_), np.asarray(found.embedding_)
    assert labels.shape == (251,)
    assert embedding.shape == (251, 4)
    assert labels[5] == labels[2]
    np.testing.assert_array_equal(labels[151:], labels[rows[:100]])
    np.testing.assert_array_equal(embedding[151:], embedding[rows[:100]])
    weights = found.graph_.to_scipy()
    assert weights.shape == (251, 251)
    assert weights.nnz == expected.graph_.nnz
    np.testing.assert_allclose(
        weights[rows][:, rows].toarray(), expected.graph_.to_scipy().toarray()
    )
    again, _ = fitted(dfs.LaplacianSelector(6, graph=found.graph_), X)
    np.testing.assert_allclose(again.scores_, dfs.LaplacianSelector(6).fit(clean).scores_)


def test_labels_and_batches_lose_the_same_rows():
    (X, labels), batch = dirt.groups(300), np.arange(300) % 2
    rows = np.r_[:100, :100, 100:300]
    selector = dfs.MarkovSelector(6, prior="f_stat")
    expected = selector.fit(X, labels, batch=batch).scores_
    found, _ = fitted(selector, X[rows], labels[rows], batch=batch[rows])
    np.testing.assert_allclose(found.scores_, expected)


def test_rows_of_a_sample_are_named_by_their_number_in_the_input():
    X, _ = dirt.groups()
    X[1500:] = X[1500]
    assert "row 1500 (counting" in fitted(dfs.MarkovSelector(6, max_samples=1900), X)[1]


@pytest.mark.parametrize("jitter", [1e-6, 1e-3])
@pytest.mark.parametrize(
    "kind", [dfs.BalancedSpectralSelector, dfs.MarkovSelector, dfs.SeparationSelector]
)
def test_near_copies_count_once(kind, jitter):
    for seed in range(3):
        X = dirt.groups(1000, seed)[0][np.r_[:1000, np.arange(1000) % 50]]
        X += np.random.default_rng(seed).normal(0, jitter, X.shape)
        selector, warned = fitted(kind(6), X)
        assert set(selector.selected_) <= SIGNAL
        assert "near-copies" in warned
        assert 900 <= selector.result_.diagnostics["dropped_rows"]["duplicates"] <= 1000


def test_rows_along_a_curve_are_no_near_copies():
    curve = np.sin(np.outer(np.linspace(0, 3, 3000), np.arange(1, 11)))
    assert not fitted(dfs.MarkovSelector(3), curve)[1]


def test_an_excluded_column_does_not_tell_copies_apart():
    X = np.c_[dirt.repeated(), np.arange(2000)]
    assert "Duplicate rows: 1,800" in fitted(dfs.MarkovSelector(6, exclude=[40]), X)[1]


def test_nearly_constant_columns_come_after_all_that_vary_and_before_constant_ones():
    X = np.c_[np.ones(6000), dirt.with_flags()]
    selector, _ = fitted(dfs.MarkovSelector(6), X)
    assert np.argsort(selector.ranking_)[-5:].tolist() == [41, 42, 43, 44, 0]


def test_labels_can_vouch_for_a_flag():
    X = dirt.with_flags()
    assert dfs.MarkovSelector(1, prior="f_stat", selection="top").fit(X, X[:, 40]).selected_ == [40]


@pytest.mark.parametrize("options", [{"scale": "zscore"}, {"normalize": "counts"}])
def test_a_rare_groups_markers_survive(stored, options):
    selector = dfs.LaplacianSelector(15, selection="top", n_neighbors=5, **options)
    selector.fit(stored(dirt.counts()))
    assert {0, 1, 2} <= set(selector.selected_)
    assert selector.graph_.diagnostics["empty_rows"] == 0


def test_a_flag_that_marks_a_shifted_group_survives():
    X = dirt.with_flags()[:, :41]
    X[X[:, 40] == 1, 20:24] += 6
    assert dfs.MarkovSelector(6).fit(X).scores_[40] > 0


def test_rows_that_repeat_because_the_columns_have_few_values_all_count():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(3000, 9))
    X[:, 1] = np.where(rng.random(3000) < 0.9, X[:, 0], X[:, 1])
    assert set(dfs.MarkovSelector(2, selection="top").fit(X).selected_) == {0, 1}


def test_a_few_copies_are_left_alone():
    X, _ = dirt.groups()
    assert not fitted(dfs.MarkovSelector(6), np.vstack([X, X[:60]]))[1]


def test_graphs_and_neighbours_answer_for_the_rows_given():
    distances, _ = dfs.nearest_neighbors(X := dirt.repeated(), 3)
    assert not distances.any()
    assert dfs.sample_graph(X).to_scipy().sum(axis=1).all()


def test_a_rerun_resumes_the_repairs_but_no_checkpoint_of_the_dirty_data(work_dir):
    X = dirt.repeated()
    dfs.feature_graph(X)  # which repairs nothing
    first, _ = fitted(dfs.MarkovSelector(6), X)
    assert "graph" not in first.result_.diagnostics["resumed"]
    again, warned = fitted(dfs.MarkovSelector(6), X)
    assert {"moments", "rows", "graph"} <= set(again.result_.diagnostics["resumed"])
    assert set(again.selected_) <= SIGNAL
    assert "Duplicate rows: 1,800" in warned


def test_flags_are_found_among_one_hot_columns():
    X = dirt.with_flags()
    X = np.c_[X, np.eye(16)[np.random.default_rng(3).integers(16, size=len(X))]]
    assert "Nearly constant columns: 4, namely x40," in fitted(dfs.MarkovSelector(6), X)[1]


def test_the_faint_edges_of_pictures_are_no_dirt():
    assert not fitted(dfs.MarkovSelector(6), load_digits().data)[1]


@pytest.mark.parametrize(
    ("offset", "step"),
    [(2460000.5, 0.25), (1e6, 0.0625), (-1e15, 0.25), (4 * 10**15, 1), (2**24, 2)],
)
def test_small_exact_steps_at_a_large_offset_are_not_rounding(offset, step):
    labels = np.arange(300) % 3
    X = np.c_[np.random.default_rng(0).integers(5, size=(300, 4)), offset + step * labels]
    selector = dfs.SeparationSelector(1).fit(X, labels)
    assert selector.selected_.tolist() == [4]
    assert not selector.result_.diagnostics.get("warnings")
