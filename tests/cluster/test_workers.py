"""Workers that die, join late, or are not there yet."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone

import dfs
from dfs.evaluation import compare
from dfs.preprocessing.copies import Copies
from tests.cluster.faults import at_each_stage, at_stage, signal_after
from tests.cluster.processes import eventually
from tests.cluster.watching import QUICK, on_threads

pytestmark = pytest.mark.slow

TASKS_BEFORE_DEATH = {"moments": 1, "embedding": 20, "selection": 0}


@pytest.mark.parametrize(
    ("neighbors", "saving"), [("exact", False), ("approximate", True)], ids=["plain", "work dir"]
)
@pytest.mark.timeout(900)  # without a work directory, each death repeats all the rounds so far
def test_a_death_in_each_stage_changes_nothing(
    site, store, make_selector, neighbors, saving, request
):
    options = {"neighbors": neighbors, **QUICK.get(make_selector.func.__name__, {})}
    undisturbed = on_threads(make_selector(4, **options), store)
    if saving:
        request.getfixturevalue("work_dir")
    struck = []

    def strike(stage):
        eventually(lambda: len(site.living()) == 2)  # the last stage has had its death
        site.replace_fullest_worker(TASKS_BEFORE_DEATH.get(stage, 3))
        struck.append(stage)

    with at_each_stage(strike):
        selector = make_selector(4, **options).fit(store)

    eventually(lambda: len(site.living()) == 2)
    assert set(struck) == set(selector.result_.stage_seconds)
    assert_array_equal(selector.selected_, undisturbed.selected_)
    assert_allclose(selector.scores_, undisturbed.scores_, atol=1e-5)
    site.replace_fullest_worker()
    assert_allclose(
        selector.graph_.to_scipy().toarray(), undisturbed.graph_.to_scipy().toarray(), atol=1e-5
    )


@pytest.mark.parametrize("y", [None, np.arange(120) % 4], ids=["found groups", "labels"])
def test_a_death_in_each_stage_of_separation_changes_nothing(site, store, y):
    selector, struck = dfs.SeparationSelector(4, **{"grouping": "kmeans"} if y is None else {}), []
    undisturbed = on_threads(clone(selector), store, y)

    def strike(stage):
        eventually(lambda: len(site.living()) == 2)
        site.replace_fullest_worker(0 if stage == "selection" else 1)
        struck.append(stage)

    with at_each_stage(strike):
        selector.fit(store, y)
    assert "groups" in struck
    assert_array_equal(selector.selected_, undisturbed.selected_)
    assert_array_equal(selector.labels_, undisturbed.labels_)
    assert_allclose(selector.scores_, undisturbed.scores_, atol=1e-5)


@pytest.mark.filterwarnings("ignore::dfs.SelectionWarning")
def test_deaths_change_nothing_where_rows_are_left_out(site, X, monkeypatch):
    dirty = np.vstack([X, X[:60], np.full_like(X[:1], 9999)])
    selector, lazy = dfs.SeparationSelector(4, grouping="kmeans"), da.from_array(dirty, (30, -1))
    undisturbed = on_threads(clone(selector), lazy)
    among = Copies.among
    monkeypatch.setattr(Copies, "among", lambda *it: site.replace_fullest_worker(5) or among(*it))
    selector.fit(lazy)
    eventually(lambda: len(site.living()) == len(site.workers) - 1 == 2)
    site.replace_fullest_worker()
    assert_array_equal(selector.selected_, undisturbed.selected_)
    assert_array_equal(labels := np.asarray(selector.labels_), undisturbed.labels_)
    assert_array_equal(labels[len(X) : -1], labels[:60])
    assert labels[-1] >= 0  # its codes are filled


def test_a_death_changes_nothing_in_an_evaluation(site, store, shrink):
    shrink(FEWEST_SVM_PASSES=2, MOST_SVM_PASSES=2)  # each pass is twenty trips to the cluster
    job = partial(compare, store, {"mine": [0, 1]}, np.arange(120) % 2, measures="accuracy", m=2)
    undisturbed = job(n_random=1)
    with at_stage("measures with labels", lambda: site.replace_fullest_worker(8)):
        assert_frame_equal(job(n_random=1), undisturbed)
    eventually(lambda: len(site.living()) == len(site.workers) - 1 == 2)


def test_a_death_among_the_hubs_changes_nothing(site, store):
    undisturbed = on_threads(dfs.LaplacianSelector(4, n_neighbors=15), store)
    with (
        dask.config.set({"dfs.block-size": 6 * 256}),  # twenty blocks of the graph
        at_stage("scores", lambda: site.replace_fullest_worker(after_tasks=40)),
    ):
        selector = dfs.LaplacianSelector(4, n_neighbors=15).fit(store)
    assert len(site.living()) == 2
    assert_array_equal(selector.selected_, undisturbed.selected_)
    assert_allclose(selector.scores_, undisturbed.scores_)


def test_a_gathered_graph_is_not_sent_back_to_the_workers(site, store):
    """Its iterates are too large for the client, so the solver works on the workers' blocks."""
    graph = on_threads(dfs.LaplacianSelector(4), store).graph_.to_scipy()
    selector, values = dfs.SPECSelector(4, criterion="phi3", n_clusters=3), []

    def count_values(dask_scheduler):
        return sum(str(key).startswith("value-") for key in dask_scheduler.tasks)

    with (
        dask.config.set({"dfs.gather-limit": 64 * graph.nnz}),
        at_each_stage(lambda stage: values.append(site.client.run_on_scheduler(count_values))),
    ):
        selector.fit(store)
    assert not any(values)
    assert "in this process" in repr(selector.graph_)
    eventually(site.is_idle)
    assert_allclose(selector.scores_, on_threads(clone(selector), store).scores_, atol=1e-5)


