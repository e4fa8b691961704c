"""A panel from the command line: what it says of the groups, and new rows."""

import re
from io import StringIO

import anndata
import numpy as np
import pandas as pd
import pytest

import dfs
from tests.genes import atlas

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
    assert "group rows recall precision marked by" in told
    assert "B 30 CD79A NK 50 NKG7 T 70 CD3D other 50" in re.sub(r" \d+%", "", told)
    assert "NK NKG7" in " ".join(outcome.out.split())


def test_a_saved_panel_takes_more_rows_and_notices_drift(run):
    assert run(*SELECT, "--labels", "type", "--out", "run").status == 0
    assert run("check", "run", "new.parquet").status == 0
    cells(1).eval("NKG7 = NKG7 * 100").to_parquet("scaled.parquet")
    drifted = run("check", "run", "scaled.parquet")
    assert drifted.status == 3
    assert "NKG7" in drifted.out
    drifted = run("check", "run", "moved.parquet")
    assert drifted.status == 3
    assert re.search(r"a group's recall .* NK\n", drifted.out)
    assert run("update", "run", "new.parquet", "--out", "run2").status == 0
    assert dfs.load_result("run2").diagnostics["groups"]["sizes"] == [60, 100, 140, 100]


def test_a_batch_that_is_the_label_is_warned_of(run):
    outcome = run(*SELECT, "--labels", "type", "--batch", "type")
    assert "coincide" in outcome.err


def test_a_base_and_limits_hold_through_select_update_and_reselect(run):
    X, y = atlas(n_genes=800)
    adata = anndata.AnnData(X, obs=pd.DataFrame({"kind": y}, index=[f"c{i}" for i in range(600)]))
    adata.var_names = [f"g{i}" for i in range(800)]
    adata[:400].copy().write_h5ad("first.h5ad")
    adata[400:].copy().write_h5ad("more.h5ad")
    options = "-k", 605, "--keep", ",".join(adata.var_names[200:]), "--max-expression", 20
    outcome = run("select", "first.h5ad", "--labels", "kind", *options, "--out", "run")
    told, ranks = outcome.err, [line.split()[0] for line in outcome.out.splitlines()[1:]]
    assert ranks == ["601", "602", "603", "604", "605"]
    assert "leaves out 600 kept columns" in " ".join(told.split())
    assert "'kind' is the target" in told
    assert "512 of the 600 kept columns stand for all" in " ".join(told.split())
    assert run("update", "run", "more.h5ad", "--out", "later").status == 0
    before, after = map(dfs.load_result, ("run", "later"))
    assert after.names == before.names
    assert after.explain().loc[after.names[600:], "gain"].notna().all()
    printed = run("reselect", "later", "--max-expression", 9, "--csv").out
    new = pd.read_csv(StringIO(printed)).iloc[600:605]
    assert new["expression"].between(0.4, 9).all()
    assert new["backups"].fillna("").str.fullmatch(r"g\d+(; g\d+){0,2}").all()
