"""A rerun takes finished stages from the work directory, and never a stale one."""

import os
import shutil
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import dfs
from dfs.blocks import checkpoint
from tests import planted
from tests.cluster.watching import on_threads, resumed, take_reads, tallied, write_store

X = planted.clusters().X
STAGES = {
    "BalancedSpectralSelector": ["moments", "graph", "embedding", "alternation", "selection"],
    "LaplacianSelector": ["moments", "graph", "laplacian", "selection"],
    "MarkovSelector": ["moments", "graph", "walk", "selection"],
}

pytestmark = pytest.mark.usefixtures("work_dir")


def assert_as_if_fresh(selector, data):
    fresh = on_threads(clone(selector), data)
    assert_array_equal(selector.selected_, fresh.selected_)
    assert_allclose(selector.scores_, fresh.scores_, atol=1e-9)


def test_a_rerun_resumes_every_stage_and_reads_no_chunk(make_selector, tmp_path):
    store = write_store(tmp_path / "X.zarr", X)
    assert resumed(make_selector(4).fit(tallied(store))) == []
    assert take_reads(store) > 0
    again = make_selector(4).fit(tallied(store))
    assert resumed(again) == STAGES[make_selector.func.__name__]
    assert take_reads(store) == 0
    assert_as_if_fresh(again, store)


CHANGES = [
    {"n_features_to_select": 6},
    {"selection": "threshold", "max_redundancy": 0.9},
    {"selection": "threshold", "max_redundancy": 0.4},
    {"keep": [15]},
    {"exclude": [0, 3]},
    {"scale": "center"},
    {"scale": "l2"},
    {"max_samples": 90},
    {"max_samples": 90, "random_state": 1},
    {"n_neighbors": 4},
    {"metric": "cosine"},
    {"bandwidth_scale": 2.0},
    {"n_clusters": 4},
    {"gamma": 0.5},
    {"damping": 0.5},
    {"prior": np.arange(1.0, 17)},
    {"prior": np.arange(16.0, 0, -1)},
]


def test_changed_parameters_give_their_own_answer(make_selector):
    known = make_selector(4).fit(X).get_params()
    for change in (change for change in CHANGES if change.keys() <= known.keys()):
        assert_as_if_fresh(make_selector(4).set_params(**change).fit(X), X)


def test_a_changed_parameter_keeps_the_stages_before_it():
    dfs.BalancedSpectralSelector(4, n_clusters=3).fit(X)
    changed = dfs.BalancedSpectralSelector(4, n_clusters=3, gamma=0.5).fit(X)
    assert resumed(changed) == ["moments", "graph", "embedding"]


def test_each_own_graph_has_its_own_scores():
    for seed in (0, 1):
        graph = sparse.csr_array(planted.weights(len(X), seed=seed))
        assert_as_if_fresh(dfs.LaplacianSelector(4, graph=graph).fit(X), X)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, da.from_array])
def test_one_changed_value_is_noticed(form):
    changed = X.copy()
    changed[77, 5] += 1e-9
    dfs.MarkovSelector(4).fit(form(X))
    assert resumed(dfs.MarkovSelector(4).fit(form(X.copy()))) == STAGES["MarkovSelector"]
    assert "moments" not in resumed(dfs.MarkovSelector(4).fit(form(changed)))


def test_a_chunk_replaced_by_one_of_the_same_size_and_time_is_noticed(tmp_path):
    store = write_store(tmp_path / "X.zarr", X)
    dfs.MarkovSelector(4).fit(store)
    chunk = store / "c" / "1" / "0"
    before = chunk.stat()
    chunk.write_bytes(planted.clusters(seed=1).X[:30].tobytes())
    os.utime(chunk, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert chunk.stat().st_size == before.st_size
    assert_as_if_fresh(dfs.MarkovSelector(4).fit(store), store)


def test_a_checkpoint_without_its_manifest_is_cleared_and_made_again(work_dir):
    dfs.LaplacianSelector(4).fit(X)
    (manifest,) = work_dir.glob("graph-*/*/dfs.json")
    manifest.unlink()
    again = dfs.LaplacianSelector(4).fit(X)
    assert resumed(again) == ["moments", "laplacian", "selection"]
    assert not manifest.parent.exists()
    assert_as_if_fresh(again, X)


def cut_short(file):
    file.write_bytes(file.read_bytes()[:-20])


@pytest.mark.parametrize(
    ("name", "damage"), [("*.npz", cut_short), ("*.npz", Path.unlink), ("dfs.json", cut_short)]
)
def test_a_damaged_checkpoint_is_passed_over_once(work_dir, placement, name, damage):
    dfs.LaplacianSelector(4).fit(X)
    damage(min(work_dir.glob(f"graph-*/*/{name}")))
    with pytest.warns(dfs.SelectionWarning, match="checkpoint was passed over.*graph-"):
        again = dfs.LaplacianSelector(4).fit(X)
    assert "graph" not in resumed(again)
    assert_as_if_fresh(again, X)
    assert resumed(dfs.LaplacianSelector(4).fit(X)) == STAGES["LaplacianSelector"]


def test_another_format_version_computes_afresh(monkeypatch):
    dfs.MarkovSelector(4).fit(X)
    monkeypatch.setattr(checkpoint, "FORMAT_VERSION", 2)
    assert resumed(dfs.MarkovSelector(4).fit(X)) == []


def test_an_input_that_its_text_does_not_tell_apart_matches_nothing():
    class Opaque:
        def __str__(self):
            return "the same"

    for turn in range(2):
        assert checkpoint.resumable("stage", Opaque, {"turn": turn}.copy) == {"turn": turn}


def test_the_work_directory_may_be_a_url(tmp_path):
    with dask.config.set({"dfs.work-dir": f"memory://{tmp_path.name}"}):
        dfs.MarkovSelector(4).fit(X)
        assert resumed(dfs.MarkovSelector(4).fit(X)) == STAGES["MarkovSelector"]


def test_format_version_1_still_opens(work_dir):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "checkpoint-v1", work_dir)
    saved = checkpoint.resumable(
        "stage", lambda: [np.arange(3.0), {"seed": 0}], lambda: pytest.fail("computed again")
    )
    assert saved["facts"] == {"rounds": 2, "history": [0.5, 0.25]}
    assert_array_equal(saved["dense"], [1.0, 2.0, 3.0])
    assert_array_equal(saved["sparse"].toarray(), planted.path(3).toarray())
    assert_array_equal(saved["blocks"].bounds, [0, 1, 3])
    assert_array_equal(saved["blocks"].gather(), [[0, 1], [2, 3], [4, 5]])
