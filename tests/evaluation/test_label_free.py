import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.feature_selection import SelectKBest
from sklearn.preprocessing import normalize

import dfs
from dfs.evaluation import compare, suggest_m
from tests import planted
from tests.oracles import evaluation as oracle

X = planted.factors(60, 12)
MEASURES = ["explained_variance", "neighbors_preserved", "redundancy"]
MINE = [7, 2, 9, 0, 4]


def rows_of(curves, method):
    return curves[curves.method == method]


def expected(Z, order, counts, measures=MEASURES):
    return [[getattr(oracle, name)(Z, order[:m]) for name in measures] for m in counts]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("fitted", [False, True])
def test_the_measures_and_baselines_normalize_as_the_selectors_do(form, fitted):
    counts = np.random.default_rng(0).poisson(np.geomspace(1, 200, 12), (60, 12))
    logs = np.log1p(1e4 * normalize(counts, "l1"))
    selector = dfs.RandomSelector(3, normalize="counts")
    given = selector.fit(form(counts)).result_ if fitted else selector
    curves = compare(form(counts), {"mine": given}, m=3)
    by_hand = compare(form(logs), {"mine": dfs.RandomSelector(3)}, m=3)
    pd.testing.assert_frame_equal(curves, by_hand, atol=1e-5)


def test_every_method_matches_the_oracles():
    selector, Z = dfs.MarkovSelector(5), stats.zscore(X)
    curves = compare(X, {"markov": selector, "mine": MINE})
    assert not hasattr(selector, "result_")
    assert list(curves) == ["method", "m", *MEASURES]
    assert list(curves.method.unique()) == ["markov", "mine", "variance", "random", "all"]
    orders = {"markov": selector.fit(X).selected_, "mine": MINE, "variance": np.argsort(-X.var(0))}
    for method, order in orders.items():
        assert rows_of(curves, method).m.tolist() == [1, 2, 3, 5]
        assert_allclose(rows_of(curves, method)[MEASURES], expected(Z, order, [1, 2, 3, 5]))
    assert_allclose(rows_of(curves, "all")[MEASURES], expected(Z, range(12), [12]))


def test_random_is_the_mean_of_its_draws():
    curves = compare(X, [], m=1, n_random=300, measures="explained_variance")
    mean = np.mean([oracle.explained_variance(stats.zscore(X), [j]) for j in range(12)])
    assert rows_of(curves, "random").explained_variance.item() == pytest.approx(mean, abs=0.02)


