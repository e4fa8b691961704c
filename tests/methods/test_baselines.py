import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import chi2

import dfs
from tests import planted

X = np.abs(planted.with_zeros(planted.factors()))
Y = np.arange(len(X)) ** 2 % 5


def fisher_scores(X, y):
    groups = [X[y == label] for label in set(y)]
    between = sum(len(group) * (group.mean(axis=0) - X.mean(axis=0)) ** 2 for group in groups)
    return between / sum(len(group) * group.var(axis=0) for group in groups)


ORACLES = {
    "VarianceSelector": lambda X, y: X.var(axis=0),
    "FisherSelector": fisher_scores,
    "ChiSquaredSelector": lambda X, y: chi2(X, y)[0],
}


def chunked(X, stored):
    return da.from_array(X, chunks=(17, -1)).map_blocks(stored, meta=stored(np.empty((0, 0))))


@pytest.mark.parametrize("name", ORACLES)
def test_scores_are_of_the_values_as_given(everywhere, stored, name):
    expected = ORACLES[name](X, Y)
    fitted = getattr(dfs, name)(4).fit(chunked(X, stored), Y)
    assert_allclose(fitted.scores_, expected)
    assert_array_equal(fitted.selected_, np.argsort(-expected)[:4])


@pytest.mark.parametrize("name", ORACLES)
@pytest.mark.parametrize("scale", ["zscore", "l2"])
def test_scaling_for_cover_leaves_the_scores_alone(stored, name, scale):
    fitted = getattr(dfs, name)(4, selection="cover", scale=scale).fit(stored(X), Y)
    assert_allclose(fitted.scores_, ORACLES[name](X, Y))


@pytest.mark.parametrize("name", ["FisherSelector", "ChiSquaredSelector"])
def test_rows_without_a_label_are_left_out(name):
    y = np.where(np.arange(len(Y)) < 20, -1, Y)
    fitted = getattr(dfs, name)(4, missing_label=-1).fit(X, y)
    assert_allclose(fitted.scores_, ORACLES[name](X[20:], Y[20:]))


def test_narrow_integers_do_not_overflow():
    fitted = dfs.VarianceSelector(1).fit(np.uint8([[200, 10], [100, 20], [0, 30]]))
    assert_allclose(fitted.scores_, [20000 / 3, 200 / 3])


def test_a_column_without_spread_in_its_classes_comes_first():
    fitted = dfs.FisherSelector(1).fit(np.c_[X, Y], Y)
    assert fitted.selected_ == [X.shape[1]]
    assert np.isfinite(fitted.scores_).all()


def test_chi_squared_names_negative_columns_and_can_exclude_them():
    signed = np.c_[X[:, :2], -X[:, 2]]
    with pytest.raises(dfs.InputError, match=r"below 0: x2\."):
        dfs.ChiSquaredSelector(1).fit(signed, Y)
    fitted = dfs.ChiSquaredSelector(1, exclude=[2]).fit(signed, Y)
    assert_allclose(fitted.scores_, [*chi2(X[:, :2], Y)[0], 0])


def test_random_picks_follow_the_seed_alone(stored):
    picks = dfs.RandomSelector(4).fit(X).selected_
    assert_array_equal(dfs.RandomSelector(4).fit(chunked(X[::-1], stored)).selected_, picks)
    firsts = {dfs.RandomSelector(1, random_state=s).fit(X[:, :3]).selected_[0] for s in range(20)}
    assert firsts == {0, 1, 2}
