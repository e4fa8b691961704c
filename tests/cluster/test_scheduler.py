"""A lost scheduler gives an error, never a hang."""

import asyncio
import os
import signal
from contextlib import ExitStack
from unittest import mock

import dask
import pytest

import dfs
from dfs.blocks import cluster
from dfs.errors import ClusterError
from tests.cluster.processes import eventually, kill
from tests.cluster.watching import at_step

pytestmark = pytest.mark.slow

STEPS = pytest.mark.parametrize("step", [0, 2], ids=["between stages", "within a stage"])


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(cluster, "PING_SECONDS", 0.1)
    return lambda seconds: mock.patch.object(cluster, "patience_seconds", return_value=seconds)


@STEPS
def test_a_killed_scheduler(site, store, step):
    killing = at_step("graph", step, lambda: kill(site.scheduler))
    with killing, pytest.raises(ClusterError, match=r"Lost the scheduler.*--work-dir"):
        dfs.LaplacianSelector(4).fit(store)


@STEPS
def test_a_frozen_scheduler(site, store, step, impatient):
    with ExitStack() as later:

        def freeze():
            later.enter_context(impatient(0.5))
            os.kill(site.scheduler.pid, signal.SIGSTOP)
            later.callback(os.kill, site.scheduler.pid, signal.SIGCONT)

        with at_step("graph", step, freeze), pytest.raises(ClusterError, match="Lost the sched"):
            dfs.LaplacianSelector(4).fit(store)
    eventually(site.is_idle)


def test_the_work_does_not_move_into_a_client_that_has_closed(site, store):
    with (
        dask.config.set({"dfs.gather-limit": "256MiB"}),
        at_step("graph", 0, site.client.close),
        pytest.raises(ClusterError, match="Lost the scheduler"),
    ):
        dfs.LaplacianSelector(4).fit(store)


def test_a_long_wait_on_a_scheduler_that_answers_is_no_loss(bare_site, impatient):
    with impatient(3):
        assert cluster.answer(bare_site.client, asyncio.sleep, 4, "done") == "done"


def test_a_graph_whose_cluster_has_closed_says_so(site, store):
    graph = dfs.sample_graph(store)
    site.client.close()
    with pytest.raises(ClusterError, match=r"its cluster has closed.*Graph\.load"):
        graph.to_scipy()
