"""A panel from the command line: what it says of the groups, and new rows."""

import numpy as np
import pandas as pd
import pytest

import dfs

pytestmark = pytest.mark.filterwarnings("default::dfs.SelectionWarning")
SELECT = "select", "old.parquet", "--method", "separation", "-k", 3
TYPES, GENES = np.array(["B", "NK", "T", "other"]), ["CD79A", "NKG7", "CD3D", *"uvwxyz"]


def cells(seed, first_marker=0):
    types = np.repeat(np.arange(4), [30, 50, 70, 50])
    values = np.random.default_rng(seed).normal(size=(200, 9))
    values[:, first_marker : first_marker + 3] += 8 * np.eye(4, 3)[types]
    return pd.DataFrame(values, columns=GENES).assign(type=TYPES[types])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, frame in {"old": cells(0), "new": cells(1), "moved": cells(1, 3)}.items():
        frame.to_parquet(f"{name}.parquet")


def test_it_names_its_label_and_describes_each_group(run):
    outcome = run(*SELECT, "--labels", "type")
    told = " ".join(outcome.err.split())
    assert "the label 'type'" in told
    assert "group rows high in B 30 CD79A NK 50 NKG7 T 70 CD3D other 50" in told
    assert "NK NKG7" in " ".join(outcome.out.split())


def test_a_saved_panel_takes_more_rows_and_notices_drift(run):
    assert run(*SELECT, "--labels", "type", "--out", "run").status == 0
    assert run("check", "run", "new.parquet").status == 0
    cells(1).eval("NKG7 = NKG7 * 100").to_parquet("scaled.parquet")
    drifted = run("check", "run", "scaled.parquet")
    assert drifted.status == 3
    assert "NKG7" in drifted.out
    assert run("update", "run", "new.parquet", "--out", "run2").status == 0
    assert dfs.load_result("run2").diagnostics["groups"]["sizes"] == [60, 100, 140, 100]


def test_a_batch_that_is_the_label_is_warned_of(run):
    outcome = run(*SELECT, "--labels", "type", "--batch", "type")
    assert "coincide" in outcome.err
