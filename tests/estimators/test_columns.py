"""The count, `keep` and `exclude`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dfs
from tests import planted

X = planted.with_zeros(planted.factors(50, 8))
FRAME = pd.DataFrame(X, columns=list("abcdefgh"))


@pytest.mark.parametrize(
    ("requested", "count"),
    [
        (1, 1),
        (100, 100),
        (np.int8(7), 7),
        (0.001, 1),
        (0.29, 29),
        (np.float32(0.29), 29),
        (0.999, 99),
    ],
)
def test_a_count_or_a_fraction(requested, count):
    assert len(dfs.MarkovSelector(requested).fit(planted.factors(20, 100)).selected_) == count


def test_the_default_is_three_tenths(make_selector):
    assert make_selector().fit(planted.factors(30, 20)).get_support().sum() == 6


@pytest.mark.parametrize(
    ("keep", "expected"),
    [
        ("c", [2]),
        (0, [0]),
        (["h", 1, "h", -1], [7, 1]),
        (np.array([5, 3]), [5, 3]),
        (range(2), [0, 1]),
        (FRAME.columns[[4, 2]], [4, 2]),
        (FRAME.columns.isin(["g", "b"]), [1, 6]),
        ({"g", "b", "d"}, [1, 3, 6]),
    ],
)
@pytest.mark.parametrize("selection", ["cover", "top", "threshold"])
def test_kept_columns_come_first(keep, expected, selection):
    fitted = dfs.MarkovSelector(4, keep=keep, selection=selection).fit(FRAME)
    assert list(fitted.selected_[: len(expected)]) == expected
    assert len(set(fitted.selected_)) == 4


@pytest.mark.parametrize("selection", ["cover", "top", "threshold"])
def test_a_constant_column_can_be_kept(make_selector, selection):
    fitted = make_selector(3, keep="d", selection=selection).fit(FRAME.assign(d=1))
    assert fitted.selected_[0] == 3


def test_excluded_columns_take_no_part_whatever_they_hold(make_selector, placement, stored):
    spoiled = np.column_stack([X, np.full(50, np.nan), np.arange(50) * 1e6])
    found = make_selector(4, exclude=[8, 9]).fit(stored(spoiled))
    expected = make_selector(4).fit(stored(X))
    assert list(found.ranking_) == [*expected.ranking_, 9, 10]
    assert_allclose(found.scores_[:8], expected.scores_, atol=1e-6)
    assert found.transform(stored(spoiled)).shape == (50, 4)


def test_a_fraction_gives_way_to_keep_and_exclude():
    assert len(dfs.MarkovSelector(0.1, keep=[0, 1, 2]).fit(X).selected_) == 3
    assert len(dfs.MarkovSelector(0.9, exclude=range(6)).fit(X).selected_) == 2


def test_constant_columns_fill_up_a_selection_with_a_warning(make_selector):
    with pytest.warns(dfs.SelectionWarning, match="constant"):
        fitted = make_selector(7, exclude="a").fit(FRAME.assign(b=0, c=1))
    assert list(np.argsort(fitted.ranking_)[-3:]) == [1, 2, 0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keep": ["a", "z"]}, "keep.*: z"),
        ({"exclude": [8]}, "exclude.*: 8"),
        ({"keep": [1.5]}, "keep.*1.5"),
        ({"keep": 1.5}, "keep.*1.5"),
        ({"keep": True}, "keep"),
        ({"keep": [True, 3]}, "keep.*True"),
        ({"exclude": slice(2)}, "exclude.*slice"),
        ({"keep": [True, False]}, "mask of 2 values, for 8"),
        ({"keep": [0, 1, 2, 3]}, "keep has 4 columns.*=3"),
        ({"keep": "b", "exclude": 1}, "both"),
        ({"exclude": range(6)}, "6 excluded"),
        ({"exclude": range(8)}, "leaves none"),
    ],
    ids=str,
)
def test_impossible_requests(options, cause):
    with pytest.raises(dfs.InputError, match=cause):
        dfs.MarkovSelector(3, **options).fit(FRAME)


@pytest.mark.filterwarnings("ignore:Set aside")
def test_a_column_that_is_set_aside_may_be_excluded_too():
    table = FRAME.assign(patient=[f"p{row}" for row in range(50)])
    fitted = dfs.MarkovSelector(7, exclude=["patient", "a"]).fit(table)
    assert list(fitted.get_feature_names_out()) == list("bcdefgh")
