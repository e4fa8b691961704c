"""A lost scheduler gives an error, never a hang."""

import os
import signal
import subprocess
import sys
import time

import dask
import dask.array as da
import pytest

import dfs
from tests.cluster.faults import at_stage, signal_after
from tests.cluster.processes import eventually

pytestmark = pytest.mark.slow

MOMENTS = pytest.mark.parametrize("tasks", [0, 3], ids=["between stages", "within a stage"])


@pytest.fixture
def impatient(monkeypatch):
    """Give up on a silent scheduler after so many seconds, and not after a minute."""
    return lambda seconds: monkeypatch.setattr("dfs.blocks.cluster.PATIENCE", seconds / 30)


def signal_the_scheduler(site, tasks, sent):
    if tasks:
        signal_after(site.client, tasks, site.scheduler.pid, sent)
    else:
        os.kill(site.scheduler.pid, sent)


@MOMENTS
def test_a_killed_scheduler(site, store, tasks):
    killing = at_stage("graph", lambda: signal_the_scheduler(site, tasks, signal.SIGKILL))
    with killing, pytest.raises(dfs.ClusterError, match=r"Lost the scheduler.*--work-dir"):
        dfs.LaplacianSelector(4).fit(store)


@MOMENTS
def test_a_frozen_scheduler(site, store, tasks, impatient, monkeypatch, caplog):
    monkeypatch.setattr("dfs.blocks.cluster.NOTICE_SECONDS", 0.5)

    def freeze():
        signal_the_scheduler(site, tasks, signal.SIGSTOP)
        impatient(1.5)

    try:
        with at_stage("graph", freeze), pytest.raises(dfs.ClusterError, match="Lost the sched"):
            dfs.LaplacianSelector(4).fit(store)
    finally:
        os.kill(site.scheduler.pid, signal.SIGCONT)
    assert "Waiting for the cluster" in caplog.text
    eventually(site.is_idle)


def test_the_command_line_tells_of_the_loss_in_one_line(site, store):
    signal_after(site.client, 3, site.scheduler.pid)
    command = [sys.executable, "-m", "dfs", "select", store, "--scheduler", site.scheduler.address]
    outcome = subprocess.run(command, capture_output=True, text=True)
    *start, error = outcome.stderr.splitlines()  # the loss may come before a method is chosen
    assert [line[:9] for line in start] in ([], ["Selecting"])
    assert error.startswith("dfs: error: Lost the scheduler")
    assert outcome.returncode == 1


def test_the_work_does_not_move_into_a_client_that_has_closed(site, store):
    with (
        dask.config.set({"dfs.gather-limit": "256MiB"}),
        at_stage("graph", site.client.close),
        pytest.raises(dfs.ClusterError, match="Lost the scheduler"),
    ):
        dfs.LaplacianSelector(4).fit(store)


def test_a_long_wait_on_a_scheduler_that_answers_is_no_loss(site, X, impatient):
    impatient(2)
    slow = da.from_array(X, -1).map_blocks(lambda block: time.sleep(4.5) or block, meta=X[:0])
    assert len(dfs.VarianceSelector(4).fit(slow).selected_) == 4


def test_a_graph_whose_cluster_has_closed_says_so(site, store):
    graph = dfs.sample_graph(store)
    site.client.close()
    with pytest.raises(dfs.ClusterError, match=r"its cluster has closed.*Graph\.load"):
        graph.to_scipy()
