"""Every limit that is given holds, under every objective."""

from functools import partial

import dask.array as da
import numpy as np
import pytest

import dfs
from dfs.estimators.saved import selector_of
from dfs.registry import SELECTORS, selector_class
from tests import planted

X, LABELS, _ = planted.clusters()
ONES = np.ones(X.shape[1])
OBJECTIVES = {
    "top": dfs.VarianceSelector,
    "threshold": partial(dfs.MarkovSelector, selection="threshold", max_redundancy=0.9),
    "cover": dfs.MarkovSelector,
    "separation": dfs.SeparationSelector,
    "reconstruction": dfs.ReconstructionSelector,
}


@pytest.fixture(params=OBJECTIVES.values(), ids=OBJECTIVES)
def make(request):
    return request.param


@pytest.mark.parametrize(("count", "budget"), [(3, 10), (10, 3)])
def test_the_tighter_of_a_count_and_a_budget_ends_the_picks(make, count, budget):
    expected = list(make(3).fit(X, LABELS).selected_)
    fitted = make(count, costs=ONES, budget=budget).fit(X, LABELS)
    assert list(fitted.selected_) == expected
    again = make(5, costs=ONES).fit(X, LABELS).result_.reselect(count, budget=budget)
    assert list(again.selected) == expected
    assert len(again.reselect(exclude=expected[0]).selected) == 3
    assert len(fitted.partial_fit(X + 0.1, LABELS).selected_) == 3


def test_the_default_count_gives_way_to_a_budget(make):
    budget = X.shape[1] - 1
    assert len(make(costs=ONES, budget=budget).fit(X, LABELS).selected_) == budget


def test_a_count_that_a_budget_replaced_stays_replaced():
    result = dfs.VarianceSelector(2).fit(X).result_.reselect(budget=5)
    assert result.parameters["n_features_to_select"] is None
    assert len(selector_of(result).partial_fit(X + 0.1).selected_) == 5


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("count", [4, 30])
def test_a_count_ends_the_picks_before_min_r2_with_a_warning(count, is_wide, shrink):
    if is_wide:
        shrink(WIDEST_HELD_GRAM=50, MOST_CANDIDATES=50, FEWEST_CANDIDATES=20, LEAST_RANK=8)
    values = da.from_array(np.random.default_rng(0).normal(size=(300, 80)), chunks=(150, -1))
    with pytest.warns(dfs.SelectionWarning, match=f"{count} picks are too few"):
        assert len(dfs.ReconstructionSelector(count, min_r2=0.9).fit(values).selected_) == count


def test_min_r2_ends_the_picks_before_a_count():
    copies = np.tile(X[:, :3], 4)
    picks = dfs.ReconstructionSelector(10, min_r2=0.99).fit(copies).selected_
    assert sorted(picks % 3) == [0, 1, 2]


@pytest.mark.filterwarnings("ignore::dfs.SelectionWarning")  # there are few rows
@pytest.mark.parametrize("method", SELECTORS)
def test_once_nothing_is_left_to_gain_the_picks_are_cheap(method):
    kind, labels = (
        selector_class(method),
        np.arange(12) % 3 if method in ("fisher", "chi2") else None,
    )
    for seed in range(2):
        random = np.random.default_rng(seed)
        values, costs = random.random((12, 60)), np.where(random.permutation(60) < 30, 1000, 1)
        assert costs[kind(20, costs=costs).fit(values, labels).selected_].max() == 1
        assert (
            costs[kind(3).fit(values, labels).result_.reselect(20, costs=costs).selected].max() == 1
        )


@pytest.mark.filterwarnings("ignore::dfs.SelectionWarning")
@pytest.mark.parametrize("method", ["bsfs", "markov", "separation", "reconstruction"])
def test_picks_past_the_rank_are_cheap(method):
    costs = np.repeat([100, 1], 20)
    for seed in range(3):
        random = np.random.default_rng(seed)
        values = random.normal(size=(300, 5)) @ random.normal(size=(5, 40))
        result = selector_class(method)(10, costs=costs).fit(values).result_
        assert min(*result.selected, *result.reselect(15).selected) >= 20


def test_a_dear_column_is_picked_if_it_is_worth_its_cost():
    values = np.random.default_rng(0).normal(size=(2000, 10))
    labels, costs = values[:, 4] > 0, np.where(np.arange(10) == 4, 20, 1)
    assert dfs.SeparationSelector(1, costs=costs).fit(values, labels).selected_ == [4]
