import dataclasses
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal

import dfs
from tests import planted

NAMES = ["<b>x</b>", "=1+1", "温度", 'a "b"\n', "007", ""]
FRAME = pd.DataFrame(planted.factors(40, 6), columns=NAMES)


def test_a_saved_result_reads_back_equal(make_selector, placement, tmp_path):
    result = make_selector(3, keep=["温度"]).fit(FRAME).result_
    result.save(tmp_path / "new" / "run [1]")
    loaded = dfs.load_result(tmp_path / "new" / "run [1]")
    assert loaded.to_json() == result.to_json()
    assert_array_equal(loaded.history, result.history)


def test_it_tells_what_the_selector_found(make_selector):
    fitted = make_selector(3).fit(FRAME)
    result, frame = fitted.result_, fitted.result_.to_frame()
    assert result.names == [NAMES[column] for column in fitted.selected_] == list(frame.name[:3])
    assert list(frame["rank"]) == [1, 2, 3, 4, 5, 6]
    assert_array_equal(frame.sort_index().score, fitted.scores_)
    assert_array_equal(frame.sort_index().selected, fitted.get_support())
    assert result.parameters == fitted.get_params()
    assert result.versions["dfs"] == dfs.__version__
    assert "3 of 6 columns" in repr(result)


def test_parameters_from_numpy_are_saved_as_plain_values(tmp_path):
    options = {"tol": np.float64(1e-6), "threshold": np.float32(0.25), "prior": np.arange(6)}
    dfs.MarkovSelector(np.int64(3), **options).fit(FRAME).result_.save(tmp_path)
    result = dfs.load_result(tmp_path)
    assert result.converged is True
    assert_equal({name: result.parameters[name] for name in options}, options)


def test_it_cannot_be_changed_even_after_pickling():
    fitted = dfs.MarkovSelector(3).fit(FRAME)
    fitted.scores_[:] = 0
    for result in (fitted.result_, pickle.loads(pickle.dumps(fitted.result_))):
        assert result.scores.all()
        with pytest.raises(ValueError, match="read-only"):
            result.selected[0] = 5
        with pytest.raises(dataclasses.FrozenInstanceError):
            result.method = "other"


def test_a_notebook_shows_names_as_typed():
    html = dfs.MarkovSelector(6).fit(FRAME).result_._repr_html_()
    assert "&lt;b&gt;x&lt;/b&gt;" in html
    assert "温度" in html


def test_a_notebook_shows_the_start_of_a_long_selection():
    html = dfs.MarkovSelector(25).fit(planted.factors(20, 30)).result_._repr_html_()
    assert html.partition("</table>")[0].count("<tr>") == 21
    assert "5 more" in html


def test_format_version_1_is_still_read():
    folder = Path(__file__).parents[1] / "fixtures" / "result-v1"
    assert json.loads((folder / "dfs.json").read_text())["version"] == 1
    result = dfs.load_result(folder)
    assert (result.method, result.n_samples, result.names) == ("laplacian", 4, ["step", "温度"])
    assert result.scores == pytest.approx([1 / 3, -1, 1 / 3])
    assert list(result.ranking) == [1, 3, 2]


def test_format_version_1_has_no_summary_and_says_so(tmp_path):
    dfs.load_result(Path(__file__).parents[1] / "fixtures" / "result-v1").save(tmp_path)
    result = dfs.load_result(tmp_path)
    assert result.to_csv().startswith("column,name,score,rank,selected\r\n")
    assert "step" in result._repr_html_()
    for call in (result.explain, result.reselect, result.confusions):
        with pytest.raises(dfs.InputError, match="has no summary"):
            call()
