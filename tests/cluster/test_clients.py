"""Clients that are killed or interrupted, that share a cluster, and what they leave behind."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal

import dfs
from dfs.blocks.folder import Folder
from tests import planted
from tests.cluster.processes import eventually
from tests.cluster.watching import QUICK, at_each_step, at_step, on_threads, resumed, write_store

pytestmark = pytest.mark.slow


def balanced():
    return dfs.BalancedSpectralSelector(4, n_clusters=3, **QUICK["BalancedSpectralSelector"])


def laplacian():
    return dfs.LaplacianSelector(4)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def within_the_alternation():
    return at_step("alternation", 3, die)


def while_saving_the_graph():
    commit = Folder.commit
    return mock.patch.object(
        Folder, "commit", lambda at, *saved: die() if "/graph-" in at.url else commit(at, *saved)
    )


def fit_until_killed(sender, address, selector, store, work_dir, killing):
    settings = {"dfs.work-dir": work_dir, "dfs.gather-limit": 0}
    with Client(address), dask.config.set(settings), killing():
        selector.fit(store)


@pytest.mark.parametrize(
    ("make", "killing", "finished", "half_written"),
    [
        (balanced, within_the_alternation, ["moments", "graph", "embedding"], 0),
        (laplacian, while_saving_the_graph, ["moments"], 1),
    ],
)
def test_a_rerun_resumes_where_a_client_was_killed(
    site, store, work_dir, make, killing, finished, half_written
):
    def unfinished():
        attempts = (path for path in work_dir.glob("*/*") if path.is_dir())
        return [attempt for attempt in attempts if not (attempt / "dfs.json").exists()]

    client, _ = site.processes.call(
        fit_until_killed, site.scheduler.address, make(), store, work_dir, killing
    )
    client.join()
    assert client.exitcode == -signal.SIGKILL
    eventually(site.is_idle)
    assert len(list(work_dir.glob("dfs-scratch-*"))) == 1
    assert len(unfinished()) == half_written

    selector, undisturbed = make().fit(store), on_threads(make(), store)

    assert resumed(selector) == finished
    assert_array_equal(selector.selected_, undisturbed.selected_)
    assert_allclose(selector.scores_, undisturbed.scores_, atol=1e-5)
    assert not list(work_dir.glob("dfs-scratch-*"))
    assert not unfinished()


def wait_at_the_gate(block, folder):
    (folder / f"started-{uuid4().hex}").touch()
    eventually((folder / "open").exists)
    return block


def test_ctrl_c_cancels_the_clusters_work(site, X, tmp_path, interruptible, without_gc):
    def started():
        return len(list(tmp_path.glob("started-*")))

    def states():
        found = site.client.run(
            lambda dask_worker: [task.state for task in dask_worker.state.tasks.values()]
        )
        return {state for of_worker in found.values() for state in of_worker}

    def press_ctrl_c():
        eventually(lambda: started() == len(site.workers))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    slow = da.from_array(X, (10, -1)).map_blocks(wait_at_the_gate, tmp_path, meta=X[:0])
    with ThreadPoolExecutor() as pool, dask.config.set({"dfs.block-size": X[:10].nbytes}):
        pool.submit(press_ctrl_c)
        with pytest.raises(KeyboardInterrupt) as kept:  # a notebook keeps the traceback
            laplacian().fit(slow)

    # Dask cannot stop a running task, but it drops the result.
    eventually(lambda: not site.tasks() and states() <= {"cancelled", "released"})
    (tmp_path / "open").touch()
    eventually(lambda: site.is_idle() and not states())
    assert started() == len(site.workers) < slow.npartitions
    assert kept.tb is not None


def test_a_finished_fit_leaves_only_what_the_selector_holds(site, store, make_selector, without_gc):
    selector = make_selector(4, **QUICK.get(make_selector.func.__name__, {})).fit(store)
    assert site.stored()
    for name in ("graph_", "embedding_", "labels_"):
        vars(selector).pop(name, None)
    eventually(site.is_idle)


@pytest.mark.parametrize(
    ("make", "stage", "step"),
    [(laplacian, "graph", 2), (balanced, "embedding", 20), (laplacian, "selection", 0)],
)
def test_a_failed_fit_leaves_nothing(site, store, work_dir, make, stage, step, without_gc):
    def fail():
        raise OSError("The disk is full.")

    with at_step(stage, step, fail), pytest.raises(OSError, match="disk is full") as kept:
        make().fit(store)
    eventually(site.is_idle)
    assert not list(work_dir.glob("dfs-scratch-*"))
    assert kept.tb is not None


@pytest.mark.parametrize("same", [True, False], ids=["the same data", "other data"])
def test_two_fits_share_a_cluster_and_a_work_directory(site, store, work_dir, tmp_path, same):
    other = store if same else write_store(tmp_path / "Y.zarr", planted.clusters(seed=1).X)
    stores = store, other
    abreast = threading.Barrier(2, timeout=120)
    with (
        at_each_step(lambda stage, step: step or abreast.wait()),
        ThreadPoolExecutor() as pool,
    ):
        fitted = list(pool.map(lambda path: laplacian().fit(path), stores))

    assert not list(work_dir.glob("dfs-scratch-*"))
    for path, selector in zip(stores, fitted, strict=True):
        alone, again = on_threads(laplacian(), path), laplacian().fit(path)
        assert resumed(again) == ["moments", "graph", "laplacian", "selection"]
        for found in (selector, again):
            assert_array_equal(found.selected_, alone.selected_)
            assert_allclose(found.scores_, alone.scores_)


@pytest.mark.parametrize("opened", [os.fspath, da.from_zarr], ids=["path", "dask"])
def test_a_rewritten_store_gives_the_answer_for_the_new_data(site, store, work_dir, opened):
    new = planted.clusters(seed=1).X
    before = laplacian().fit(opened(store))
    write_store(store, new)
    after = laplacian().fit(opened(store))
    assert resumed(after) == []
    assert_allclose(after.scores_, on_threads(laplacian(), new).scores_)
    assert not np.allclose(after.scores_, before.scores_)
