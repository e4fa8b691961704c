"""`dfs select --detach` and `dfs status`, on worker processes."""

import asyncio
import json
import os
import signal
import sys
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import psutil
import pytest
from distributed import Client, SchedulerPlugin

import dfs
from dfs.cli import main
from dfs.cli.jobs.task import Record
from dfs.files import File
from tests.cluster.processes import FORKS, Processes, Site, eventually, kill
from tests.io.conftest import bucket, s3, s3_endpoint, s3_environment  # noqa: F401

pytestmark = pytest.mark.slow

METHOD = ("--method=laplacian", "-k=4")


class Gate(SchedulerPlugin):
    """Holds a job at the start of a stage, by keeping back the scheduler's answer."""

    name = "gate"

    def __init__(self, stage):
        self.stage = stage

    def start(self, scheduler):
        self.opened = asyncio.Event()

        async def set_metadata(keys, value):
            scheduler.set_metadata(keys, value)
            if value == self.stage:
                await self.opened.wait()

        scheduler.handlers["set_metadata"] = set_metadata


@contextmanager
def held_at(site, stage):
    site.client.register_plugin(Gate(stage))
    try:
        yield
    finally:
        site.client.run_on_scheduler(
            lambda dask_scheduler: dask_scheduler.plugins["gate"].opened.set()
        )


def site_of(processes):
    site = Site(processes)
    site.client.close()
    site.client = Client(site.scheduler.address, set_as_default=False)
    return site


@pytest.fixture(scope="module")
def shared():
    """One worker of one thread."""
    site = site_of(processes := Processes())
    site.add_worker()
    with site.client:
        yield site
    processes.end()


@pytest.fixture
def empty(processes):
    site = site_of(processes)
    with site.client:
        yield site


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main([str(word) for word in words])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out.strip(), err=err)

    return run


def detaching(site, source, out="run"):
    scheduler = f"--scheduler={site.scheduler.address}"
    return ["select", str(source), *METHOD, scheduler, "--detach", f"--out={out}"]


def stage_on(site):
    """Ask through the site's client, since each new one takes the job's processor."""
    return site.client.run_on_scheduler(
        lambda dask_scheduler: {
            it for it in dask_scheduler.task_metadata.values() if type(it) is str
        }
    )


def reaches(site, command, stage):
    eventually(lambda: stage_on(site) == {stage})
    told = command("status", "run")
    assert (told.status, told.out) == (4, f"running: {stage}")


def submit_and_die(sender, words, folder):
    os.chdir(folder)
    sender.send(main(words))
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_job_outlives_its_client_and_writes_the_run_of_an_attached_one(
    shared, command, store, tmp_path
):
    (tmp_path / "base.txt").write_text("7\n")
    words = [*detaching(shared, store.name), "--keep=@base.txt"]
    with held_at(shared, "graph"):
        client, replies = shared.processes.call(
            submit_and_die, [*words, "--picks=picks.csv"], tmp_path
        )
        with replies:
            assert replies.recv() == 0
        client.join()
        reaches(shared, command, "graph")
        attached = [word for word in words if word != "--detach"]
        for second in (words, attached):
            refused = command(*second, "--overwrite")
            assert refused.status == 2
            assert "already at work" in refused.err
    done = command("status", "run", "--wait")
    assert (done.status, done.out) == (0, "finished")

    assert command(*attached, "--out=attached", "--picks=attached.csv").status == 0
    assert dfs.load_result("run").to_csv() == dfs.load_result("attached").to_csv()
    assert dfs.load_result("run").parameters == dfs.load_result("attached").parameters
    assert (tmp_path / "picks.csv").read_text() == (tmp_path / "attached.csv").read_text()
    assert len(os.listdir("run")) == len(os.listdir("attached"))
    assert "already holds" in command(*words).err
    assert command("status", "run", "--cancel").status == 0
    eventually(shared.is_idle)


def test_a_cancelled_job_stops_and_the_next_one_resumes(shared, command, store, tmp_path):
    words = [*detaching(shared, store), "--work-dir=work"]
    with held_at(shared, "graph"):
        assert command(*words).status == 0
        reaches(shared, command, "graph")
        (process,) = psutil.Process(shared.workers[0].pid).children()
        cancelled = command("status", "run", "--cancel")
        assert (cancelled.status, cancelled.out) == (1, "cancelled")
        assert not process.is_running()
    eventually(shared.is_idle)
    assert os.listdir("run") == ["dfs-job.json"]
    assert not list(tmp_path.glob("work/dfs-scratch-*"))

    assert json.loads(command(*words, "--json").out)["state"] == "waiting"
    assert command("status", "run", "--wait").status == 0
    assert list(dfs.load_result("run").diagnostics["resumed"]) == ["moments"]


def test_a_failure_is_told_with_its_cause(shared, command, store):
    assert command(*detaching(shared, store), "--keep=absent").status == 0
    failed = command("status", "run", "--wait", "--json")
    told = json.loads(failed.out)
    assert (failed.status, told["format"], told["state"]) == (1, "dfs-status", "failed")
    assert "absent" in told["cause"]

    assert command("select", store, *METHOD, "--out=run").status == 0
    assert command("status", "run").out == "finished"


