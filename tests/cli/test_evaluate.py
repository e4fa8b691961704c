import io
import json

import numpy as np
import pandas as pd
import pytest

import dfs
from dfs.evaluation import compare, stability, sweep

KINDS = np.repeat([3, 5, 8], 40)


@pytest.fixture
def table(tmp_path, values):
    path = tmp_path / "data.csv"
    pd.DataFrame(values).add_prefix("c").assign(variety=KINDS).to_csv(path, index=False)
    return path


def test_json_has_the_curves_of_the_python_call(run, table, values):
    options = "--method", "markov,bsfs", "--clusters", 3, "--damping", 0.5, "-m", "2,4", "--json"
    measures = ["explained_variance", "accuracy"]
    done = run("evaluate", table, "--labels", "variety", "--measures", ",".join(measures), *options)
    selectors = [dfs.MarkovSelector(damping=0.5), dfs.BalancedSpectralSelector(n_clusters=3)]
    expected = compare(values, selectors, KINDS, m=[2, 4], measures=measures)
    content = json.loads(done.out)
    assert list(content) == ["format", "version", "curves", "suggested"]
    pd.testing.assert_frame_equal(pd.DataFrame(content["curves"]), expected)


def test_without_labels_the_table_ends_in_a_suggestion(run, store):
    curves, suggested = run("evaluate", store, "-k", 3, "--clusters", 3).out.split("suggested:\n")
    header, *rows = (line.split() for line in curves.strip().splitlines())
    assert header == ["method", "m", "explained_variance", "neighbors_preserved", "redundancy"]
    methods = ["auto", "bsfs", "markov", "laplacian", "variance", "random"]
    assert [row[0] for row in rows] == [*np.repeat(methods, 3), "all"]
    assert [line.split()[0] for line in suggested.splitlines()[1:]] == methods


def test_a_saved_result_as_csv(run, store, tmp_path):
    run("select", store, "--method", "markov", "-k", 4, "--out", tmp_path / "run")
    printed = run("evaluate", store, "--run", tmp_path / "run", "--csv").out
    expected = compare(store, {f"markov ({tmp_path / 'run'})": dfs.MarkovSelector(4)})
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(printed)), expected)


def test_a_saved_result_on_rows_with_missing_values(run, refusal, values, tmp_path):
    dfs.VarianceSelector(2).fit(values).result_.save(tmp_path / "run")
    values[0, 0] = np.nan
    np.save(tmp_path / "a.npy", values)
    command = "evaluate", tmp_path / "a.npy", "--run", tmp_path / "run", "--csv"
    assert "NaN in these columns" in refusal(*command, "--nan-policy", "raise")
    curves = pd.read_csv(io.StringIO(run(*command).out))
    assert curves["method"].unique()[1:].tolist() == ["variance", "random", "all"]
    assert curves.notna().all(axis=None)


@pytest.mark.filterwarnings("default::dfs.SelectionWarning")
def test_a_table_as_it_comes_with_the_default_methods_and_a_run(run, values, tmp_path):
    frame = pd.DataFrame(values[:, 4:8]).add_prefix("c").assign(variety=KINDS)
    frame = frame.assign(ward=[f"w{it}" for it in KINDS], visit_nbr=np.arange(120) * 7)
    frame.loc[::9, "c0"] = np.nan
    frame.to_csv(path := tmp_path / "stays.csv", index=False)
    options = "--labels", "variety", "-k", 2
    run("select", path, *options, "--out", tmp_path / "run")
    options += "-m", 1, "--measures", "balanced_accuracy", "--csv"
    fitted = run("evaluate", path, *options, "--exclude", "c3")
    curves = pd.read_csv(io.StringIO(fitted.out), index_col="method")["balanced_accuracy"]
    assert curves["auto"] == 1 > 0.6 > curves[["bsfs", "markov", "laplacian"]].max()
    saved = run("evaluate", path, *options[:2], *options[4:], "--run", tmp_path / "run")
    assert pd.read_csv(io.StringIO(saved.out))["balanced_accuracy"][0] == 1
    assert "are not held out" in saved.err
    assert "are not held out" not in fitted.err


