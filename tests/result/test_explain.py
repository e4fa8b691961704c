import io
import json

import numpy as np
import pandas as pd
import pytest

import dfs
from dfs.registry import SELECTORS, selector_class
from tests import planted
from tests.oracles import columns
from tests.oracles import reconstruction as oracle

X = planted.factors(90, 14, n_factors=4)
X -= X.min(axis=0)
LABELS = np.arange(90) % 3


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", SELECTORS)
def test_every_selector_explains_every_column(method):
    result = selector_class(method)(4).fit(X, LABELS).result_
    Z, picks = columns.design(X, result.diagnostics["scale"]), result.selected
    table, r2 = result.explain(), oracle.held_out_r2(Z, picks)
    assert list(table.index) == list(result.feature_names)
    np.testing.assert_allclose(table["r2"], r2, atol=1e-7)
    shares = [oracle.held_out_explained(Z, picks[:count]) for count in range(1, 5)]
    np.testing.assert_allclose(table["explained"].iloc[picks], shares, atol=1e-7)
    np.testing.assert_allclose(table["error"] ** 2, (1 - r2) * X.var(axis=0), atol=1e-6)
    closest = picks[np.abs(columns.correlation(X)[:, picks]).argmax(axis=1)]
    assert list(table["closest_pick"]) == list(result.feature_names[closest])
    status = np.where(r2 >= 0.5, "redundant", "unexplained")
    status[picks] = "picked"
    assert list(table["status"]) == list(status)
    assert list(table["gain"].notna()) == list(status == "picked")


def test_covers_gains_add_up_to_its_objective():
    fitted = dfs.BalancedSpectralSelector(4, n_clusters=3, selection="plain_cover").fit(X)
    picked = columns.design(X, "zscore")[:, fitted.selected_]
    products = picked.T @ np.asarray(fitted.embedding_)
    objective = np.trace(products.T @ np.linalg.solve(picked.T @ picked + np.eye(4), products))
    assert fitted.result_.explain()["gain"].sum() == pytest.approx(objective)


def test_columns_that_take_no_part_have_no_r2():
    table = dfs.MarkovSelector(3, exclude=0).fit(np.c_[X, np.ones(90)]).result_.explain()
    idle = table.iloc[[0, 14]]
    assert list(idle["status"]) == ["excluded", "constant"]
    assert idle.drop(columns="status").isna().all(axis=None)


def test_min_r2_is_the_line_between_redundant_and_unexplained():
    result = dfs.VarianceSelector(3).fit(X).result_.reselect(min_r2=0.4)
    assert set(result.explain()["status"]) == {"picked", "redundant"}
    assert result.explain()["r2"].min() >= 0.4


def test_wide_data_is_explained_beyond_the_candidates(stored):
    values = planted.with_zeros(planted.factors(40, 4200, n_factors=4))
    result = dfs.VarianceSelector(5).fit(stored(values)).result_
    Z, table = columns.design(values, "center"), result.explain()
    np.testing.assert_allclose(table["r2"], oracle.held_out_r2(Z, result.selected), atol=1e-6)
    assert table["explained"].iloc[result.selected[-1]] == pytest.approx(
        oracle.held_out_explained(Z, result.selected)
    )
    outside = (result.ranking > 2000) & (table["r2"] < 0.5)
    assert list(table["status"] == "not_candidate") == list(outside)


def test_the_exports_gain_the_explanation_after_what_they_had():
    frame = pd.DataFrame(np.c_[X, np.ones(90)]).add_prefix("=")
    result = dfs.ReconstructionSelector(3).fit(frame).result_
    table, written = result.explain(), pd.read_csv(io.StringIO(result.to_csv()), index_col=0)
    assert list(written) == ["name", "score", "rank", "selected", *table]
    np.testing.assert_allclose(written.sort_index()["r2"], table["r2"])
    assert written["closest_pick"].dropna().str.startswith("'=").all()
    exported = json.loads(result.to_json(), parse_constant=pytest.fail)["explanation"]
    assert exported["status"] == list(table["status"])
    assert exported["r2"][-1] is None


def test_the_notebook_view_leads_with_the_reasons():
    result = dfs.ReconstructionSelector(2).fit(X).result_
    view, table = result._repr_html_(), result.explain()
    assert "<th>name</th><th>gain</th><th>explained</th>" in view
    assert f"<td>{table['explained'].max():.1%}</td>" in view
    worst = table.loc[table["r2"].idxmin()]
    cells = [worst["status"], f"{worst['r2']:.3f}", worst.name, worst["closest_pick"]]
    assert "</td><td>".join(cells) in view


def test_only_groups_of_rows_can_be_confused():
    with pytest.raises(dfs.InputError, match="knows no groups of rows"):
        dfs.VarianceSelector(2).fit(X).result_.confusions()


def test_chance_explains_nothing_and_too_few_rows_tell_nothing():
    noise = np.random.default_rng(0).normal(size=(21, 300))
    result = dfs.RandomSelector(10).fit(noise).result_
    assert "21 rows are too few to tell how well 10 picks" in result._repr_html_()
    others = result.explain().drop(result.names)
    assert others[["r2", "error"]].isna().all(axis=None)
    assert "redundant" not in set(others["status"])
    fewer = result.reselect(3)
    assert "too few" not in fewer._repr_html_()
    assert fewer.explain()["r2"].mean() < 0