def test_deaths_change_nothing_on_landmarks(site, store):
    options = {"n_clusters": 3, "neighbors": "landmarks", "subspace": True, "tol": 0.1}
    undisturbed = on_threads(dfs.BalancedSpectralSelector(4, **options), store)
    workers = len(site.workers)
    with (
        at_stage("graph", lambda: site.replace_fullest_worker(5)),
        at_stage("embedding", lambda: eventually(lambda: len(site.living()) == 2)),
        at_stage("alternation", lambda: site.replace_fullest_worker(12)),
    ):
        selector = dfs.BalancedSpectralSelector(4, **options).fit(store)
    eventually(lambda: len(site.living()) == len(site.workers) - 2 == workers)
    assert_array_equal(selector.selected_, undisturbed.selected_)
    assert_allclose(selector.scores_, undisturbed.scores_, atol=1e-9)


def test_values_from_memory_outlive_all_the_workers(site, X):
    def replace_all():
        for worker in site.workers:
            worker.kill()
        site.add_worker()

    with at_stage("scores", replace_all):
        selector = dfs.LaplacianSelector(4).fit(X)
    assert_allclose(selector.scores_, on_threads(dfs.LaplacianSelector(4), X).scores_)


def test_a_worker_that_joins_late_shares_the_work(bare_site, store):
    bare_site.add_worker()
    with at_stage("graph", bare_site.add_worker):
        selector = dfs.LaplacianSelector(4).fit(store)
    done = bare_site.client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert done[bare_site.workers[1].address] > 0
    assert_allclose(selector.scores_, on_threads(dfs.LaplacianSelector(4), store).scores_)


def test_a_fit_waits_for_the_first_worker_and_says_so(bare_site, store, caplog):
    def start_once_asked():
        eventually(lambda: "has no workers. Waiting for a worker" in caplog.text)
        bare_site.add_worker()

    with ThreadPoolExecutor() as pool:
        starting = pool.submit(start_once_asked)
        selector = dfs.LaplacianSelector(4).fit(store)
        starting.result()
    assert "waiting for a worker" in selector.result_.stage_seconds
    assert_allclose(selector.scores_, on_threads(dfs.LaplacianSelector(4), store).scores_)


@pytest.mark.parametrize("lost", [False, True], ids=["from the start", "within a stage"])
def test_the_wait_for_a_worker_can_be_limited(bare_site, store, lost):
    if lost:
        bare_site.add_worker()
        signal_after(bare_site.client, 2)
    with (
        dask.config.set({"dfs.worker-timeout": "1s"}),
        pytest.raises(dfs.ClusterError, match=r"has no workers, and dfs\.worker-timeout \(1 s\)"),
    ):
        dfs.LaplacianSelector(4).fit(store)
    eventually(bare_site.is_idle)


def test_workers_that_have_all_paused_are_no_workers(bare_site, store):
    bare_site.add_worker(memory_limit="10MB")
    eventually(lambda: "paused" in str(dict(bare_site.client.scheduler_info())))
    with (
        dask.config.set({"dfs.worker-timeout": 1}),
        pytest.raises(dfs.ClusterError, match="paused for lack of memory"),
    ):
        dfs.Graph.from_scipy(np.ones((8, 8)))


def test_a_timeout_that_is_no_time(site, store):
    with (
        dask.config.set({"dfs.worker-timeout": "soon"}),
        pytest.raises(dfs.InputError, match="worker-timeout must be a time"),
    ):
        dfs.LaplacianSelector(4).fit(store)


def test_an_adaptive_cluster_scales_up_from_none(store):
    place = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    size = {"n_workers": 0, "threads_per_worker": 1, "memory_limit": "2GB"}
    with LocalCluster(scheduler_kwargs={"dashboard": False}, **place, **size) as cluster:
        adaptive = cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=1000)
        with Client(cluster):
            selector = dfs.MarkovSelector(4).fit(store)
        adaptive.stop()
    assert_allclose(selector.scores_, on_threads(dfs.MarkovSelector(4), store).scores_)


def test_a_task_that_kills_every_worker_ends_the_fit(site):
    for _ in range(3):
        site.add_worker()
    fatal = da.ones((8, 3), chunks=-1).map_blocks(lambda block: os._exit(1), meta=np.empty((0, 0)))
    with pytest.raises(dfs.ClusterError, match=r"Several workers died.*dfs\.block-size"):
        dfs.MarkovSelector(1).fit(fatal)