def test_stability(run, store):
    printed = run("evaluate", store, "--stability", "--method", "markov", "-k", 5, "--csv").out
    frame = pd.read_csv(io.StringIO(printed))
    assert set(frame.pop("method")) == {"markov"}
    pd.testing.assert_frame_equal(frame, stability(store, dfs.MarkovSelector(5)))


def test_a_sweep_takes_the_methods_that_have_its_parameter(run, store):
    command = "evaluate", store, "--sweep", "threshold", "--values", "0.05,0.4", "-k", 5
    first, second = json.loads(run(*command, "--json").out)["sweep"]
    expected = sweep(store, dfs.MarkovSelector(5), "threshold", [0.05, 0.4])
    assert [first["selected"], second["selected"]] == expected.selected.tolist()
    assert (first["overlap"], second["overlap"]) == (None, expected.overlap[1])
    assert run(*command).out.splitlines()[1].split()[:3] == ["markov", "threshold", "0.05"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "markov,pca"], "--method must be one of"),
        (["--method", "markov,laplacian", "--alpha", 2], "not an option of markov or laplacian"),
        (["--batch", "donor"], "Leave out --batch"),
        (["--labels", "kind"], "no label column 'kind'"),
        (["--measures", "accuracy"], "--labels"),
        (["-m", "5,13"], "more than the 12 columns"),
        (["--values", "1,2"], "--sweep"),
        (["--sweep", "alpha"], "--values"),
        (["--sweep", "colour"], "--sweep, for auto, must be one of"),
        (["--sweep", "threshold", "-m", 3], "with -k"),
        (["--stability", "--measures", "nmi"], "for curves"),
    ],
)
def test_refusals(refusal, store, options, message):
    assert message in refusal("evaluate", store, *options)


@pytest.mark.filterwarnings("default::dfs.SelectionWarning")
def test_a_runs_category_is_read_as_one_where_new_rows_look_like_numbers(run, tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"code": random.choice(["V45", "E8", "250"], 700), "x": random.random(700)}
    )
    table.loc[601:, "code"] = random.choice(["250", "428"], 99)
    table.loc[600, "code"] = "V45"
    table["label"] = table["code"] == "250"
    old, new, saved = tmp_path / "old.csv", tmp_path / "new.csv", tmp_path / "run"
    table[:600].to_csv(old, index=False)
    table[600:].to_csv(new, index=False)
    assert run("select", old, "--labels", "label", "-k", 1, "--out", saved).status == 0
    options = "--run", saved, "--measures", "balanced_accuracy", "--json"
    curves = json.loads(run("evaluate", new, "--labels", "label", *options).out)["curves"]
    assert curves[0]["balanced_accuracy"] > 0.95


@pytest.mark.filterwarnings("default::dfs.SelectionWarning")
def test_several_runs_each_find_their_columns_in_their_roles(run, tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(120, 2)), columns=["a", "b"])
    table = table.assign(city=[f"c{it}" for it in KINDS], kind=KINDS, leak=100.0 * KINDS)
    table.to_csv(path := tmp_path / "t.csv", index=False)
    runs = []
    for name, own in {"cities": ["--as-features", "city"], "numbers": []}.items():
        flags = "--labels", "kind", "--labels", "leak", "--method", "fisher", "-k", 1, *own
        assert run("select", path, *flags, "--out", tmp_path / name).status == 0
        runs += "--run", tmp_path / name
    flags = "--labels", "kind", "--measures", "balanced_accuracy", "--csv"
    done = run("evaluate", path, *runs, *flags)
    assert done.status == 0, done.err
    curves = pd.read_csv(io.StringIO(done.out))
    best = curves.groupby("method", sort=False)["balanced_accuracy"].max()
    assert best.iloc[0] == 1 > 0.6 > best.iloc[1]
    assert curves["m"].iloc[-1] == 5  # a, b and three cities, but not the other label
