import re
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
from tests.report.pages import code_in, page_of

OLD = Path(__file__).parents[1] / "fixtures" / "result-v1"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(OLD, tmp_path / "run")


def rows_of(name, page):
    body = re.search(f'<div id="{name}".*?<tbody>(.*?)</tbody>', page, re.DOTALL)[1]
    cells = (re.findall("<td.*?>(.*?)</td>", row) for row in body.splitlines())
    return [[re.sub("<.*?>", "", cell) for cell in row] for row in cells]


def test_an_old_result_is_reported_beside_its_folder(run, capsys):
    assert main(["report", f"{run}/", "--image-shape", "1x3"]) == 0
    assert capsys.readouterr().out == f"{run}.html\n"
    page = Path(f"{run}.html").read_text("utf-8")
    assert "温度" in page
    assert page.count("<img") == 3
    assert "graph=..." in page
    assert 'id="command"' not in page
    assert "has no summary" in page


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


def test_the_tables_say_what_explain_does_and_dirt_is_warned_of(tmp_path):
    X, labels, _ = planted.clusters(300, 20)
    frame, batch = pd.DataFrame(X).add_prefix("c"), np.arange(300) % 2
    frame["c19"] += 9 * batch
    frame.iloc[5] = 9999
    with pytest.warns(dfs.SelectionWarning):
        result = dfs.SeparationSelector(2).fit(frame, labels, batch=batch).result_
    page, table = page_of(result, tmp_path), result.explain()
    assert "Codes such as 9999" in page
    assert [row[1:5] for row in rows_of("picks", page)] == [
        [it.Index, f"{it.gain:#.4g}", f"{it.explained:.1%}", str(it.marks)]
        for it in table.loc[result.names].itertuples()
    ]
    assert [row[0] for row in rows_of("batch", page)] == ["c19"]
    assert [row[:4] for row in rows_of("unexplained", page)] == [
        [it.Index, f"{it.r2:.3f}", f"{it.error:.3g}", it.closest_pick]
        for it in table.query("status == 'unexplained'").sort_values("r2").itertuples()
    ]
    assert [row[:4] for row in rows_of("groups", page)] == [
        [str(it.Index), str(it.size), f"{it.recall:.0%}", f"{it.precision:.0%}"]
        for it in result.groups().sort_values("recall", kind="stable").itertuples()
    ]
    for title in ("Explained share", "Markers: 2 picks", "Confusion between"):
        assert f'alt="{title}' in page


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", SELECTORS)
def test_every_method_is_reported_and_named(name, tmp_path):
    X, labels, _ = planted.clusters(60, 8)
    selector = SELECTORS[name](1).fit(np.abs(X), labels)
    page, name = (
        page_of(selector.result_, tmp_path),
        type(getattr(selector, "selector_", selector)).__name__,
    )
    assert f"dfs.{name}(n_features_to_select=1)" in code_in(page)[-1]
    assert page.count("<img") >= 5


def test_it_opens_with_the_verdict_and_the_worst_group_or_column_first(tmp_path):
    X, labels, _ = planted.clusters(300, 8)
    labels = np.where(np.arange(300) % 10, labels.astype(str), "<hidden>")
    result = dfs.SeparationSelector(3).fit(X, labels).result_
    opening = page_of(result, tmp_path).partition("Worth a second look")[0]
    recall = result.groups()["recall"]
    assert recall.idxmin() == "<hidden>"
    assert f"<b>{recall.min():.0%}</b>in the worst group, &lt;hidden&gt;" in opening
    assert opening.index("<bdi>&lt;hidden&gt;") == opening.index("<bdi>")
    (tmp_path / "columns").mkdir()
    result = dfs.ReconstructionSelector(3).fit(X).result_
    opening = page_of(result, tmp_path / "columns").partition("Worth a second look")[0]
    assert opening.partition("<bdi>")[2].startswith(f"{result.explain()['r2'].idxmin()}<")
