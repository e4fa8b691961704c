"""A scheduler, two workers and a client that share neither a process nor a loopback interface."""

import ctypes
import os
import shutil
import subprocess
from contextlib import ExitStack
from functools import partial

import dask
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal

import dfs
from tests.cluster.watching import QUICK, on_threads

pytestmark = pytest.mark.slow

CLONE_NEWNET = 0x40000000


def lacking(reason):
    (pytest.fail if os.environ.get("DFS_REQUIRE_SERVERS") else pytest.skip)(reason)


def ip(pid, *commands):
    inside = ["nsenter", f"--net=/proc/{pid}/ns/net", "ip", "-batch", "-"]
    subprocess.run(inside, input="\n".join(commands), text=True, check=True)


def move_into(pid):
    with open(f"/proc/{pid}/ns/net") as namespace:
        assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0


@pytest.fixture
def hosts():
    """Four hosts on a switch that leads nowhere else. Each lasts as long as a `cat` inside it."""
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        lacking("`unshare`, `nsenter` and `ip` must be on the PATH")
    with ExitStack() as stack:

        def namespace():
            command = ["unshare", "--net", "sh", "-c", "echo made && exec cat"]
            holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            if not stack.enter_context(holder).stdout.readline():
                lacking("Making network namespaces needs root")
            return holder.pid

        def plug_in(number):
            pid, address = namespace(), f"10.0.0.{number}"
            cable = f"link add port{number} type veth peer name eth0 netns {pid}"
            ip(switch, cable, f"link set port{number} master switch up")
            ip(pid, f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up")
            return {"host": address, "setup": partial(move_into, pid)}

        switch = namespace()
        ip(switch, "link add switch type bridge", "link set switch up")
        yield [plug_in(number) for number in range(1, 5)]


def fit(sender, address, selectors, store, work_dir):
    def describe(dask_worker):
        return os.readlink("/proc/self/ns/net"), len(dask_worker.transfer_incoming_log)

    settings = {"dfs.work-dir": work_dir, "dfs.gather-limit": 0}
    with Client(address) as client, dask.config.set(settings):
        found = [(each.fit(store).selected_, each.scores_) for each in selectors]
        sender.send((found, dict(client.run(describe).values())))


def test_each_process_on_a_host_of_its_own(hosts, processes, store, tmp_path):
    selectors = [
        dfs.LaplacianSelector(4, neighbors="approximate"),
        dfs.MarkovSelector(4, **QUICK["MarkovSelector"]),
    ]
    scheduler = processes.scheduler(**hosts[0])
    for host in hosts[1:3]:
        processes.worker(scheduler, **host)
    job = scheduler.address, selectors, store, tmp_path / "work"
    _, replies = processes.call(fit, *job, setup=hosts[3]["setup"])
    with replies:
        found, transfers = replies.recv()

    outer = {os.readlink(f"/proc/{pid}/ns/net") for pid in (os.getpid(), scheduler.pid)}
    assert len(outer | set(transfers)) == 4
    assert all(transfers.values())
    for selector, (selected, scores) in zip(selectors, found, strict=True):
        with dask.config.set({"dfs.gather-limit": 0}):
            expected = on_threads(selector, store)
        assert_array_equal(selected, expected.selected_)
        assert_allclose(scores, expected.scores_, atol=1e-5)
