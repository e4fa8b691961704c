import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import dask
import psutil
import pytest
from distributed import Client

import dfs
from tests.cluster.watching import on_threads


@contextmanager
def process(*arguments, **options):
    with subprocess.Popen([sys.executable, "-m", *map(str, arguments)], **options) as started:
        try:
            yield started
        finally:
            started.kill()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("dfs.cli.cluster.TIMEOUT_SECONDS", 0.3)


@pytest.fixture
def bystander(cluster):
    """A client that no command would use unasked."""
    with Client(cluster, set_as_default=False) as client:
        yield client


@pytest.mark.slow
def test_a_running_scheduler(run, refusal, store, values, bystander, tmp_path):
    address, scheduler_file = bystander.scheduler.address, tmp_path / "scheduler.json"
    scheduler_file.write_text(json.dumps({"address": address}))

    def executed():
        return sum(bystander.run(lambda dask_worker: dask_worker.state.executed_count).values())

    expected = on_threads(dfs.MarkovSelector(4), values).selected_.tolist()
    for flags in (["--scheduler", address], ["--scheduler-file", scheduler_file]):
        before = executed()
        outcome = run("select", store, "-k", 4, "--method", "markov", "--json", *flags)
        assert json.loads(outcome.out)["selected"] == expected
        assert executed() > before
    worker = min(bystander.nthreads())
    assert "is a Dask Worker" in refusal("select", store, "--scheduler", worker)


@pytest.mark.parametrize("listening", [False, True], ids=["closed port", "silent server"])
def test_a_scheduler_that_does_not_answer(refusal, store, tmp_path, impatient, listening):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        if listening:
            ours.listen()
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        (tmp_path / "stale.json").write_text(json.dumps({"address": address}))
        assert address in refusal("select", store, "--scheduler", address)
        assert address in refusal("select", store, "--scheduler-file", tmp_path / "stale.json")


@pytest.mark.parametrize(("content", "cause"), [(None, "not found"), ("[]", "no scheduler")])
def test_a_useless_scheduler_file(refusal, store, tmp_path, impatient, content, cause):
    file = tmp_path / "scheduler.json"
    if content:
        file.write_text(content)
    message = refusal("select", store, "--scheduler-file", file)
    assert str(file) in message
    assert cause in message


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--workers 0", "--workers"),
        ("--threads-per-worker 0", "--threads-per-worker"),
        ("--memory-limit plenty", "2GB"),
        ("--memory-limit 2", "2GB"),
        ("--scheduler nonsense://127.0.0.1", "not a scheduler's address"),
        ("--scheduler tls://127.0.0.1:0", "needs a certificate"),
        ("--scheduler=", "not a scheduler's address"),
        ("--scheduler-file absent.json --workers 2", "one or the other"),
    ],
)
def test_impossible_clusters(refusal, store, flags, cause):
    assert cause in refusal("select", store, *flags.split())


@pytest.mark.slow
def test_a_local_cluster_is_as_asked_and_listens_on_loopback_only(
    run, store, tmp_path, monkeypatch
):
    pids = [os.getpid()]

    def look_around(*_, **__):
        assert dask.config.get("dfs.work-dir") == str(tmp_path / "work")
        assert dask.config.get("dfs.progress") is True
        client = Client.current()
        workers = client.scheduler_info()["workers"].values()
        assert [(each["nthreads"], each["memory_limit"]) for each in workers] == [(1, 10**9)]
        pids.extend(client.run(os.getpid).values())
        sockets = [found for pid in pids for found in psutil.Process(pid).net_connections()]
        assert {found.laddr.ip for found in sockets if found.status == "LISTEN"} == {"127.0.0.1"}
        raise dfs.InputError("all as asked")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dfs.Selector, "fit", look_around)
    flags = "--workers 1 --memory-limit 1GB --work-dir work --progress --traceback"
    outcome = run("select", store, *flags.split())
    assert outcome.err.endswith("error: all as asked\n"), outcome.err
    assert not any(map(psutil.pid_exists, pids[1:]))


@pytest.mark.slow
def test_dying_workers_point_to_the_memory_limit(run, store, monkeypatch):
    def fatal(*_, **__):
        Client.current().submit(os._exit, 1).result()

    monkeypatch.setattr(dfs.Selector, "fit", fatal)
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}):
        outcome = run("select", store, "--workers", 1)
    assert outcome.status == 1
    assert "--memory-limit" in outcome.err.splitlines()[-1]


@pytest.mark.slow
def test_ctrl_c_stops_a_local_cluster_quietly(store, interruptible):
    endless = ["--clusters", 3, "--tol", 0, "--max-iter", 10**6]
    environment = {**os.environ, "DASK_DFS__GATHER_LIMIT": "0"}
    options = {"stderr": subprocess.PIPE, "text": True, "process_group": 0, "env": environment}
    with process("dfs", "select", store, "--workers", 1, *endless, **options) as command:
        assert command.stderr.readline().startswith("Selecting")
        os.killpg(command.pid, signal.SIGINT)  # a terminal signals the workers too
        assert command.stderr.read() == "dfs: interrupted\n"
        assert command.wait() == 130