def test_a_job_waits_for_a_worker_and_moves_on_when_one_retires_or_dies(empty, command, store):
    def retire(worker):
        empty.client.retire_workers([worker.address], close_workers=True)

    with held_at(empty, "graph"):
        assert command(*detaching(empty, store), "--work-dir=work").status == 0
        for end in (retire, kill):
            eventually(lambda: command("status", "run").out == "waiting")
            empty.client.set_metadata(Record.read(File.at("run")).key, "before")
            worker = empty.add_worker()
            reaches(empty, command, "graph")
            (process,) = psutil.Process(worker.pid).children()
            end(worker)
            eventually(partial(has_ended, process))
    assert command("status", "run").status == 4
    # As if the worker had died between saving the run and removing the record.
    dfs.VarianceSelector(1).fit(store).result_.save("run")
    empty.add_worker()
    empty.add_worker()
    assert command("status", "run", "--wait").status == 0
    assert list(dfs.load_result("run").diagnostics["resumed"]) == ["moments"]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_job_that_its_scheduler_lacks_is_lost(empty, shared, command, store, monkeypatch):
    assert command(*detaching(empty, store)).status == 0
    assert command("status", "run", "--cancel").out == "cancelled"
    eventually(empty.is_idle)

    assert command(*detaching(empty, store)).status == 0
    assert "already at work" in command(*detaching(shared, store)).err
    empty.client.restart()
    forgotten = command("status", "run", "--wait")
    assert forgotten.status == 1
    assert forgotten.out.startswith("lost: The scheduler at")

    assert command(*detaching(empty, store)).status == 0
    empty.client.close()
    kill(empty.scheduler)
    monkeypatch.setattr("dfs.cli.cluster.TIMEOUT_SECONDS", 0.5)
    gone = command("status", "run")
    assert gone.status == 1
    assert gone.out.startswith("lost: No Dask scheduler")


def submit_when_told(sender, words, folder, barrier):
    os.chdir(folder)
    barrier.wait()
    sender.send(main(words))


def test_of_two_submissions_at_once_one_is_refused(empty, store, tmp_path):
    arguments = submit_when_told, detaching(empty, store), tmp_path, FORKS.Barrier(2)
    calls = [empty.processes.call(*arguments) for _ in range(2)]
    with calls[0][1] as first, calls[1][1] as second:
        assert sorted([first.recv(), second.recv()]) == [0, 2]
    assert empty.tasks() == 1


def test_no_other_command_saves_into_the_folder_of_a_job(empty, command, store, monkeypatch):
    def fit_while_a_job_is_submitted(selector, *arguments, **options):
        assert main(detaching(empty, store)) == 0
        return dfs.Selector.fit(selector, *arguments, **options)

    attached = "select", store, "--method=variance"
    assert command(*attached, "--out=other").status == 0
    monkeypatch.setattr(dfs.VarianceSelector, "fit", fit_while_a_job_is_submitted)
    for words in (attached, ("reselect", "other")):
        refused = command(*words, "--out=run")
        assert refused.status == 2
        assert "already at work" in refused.err
    assert os.listdir("run") == ["dfs-job.json"]
    assert command("status", "run", "--cancel").out == "cancelled"
    assert command("reselect", "other", "--out=run").status == 0
    assert command("status", "run").out == "finished"


def test_the_output_may_be_on_s3(empty, command, store, X, bucket, s3_environment):  # noqa: F811
    empty.add_worker(setup=partial(export, s3_environment))
    words = [*detaching(empty, store, run := f"{bucket}/run"), f"--work-dir={bucket}/work"]
    words.append("--method=variance")
    with held_at(empty, "moments"):
        assert command(*words).status == 0
        assert command("status", run).status == 4
        assert "already at work" in command(*words).err
    assert command("status", run, "--wait").out == "finished"
    expected = dfs.VarianceSelector(4).fit(X).selected_
    assert dfs.load_result(run).selected.tolist() == expected.tolist()


def export(variables):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(variables)


def with_another_version():
    dfs.version.__version__ = "0.0.1"


def without_dfs():
    sys.modules["dfs.version"] = None


@pytest.mark.parametrize(
    ("setup", "cause"),
    [(with_another_version, "has dfs 0.0.1"), (without_dfs, "cannot import dfs")],
)
def test_workers_without_this_release_are_refused(empty, command, store, setup, cause):
    empty.add_worker(setup=setup)
    refused = command(*detaching(empty, store))
    assert refused.status == 2
    assert cause in refused.err
    assert not os.path.exists("run")
    assert not empty.tasks()


def test_what_the_workers_cannot_do_alone_is_refused(shared, command, store):
    # Each process has a memory:// of its own.
    File.at("memory://detached/data.csv").write(b"a,b\n1,2\n")
    words = detaching(shared, store)
    for cause, wrong in {
        "Give --scheduler": [word for word in words if "--scheduler" not in word],
        "needs --out": words[:-1],
        "leave out --csv": [*words, "--csv"],
        "--damping is not an option of laplacian": [*words, "--damping=0.5"],
        "was not found": detaching(shared, "absent.zarr"),
        "cannot reach the input": detaching(shared, "memory://detached/data.csv"),
        "cannot reach the output": detaching(shared, store, "memory://detached/run"),
        "cannot reach the work directory": [*words, "--work-dir=memory://detached/work"],
    }.items():
        refused = command(*wrong)
        assert refused.status == 2
        assert cause in refused.err
    File.at("memory://detached").remove()
    assert not os.path.exists("run")
    assert not shared.tasks()
    assert command("status", "run").status == 2
