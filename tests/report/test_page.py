import html
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dfs
from dfs.cli import main
from tests import planted
from tests.public import SELECTORS

OLD = Path(__file__).parents[1] / "fixtures" / "result-v1"
NAMES = ["-a", "b, c", "$(touch x)", "it's", "<b>", "7", "g", "h"]


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(OLD, tmp_path / "run")


def page_of(result, folder):
    dfs.write_report(result, folder / "page.html", overwrite=True)
    return (folder / "page.html").read_text("utf-8")


def code_in(page):
    """The command, if there is one, and the Python."""
    return [html.unescape(code) for code in re.findall(r"<pre .*?>(.*?)</pre>", page, re.DOTALL)]


def test_an_old_result_is_reported_beside_its_folder(run, capsys):
    assert main(["report", f"{run}/", "--image-shape", "1x3"]) == 0
    assert capsys.readouterr().out == f"{run}.html\n"
    page = Path(f"{run}.html").read_text("utf-8")
    assert "温度" in page
    assert page.count("<img") == 3
    assert "graph=..." in page
    assert 'id="command"' not in page


def test_only_an_earlier_report_is_replaced_and_only_on_request(run, tmp_path, capsys):
    foreign, page = tmp_path / "mine.html", tmp_path / "page.html"
    foreign.write_text("<!doctype html>\n<p>mine</p>")
    for place in (foreign, run, run / "dfs.json"):
        assert main(["report", str(run), "--out", str(place), "--overwrite"]) == 2
        assert "not a report" in capsys.readouterr().err
    assert foreign.read_text().endswith("mine</p>")
    command = ["report", str(run), "--out", str(page)]
    assert [main(command), main(command), main([*command, "--overwrite"])] == [0, 2, 0]


def test_without_matplotlib_the_rest_is_written(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.warns(dfs.SelectionWarning, match=r"pip install '\.\[plot\]'"):
        dfs.write_report(dfs.load_result(run), tmp_path / "page.html")
    assert "<bdi>step</bdi>" in (tmp_path / "page.html").read_text("utf-8")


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


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", SELECTORS)
def test_every_method_is_reported_and_named(name, tmp_path):
    X, labels, _ = planted.clusters(60, 8)
    page = page_of(SELECTORS[name](1).fit(np.abs(X), labels).result_, tmp_path)
    assert f"dfs.{name}(n_features_to_select=1)" in code_in(page)[-1]
    assert page.count("<img") >= 5
