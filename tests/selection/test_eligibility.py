"""Patterns, groups, costs and budgets, under every rule."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import dfs
from tests import planted
from tests.oracles import columns
from tests.oracles import reconstruction as oracle

NAMES = ["MT-1", "MT-2", "RPL3", "RPS4", "RPA5", "a*", *(f"c{j}" for j in range(6, 16))]
X = pd.DataFrame(planted.factors(80, 16, n_factors=5), columns=NAMES)
Z = columns.design(X.to_numpy(), "zscore")
GROUPS = {"mito": "MT-*", "late": ["c15", "c9", 12]}
MEMBERS = [[0, 1], [9, 12, 15]]
OFFERS = [*MEMBERS, *([j] for j in range(16) if j not in (0, 1, 9, 12, 15))]
COSTS = np.random.default_rng(0).uniform(1, 4, 16)


@pytest.fixture(params=["cover", "top", "threshold", "reconstruction"])
def by_rule(request):
    if request.param == "reconstruction":
        return dfs.ReconstructionSelector
    limit = {"max_redundancy": 0.9} if request.param == "threshold" else {}
    return partial(dfs.MarkovSelector, selection=request.param, **limit)


def with_status(fitted, status):
    return list(fitted.result_.explain().query("status == @status").index)


def test_patterns(by_rule):
    fitted = by_rule(5, exclude=["MT-*", "RP[LS]*"], keep="c1[34]").fit(X)
    assert with_status(fitted, "excluded") == ["MT-1", "MT-2", "RPL3", "RPS4"]
    assert fitted.result_.names[:2] == ["c13", "c14"]


def test_an_exact_name_is_no_pattern():
    fitted = dfs.VarianceSelector(2, exclude="a*").fit(X.rename(columns={"c6": "ab"}))
    assert with_status(fitted, "excluded") == ["a*"]


def test_a_pattern_that_matches_nothing_warns_and_an_absent_name_raises():
    with pytest.warns(dfs.SelectionWarning, match=r"'mt-\*' in exclude matches no column"):
        dfs.VarianceSelector(2, exclude="mt-*").fit(X)
    with pytest.raises(dfs.InputError, match="not among the 16 of X: MT-3"):
        dfs.VarianceSelector(2, exclude=["MT-*", "MT-3"]).fit(X)


@pytest.mark.parametrize("count", [1, 4, 13])
def test_a_group_is_picked_whole_and_counts_as_one(by_rule, count):
    picks = set(by_rule(count, column_groups=GROUPS).fit(X).selected_)
    whole = [offer for offer in OFFERS if picks >= set(offer)]
    assert (len(whole), sum(map(len, whole))) == (count, len(picks))


def test_keeping_a_member_or_the_name_keeps_the_group(by_rule):
    fitted = by_rule(3, column_groups=GROUPS, keep=["c12", "mito"]).fit(X)
    assert list(fitted.selected_[:5]) == [9, 12, 15, 0, 1]


def test_excluding_a_member_bars_the_group(by_rule):
    with pytest.warns(dfs.SelectionWarning, match="cannot be picked: late"):
        fitted = by_rule(12, column_groups=GROUPS, exclude="c9").fit(X)
    assert with_status(fitted, "excluded") == ["c9", "c12", "c15"]


def test_groups_go_by_joint_gain_per_cost():
    costs = [COSTS[offer].sum() for offer in OFFERS]
    pairs = {f"pair {j}": [j, j + 8] for j in range(8)}
    fitted = dfs.ReconstructionSelector(3, column_groups=pairs).fit(X)
    assert list(fitted.selected_) == oracle.greedy(Z, list(pairs.values()), 3)
    priced = dfs.ReconstructionSelector(13, column_groups=GROUPS, costs=COSTS).fit(X)
    assert list(priced.selected_) == oracle.greedy(Z, OFFERS, costs=costs)


def test_cover_takes_the_group_that_explains_most_of_the_embedding():
    pairs = {f"pair {j}": [j, j + 8] for j in range(8)}
    options = {"n_clusters": 3, "selection": "plain_cover", "column_groups": pairs}
    fitted = dfs.BalancedSpectralSelector(3, **options).fit(X)

    def explained(picks):
        products = Z[:, picks].T @ np.asarray(fitted.embedding_)
        ridged = Z[:, picks].T @ Z[:, picks] + np.eye(len(picks))
        return np.trace(products.T @ np.linalg.solve(ridged, products))

    picks = []
    for _ in range(3):
        left = [pair for pair in pairs.values() if pair[0] not in picks]
        picks += max(left, key=lambda pair: explained(picks + pair))
    assert list(fitted.selected_) == picks


def test_a_one_hot_group_may_hold_a_column_that_the_others_determine():
    level = np.arange(80) % 3
    values = np.c_[np.eye(3)[level], level + 0.1 * Z[:, :2].T[0], Z[:, 5], Z[:, 5]]
    fitted = dfs.ReconstructionSelector(min_r2=0.9, column_groups={"level": [0, 1, 2]}).fit(values)
    assert sorted(fitted.selected_) == [0, 1, 2, 4]


def test_a_budget_is_spent_until_nothing_is_affordable(by_rule):
    picks = by_rule(costs=COSTS, budget=9).fit(X).selected_
    assert 0 <= 9 - COSTS[picks].sum() < np.delete(COSTS, picks).min()


def test_a_budget_buys_at_least_what_the_greedy_order_does():
    picks = dfs.ReconstructionSelector(costs=COSTS, budget=9).fit(X).selected_
    greedy = oracle.greedy(Z, [[j] for j in range(16)], costs=COSTS, budget=9)
    assert oracle.explained(Z, picks) >= oracle.explained(Z, greedy) - 1e-12


def test_top_goes_by_score_per_cost():
    fitted = dfs.VarianceSelector(5, costs=COSTS).fit(X)
    assert list(fitted.selected_) == list(np.argsort(-fitted.scores_ / COSTS)[:5])


def test_equal_costs_change_nothing(by_rule):
    priced = by_rule(costs={"*": 0.1}, budget=0.3).fit(X)
    assert list(priced.selected_) == list(by_rule(3).fit(X).selected_)


def test_costs_go_by_name_and_a_group_has_its_own():
    costs = pd.Series({"c7": 0, "*": 10, "late": 1})
    fitted = dfs.ReconstructionSelector(column_groups=GROUPS, costs=costs, budget=2).fit(X)
    assert fitted.result_.names == ["c7", "c9", "c12", "c15"]


def test_what_has_no_cost_is_warned_of():
    with pytest.warns(dfs.SelectionWarning, match=r"leaves out mito, late, RPL3.* costs 1"):
        fitted = dfs.VarianceSelector(costs={"c6": 99}, column_groups=GROUPS, budget=50).fit(X)
    assert len(fitted.selected_) == 15


def test_a_checkpoint_knows_the_costs(work_dir):
    cheap = [dfs.MarkovSelector(1, costs={"*": 1000, name: 1}).fit(X) for name in ("c6", "c7")]
    assert [fitted.result_.names for fitted in cheap] == [["c6"], ["c7"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"costs": COSTS, "budget": 0.5}, "below the cheapest column"),
        ({"costs": COSTS, "budget": 3, "keep": [0, 1, 2]}, "does not pay for keep"),
        ({"budget": 3, "min_r2": 0.9}, "Give only one"),
        ({"budget": -1}, "budget must be a number"),
        ({"costs": [1, 2]}, "16 numbers"),
        ({"costs": {"c6": -1}}, "The cost of c6 must be"),
        ({"costs": {"absent": 1}}, "not among the 16 of X: absent"),
        ({"column_groups": {"a": [0, 1], "b": [1, 2]}}, "a, b overlap in MT-2"),
        ({"column_groups": [[0, 1]]}, "must be a dict"),
        ({"column_groups": GROUPS, "n_features_to_select": 14}, "from 1 to 13.*counts as one"),
        ({"column_groups": GROUPS, "keep": "MT-1", "exclude": "MT-2"}, "keep and exclude"),
    ],
)
def test_a_bad_request_is_refused_by_a_fit_and_by_reselect(options, message):
    with pytest.raises(dfs.InputError, match=message):
        dfs.ReconstructionSelector(**options).fit(X)
    with pytest.raises(dfs.InputError, match=message):
        dfs.ReconstructionSelector(3).fit(X).result_.reselect(**options)
