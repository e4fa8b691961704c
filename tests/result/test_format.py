"""Saved results of format version 2, which between them hold each method's kind of summary.

`python -m tests.result.test_format` wrote them. They are never to be written again.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal

import dfs
from dfs.cli import main

FOLDER = Path(__file__).parents[1] / "fixtures" / "result-v2"
LABELS = np.array(list("abc"))[np.arange(60) % 3]
X = np.floor(4 + 3 * np.sin(np.outer(np.arange(60) ** 1.5, np.arange(1, 7) ** 0.5)))
X[:, :3] += 12 * (LABELS[:, None] == np.array(list("abc")))
HOLED = np.where((np.arange(60)[:, None] == 1) & (np.arange(6) == 2), np.nan, X)
FIELD = xr.DataArray(
    np.where(np.arange(6) == 4, np.nan, X).reshape(60, 2, 3),
    dims=("time", "lat", "lon"),
    coords={"lat": [10.0, 20.0], "lon": [0.0, 5.0, 10.0]},
)
PRICED = {"column_groups": {"pair": [0, 5]}, "costs": [1, 1, 2, 1, 1, 1], "budget": 3}
CASES = {
    "field": (dfs.ReconstructionSelector(2, nan_policy="drop_empty"), FIELD, None),
    "ranks": (dfs.MarkovSelector(scale="rank", nan_policy="mean", **PRICED), HOLED, None),
    "classes": (dfs.FisherSelector(2, normalize="counts", exclude=3), X, LABELS),
    "groups": (dfs.SeparationSelector(2, n_clusters=3, grouping="kmeans"), X, None),
}


def fit(case):
    selector, values, labels = CASES[case]
    return selector.fit(values[:45], None if labels is None else labels[:45]).result_


@pytest.mark.parametrize("case", ["field", "ranks", "classes"])
def test_it_explains_and_selects_as_a_new_fit_does(case):
    assert json.loads((FOLDER / case / "dfs.json").read_text())["version"] == 2
    saved, new = dfs.load_result(FOLDER / case), fit(case)
    for old, now in ((saved, new), (saved.reselect(3), new.reselect(3))):
        table, same = old.explain(), ["closest_pick", "gain"]
        assert_frame_equal(table[same], now.explain()[same])
        assert old.names == now.names
        assert table[["r2", "explained", "error"]].isna().all(axis=None)
        assert (table["r2_in_sample"].dropna() >= now.explain()["r2"].dropna() - 1e-9).all()
        assert "explained in sample" in old._repr_html_()
        assert "Fit again for held-out figures" in old._repr_html_()


def test_it_rebuilds_its_grid():
    saved = dfs.load_result(FOLDER / "field")
    rebuilt = saved.reconstruct(X[:, np.sort(saved.selected)])
    np.testing.assert_allclose(rebuilt[:45].mean("time"), FIELD[:45].mean("time"))


def test_its_groups_take_more_rows(tmp_path, capsys):
    np.save(tmp_path / "later.npy", X[45:])
    assert main(["update", str(FOLDER / "groups"), str(tmp_path / "later.npy"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["diagnostics"]["groups"]["sizes"] == [20, 20, 20]


def test_the_summary_is_read_only_when_it_is_needed(tmp_path):
    run = shutil.copytree(FOLDER / "classes", tmp_path / "run")
    (run / json.loads((run / "dfs.json").read_text())["archives"][1]["name"]).unlink()
    result = dfs.load_result(run)
    assert result.to_csv() == dfs.load_result(FOLDER / "classes").to_csv()
    with pytest.raises(dfs.InputError, match="is incomplete"):
        result.reselect(3)


if __name__ == "__main__":
    for name in CASES:
        fit(name).save(FOLDER / name)
