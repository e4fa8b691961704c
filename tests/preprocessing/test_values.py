"""Counts, ranks and empty columns, each against a fit on values that were prepared by hand."""

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats

import dfs
from dfs.kernels.counts import count_sums
from tests.preprocessing import dirt
from tests.preprocessing.dirt import fitted


def logged(X):
    return np.log1p(1e4 * X / np.maximum(X.sum(axis=1, keepdims=True), 1))


def assert_same(found, expected, rtol=1e-6):
    assert found.selected_.tolist() == expected.selected_.tolist()
    np.testing.assert_allclose(found.scores_, expected.scores_, rtol=rtol, atol=1e-9)


@pytest.fixture(params=["in memory", "lazy"])
def placed(request, stored):
    def place(X):
        if request.param == "in memory":
            return stored(X)
        return da.from_array(X, chunks=(70, -1)).map_blocks(stored, meta=stored(X[:0, :0]))

    return place


@pytest.mark.parametrize("kind", [dfs.MarkovSelector, dfs.LaplacianSelector, dfs.VarianceSelector])
def test_counts_are_scaled_by_totals_that_include_the_excluded_columns(kind, placed, stored):
    X = dirt.counts(200)
    X[9] = 0
    found = kind(5, normalize="counts", exclude=[0, 20]).fit(placed(X))
    assert_same(found, kind(5, exclude=[0, 20]).fit(stored(logged(X))))


def test_the_deviance_of_merged_blocks_is_that_of_the_definition(stored):
    X = dirt.counts(100).astype(float)
    X[9] = X[:, 7] = 0
    expected = np.outer(X.sum(axis=1), X.sum(axis=0)) / X.sum()
    sums = count_sums(stored(X[:30])) + count_sums(stored(X[30:]))
    np.testing.assert_allclose(sums.deviance, 2 * special.rel_entr(X, expected).sum(axis=0))


def test_negative_counts_are_refused_by_name(stored):
    X = dirt.counts(100)
    X[50, 7] = -1
    with pytest.raises(dfs.InputError, match="negative values in these columns: x7"):
        dfs.MarkovSelector(5, normalize="counts").fit(stored(X))


def test_auto_means_counts_for_whole_numbers_in_anndata_only():
    def normalized(X):
        selector, _ = fitted(dfs.VarianceSelector(5, normalize="auto"), X)
        return selector.result_.diagnostics.get("normalize")

    X = dirt.counts(300).astype(np.float32)
    assert normalized(anndata.AnnData(sparse.csr_matrix(X))) == "counts"
    assert normalized(X) is None
    assert normalized(anndata.AnnData(logged(X))) is None
    X[-1, 5] = 0.5
    assert normalized(anndata.AnnData(X)) is None


def test_counts_that_are_not_whole_are_warned_of_until_they_are_normalised():
    cells = anndata.AnnData(sparse.csr_matrix(0.9 * dirt.counts(100)))
    assert "too large to be logarithms" in fitted(dfs.SeparationSelector(5), cells)[1]
    assert not fitted(dfs.SeparationSelector(5, normalize="counts"), cells)[1]


def test_logarithms_that_are_taken_for_counts_are_warned_of():
    X, labels = dirt.counts(100), np.arange(100) % 2
    logs = anndata.AnnData(logged(X))
    assert "as logarithms are" in fitted(dfs.SeparationSelector(5, normalize="counts"), logs)[1]
    panel = dfs.SeparationSelector(5).fit(anndata.AnnData(X), labels)
    with pytest.warns(dfs.SelectionWarning, match="as logarithms are"):
        panel.partial_fit(logs, labels)


def test_a_name_wins_over_a_pattern_that_matches_it():
    X, labels = dirt.groups(100)
    panel = dfs.SeparationSelector(3, keep="x12", exclude="x1*").fit(X, labels)
    assert panel.selected_[0] == 12
    assert (panel.result_.explain()["status"] == "excluded").sum() == 10
    panel = dfs.SeparationSelector(2, keep="x2[0-2]", exclude="x21").fit(X, labels)
    assert panel.selected_.tolist() == [20, 22]
    for keep, exclude in [("x12", ["x12", "x1*"]), ("x1[2]", "x1*")]:
        with pytest.raises(dfs.InputError, match="both have columns x12"):
            dfs.SeparationSelector(3, keep=keep, exclude=exclude).fit(X, labels)


def test_labels_may_be_nullable_integers():
    X, labels = dirt.groups(100)
    panel = dfs.SeparationSelector(3).fit(X, pd.array([None, *labels[1:]], "Int64"))
    assert panel.labels_.tolist() == [-1, *labels[1:]]


@pytest.mark.parametrize("kind", [dfs.MarkovSelector, dfs.LaplacianSelector])
def test_ranks_are_normal_scores_in_which_ties_share_one(kind, placed):
    X = dirt.groups(200)[0].round(1)
    X[np.abs(X) < 0.5] = 0
    scores = stats.norm.ppf(stats.rankdata(X, axis=0) / 201)
    found = kind(5, scale="rank", n_neighbors=6).fit(placed(X))
    assert_same(found, kind(5, n_neighbors=6).fit(scores))


@pytest.mark.parametrize("kind", [dfs.MarkovSelector, dfs.FisherSelector])
def test_a_column_and_its_logarithm_agree_where_the_ranks_are_from_a_sample(kind):
    X, labels = dirt.groups(5000)
    X[::17, 3] = np.nan
    selector = kind(5, scale="rank", nan_policy="mean")
    expected = selector.fit(X, labels).scores_
    np.testing.assert_allclose(selector.fit(np.exp(X), labels).scores_, expected, rtol=1e-8)


def test_empty_columns_take_no_part_and_other_missing_values_are_refused(placed, stored):
    X = dirt.groups(200)[0]
    expected = dfs.LaplacianSelector(5, exclude=[2, 30]).fit(stored(X))
    X[:, [2, 30]] = np.nan
    selector = dfs.LaplacianSelector(5, nan_policy="drop_empty")
    assert_same(selector.fit(placed(X)), expected)
    assert selector.transform(X).shape == (200, 5)
    with pytest.raises(dfs.InputError, match="--nan-policy drop_empty"):
        dfs.LaplacianSelector(5).fit(placed(X))
    X[4, 9] = np.nan
    with pytest.raises(dfs.InputError, match=r"NaN in these columns: x9\."):
        selector.fit(placed(X))
