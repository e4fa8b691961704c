"""Selectors, results and graphs that a release pickled still work in every way."""

import json
import pickle
import subprocess
import sys

import dask
import numpy as np
import pytest
from sklearn.base import clone

import dfs
from tests.release.common import (
    FIXTURES,
    assert_matches,
    data_of,
    described,
    input_of,
    recorded,
    reselected,
)

FIRST = json.loads((FIXTURES / "release-1" / "pickles.json").read_text("utf-8"))
SECOND = {f"2/{name}": case for name, case in recorded("pickles").items()}
CASES = {f"1/{name}": case for name, case in FIRST.items()} | SECOND
LOAD_ALL = """
import pathlib, pickle, sys
for path in sys.argv[1:]:
    print(type(pickle.loads(pathlib.Path(path).read_bytes())).__name__)
"""


@pytest.fixture
def path_of(stored_by_release):
    folders = {"1": FIXTURES / "release-1", "2": stored_by_release}
    return lambda name: folders[name[0]] / "pickles" / f"{name[2:]}.pickle"


def labels_of(case):
    return data_of("dense")[1] if case.get("labelled", True) else None


@pytest.fixture(params=CASES)
def name(request):
    return request.param


@pytest.fixture
def case(name):
    return CASES[name]


@pytest.fixture
def old(name, path_of):
    return pickle.loads(path_of(name).read_bytes())


def test_plain_pickle_loads_them_in_a_process_that_has_not_imported_dfs(path_of):
    command = [sys.executable, "-W", "error", "-c", LOAD_ALL, *map(path_of, CASES)]
    loaded = subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, cwd=FIXTURES.parents[1]
    ).stdout.split()
    assert loaded == [case["selector"] for case in CASES.values()]


def test_it_is_a_fitted_selector_of_today(old, case):
    assert type(old) is getattr(dfs, case["selector"])
    assert repr(old).startswith(f"{case['selector']}(")
    assert old.get_params(deep=False).keys() == type(old)().get_params(deep=False).keys()
    options = {key: it for key, it in case["options"].items() if not key.endswith("graph")}
    assert {key: old.get_params()[key] for key in options} == options
    assert [name for name in case["attributes"] if not hasattr(old, name)] == []
    assert old.selected_.tolist() == case["selected"]
    np.testing.assert_allclose(old.scores_, case["scores"], rtol=1e-6)


def test_it_transforms_also_when_pickled_again(old, case):
    X, _ = input_of(case["data"])
    dataset, columns = dfs.open_dataset(X), sorted(case["selected"])
    for selector in (old, pickle.loads(pickle.dumps(old))):
        np.testing.assert_array_equal(selector.transform(X), np.asarray(dataset.X)[:, columns])
    assert list(old.get_feature_names_out()) == list(dataset.feature_names[columns])


@pytest.mark.filterwarnings("ignore:criterion is not")  # SPEC was stored with n_clusters
def test_it_refits_as_a_new_selector_does(old, case):
    X, y = input_of(case["data"], later=True)[0], labels_of(case)
    with dask.config.set(case["settings"]):
        new = clone(old).fit(X, y)
        assert_matches(described(old.fit(X, y).result_), described(new.result_))
    assert not np.array_equal(old.scores_, case["scores"]) or type(old) is dfs.RandomSelector


@pytest.mark.parametrize("name", SECOND)
def test_its_result_explains_and_selects_again(old, case):
    assert_matches(described(old.result_), case["result"])
    assert_matches(described(reselected(old.result_)), case["reselected"])


@pytest.mark.parametrize("name", [name for name, case in SECOND.items() if "updated" in case])
def test_it_takes_more_rows(old, case):
    old.partial_fit(input_of(case["data"], later=True)[0], labels_of(case))
    assert_matches(described(old.result_), case["updated"])


def test_its_result_is_shown_and_saved(old, case, tmp_path):
    result = old.result_
    assert type(result) is dfs.Result
    assert result.method in repr(result).lower()
    assert result.to_frame().index[: len(case["selected"])].tolist() == case["selected"]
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


def test_a_result_that_was_pickled_alone_explains_and_selects_again(stored_by_release):
    result = pickle.loads((stored_by_release / "alone" / "result.pickle").read_bytes())
    case = recorded("results")["table"]
    assert_matches(described(result), case["result"])
    assert_matches(described(reselected(result)), case["reselected"])


@pytest.mark.parametrize("search", ["exact", "landmarks"])
def test_a_graph_that_was_pickled_or_saved_alone_is_whole(stored_by_release, search):
    path = stored_by_release / "alone" / search
    weights, (X, _) = np.load(path.with_suffix(".npy")), data_of("dense")
    expected = dfs.LaplacianSelector(4, graph=dfs.Graph.from_scipy(weights)).fit(X[:40]).scores_
    for graph in (pickle.loads(path.with_suffix(".pickle").read_bytes()), dfs.Graph.load(path)):
        np.testing.assert_allclose(graph.to_scipy().toarray(), weights, rtol=1e-6)
        found = dfs.LaplacianSelector(4, graph=graph).fit(X[:40]).scores_
        np.testing.assert_allclose(found, expected, atol=1e-5)
