"""reselect, update and check."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dfs
from dfs.result.record import summary_of

pytestmark = pytest.mark.filterwarnings("default::dfs.SelectionWarning")
BY = ("--method", "reconstruction")


def table(n_rows, seed):
    """Four signals with three near-copies each, and two columns that are no features."""
    random = np.random.default_rng(seed)
    values = np.repeat(random.normal(size=(n_rows, 4)), 3, axis=1)
    values += 0.05 * random.normal(size=values.shape)
    frame = pd.DataFrame(values, columns=[f"{kind}{copy}" for kind in "abcd" for copy in "123"])
    return frame.assign(id=np.arange(n_rows), grade=(values[:, 0] > 0) * 1.0)


@pytest.fixture(autouse=True)
def first_run(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table(300, 0).to_parquet("monday.parquet")
    table(100, 1).to_parquet("tuesday.parquet")
    command = "select", "monday.parquet", "--labels", "grade", "--out", "run"
    assert run(*command, *BY, "--min-r2", 0.95).status == 0
    return dfs.load_result("run")


def names_in(outcome):
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)["names"]


def test_reselect_needs_no_data(run, first_run, tmp_path):
    (tmp_path / "monday.parquet").unlink()
    assert run("reselect", "run", "--csv").out == first_run.to_csv()
    outcome = run("reselect", "run", "-k", 3, "--exclude", "a*,id", "--keep", "d3", "--out", "run2")
    names = dfs.load_result("run2").names
    assert (names[0], sorted(name[0] for name in names)) == ("d3", ["b", "c", "d"])
    assert [line.split()[-1] for line in outcome.out.splitlines()] == ["name", *names]
    assert "Left out: 6 redundant, 3 excluded." in outcome.err
    assert "redundant 0.995 d1 d3" in " ".join(outcome.err.split())


@pytest.mark.parametrize(
    "text",
    [
        "bees,b1\nbees,b2\nbees,b3\n",
        "group,column\nbees,b?\n",
        "\ufeffOur groups;\n\nColumn;Group\nb1; bees\n;\nb2;bees\nb3;bees\n",
        "bees\t3\nbees\t4\nbees\t5\n",
    ],
)
def test_groups_and_costs_come_from_files(run, tmp_path, text):
    (tmp_path / "groups.csv").write_text(text, "utf-8")
    (tmp_path / "costs.csv").write_text("name,cost\n*,5\nbees,1\nc2,1.5\n")
    options = "--column-groups", "groups.csv", "--costs", "costs.csv", "--budget", 3, "--json"
    assert names_in(run("reselect", "run", *options)) == ["b1", "b2", "b3", "c2"]
    fit = run("select", "monday.parquet", "--labels", "grade", *BY, *options, "--out", "priced")
    assert names_in(fit) == names_in(
        run("update", "priced", "tuesday.parquet", "--reselect", "--json")
    )


@pytest.mark.parametrize(
    ("flag", "text", "message"),
    [
        ("--costs", "*,2\n", "below the cheapest"),
        ("--costs", "a1,1\na1,2\n", "more than one line for a1"),
        ("--costs", "a1;1,5\n", "The cost of a1 must be a number"),
        ("--costs", "a1,1,2\n", "must have two cells"),
        ("--column-groups", "x,a1\ny,a1\n", "overlap in a1"),
        ("--column-groups", "x,a1\nx,A2\n", "not among the 12 of X: A2"),
    ],
)
def test_a_bad_request_changes_nothing(refusal, tmp_path, flag, text, message):
    (tmp_path / "file.csv").write_text(text)
    before = {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    command = "reselect", "run", flag, "file.csv", "--budget", 1
    assert message in refusal(*command, "--out", "run", "--overwrite")
    assert message in refusal(*command, "--out", "run2")
    assert {path: path.read_bytes() for path in (tmp_path / "run").iterdir()} == before
    assert not (tmp_path / "run2").exists()


@pytest.mark.parametrize("method", ["reconstruction", "markov", "fisher"])
def test_update_equals_one_fit_and_reads_only_the_new_rows(run, tmp_path, method):
    options = "--labels", "grade", "--method", method, "-k", 4, "--exclude", "id,c1"
    whole = json.loads(run("select", "monday.parquet", "tuesday.parquet", *options, "--json").out)
    run("select", "monday.parquet", *options, "--out", "run", "--overwrite")
    (tmp_path / "monday.parquet").unlink()
    assert (
        names_in(run("update", "run", "tuesday.parquet", "--reselect", "--out", "run2", "--json"))
        == whole["names"]
    )
    updated = dfs.load_result("run2")
    np.testing.assert_allclose(updated.scores, whole["scores"], atol=1e-7)
    assert (updated.n_samples, updated.diagnostics["input"]) == (400, whole["diagnostics"]["input"])


def test_update_keeps_what_reselect_changed(run):
    run("reselect", "run", "-k", 3, "--exclude", "a*", "--keep", "d3", "--out", "run2")
    names = names_in(run("update", "run2", "tuesday.parquet", "--reselect", "--json"))
    assert (names[0], sorted(name[0] for name in names)) == ("d3", ["b", "c", "d"])


def test_new_rows_are_read_as_the_earlier_ones_were(run):
    options = "--where", "grade=1", "--as-features", "id", "-k", 4, "--json"
    table(100, 1).to_csv("tuesday.csv", index=False)
    run("select", "monday.parquet", *BY, *options, "--out", "graded")
    whole = run("select", "monday.parquet", "tuesday.parquet", *BY, *options)
    updated = run("update", "graded", "tuesday.csv", "--reselect", "--json")
    assert names_in(updated) == names_in(whole)
    assert json.loads(updated.out)["n_samples"] == json.loads(whole.out)["n_samples"] < 300


def test_only_a_column_that_is_newly_set_aside_is_warned_of(run):
    assert not run("check", "run", "tuesday.parquet").err
    table(100, 1).assign(note="late").to_parquet("noted.parquet")
    assert "not features: 'note' (of" in run("check", "run", "noted.parquet").err


def test_update_refuses_rows_that_the_run_has(run, refusal, tmp_path):
    assert "has the rows of" in refusal("update", "run", "monday.parquet", "--out", "run2")
    table(300, 0).iloc[::-1, ::-1].to_csv("copy.csv", index=False)
    assert "these same 300 rows" in refusal("update", "run", "copy.csv", "--out", "run2")
    pd.concat([table(300, 0), table(100, 1)], ignore_index=True).to_parquet("monday.parquet")
    assert "about 75% of these 400" in refusal("update", "run", "monday.parquet", "--out", "run2")
    assert not (tmp_path / "run2").exists()
    table(100, 2).to_parquet("monday.parquet")
    assert run("update", "run", "monday.parquet").status == 0


def test_update_refuses_one_of_the_runs_files_whatever_its_values(run, refusal):
    for seed in range(2):
        (table(100, seed)[["a1", "b1"]] > 0).astype(float).to_parquet(f"flags{seed}.parquet")
    run("select", "flags0.parquet", "flags1.parquet", *BY, "-k", 1, "--out", "flags")
    assert "flags1.parquet. They would count twice" in refusal("update", "flags", "flags1.parquet")


def test_a_run_without_a_sketch_goes_by_its_paths(run, refusal, first_run):
    replace(first_run, _summary=replace(summary_of(first_run), seen=None)).save("old")
    assert "has the rows of" in refusal("update", "old", "monday.parquet")
    assert run("update", "old", "tuesday.parquet", "--out", "run2").status == 0
    assert "has the rows of" in refusal("update", "run2", "monday.parquet")
    table(100, 2).to_parquet("tuesday.parquet")
    assert run("update", "run2", "tuesday.parquet").status == 0


@pytest.mark.parametrize("method", ["separation", "reconstruction", "markov", "variance", "fisher"])
def test_update_keeps_the_picks_and_names_better_ones(run, method):
    options = "--labels", "grade", "--method", method, "-k", 2, "--json"
    old = names_in(run("select", "monday.parquet", *options, "--out", "other"))
    later = table(900, 1)
    later[old[1:]] = np.random.default_rng(2).normal(size=(900, 1)) / 5
    later.to_parquet("later.parquet")
    best = names_in(run("update", "other", "later.parquet", "--reselect", "--json"))
    outcome = run("update", "other", "later.parquet", "--out", "run2", "--json")
    assert names_in(outcome) == old != best
    assert f"would add {', '.join(it for it in best if it not in old)} and drop" in outcome.err
    assert "(+" in outcome.err
    assert names_in(run("reselect", "run2", "--json")) == old
    assert names_in(run("reselect", "run2", "-k", 2, "--json")) == best
    keep = "--keep", ",".join(old)
    run("select", "monday.parquet", "later.parquet", *options, *keep, "--out", "whole")
    if method not in ("separation", "markov"):  # one recodes so many rows, and keep steers one
        found, expected = (dfs.load_result(it).explain() for it in ("run2", "whole"))
        np.testing.assert_allclose(found[["gain", "r2"]], expected[["gain", "r2"]], atol=1e-7)


def test_a_panel_of_counts_stays_unless_asked(run):
    random = np.random.default_rng(0)
    types = random.integers(6, size=1300)
    counts = random.poisson(np.exp(random.normal(size=(6, 200)) / 2)[types])
    cells = pd.DataFrame(counts).add_prefix("g").assign(kind=types)
    cells[:1000].to_parquet("first.parquet", index=False)
    cells[1000:].to_parquet("more.parquet", index=False)
    options = "--labels", "kind", "--normalize", "counts", "-k", 30, "--json"
    old = names_in(run("select", "first.parquet", *options, "--out", "panel"))
    updated = json.loads(run("update", "panel", "more.parquet", "--json").out)
    assert (updated["names"], updated["n_samples"]) == (old, 1300)
    assert names_in(run("update", "panel", "more.parquet", "--reselect", "--json")) != old


def test_update_says_when_no_picks_are_better(run):
    run("select", "monday.parquet", "--labels", "grade", *BY, "-k", 12, "--out", "every")
    assert "would find none better" in run("update", "every", "tuesday.parquet").err


def test_update_names_the_methods_that_can(run, refusal):
    run("select", "monday.parquet", "--method", "laplacian", "--out", "other")
    assert "can are separation, reconstruction, " in refusal("update", "other", "tuesday.parquet")


@pytest.mark.parametrize("command", [("update", "--out", "run2"), ("check",)])
def test_new_rows_with_other_columns_are_refused(refusal, tmp_path, command):
    table(50, 2).drop(columns="b2").to_parquet("other.parquet")
    assert "1 of its 12 features: b2" in refusal(command[0], "run", "other.parquet", *command[1:])
    assert not (tmp_path / "run2").exists()


@pytest.mark.parametrize("method", ["reconstruction", "laplacian"])
def test_near_copies_that_trade_places_raise_no_alarm(run, method):
    options = "--labels", "grade", "--method", method, "-k", 4, "--json"
    old = names_in(run("select", "monday.parquet", *options, "--out", "other"))
    assert set(old) != set(names_in(run("select", "tuesday.parquet", *options)))
    table(100, 1).drop(columns="grade").to_csv("unlabelled.csv", index=False)
    outcome = run("check", "other", "unlabelled.csv")
    assert (outcome.status, outcome.out.count("\n")) == (0, 1)


def test_check_names_the_columns_that_went_their_own_way(run, first_run):
    changed, loose = (
        table(200, 2),
        [name for name in table(1, 0) if name not in first_run.names][:2],
    )
    changed[loose] = np.random.default_rng(0).normal(size=(200, 2))
    changed.to_parquet("changed.parquet")
    outcome = run("check", "run", "changed.parquet", "--json")
    found = json.loads(outcome.out)
    assert (outcome.status, found["holds"]) == (3, False)
    assert (found["achieved"], found["expected"]) == pytest.approx((8 / 12, 1), abs=0.07)
    assert sorted(it["name"] for it in found["worse"] if it["kind"] == "r2") == loose
    assert loose[0] in run("check", "run", "changed.parquet").out
    changed[loose] = table(200, 2)[loose] + 0.5 * changed[loose]
    changed.to_parquet("noisier.parquet")
    assert run("check", "run", "noisier.parquet").status == 3
    assert run("check", "run", "noisier.parquet", "--tolerance", 0.3).status == 0


def test_columns_may_come_in_another_order_or_beside_a_new_one(run, refusal):
    table(100, 1).iloc[:, ::-1].assign(added=np.arange(100.0)).to_parquet("turned.parquet")
    assert run("check", "run", "turned.parquet") == run("check", "run", "tuesday.parquet")
    assert "earlier ones lack: added" in refusal("update", "run", "turned.parquet")
    updated = run("update", "run", "turned.parquet", "--labels", "added", "--json")
    assert names_in(updated) == names_in(run("update", "run", "tuesday.parquet", "--json"))


def test_a_checkpoint_of_matched_columns_does_not_serve_a_fit_on_that_file(run):
    table(100, 1).iloc[:, ::-1].to_parquet("turned.parquet")
    fit = "select", "turned.parquet", "--labels", "grade", *BY, "--min-r2", 0.95, "--csv"
    assert run("check", "run", "turned.parquet", "--work-dir", "work").status == 0
    assert run(*fit, "--work-dir", "work").out == run(*fit).out


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_pick_with_no_value_in_a_file_is_still_a_feature(run, first_run, kind):
    pick = first_run.names[0]
    getattr(table(50, 2).assign(**{pick: None}), f"to_{kind}")(f"outage.{kind}", index=False)
    assert run("apply", "run", f"outage.{kind}", "small.parquet").status == 0
    assert pd.read_parquet("small.parquet")[pick].isna().all()


def test_setting_a_new_column_aside_leaves_the_runs_labels(run):
    run("select", "monday.parquet", "--labels", "grade", "--method", "fisher", "--out", "other")
    table(100, 1).assign(added=np.arange(100) % 2).to_parquet("added.parquet")
    updated = run("update", "other", "added.parquet", "--labels", "added", "--csv")
    assert updated.out == run("update", "other", "tuesday.parquet", "--csv").out != ""


@pytest.mark.parametrize("command", ["update", "check"])
def test_the_advice_on_missing_values_can_be_followed(run, refusal, command):
    gaps = table(100, 1)
    gaps.loc[3, "b2"] = np.nan
    gaps.to_parquet("gaps.parquet")
    assert "--nan-policy mean" in refusal(command, "run", "gaps.parquet")
    assert run(command, "run", "gaps.parquet", "--nan-policy", "mean").status == 0


def test_update_keeps_a_min_r2_that_only_reselect_gave(run):
    run("select", "monday.parquet", "--labels", "grade", "--method", "variance", "--out", "other")
    run("reselect", "other", "--min-r2", 0.95, "--out", "lossless")
    table(100, 1).assign(a1=np.arange(100.0)).to_parquet("parted.parquet")
    kept = run("update", "lossless", "parted.parquet", "--out", "kept")
    assert "--reselect would add" in kept.err
    assert dfs.load_result("kept").parameters["min_r2"] == 0.95
    run("update", "lossless", "parted.parquet", "--reselect", "--out", "run2")
    updated = dfs.load_result("run2")
    assert (len(updated.names), updated.explain().r2.min() >= 0.95) == (5, True)


def test_check_names_a_pick_that_stopped_and_a_constant_that_started(run):
    table(300, 0).assign(spare=0.0).to_parquet("idle.parquet")
    fit = run(
        "select", "idle.parquet", "--labels", "grade", *BY, "-k", 4, "--out", "idle", "--json"
    )
    pick, noise = names_in(fit)[0], np.random.default_rng(3).normal(size=200)
    table(200, 1).assign(**{"spare": noise, pick: 0.0}).to_parquet("woken.parquet")
    outcome = run("check", "idle", "woken.parquet", "--json")
    broken = {(it["kind"], it["name"]) for it in json.loads(outcome.out)["worse"]}
    assert {("r2", "spare"), ("varies", pick)} <= broken


@pytest.mark.parametrize(("value", "words"), [(None, "rows with a value"), (100, "from its mean")])
def test_check_fails_for_a_pick_that_is_empty_or_in_another_unit(run, first_run, value, words):
    rows, pick = table(20, 1), first_run.names[1]
    rows.assign(**{pick: value and value * rows[pick]}).to_csv("spoilt.csv", index=False)
    outcome = run("check", "run", "spoilt.csv")
    (line,) = (line for line in outcome.out.splitlines() if words in line)
    assert (outcome.status, line.split()[-1]) == (3, pick)
