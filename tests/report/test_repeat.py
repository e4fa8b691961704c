"""The report's commands and Python, run as a user would paste them."""

import json
import shlex
import subprocess

import anndata
import numpy as np
import pandas as pd
import pytest

import dfs
from dfs.cli import main
from tests import planted
from tests.report.pages import code_in, page_of

NAMES = ["-a", "b, c", "$(touch x)", "it's", "<b>", "7", "g", "h"]

# Bash reads the commands. For each, this prints the words, and copies a pipe to a file.
RECORDER = r"""dfs() {
    for word; do
        [[ $word == /dev/fd/* ]] && ((++n)) && cat "$word" > "table$n" && word="table$n"
        printf '%s\0' "$word"
    done
    echo
}
"""


@pytest.fixture(autouse=True)
def without_pictures(monkeypatch):
    monkeypatch.setattr("dfs.report.page.pictures_of", lambda *_: {"fit": ""})


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, labels, _ = planted.clusters(n_columns=8)
    pd.DataFrame(X, columns=NAMES).assign(kind=labels % 2).to_csv("a.csv", index=False)
    return tmp_path / "a.csv"


def check_repeated(result, folder, capsys):
    command, python = code_in(page_of(result, folder))
    recorded = subprocess.check_output(["bash", "-c", RECORDER + command], text=True)
    for line in recorded.splitlines():
        assert main([*line.split("\0")[:-1], "--json"]) == 0
    printed = json.loads(capsys.readouterr().out.splitlines()[-1])
    exec(python, scope := {})
    gains = result.explain()["gain"].dropna().tolist()
    for again in (printed, json.loads(scope.get("result", scope["selector"].result_).to_json())):
        assert (again["names"], again["n_samples"]) == (result.names, result.n_samples)
        assert [it for it in again["explanation"]["gain"] if it is not None] == pytest.approx(gains)
    return command


def test_the_command_and_the_python_repeat_the_run(tmp_path, capsys):
    path = tmp_path / "my data; 'new'.csv"
    frame = pd.DataFrame(planted.clusters(n_columns=8).X, columns=NAMES).assign(batch=1)
    frame.to_csv(path, sep=";", decimal=",", index=False)
    data = dfs.open_dataset(path, separator=";", decimal=",", header=True, labels="batch")
    options = {"keep": [0, 1, 4, 5], "exclude": NAMES[2:4], "subspace": True, "beta": 0.2}
    result = dfs.BalancedSpectralSelector(5, n_clusters=3, **options).fit(data).result_
    command, python = code_in(page_of(result, tmp_path))

    assert "'$(touch x)'" in command
    assert main([*shlex.split(command)[1:], "--json"]) == 0
    again = json.loads(capsys.readouterr().out)
    assert (again["names"], again["scores"]) == (result.names, list(result.scores))
    exec(python, scope := {})
    assert list(scope["selector"].scores_) == list(result.scores)


def test_a_run_with_labels_is_repeated_with_them(tmp_path, capsys):
    X, labels, _ = planted.clusters(n_columns=8)
    frame = pd.DataFrame(X, columns=NAMES).assign(batch=np.arange(120) % 2, kind=labels)
    frame.to_csv(tmp_path / "a.csv", index=False)
    data = dfs.open_dataset(tmp_path / "a.csv", labels=["batch", "kind"])
    result = dfs.FisherSelector(2).fit(data, "kind").result_
    command, python = code_in(page_of(result, tmp_path))
    assert python.endswith(".fit(data, y='kind')")
    assert main([*shlex.split(command)[1:], "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["names"] == result.names
    assert 'id="command"' not in page_of(dfs.FisherSelector(2).fit(data, labels), tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"min_r2": 0.6, "exclude": ["[gh]", "b, *"]},
        {"column_groups": {"x;y": [1, "it's"]}, "keep": "x;y", "n_features_to_select": 2},
        {"costs": {"*": 2, 6: 0.5, "$(touch x)": 1}, "budget": 4},
        {"costs": np.arange(8) + 1, "budget": 9, "keep": np.arange(8) == 3},
    ],
)
def test_patterns_groups_and_costs_are_repeated(options, path, capsys):
    result = dfs.ReconstructionSelector(**options).fit(dfs.open_dataset(path, labels="kind"))
    check_repeated(result.result_, path.parent, capsys)
    assert not (path.parent / "x").exists()


@pytest.mark.parametrize("y", ["kind", None])
def test_separation_is_repeated_with_the_labels_only_if_it_had_them(y, path, capsys):
    grouping = {} if y else {"n_clusters": 3, "grouping": "kmeans"}
    selector = dfs.SeparationSelector(3, normalize=None, **grouping)
    selector.fit(dfs.open_dataset(path, labels="kind"), y)
    assert ("--labels" in check_repeated(selector.result_, path.parent, capsys)) == bool(y)


def test_updates_and_reselections_are_repeated_in_turn(path, capsys):
    pd.read_csv(path)[:50].pow(2).to_csv("b.csv", index=False)
    selector = dfs.ReconstructionSelector(3, keep="g").fit(dfs.open_dataset(path, labels="kind"))
    selector.partial_fit(dfs.open_dataset("b.csv", labels="kind"))
    selector.result_.reselect(exclude=0, keep=None).reselect(4).save("saved")
    command = check_repeated(dfs.load_result("saved"), path.parent, capsys)
    verbs = [line.split()[1] for line in command.splitlines()]
    assert verbs == ["select", "update", "reselect", "reselect"]


@pytest.mark.parametrize("last", [[], ["--reselect"]])
def test_updates_that_keep_the_picks_are_repeated(path, capsys, last):
    for name, power in (("b.csv", 2), ("c.csv", 3)):
        pd.read_csv(path).pow(power).to_csv(name, index=False)
    commands = [
        ["select", "a.csv", "--labels", "kind", "--method", "fisher", "-k", "2"],
        ["update", "saved1", "b.csv"],
        ["reselect", "saved2", "-k", "4"],
        ["update", "saved3", "c.csv", *last],
    ]
    for number, command in enumerate(commands, 1):
        assert main([*command, "--out", f"saved{number}"]) == 0
    command = check_repeated(dfs.load_result("saved4"), path.parent, capsys)
    verbs = [line.split()[1] for line in command.splitlines()]
    assert verbs == ["select", "update", *["reselect"] * (not last), "update"]
    assert command.count("--reselect") == 2 * len(last)


def test_hundreds_of_kept_columns_are_repeated_with_few_flags(tmp_path, capsys):
    names = [*NAMES, *(f"gene{number}" for number in range(450))]
    values = np.random.default_rng(0).normal(size=(12, len(names)))
    anndata.AnnData(
        values, var=pd.DataFrame({"symbol": names}, names[::-1]).add_prefix("id", axis=0)
    ).write_h5ad(tmp_path / "a.h5ad")
    data = dfs.open_dataset(tmp_path / "a.h5ad", names="symbol")
    result = dfs.VarianceSelector(452, keep=names[:450]).fit(data).result_
    command, _ = code_in(page_of(result, tmp_path))
    assert command.count("--keep") < 6
    assert main([*shlex.split(command)[1:], "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["names"] == result.names
