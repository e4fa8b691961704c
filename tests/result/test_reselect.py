import pickle
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import dfs
from tests import planted
from tests.oracles import columns
from tests.oracles import reconstruction as oracle

X = pd.DataFrame(planted.factors(90, 16, n_factors=5)).add_prefix("c")
COSTS = dict(zip(X, np.random.default_rng(0).uniform(1, 4, 16), strict=True))
SELECTORS = {
    "bsfs": partial(dfs.BalancedSpectralSelector, n_clusters=3),
    "markov": dfs.MarkovSelector,
    "threshold": partial(dfs.LaplacianSelector, selection="threshold", max_redundancy=0.6),
    "variance": dfs.VarianceSelector,
    "reconstruction": dfs.ReconstructionSelector,
}


@pytest.fixture
def saved(tmp_path):
    def save_and_load(result):
        result.save(tmp_path / "run", overwrite=True)
        return dfs.load_result(tmp_path / "run")

    return save_and_load


@pytest.mark.parametrize("make", SELECTORS.values(), ids=SELECTORS)
@pytest.mark.parametrize(
    "options",
    [
        {"n_features_to_select": 7},
        {"n_features_to_select": 0.2},
        {"keep": ["c9", "c1[01]"]},
        {"column_groups": {"teens": "c1?"}},
        {"costs": COSTS, "budget": 8},
        {"costs": COSTS, "budget": 8, "n_features_to_select": 3},
    ],
    ids=lambda options: "-".join(options),
)
def test_reselect_equals_a_fit_with_those_options(make, options, saved):
    again = saved(make(4).fit(X).result_).reselect(**options)
    inherited = {} if "budget" in options else {"n_features_to_select": 4}
    fitted = make(**inherited | options).fit(X).result_
    assert_frame_equal(again.to_frame(), fitted.to_frame())
    assert_frame_equal(again.explain(), fitted.explain())
    assert_frame_equal(again.stands_for(), fitted.stands_for())
    assert_frame_equal(saved(again).explain(), again.explain())


def test_an_exclusion_bars_the_pick_and_leaves_the_scores():
    result = dfs.ReconstructionSelector(4).fit(X).result_
    before, barred = result.explain(), list(result.selected[:2])
    again, Z = result.reselect(exclude=barred), columns.design(X.to_numpy(), "zscore")
    assert list(again.selected) == oracle.with_swaps(Z, 4, barred=barred)
    assert list(again.scores) == list(result.scores)
    assert list(again.explain()["status"].iloc[barred]) == ["excluded"] * 2
    np.testing.assert_allclose(
        again.explain()["r2"], oracle.held_out_r2(Z, again.selected), atol=1e-7
    )
    assert again.reselect(exclude=None).names == result.names
    assert_frame_equal(result.explain(), before)


def test_omitted_options_are_inherited_and_given_ones_replace_them(saved):
    first = dfs.ReconstructionSelector(keep="c3", costs=COSTS, budget=8).fit(X).result_
    other = saved(saved(first).reselect(exclude=first.names[1]))
    assert other.names[0] == "c3"
    assert sum(map(COSTS.get, other.names)) <= 8
    counted = other.reselect(9, keep="c5")
    assert (len(counted.names), counted.names[0], counted.parameters["budget"]) == (9, "c5", None)
    assert first.names[1] not in counted.names
    assert other.reselect(min_r2=0.6).explain().drop(first.names[1])["r2"].min() >= 0.6


def test_a_new_name_wins_over_an_inherited_keep_or_exclude():
    selector = dfs.ReconstructionSelector(4, keep=["c1", "c10"]).fit(X)
    assert selector.result_.reselect(exclude="c1*").names[:2] == ["c1", "c10"]
    without = selector.result_.reselect(exclude="c1")
    assert (without.names[0], len(without.names), "c1" in without.names) == ("c10", 4, False)
    assert (without.parameters["keep"], without.parameters["exclude"]) == (["c10"], ["c1"])
    back = without.reselect(keep="c1")
    assert (back.names[0], back.parameters["exclude"]) == ("c1", [])
    with pytest.raises(dfs.InputError, match="keep and exclude both have columns c2"):
        without.reselect(keep="c2", exclude="c2")


def test_what_the_fit_excluded_cannot_return():
    result = dfs.MarkovSelector(3, exclude="c0").fit(X).result_
    again = result.reselect(14, exclude="c1")
    assert again.parameters["exclude"] == ["c0", "c1"]
    assert {"c0", "c1"}.isdisjoint(again.names)
    with pytest.raises(dfs.InputError, match=r"that the fit excluded.*c0. Fit again"):
        again.reselect(keep="c0", exclude=None)


def test_wide_data_is_reselected_among_the_candidates(saved):
    values = planted.factors(60, 4200, n_factors=4)
    result = saved(dfs.VarianceSelector(6, selection="cover").fit(values).result_)
    assert result.reselect(3).names == result.names[:3]
    more = result.reselect(9)
    assert more.names[:6] == result.names
    table = more.explain()
    known, r2 = table["status"] != "not_candidate", table["r2"]
    assert (known.sum(), r2.notna().sum()) == (2000, 2000)
    expected = oracle.held_out_r2(columns.design(values, "zscore"), more.selected)
    np.testing.assert_allclose(r2[known], expected[known], atol=1e-6)
    with pytest.raises(dfs.InputError, match="more than the summary has candidates: 2,000"):
        result.reselect(2001)
    with pytest.raises(dfs.InputError, match="not among the summary's candidates"):
        result.reselect(keep=int(result.ranking.argmax()))


def test_the_summary_is_read_only_when_it_is_needed(saved, tmp_path):
    result = dfs.ReconstructionSelector(4).fit(X).result_
    loaded, untouched = saved(result), dfs.load_result(tmp_path / "run")
    pickled = pickle.dumps(loaded)
    shutil.rmtree(tmp_path / "run")
    assert untouched.to_csv() == result.to_csv()
    assert pickle.loads(pickled).reselect(2).names == result.reselect(2).names
    with pytest.raises(dfs.InputError, match="is incomplete"):
        untouched.reselect(2)


def test_a_result_may_replace_the_one_that_it_came_from(saved):
    result = saved(dfs.ReconstructionSelector(4).fit(X).result_)
    assert len(saved(saved(result)).reselect(6).names) == 6
