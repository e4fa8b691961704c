import dask.array as da
import numpy as np
import pytest
from scipy import linalg

import dfs
from tests import planted
from tests.oracles import columns, selection

X = planted.factors(80, 20, n_factors=4)


def plain_goal_of(fitted):
    if isinstance(fitted, dfs.BalancedSpectralSelector):
        return {"embedding": np.asarray(fitted.embedding_)}
    return {"weights": np.maximum(fitted.scores_, 1e-6), "surplus": False}


def goal_of(fitted, Z):
    if isinstance(fitted, dfs.BalancedSpectralSelector):
        Y, lengths = np.asarray(fitted.embedding_), np.square(Z).sum(axis=0)
        signal = np.square(Y @ Y.T @ Z).sum(axis=0) / lengths
        weights = signal + signal.mean()
        weights *= Y.shape[1] / (weights @ lengths)
        return {"embedding": Y, "weights": weights, "noise": 1 - signal}
    return {
        "weights": np.maximum(fitted.scores_, 1e-6),
        "noise": getattr(fitted, "laplacian_scores_", 1.0),
    }


@pytest.mark.parametrize(("scale", "keep"), [("zscore", []), ("center", []), ("l2", [17, 2])])
def test_cover(make_selector, stored, scale, keep):
    fitted = make_selector(20, keep=keep, scale=scale).fit(stored(X))
    Z = columns.design(X, scale)
    assert list(fitted.selected_) == selection.cover(Z, 20, keep=keep, **goal_of(fitted, Z))


@pytest.mark.parametrize("keep", [[], list(range(119, 80, -2))], ids=len)
def test_cover_with_many_picks(keep, shrink):
    shrink(MOST_READY=12, MOST_AHEAD=5, PICKS_ONE_BY_ONE=6)
    values = planted.factors(200, 120, n_factors=30)
    fitted = dfs.BalancedSpectralSelector(100, keep=keep).fit(values)
    Z = columns.design(values, "zscore")
    assert list(fitted.selected_) == selection.cover(Z, 100, keep=keep, **goal_of(fitted, Z))


def test_plain_cover(make_selector):
    fitted = make_selector(20, selection="plain_cover", scale="center").fit(X)
    expected = selection.cover(columns.design(X, "center"), 20, **plain_goal_of(fitted))
    assert list(fitted.selected_) == expected
    assert expected != list(make_selector(20, scale="center").fit(X).selected_)


def test_cover_values_a_wide_column_that_no_other_goes_with():
    loner = np.c_[X, 8 * np.random.default_rng(0).standard_normal(len(X))]
    picks = {
        rule: dfs.MarkovSelector(3, scale="center", selection=rule).fit(loner).selected_
        for rule in ("cover", "plain_cover")
    }
    assert 20 in picks["cover"]
    assert 20 not in picks["plain_cover"]


def test_top(make_selector):
    fitted = make_selector(5, selection="top").fit(X)
    assert list(fitted.selected_) == selection.top(fitted.scores_, 5)


@pytest.mark.parametrize("keep", [[], [17]], ids=str)
def test_threshold(placement, keep):
    fitted = dfs.LaplacianSelector(5, selection="threshold", max_redundancy=0.35, keep=keep).fit(X)
    expected = selection.threshold(fitted.scores_, columns.correlation(X), 5, 0.35, keep)
    assert list(fitted.selected_) == expected != selection.top(fitted.scores_, 5)


def test_threshold_fills_up_by_rank_and_warns():
    with pytest.warns(dfs.SelectionWarning, match="max_redundancy=0.1"):
        fitted = dfs.MarkovSelector(12, selection="threshold", max_redundancy=0.1).fit(X)
    expected = selection.threshold(fitted.scores_, columns.correlation(X), 12, 0.1)
    assert list(fitted.selected_) == expected


def test_threshold_zero_admits_columns_that_correlate_only_by_rounding():
    uncorrelated = np.linalg.qr(columns.scaled(X, "center"))[0]
    fitted = dfs.MarkovSelector(20, selection="threshold", max_redundancy=0).fit(uncorrelated)
    assert list(fitted.selected_) == list(range(20))


@pytest.mark.parametrize("rule", ["cover", "top", "threshold"])
def test_a_smaller_selection_is_a_prefix_of_a_larger(make_selector, rule):
    few, many = (make_selector(count, selection=rule).fit(X).selected_ for count in (3, 7))
    assert list(few) == list(many[:3])


def test_the_columns_that_were_not_picked_follow_by_score(make_selector):
    fitted = make_selector(5).fit(X)
    order = np.argsort(fitted.ranking_)
    assert list(order[:5]) == list(fitted.selected_)
    assert (np.diff(fitted.scores_[order[5:]]) <= 0).all()


def test_cover_takes_copies_last(make_selector):
    tripled = np.hstack([X[:, :5], -2 * X[:, :5], X[:, :5] + 1])
    assert sorted(make_selector(15).fit(tripled).selected_[:5] % 5) == list(range(5))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [5, 32])
def test_cover_breaks_the_tie_between_uncorrelated_columns_by_index(rows, dtype):
    factorial = (linalg.hadamard(32)[:, 1:13] * np.linspace(0.3, 7, 12) + 0.1).astype(dtype)
    fitted = dfs.MarkovSelector(6).fit(da.from_array(factorial, chunks=(rows, -1)))
    assert list(fitted.selected_) == list(range(6))


@pytest.mark.parametrize(
    ("dtype", "order"), [(np.float64, [4, 1, 2, 3, 6, 0, 5]), (np.float32, [1, 2, 4, 3, 6, 0, 5])]
)
def test_scores_within_rounding_tie(dtype, order):
    scores = 2 + np.array([-1, 1, 1 + 1e-12, 0, 1 + 1e-6, -1 + 1e-12, 0])
    selector = dfs.MarkovSelector(7, prior=scores, damping=0, selection="top")
    assert list(selector.fit(X[:, :7].astype(dtype)).selected_) == order
