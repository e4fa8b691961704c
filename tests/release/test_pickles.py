"""Selectors that release 1 fitted and pickled still work in every way."""

import pickle
import subprocess
import sys

import dask
import numpy as np
import pytest
from sklearn.base import clone

import dfs
from tests.release.freeze import RELEASE, data_of, read

CASES = read("pickles")
LOAD_ALL = """
import pathlib, pickle, sys
for path in sys.argv[1:]:
    print(type(pickle.loads(pathlib.Path(path).read_bytes())).__name__)
"""


def path_of(name):
    return RELEASE / "pickles" / f"{name}.pickle"


@pytest.fixture(params=CASES)
def name(request):
    return request.param


@pytest.fixture
def case(name):
    return CASES[name]


@pytest.fixture
def old(name):
    return pickle.loads(path_of(name).read_bytes())


def test_plain_pickle_loads_them_in_a_process_that_has_not_imported_dfs():
    command = [sys.executable, "-W", "error", "-c", LOAD_ALL, *map(path_of, CASES)]
    loaded = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()
    assert loaded == [case["selector"] for case in CASES.values()]


def test_it_is_a_fitted_selector_of_today(old, case):
    assert type(old) is getattr(dfs, case["selector"])
    assert repr(old).startswith(f"{case['selector']}(")
    assert old.get_params(deep=False).keys() == type(old)().get_params(deep=False).keys()
    assert [name for name in case["attributes"] if not hasattr(old, name)] == []
    assert old.selected_.tolist() == case["selected"]
    np.testing.assert_allclose(old.scores_, case["scores"], rtol=1e-6)


def test_it_transforms_also_when_pickled_again(old, case):
    X, _ = data_of(case)
    columns = sorted(case["selected"])
    for selector in (old, pickle.loads(pickle.dumps(old))):
        np.testing.assert_array_equal(selector.transform(X), np.asarray(X)[:, columns])
    prefix = "gene " if case["data"] == "named" else "x"
    assert old.get_feature_names_out().tolist() == [f"{prefix}{column}" for column in columns]


def test_it_and_its_clone_refit_to_the_same_picks(old, case):
    with dask.config.set(case["settings"]):
        for selector in (clone(old), old):
            assert selector.fit(*data_of(case)).selected_.tolist() == case["selected"]


def test_its_result_is_shown_and_saved(old, case, tmp_path):
    result = old.result_
    assert type(result) is dfs.Result
    assert result.method in repr(result).lower()
    assert result.to_frame().index[:4].tolist() == case["selected"]
    assert set(result.stands_for()["pick"]) <= set(case["selected"])
    result.save(tmp_path / "run")
    assert dfs.load_result(tmp_path / "run").to_json() == result.to_json()


def test_its_graph_is_whole(old, case, tmp_path):
    graph = old.graph_
    if case["graph"] is None:
        assert graph is None
        return
    assert type(graph) is dfs.Graph
    weights = graph.to_scipy()
    assert (graph.nnz, weights.sum()) == (case["graph"]["nnz"], pytest.approx(case["graph"]["sum"]))
    assert f"{weights.shape[0]} nodes" in repr(graph)
    np.testing.assert_allclose(graph.transition() @ np.ones(graph.shape[0]), 1, rtol=1e-5)
    graph.save(tmp_path / "graph")
    saved = dfs.Graph.load(tmp_path / "graph")
    assert (saved.to_scipy() != weights).nnz == 0
    assert saved.diagnostics == graph.diagnostics