@pytest.mark.parametrize("wide", [False, True])
def test_blocks_and_sparse_rows_match_the_oracles(stored, wide, shrink):
    if wide:
        shrink(WIDEST_HELD_GRAM=4)
    lazy = da.from_array(X, chunks=(17, -1)).map_blocks(stored, meta=stored(np.empty((0, 0))))
    with dask.config.set({"dfs.block-size": 200}):
        curves = compare(lazy, {"mine": MINE}, m=[2, 5], n_random=1)
    Z = stats.zscore(X) if stored is np.asarray else normalize(X)
    assert_allclose(rows_of(curves, "mine")[MEASURES], expected(Z, MINE, [2, 5]))
    assert rows_of(curves, "all").redundancy.item() == pytest.approx(
        oracle.redundancy(Z, range(12))
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_copy_a_constant_and_more_columns_than_rows_explain_nothing_more(dtype):
    odd = np.column_stack([X[:6, 0], 3 * X[:6, 0], np.ones(6), X[:6, 1:]]).astype(dtype)
    curves = compare(odd, {"mine": range(13)}, m=range(1, 14), measures="explained_variance")
    shares = rows_of(curves, "mine").explained_variance.to_numpy()
    assert_allclose(shares[:3], oracle.explained_variance(stats.zscore(X[:6]), [0]), atol=0.1)
    assert_allclose(shares[1:3], shares[0])
    assert_allclose(shares[6:], 1, atol=1e-4)


def test_empty_documents_have_no_neighbours_to_lose():
    padded = sparse.csr_array(np.vstack([X, np.zeros((9, 12))]))
    curves = compare(padded, {"mine": MINE}, m=5, measures="neighbors_preserved")
    assert curves.neighbors_preserved[0] == oracle.neighbors_preserved(normalize(X), MINE)


def test_a_selector_without_labels_is_fitted_once(monkeypatch):
    fitted, fit = [], dfs.Selector._solve
    monkeypatch.setattr(
        dfs.Selector, "_solve", lambda it, *data: fitted.append(it) or fit(it, *data)
    )
    compare(X, dfs.MarkovSelector(), np.arange(60) % 2, m=[1, 4], measures="accuracy", n_random=1)
    assert [(type(it), it.n_features_to_select) for it in fitted] == [
        (dfs.MarkovSelector, 4),
        (dfs.VarianceSelector, 4),
    ]


def test_a_result_is_measured_as_far_as_it_goes():
    result = dfs.MarkovSelector(4).fit(X).result_
    curves = compare(X, [result, dfs.MarkovSelector()], m=[2, 4, 8], measures="redundancy")
    assert rows_of(curves, "markov").m.tolist() == [2, 4]
    assert_allclose(
        rows_of(curves, "markov").redundancy, rows_of(curves, "markov.1").redundancy[:2]
    )
    with pytest.raises(dfs.InputError, match="selection was made among 12"):
        compare(X[:, :9], result)


def test_the_baselines_leave_out_and_fill_what_the_selectors_do():
    frame = pd.DataFrame(X).add_prefix("g").assign(g0=np.inf)
    frame.loc[3, "g5"] = np.nan
    curves = compare(frame, dfs.MarkovSelector(exclude="g0", nan_policy="mean", keep=["g2", "g1"]))
    clean = frame.drop(columns="g0").fillna(frame.g5.mean())
    reference = compare(clean, dfs.MarkovSelector(keep=["g2", "g1"]))
    pd.testing.assert_frame_equal(curves, reference)


def test_the_knee_is_at_the_number_of_factors():
    random = np.random.default_rng(0)
    noise = random.standard_normal((400, 20))
    copies = np.repeat(random.standard_normal((400, 4)), 5, axis=1) + 0.1 * noise
    for values, knee in ((copies, 4), (noise, 20)):
        curves = compare(values, dfs.MarkovSelector(), m=range(1, 21), measures=MEASURES[0])
        suggested = suggest_m(curves)
        assert suggested.method.tolist() == ["markov", "variance", "random"]
        assert suggested.m[0] == knee
    with pytest.raises(dfs.InputError, match="explained_variance"):
        suggest_m(curves[["method", "m"]])


@pytest.mark.parametrize(
    ("selectors", "options", "message"),
    [
        ([], {"m": 13}, "more than the 12 columns"),
        ([], {"m": [0.5]}, "whole number"),
        ([], {"m": []}, "empty"),
        ([], {"measures": "nmi"}, "needs labels"),
        ([], {"measures": ["f1"]}, "must be one of"),
        ([], {"labels": np.arange(59)}, "each of the 60 rows"),
        ([], {"labels": X[:, 0].astype(str)}, "must name classes"),
        ([], {"labels": np.ones(60)}, "must name classes"),
        ([], {"labels": "kind"}, "no label column"),
        ([3, 1], {}, "by name"),
        ({"all": MINE}, {}, "stands for all columns"),
        ({"mine": [12]}, {}, "not among the 12"),
        ({"best": SelectKBest()}, {}, "list of columns"),
        (dfs.MarkovSelector(damping=2), {}, "damping"),
        (dfs.FisherSelector(), {}, "reads labels"),
    ],
)
def test_refusals(selectors, options, message):
    with pytest.raises(dfs.InputError, match=message):
        compare(X, selectors, **options)
