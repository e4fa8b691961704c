import json

import numpy as np
import pandas as pd
import pytest

from tests.tables import TELLING, mixed_table

pytestmark = pytest.mark.filterwarnings("default::dfs.SelectionWarning")


@pytest.fixture
def table(tmp_path):
    frame = mixed_table().assign(visit_id=range(1200))
    frame.to_csv(tmp_path / "t.csv", index=False, na_rep="?")
    return tmp_path / "t.csv"


@pytest.mark.parametrize(
    ("options", "line"),
    [
        ("", "bsfs, because these are plain numbers."),
        ("--clusters 3", "bsfs, because n_clusters is given."),
        ("--damping 0.5", "markov, because only it has the option damping."),
        ("--max-iter 50", "bsfs, because these are plain numbers."),
        ("--grouping kmeans", "separation, because only it has the option grouping."),
        ("--min-r2 0.01", "reconstruction, because min_r2 is given."),
    ],
)
def test_the_first_line_says_which_method_and_why(run, store, options, line):
    outcome = run("select", store, "-k", 10, "--json", *options.split())
    assert outcome.err.splitlines()[0] == f"Selecting by {line}"
    assert json.loads(outcome.out)["method"] == line.partition(",")[0]


def test_a_table_goes_from_select_to_apply_with_no_option(run, table, tmp_path):
    outcome = run("select", table, "--labels", "kind", "-k", 4, "--out", tmp_path / "run", "--json")
    assert "because 'kind' is the target" in outcome.err
    assert set(json.loads(outcome.out)["names"]) == TELLING
    mixed_table(seed=1).assign(visit_id=0).to_parquet(new := tmp_path / "new.parquet")
    assert run("check", tmp_path / "run", new).status == 0
    assert run("update", tmp_path / "run", new, "--out", tmp_path / "more").status == 0
    assert run("reselect", tmp_path / "more", "--exclude", "city").status == 0
    assert run("apply", tmp_path / "more", table, tmp_path / "out.parquet").status == 0
    assert set(pd.read_parquet(tmp_path / "out.parquet")) == {*TELLING, "kind", "visit_id"}
    inspected = run("inspect", table, "--labels", "kind", "--strict")
    assert inspected.status == 0
    assert "Separation takes them as they are" in inspected.out


def test_an_excluded_column_is_neither_picked_nor_the_target(run, table):
    outcome = run("select", table, "-k", 7, "--exclude", "kind,visit_id", "--json")
    assert "because the table has categories" in outcome.err
    assert "kind" not in json.loads(outcome.out)["names"]


def test_no_option_is_ignored_in_silence(run, refusal, table, store):
    assert "is an identifier" in refusal("select", table, "--labels", "visit_id")
    assert "No method has all" in refusal("select", store, "--damping", 0.5, "--min-r2", 0.9)
    assert "no effect: n_clusters" in run("select", table, "--labels", "kind", "--clusters", 3).err
    outcome = run(
        "select",
        table,
        "--labels",
        "kind",
        "--method",
        "variance",
        "--nan-policy",
        "mean",
        "--clusters",
        3,
    )
    assert "reads no labels, so 'kind' has no say" in outcome.err
    assert "--clusters has no effect on variance" in outcome.err


def test_the_help_fits_a_screen_and_grows_with_the_method(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    short, whole = run("select", "--help"), run("select", "--help-all").out
    assert short.status == 0
    assert len(short.out.splitlines()) <= 70
    assert all(flag in short.out for flag in ("-k", "--labels", "--out", "--scheduler"))
    assert "--damping" not in short.out
    for words in (["--method", "markov", "--help"], ["--help", "--method", "markov"]):
        assert "--damping" in run("select", *words).out
        assert "--alpha" not in run("select", *words).out
    assert all(flag in whole for flag in ("--damping", "--alpha", "--separator"))


@pytest.mark.parametrize(
    ("options", "line"),
    [
        ("-k 3 --budget 10", "ended by the count of 3."),
        ("-k 5 --budget 2", "ended by budget=2, short of the count of 5."),
    ],
)
def test_the_output_says_which_limit_ended_the_selection(run, store, options, line):
    assert line in run("select", store, *options.split()).err


def test_the_output_says_that_min_r2_ended_the_selection(run, values, tmp_path):
    np.save(tmp_path / "three.npy", values[:, 4:7] @ values[:3] + 0.01 * values)
    outcome = run("select", tmp_path / "three.npy", "-k", 9, "--min-r2", 0.9)
    assert "ended by min_r2=0.9, short of the count of 9." in outcome.err


def test_the_output_names_the_option_that_separation_lacks(run, table):
    outcome = run(
        "select", table, "-k", 4, "--nan-policy", "mean", "--labels", "kind", "--selection", "top"
    )
    assert "by bsfs, because separation has no option selection." in outcome.err


def test_no_identifier_is_offered_as_labels_and_categories_count_as_written(run, table, tmp_path):
    outcome = run("select", table, "-k", 2, "--keep", "city,n0", "--out", tmp_path / "run")
    assert "known groups, from: city, colour, kind\n" in outcome.err
    outcome = run("apply", tmp_path / "run", table, tmp_path / "small.parquet")
    assert "2 columns, with the labels visit_id, to" in outcome.err
