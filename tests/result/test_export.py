import csv
import json

import pandas as pd
import pytest

import dfs
from tests import planted

NAMES = ["<b>x</b>", "=1+1", "温度", "same", "same", "@SUM(A1)", " -2", 'a,"b"\rc']
X = planted.factors(30, 8)


@pytest.fixture(scope="module")
def result():
    return dfs.MarkovSelector(8).fit(dfs.open_dataset(pd.DataFrame(X, columns=NAMES))).result_


def test_names_are_no_formulas_in_a_spreadsheet_and_are_told_apart(result, tmp_path):
    result.to_csv(tmp_path / "picks.csv")
    with (tmp_path / "picks.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: row["column"])
    expected = ["<b>x</b>", "'=1+1", "温度", "same", "same.1", "'@SUM(A1)", "' -2", 'a,"b"\rc']
    assert [row["name"] for row in rows] == expected
    assert [float(row["score"]) for row in rows] == result.scores.tolist()
    assert "&lt;b&gt;x&lt;/b&gt;" in result._repr_html_()


def test_json_has_the_names_as_typed(result, tmp_path):
    result.to_json(tmp_path / "picks.json")
    content = json.loads((tmp_path / "picks.json").read_text())
    assert content["feature_names"][:3] == NAMES[:3]
    assert (content["selected"], content["names"]) == (result.selected.tolist(), result.names)
    assert content["scores"] == result.scores.tolist()


@pytest.mark.parametrize("method", ["to_csv", "to_json"])
def test_an_export_replaces_only_an_export(method, result, tmp_path):
    export = getattr(result, method)
    export(tmp_path / "out")
    with pytest.raises(dfs.InputError, match="overwrite=True"):
        export(tmp_path / "out")
    export(tmp_path / "out", overwrite=True)
    (tmp_path / "data.csv").write_text("a,b\n1,2\n")
    for path in (tmp_path / "data.csv", tmp_path):
        with pytest.raises(dfs.InputError, match="not an export"):
            export(path, overwrite=True)
    assert (tmp_path / "data.csv").read_text() == "a,b\n1,2\n"
