"""Evaluation of tables with categories and missing values."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge

import dfs
from dfs.evaluation import compare, stability
from dfs.evaluation.scorers import RIDGE, ClassLabels, EncodedScorer


def stays(n_rows=1500):
    """The ward, a U shape in the pulse, and a missing weight each add 1 to the variance of days."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(n_rows, 3)), columns=["age", "pulse", "weight"])
    wards, is_missing = random.integers(8, size=n_rows), random.random(n_rows) < 0.5
    frame.insert(0, "ward", [f"ward {it}" for it in wards])
    frame["town"] = random.choice(["Oslo", "Rome", None], n_rows)
    frame.loc[is_missing, "weight"] = np.nan
    days = 2 * (wards % 2) + 2 * is_missing + 2 * (frame["pulse"].abs() > 0.67)
    return frame.assign(days=days + random.normal(size=n_rows) / 10)


TABLE = stays()
OPTIONS = {"measures": "r2", "n_random": 1}


def test_a_category_a_gap_and_a_u_shape_are_each_one_pick():
    curves = compare(TABLE, dfs.AutoSelector(), "days", m=[1, 2, 3], **OPTIONS)
    assert_allclose(curves.r2[:3], [1 / 3, 2 / 3, 0.95], atol=0.06)
    assert curves.iloc[-1][["method", "m"]].tolist() == ["all", 5]


def test_lists_name_a_category_or_count_the_numbers():
    given = {"named": ["ward"], "counted": [2], "weight": ["weight"], "auto": dfs.AutoSelector()}
    r2 = compare(TABLE, given, "days", m=1, **OPTIONS).set_index("method")["r2"]
    assert r2["counted"] == r2["weight"] == pytest.approx(r2["named"], abs=0.06)
    assert r2["named"] > 0.25


def test_chunks_change_nothing():
    given = {
        "auto": dfs.AutoSelector(exclude="ward"),
        "markov": dfs.MarkovSelector(nan_policy="mean"),
    }
    found, expected = (
        compare(it, given, "days", m=2, n_random=1) for it in (dd.from_pandas(TABLE, 4), TABLE)
    )
    assert_frame_equal(found, expected)


def test_a_table_of_categories_alone():
    table = TABLE[["town", "ward", "days"]]
    curves = compare(table, dfs.AutoSelector(), "days", m=1, **OPTIONS)
    assert (curves.method.tolist(), curves.r2[0] > 0.25) == (["auto", "random", "all"], True)
    assert stability(table, dfs.AutoSelector(1), "days").overlap[0] == 1
    with pytest.raises(dfs.InputError, match="the table has only categories"):
        compare(table, [dfs.AutoSelector(), dfs.MarkovSelector()], "days", m=1)


def test_the_solved_models_are_scikit_learns(monkeypatch):
    random, classes = np.random.default_rng(0), np.repeat([0, 1, 2], [300, 60, 40])
    values = random.normal(size=(400, 5)) + np.eye(3, 5)[classes]
    labels = replace(ClassLabels.of(classes), quantity=values[:, 0] + random.normal(size=400))
    scorer, trained = EncodedScorer(sparse.csr_array(values), labels), labels.folds != 0
    ridge = Ridge(RIDGE * trained.sum()).fit(values[trained], labels.quantity[trained])
    assert_allclose(scorer.predictions("ridge", [0])[0], ridge.predict(values[~trained]))
    monkeypatch.setattr("dfs.evaluation.scorers.RIDGE", 0)
    for model, priors in (("plain", None), ("balanced", np.ones(3) / 3)):
        oracle = LinearDiscriminantAnalysis("lsqr", priors=priors)
        expected = oracle.fit(values[trained], classes[trained]).predict(values[~trained])
        assert scorer.predictions(model, [0])[0].tolist() == expected.tolist()
