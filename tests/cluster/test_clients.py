"""Clients that are killed or interrupted, that share a cluster, and what they leave behind."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal

import dfs
from tests import planted
from tests.cluster.faults import at_each_stage, at_stage, plant, signal_after
from tests.cluster.processes import eventually
from tests.cluster.watching import QUICK, on_threads, resumed, write_store

pytestmark = pytest.mark.slow


def balanced():
    return dfs.BalancedSpectralSelector(4, n_clusters=3, **QUICK["BalancedSpectralSelector"])


def laplacian():
    return dfs.LaplacianSelector(4)


def within_the_alternation(client, work_dir):
    return at_stage("alternation", lambda: signal_after(client, 10, os.getpid()))


def while_saving_the_graph(client, work_dir):
    return at_stage("graph", lambda: plant("kill", work_dir, "*.json"))


def fit_until_killed(sender, address, selector, store, work_dir, killing):
    settings = {"dfs.work-dir": f"faulty://{work_dir}", "dfs.gather-limit": 0}
    with Client(address) as client, dask.config.set(settings), killing(client, work_dir):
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
    before = site.leftovers()[2]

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
    assert site.leftovers()[2] == before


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
    before = site.leftovers()
    selector = make_selector(4, **QUICK.get(make_selector.func.__name__, {})).fit(store)
    assert site.leftovers()[1:] == before[1:]
    plugins, worker_plugins, topics = site.leftovers()[0]
    assert [plugins, worker_plugins] == before[0][:2]
    assert topics - before[0][2] <= {"scheduler", "stealing"}  # Dask's own
    assert site.stored()
    for name in ("graph_", "embedding_", "labels_"):
        vars(selector).pop(name, None)
    eventually(site.is_idle)


@pytest.mark.parametrize(
    ("make", "stage"), [(laplacian, "graph"), (balanced, "embedding"), (laplacian, "selection")]
)
def test_a_failed_fit_leaves_nothing(site, store, work_dir, make, stage, without_gc):
    before = site.leftovers()
    with (
        dask.config.set({"dfs.work-dir": f"faulty://{work_dir}"}),
        at_stage(stage, lambda: plant("full", work_dir)),
        pytest.raises(OSError, match="No space left") as kept,
    ):
        make().fit(store)
    eventually(site.is_idle)
    assert site.leftovers()[1:] == before[1:]
    assert not list(work_dir.glob("dfs-scratch-*"))
    assert kept.tb is not None


@pytest.mark.parametrize("same", [True, False], ids=["the same data", "other data"])
def test_two_fits_share_a_cluster_and_a_work_directory(site, store, work_dir, tmp_path, same):
    other = store if same else write_store(tmp_path / "Y.zarr", planted.clusters(seed=1).X)
    stores = store, other
    abreast = threading.Barrier(2, timeout=120)
    with (
        at_each_stage(lambda stage: abreast.wait()),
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
