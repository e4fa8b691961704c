import json

import numpy as np
import pandas as pd
import pytest

import dfs
from tests.result.test_verdict import cells
from tests.tables import mixed_table

pytestmark = pytest.mark.filterwarnings("default::dfs.SelectionWarning")


@pytest.fixture
def folder(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells(600).write_h5ad("cells.h5ad")
    assert run("select", "cells.h5ad", "--labels", "type", "-k", 4, "--out", "run").status == 0


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_it_writes_each_rows_name_group_and_confidence(run, refusal, name):
    (new := cells(150, seed=1)).write_h5ad("new.h5ad")
    assert run("predict", "run", "new.h5ad", "--out", name).status == 0
    found = pd.read_csv(name) if name.endswith("csv") else pd.read_parquet(name)
    assert list(found) == ["obs_names", "group", "confidence"]
    assert list(found["obs_names"]) == list(new.obs_names)
    right = found["group"].to_numpy() == new.obs["type"].to_numpy()
    assert right.mean() > 0.6
    assert 1 >= found["confidence"][right].mean() > found["confidence"][~right].mean() > 0.25
    assert "--overwrite" in refusal("predict", "run", "new.h5ad", "--out", name)
    assert run("predict", "run", "new.h5ad", "--out", name, "--overwrite").status == 0


@pytest.mark.usefixtures("folder")
def test_other_picks_need_the_data_again(run, refusal):
    assert "--data INPUT" in run("reselect", "run", "-k", 2, "--out", "two").err
    assert "--data INPUT" in refusal("predict", "two", "cells.h5ad", "--out", "out.csv")
    outcome = run("reselect", "two", "--data", "cells.h5ad", "--out", "measured")
    assert "On held-out rows" in outcome.err
    assert run("predict", "measured", "cells.h5ad", "--out", "out.csv").status == 0


@pytest.mark.usefixtures("folder")
def test_it_replaces_no_file_of_the_users(refusal):
    pd.DataFrame({"a": [1]}).to_csv("mine.csv")
    assert "Name a new file" in refusal(
        "predict", "run", "cells.h5ad", "--out", "mine.csv", "--overwrite"
    )
    assert ".csv or .parquet" in refusal("predict", "run", "cells.h5ad", "--out", "out.txt")


def test_a_tables_rows_are_named_by_its_identifier_and_text_stays_text(run, tmp_path):
    table = mixed_table().assign(visit_id=[f"={row}+1" for row in range(1200)])
    table.replace({"kind": {"a": "@a"}}).to_csv(tmp_path / "t.csv", index=False)
    run("select", tmp_path / "t.csv", "--labels", "kind", "-k", 4, "--out", tmp_path / "run")
    assert (
        run("predict", tmp_path / "run", tmp_path / "t.csv", "--out", tmp_path / "o.csv").status
        == 0
    )
    found = pd.read_csv(tmp_path / "o.csv")
    assert found["visit_id"][1] == "'=1+1"
    assert (found["group"] == table["kind"].replace("a", "'@a")).mean() > 0.95
    table.drop(columns="visit_id")[:5].to_parquet(tmp_path / "t.parquet")
    run("predict", tmp_path / "run", tmp_path / "t.parquet", "--out", tmp_path / "o.parquet")
    assert list(pd.read_parquet(tmp_path / "o.parquet")["row"]) == list(range(5))
    table.drop(columns="visit_id").iloc[[7, 2, 4]].to_parquet(tmp_path / "t.parquet")
    run("predict", tmp_path / "run", tmp_path / "t.parquet", "--out", tmp_path / "p.parquet")
    assert list(pd.read_parquet(tmp_path / "p.parquet")["row"]) == [7, 2, 4]


@pytest.mark.usefixtures("folder")
def test_check_holds_each_label_to_its_recall(run):
    def checked(data):
        data.write_h5ad("new.h5ad")
        return run("check", "run", "new.h5ad", "--json")

    assert [checked(cells(count, seed=count)).status for count in (20, 30, 100, 2000)] == [0] * 4
    new = cells(300, seed=1)
    new.obs["type"] = np.random.default_rng(0).permutation(new.obs["type"])
    assert checked(new).status == 3
    new = cells(1000, seed=1)
    new.obs["type"] = new.obs["type"].replace({"c": "rare", "rare": "c"})
    worse = json.loads(checked(new).out)["worse"]
    assert {it["name"] for it in worse if it["kind"] == "recall"} - {"all groups"} == {"c", "rare"}
    del new.obs["type"]
    assert "and not the groups" in checked(new).err


@pytest.mark.usefixtures("folder")
def test_check_takes_the_output_of_a_panel_experiment(run):
    new = cells(400, seed=1)[:, dfs.load_result("run").names].copy()
    shuffled = new.obs.assign(type=np.random.default_rng(0).permutation(new.obs["type"]))
    for status, obs in {0: new.obs, 3: shuffled, 2: new.obs[[]]}.items():
        new.obs = obs
        new.write_h5ad("panel.h5ad")
        assert run("check", "run", "panel.h5ad").status == status


@pytest.mark.parametrize("method", ["separation", "reconstruction"])
def test_check_takes_a_table_of_only_the_picks(run, tmp_path, monkeypatch, method):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 5)), columns=list("abcde"))
    table["label"] = table["c"] > 0
    table[:400].to_csv("old.csv", index=False)
    run("select", "old.csv", "--method", method, "--labels", "label", "-k", 2, "--out", "run")
    first, second = dfs.load_result("run").names
    table[400:][[second, first]].to_parquet("sound.parquet")
    assert run("check", "run", "sound.parquet").status == 0
    (table[400:][[second, first]] * [1, 100]).to_parquet("spoilt.parquet")
    worse = json.loads(run("check", "run", "spoilt.parquet", "--json").out)["worse"]
    assert [(it["kind"], it["name"]) for it in worse] == [("unit", first)]
