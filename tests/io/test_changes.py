"""An input that would differ between passes is computed once, or refused."""

import gc
import os
import shutil

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr

import dfs
from tests import planted
from tests.cluster.faults import at_stage
from tests.io.formats import frame_of, names_of, written

X, KINDS, _ = planted.clusters(120, 8, 3)
OTHER = X[::-1, ::-1].copy()


@pytest.fixture
def merged():
    left = frame_of(X).assign(id=np.arange(len(X)))
    right = pd.DataFrame({"id": left["id"], "label": KINDS}).sample(frac=1, random_state=0)
    with dask.config.set({"dataframe.shuffle.method": "disk", "num_workers": 4}):
        yield dd.from_pandas(left, 8).merge(dd.from_pandas(right, 8), on="id")


def test_the_rows_of_a_merged_frame_keep_their_labels(merged, tmp_path):
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        data = dfs.open_dataset(merged, labels=["id", "label"])
    store = dfs.convert(data, tmp_path / "a.zarr")
    rows = store.labels("id").compute()
    assert sorted(rows) == list(range(len(X)))
    np.testing.assert_array_equal(store.X, X[rows])
    np.testing.assert_array_equal(store.labels("label"), KINDS[rows])
    found = dfs.FisherSelector(3).fit(data, "label").scores_
    np.testing.assert_allclose(found, dfs.FisherSelector(3).fit(X, KINDS).scores_)
    assert len(list(tmp_path.glob("dfs-scratch-*"))) == 1
    del data
    gc.collect()
    assert not list(tmp_path.glob("dfs-scratch-*"))


def test_the_array_of_a_merged_frame_is_computed_once(merged):
    found = dfs.LaplacianSelector(3).fit(merged[names_of(X)].to_dask_array()).scores_
    np.testing.assert_allclose(found, dfs.LaplacianSelector(3).fit(X).scores_, rtol=1e-6)


def test_labels_that_are_shuffled_apart_from_their_rows_are_refused(merged):
    for y in (merged["label"], merged["label"].to_dask_array()):
        with pytest.raises(dfs.InputError, match=r"y comes from a merge.*persist"):
            dfs.FisherSelector(3).fit(merged[names_of(X)], y)
    expected = dfs.FisherSelector(3).fit(X, KINDS).scores_
    for frame in (merged.persist(), merged.set_index("id")):
        found = dfs.FisherSelector(3).fit(frame[names_of(X)], frame["label"]).scores_
        np.testing.assert_allclose(found, expected)


def shuffled_anew(part):
    return part.sample(frac=1, random_state=np.random.default_rng())


def test_a_frame_that_is_shuffled_anew_on_each_pass_is_refused(tmp_path):
    frame = dd.from_pandas(frame_of(X).assign(label=KINDS), 3).map_partitions(shuffled_anew)
    data = dfs.open_dataset(frame, labels="label")
    for read in (data.labels("label").compute, lambda: dfs.convert(data, tmp_path / "a.zarr")):
        with pytest.raises(dfs.InputError, match=r"changed between two readings.*persist"):
            read()
    assert not (tmp_path / "a.zarr").exists()


@pytest.mark.parametrize(("noise", "is_refused"), [(1e-15, False), (1e-3, True)])
def test_an_array_may_differ_between_passes_by_rounding_alone(noise, is_refused):
    draw = np.random.default_rng(0).normal
    holed = da.from_array(np.where(np.eye(*X.shape), np.nan, X), chunks=(40, -1))
    array = holed.map_blocks(lambda block: block * (1 + noise * draw(size=block.shape)))
    selector = dfs.LaplacianSelector(3, nan_policy="mean")
    if is_refused:
        with pytest.raises(dfs.InputError, match="changed between two readings"):
            selector.fit(array)
    else:
        np.testing.assert_allclose(selector.fit(array).scores_, selector.fit(holed).scores_)


def rewrite(name, folder, values=OTHER):
    shutil.rmtree(folder)
    folder.mkdir()
    return written(name, values, folder)[0]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "input").mkdir()
    with dask.config.set({"dfs.work-dir": str(tmp_path / "work")}):
        yield tmp_path / "input"


@pytest.mark.parametrize("name", ["v3.zarr", "dense.h5ad", "c.npy", "table.csv", "parquet-parts"])
def test_an_input_that_is_rewritten_during_a_fit_leaves_no_checkpoint(name, folder, tmp_path):
    path, selector = rewrite(name, folder, X), dfs.LaplacianSelector(3)
    with (
        at_stage("scores", lambda: rewrite(name, folder)),
        pytest.raises(dfs.InputError, match=f"changed while it was being read.*{name}"),
    ):
        selector.fit(path)
    assert not hasattr(selector, "result_")
    assert not list((tmp_path / "work").rglob("dfs.json"))


@pytest.mark.parametrize("opened", [str, zarr.open_array, lambda path: da.from_zarr(str(path))])
def test_chunks_that_vanish_during_a_fit_are_noticed(opened, tmp_path):
    path, _ = written("v3.zarr", X, tmp_path)
    with (
        at_stage("scores", lambda: shutil.rmtree(path / "c" / "1")),
        pytest.raises(dfs.InputError, match="The input changed"),
    ):
        dfs.LaplacianSelector(3).fit(opened(path))


def test_an_input_that_changes_while_it_is_converted_gives_no_store(folder, tmp_path):
    path = rewrite("c.npy", folder, X)
    with (
        at_stage("writing", lambda: rewrite("c.npy", folder)),
        pytest.raises(dfs.InputError, match="The input changed"),
    ):
        dfs.convert(path, tmp_path / "a.zarr")
    assert not (tmp_path / "a.zarr").exists()


@pytest.mark.parametrize("name", ["v3.zarr", "table.csv"])
def test_a_dataset_whose_files_have_since_changed_gives_the_new_answer(name, folder):
    data = dfs.open_dataset(rewrite(name, folder, X[:50]))
    dfs.VarianceSelector(3).fit(data)
    rewrite(name, folder)
    expected = dfs.VarianceSelector(3).fit(OTHER).scores_
    np.testing.assert_allclose(dfs.VarianceSelector(3).fit(data).scores_, expected)


def test_a_rewrite_is_noticed_where_files_have_a_birth_time(folder, monkeypatch):
    class Born:
        """What `os.stat` gives on macOS."""

        st_birthtime = 1.0

        def __init__(self, status):
            self.status = status

        def __getattr__(self, name):
            return getattr(self.status, name)

    path, stat = rewrite("c.npy", folder, X), os.stat
    before = stat(path)
    monkeypatch.setattr(os, "stat", lambda *place, **how: Born(stat(*place, **how)))
    dfs.VarianceSelector(3).fit(path)
    np.save(path, OTHER)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    found = dfs.VarianceSelector(3).fit(path).scores_
    np.testing.assert_allclose(found, dfs.VarianceSelector(3).fit(OTHER).scores_)
