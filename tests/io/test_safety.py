"""A write destroys nothing but an earlier store, and never looks finished before it is."""

import os
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from fsspec.implementations.local import LocalFileSystem

import dfs

X = np.arange(1.0, 121).reshape(40, 3)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def failing(block, block_id=None):
    if block_id[0] == 3:
        raise KeyboardInterrupt
    return block


@pytest.fixture
def store(tmp_path):
    dfs.convert(X, tmp_path / "a.zarr")
    return tmp_path / "a.zarr"


def refused(tmp_path, message, data, path, **options):
    before = snapshot(tmp_path)
    with pytest.raises(dfs.InputError, match=message):
        dfs.convert(data, path, **{"overwrite": True, **options})
    assert snapshot(tmp_path) == before


def test_an_earlier_store_is_replaced_only_on_request(store, tmp_path):
    refused(tmp_path, "overwrite=True", X, store, overwrite=False)
    np.testing.assert_array_equal(dfs.convert(X[:3], store, overwrite=True).X, X[:3])
    assert sorted(os.listdir(store)) == ["X", "zarr.json"]


@pytest.mark.parametrize("stray", ["notes.txt", "X/c/notes.txt", "mine/zarr.json"])
def test_a_store_with_a_file_of_the_users_is_left_alone(stray, store, tmp_path):
    (store / stray).parent.mkdir(exist_ok=True)
    (store / stray).write_text("{}")
    refused(tmp_path, "no part of a store", X, store)


def test_what_dfs_did_not_write_is_left_alone(tmp_path):
    zarr.create_group(tmp_path / "theirs.zarr").create_array("X", data=X)
    dfs.MarkovSelector(1).fit(X).result_.save(tmp_path / "run")
    (tmp_path / "file").write_text("mine")
    for name in ("theirs.zarr", "run", "."):
        refused(tmp_path, "no part of a store", X, tmp_path / name)
    refused(tmp_path, "is a file", X, tmp_path / "file")
    refused(tmp_path, "Could not write", X, tmp_path / "file" / "a.zarr")
    refused(tmp_path, r"End it in \.zarr", X, tmp_path / "out.h5ad")


def test_the_input_is_never_the_output(store, tmp_path):
    (tmp_path / "link").symlink_to(store)
    array = zarr.open_array(store / "X", mode="r")
    lazy = dfs.open_dataset(store).X[:, :2], da.from_zarr(array) + 1
    for data in (store, store / "X", tmp_path / "link", f"file://{store}", array, *lazy):
        refused(tmp_path, "overlaps the input", data, store)
    for path in (tmp_path / "link", store / "inner.zarr", store / "X" / ".." / ".." / "a.zarr"):
        refused(tmp_path, "overlaps the input", store, path)


def test_a_name_is_not_a_pattern(store, tmp_path):
    for _ in range(2):
        dfs.convert(X + 1, tmp_path / "[a]*.zarr", overwrite=True)
    np.testing.assert_array_equal(dfs.open_dataset(store).X, X)
    np.testing.assert_array_equal(dfs.open_dataset(tmp_path / "[a]*.zarr").X, X + 1)


def test_an_interrupted_write_leaves_things_as_they_were(store, tmp_path):
    doomed = da.from_array(X + 1, chunks=(10, 3)).map_blocks(failing, meta=X[:0])
    before = snapshot(tmp_path)
    for path in (store, tmp_path / "new.zarr"):
        with pytest.raises(KeyboardInterrupt), dask.config.set(scheduler="sync"):
            dfs.convert(doomed, path, overwrite=True)
    assert snapshot(tmp_path) == before
    assert not (tmp_path / "new.zarr").exists()


@pytest.mark.slow
def test_a_killed_write_is_unfinished_and_can_be_run_again(tmp_path):
    script = (
        "import os, sys, dfs, dask.array as da\n"
        "def dying(block, block_id=None): return os._exit(9) if block_id[0] == 2 else block\n"
        "ones = da.ones((40, 3), chunks=10)\n"
        "dfs.convert(ones.map_blocks(dying, meta=ones._meta), sys.argv[1])"
    )
    path = tmp_path / "a.zarr"
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 9
    with pytest.raises(dfs.FormatError, match="unfinished"):
        dfs.open_dataset(path)
    assert "X" not in zarr.open_group(path, mode="r")
    np.testing.assert_array_equal(dfs.convert(X, path).X, X)
    assert sorted(os.listdir(path)) == ["X", "zarr.json"]


def test_chunks_that_workers_kept_to_themselves_make_no_store(client, tmp_path):
    with pytest.raises(dfs.InputError, match="did not arrive"):
        dfs.convert(
            da.from_array(X), f"memory://{tmp_path.name}/a.zarr"
        )  # each process has its own


def test_a_write_that_fails_while_moving_is_unfinished(store, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(LocalFileSystem, "mv", full_disk)
        with pytest.raises(dfs.InputError, match="No space left"):
            dfs.convert(X + 1, store, overwrite=True)
    with pytest.raises(dfs.FormatError, match="unfinished"):
        dfs.open_dataset(store)
    np.testing.assert_array_equal(dfs.convert(X + 1, store).X, X + 1)
