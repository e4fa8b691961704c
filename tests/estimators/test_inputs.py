"""Odd but ordinary input, missing values and samples of rows."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import dfs
from tests import planted
from tests.oracles.columns import dense

X = planted.with_zeros(planted.factors(50, 8))
ODD = {
    "two rows": X[:2] + np.arange(16).reshape(2, 8),
    "three sparse rows": sparse.csr_array(planted.factors(3, 8)),
    "few sparse rows, some empty": sparse.csr_array(X[:8] * (np.arange(8) > 1)[:, None]),
    "one column": X[:, :1],
    "one sparse column": sparse.csr_array(X[:, :1]),
    "one sparse column of counts": sparse.csr_array(np.abs(X[:, :1])),
    "far more columns than rows": planted.factors(6, 300),
    "booleans": X > 2,
    "two distinct rows": planted.factors(2, 8)[np.arange(50) % 2],
    "all rows equal but one": np.vstack([np.zeros((49, 8)), np.ones(8)]),
    "one-hot": np.eye(8)[np.arange(48) % 8],
    "identity": sparse.eye_array(20, format="csr"),
    "rank one": np.outer(X[:, 0], np.arange(1, 9)),
    "timestamps": X + [1.7e18, *[0] * 7] + np.arange(50)[:, None] * 1e9,
    "tiny float32": (X * 1e-30).astype(np.float32),
    "huge float32": (X * 1e30).astype(np.float32),
    "tiny sparse float32": sparse.csr_array((X * 1e-30).astype(np.float32)),
    "a strided view": np.asfortranarray(X)[::-2, ::2],
    "nested lists": X.tolist(),
    "nullable frame": pd.DataFrame(X.round()).convert_dtypes(),
}


@pytest.mark.filterwarnings("ignore:The columns are mostly one-hot")
@pytest.mark.parametrize("name", ODD)
def test_odd_input_gives_a_whole_result(make_selector, name, tmp_path):
    n_rows, width = np.shape(ODD[name])
    selector = make_selector.func(min(2, width)).fit(ODD[name])
    assert np.isfinite(selector.scores_).all()
    assert sorted(selector.ranking_) == list(range(1, width + 1))
    assert_array_equal(selector.ranking_ <= min(2, width), selector.get_support())
    selector.result_.save(tmp_path / "result")
    selector.graph_.save(tmp_path / "graph")
    assert dfs.load_result(tmp_path / "result").n_samples == n_rows


@pytest.mark.parametrize("scale", ["zscore", "center", "l2"])
def test_float32_selects_as_float64_does(make_selector, stored, scale):
    single = stored(planted.clusters(dtype=np.float32).X)
    selector = make_selector(4, scale=scale)
    expected = selector.fit(single.astype(np.float64)).selected_
    assert_array_equal(selector.fit(single).selected_, expected)


def test_missing_values_are_filled_with_the_columns_mean(make_selector, placement, stored):
    gappy = np.where(X > 5, np.nan, X)
    filled = np.where(X > 5, np.nanmean(gappy, axis=0), X)
    found = make_selector(3, nan_policy="mean").fit(stored(gappy))
    assert_allclose(found.scores_, make_selector(3).fit(stored(filled)).scores_, atol=1e-6)
    assert found.result_.diagnostics["filled_values"] == (X > 5).sum()
    assert_array_equal(dense(found.transform(stored(gappy))), gappy[:, found.get_support()])


def test_a_column_with_one_value_or_none_is_constant(make_selector):
    frame = pd.DataFrame(X).rename(columns=str).assign(none=np.nan, one=[np.nan, 0.1] * 25)
    fitted = make_selector(3, nan_policy="mean").fit(frame)
    assert fitted.result_.diagnostics["constant_columns"] == [8, 9]


def test_max_samples_draws_from_all_the_rows(make_selector):
    X, labels, informative = planted.clusters(600)
    fitted = make_selector(3, max_samples=150).fit(X[np.argsort(labels)])
    assert fitted.result_.n_samples == 150
    assert set(fitted.selected_) <= set(informative)


def test_max_samples_above_the_rows_changes_nothing(make_selector):
    found = make_selector(3, max_samples=51).fit(X)
    assert_array_equal(found.scores_, make_selector(3).fit(X).scores_)


@pytest.mark.parametrize("scale", ["zscore", "l2"])
@pytest.mark.parametrize("lazy", [False, True])
def test_the_input_is_never_changed(make_selector, stored, scale, lazy):
    values = np.where(X > 5, np.nan, X)
    given = stored(values.copy())
    # Unlike from_array, a delayed value hands the tasks this very object.
    chunked = da.from_delayed(dask.delayed(given), X.shape, meta=given)
    make_selector(3, scale=scale, nan_policy="mean", exclude=2).fit(chunked if lazy else given)
    assert_array_equal(dense(given), values)


def test_a_graph_and_a_prior_are_never_changed():
    graph, prior = sparse.csr_array(planted.weights(8)), np.arange(8.0)
    dfs.MarkovSelector(3, graph=graph, prior=prior, exclude=2).fit(X)
    assert_array_equal(graph.toarray(), planted.weights(8))
    assert_array_equal(prior, np.arange(8))


def test_masked_values_are_missing():
    masked = np.ma.masked_greater(X, 5)
    with pytest.raises(dfs.InputError, match="nan_policy"):
        dfs.MarkovSelector(3).fit(masked)
    selector = dfs.MarkovSelector(3, nan_policy="mean")
    assert_allclose(selector.fit(masked).scores_, selector.fit(masked.filled(np.nan)).scores_)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("prior", np.arange(8)),
        ("modalities", list("xxxyyyyy")),
        ("keep", np.arange(8) == 1),
        ("exclude", np.arange(8) < 3),
    ],
)
def test_a_series_is_matched_by_name(name, values):
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    backward = pd.Series(values, frame.columns)[::-1]
    found, expected = (dfs.MarkovSelector(3, **{name: v}).fit(frame) for v in (backward, values))
    assert_allclose(found.scores_, expected.scores_)
    assert_array_equal(found.ranking_, expected.ranking_)
    with pytest.raises(dfs.InputError, match=f"{name}.*: a, z"):
        dfs.MarkovSelector(3, **{name: backward.rename({"a": "z"})}).fit(frame)


def test_a_domain_graph_may_be_nested_lists():
    A = planted.path(8).toarray()
    found, expected = (dfs.MarkovSelector(3, domain_graph=g).fit(X) for g in (A.tolist(), A))
    assert_allclose(found.scores_, expected.scores_)
