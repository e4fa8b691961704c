"""Results that release 2 saved give the answers that they gave then."""

import html
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dfs
from tests.release.common import (
    assert_matches,
    data_of,
    described,
    exported,
    file_of,
    input_of,
    recorded,
    reselected,
    run,
)

CASES = recorded("results")


@pytest.fixture(params=CASES)
def name(request):
    return request.param


@pytest.fixture
def case(name):
    return CASES[name]


@pytest.fixture
def path(name, stored_by_release):
    return stored_by_release / "results" / name


def matrix_of(form, later=False):
    X = dfs.open_dataset(input_of(form, later)[0]).X.compute()
    return X.toarray() if hasattr(X, "toarray") else X


def test_it_explains_and_selects_again_also_when_saved_again(path, case):
    dfs.load_result(path).save("copy")
    for result in map(dfs.load_result, (path, "copy")):
        assert_matches(described(result), case["result"])
        assert_matches(described(reselected(result)), case["reselected"])
        if "confusions" in case:  # the earlier figures came from a formula, and are not shown
            with pytest.warns(dfs.SelectionWarning, match="data="):
                pairs = result.confusions()
            assert pairs.pop("confusion").isna().all()
            earlier = pd.DataFrame(case["confusions"]).drop(columns="confusion")
            assert set(pairs.itertuples(index=False)) == set(
                earlier[list(pairs)].itertuples(index=False)
            )


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "updated" in case])
def test_it_takes_more_rows(path, case):
    run("update", path, file_of(case["data"], later=True), "--reselect", "--out", "updated")
    assert_matches(described(dfs.load_result("updated")), case["updated"])


def test_it_is_checked_on_new_rows(path, case):
    found = exported("check", path, file_of(case["data"], later=True))
    assert (found["holds"], found["n_rows"]) == (True, case["check"]["n_rows"])
    own = exported("check", path, file_of(case["data"]))
    if own["measure"] is not None:  # what it expects of new rows is less than it had in sample
        in_sample = max(filter(None, case["result"]["explain"]["explained"]))
        assert own["expected"] < own["achieved"] == pytest.approx(in_sample, abs=0.02)


def test_it_is_applied_to_new_rows(path, case):
    run("apply", path, file_of(case["data"], later=True), "picks.parquet")
    found, picks = pd.read_parquet("picks.parquet"), case["result"]
    expected = matrix_of(case["data"], later=True)[:, picks["selected"]]
    np.testing.assert_allclose(found[picks["names"]].to_numpy(float), expected)


@pytest.mark.parametrize("name", ["bsfs-cover", "min-r2", "table", "costs", "grid"])
def test_it_rebuilds_new_rows_by_least_squares(path, case):
    X, later = matrix_of(case["data"]), matrix_of(case["data"], later=True)
    picks, mean = sorted(case["result"]["selected"]), X.mean(axis=0)
    weights = np.linalg.lstsq((X - mean)[:, picks], np.nan_to_num(X - mean))[0]
    rebuilt = dfs.load_result(path).reconstruct(later[:, picks])
    expected = mean + (later - mean)[:, picks] @ weights
    np.testing.assert_allclose(np.asarray(rebuilt).reshape(120, -1), expected, atol=1e-3)
    if case["data"] == "grid":
        for dim in ("lat", "lon"):
            np.testing.assert_array_equal(rebuilt[dim], data_of("grid")[0][dim])


@pytest.mark.parametrize("name", ["bsfs-cover", "separation", "table", "grid"])
def test_its_report_names_the_picks(path, case):
    run("report", path, "--out", "report.html")
    page = html.unescape(Path("report.html").read_text("utf-8"))
    assert [name for name in case["result"]["names"] if name not in page] == []


@pytest.mark.parametrize("name", ["table"])
def test_it_knows_the_roles_of_a_tables_columns(path):
    diagnostics = dfs.load_result(path).diagnostics
    assert list(diagnostics["set_aside"]) == ["note"]
    assert diagnostics["label_columns"] == ["kind", "weight"]
    assert diagnostics["expanded"] == {"city": ["Lima", "Oslo", "Pune"], "v": 2}
