"""A worker or a scheduler that lacks something is named, with what it lacks."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import dask
import pytest

import dfs
from dfs import ClusterError, InputError
from tests.cluster.faults import at_stage, signal_after
from tests.cluster.processes import Site

pytestmark = pytest.mark.slow

# Each process reads this path as its own working directory, so it can be shared or not.
HERE = "/proc/self/cwd"
needs_proc = pytest.mark.skipif(not os.path.exists(HERE), reason="needs Linux's /proc")


def uninstall():
    for name in [name for name in sys.modules if name.partition(".")[0] == "dfs"]:
        del sys.modules[name]
    sys.modules["dfs"] = None


def downgrade():
    sys.modules["dfs.version"].__version__ = "0.0.1"


FLAWS = pytest.mark.parametrize(
    ("flaw", "complaint"), [(uninstall, "cannot import dfs"), (downgrade, "has dfs 0.0.1")]
)
JOINING = pytest.mark.parametrize("stage", ["moments", "graph"], ids=["at first", "late"])


@FLAWS
def test_a_scheduler_without_this_version(processes, store, flaw, complaint):
    site = Site(processes, setup=flaw)
    site.add_worker()
    with site.client, pytest.raises(ClusterError, match=f"The scheduler at tcp.* {complaint}"):
        dfs.MarkovSelector(4).fit(store)


@FLAWS
@JOINING
def test_a_worker_without_this_version(site, store, flaw, complaint, stage):
    joining = at_stage(stage, partial(site.add_worker, setup=flaw))
    with joining, pytest.raises(ClusterError, match=complaint) as raised:
        dfs.LaplacianSelector(4).fit(store)
    assert f"The worker at {site.workers[-1].address}" in str(raised.value)


@contextmanager
def replaced_while_tasks_wait(site, start_another):
    """The only worker dies on its first task, and only then does another start."""
    (only,) = site.workers
    signal_after(site.client, 1)
    with ThreadPoolExecutor() as pool:
        replacing = pool.submit(lambda: only.join(60) or start_another())
        yield
        replacing.result()


@FLAWS
def test_such_a_worker_that_joins_while_tasks_wait(bare_site, store, flaw, complaint):
    bare_site.add_worker()
    with (
        replaced_while_tasks_wait(bare_site, partial(bare_site.add_worker, setup=flaw)),
        pytest.raises(ClusterError, match=complaint),
    ):
        dfs.LaplacianSelector(4).fit(store)


@pytest.fixture
def elsewhere(bare_site, tmp_path, monkeypatch):
    """Starts a worker that does not share `HERE` with the client and the first worker."""
    bare_site.add_worker(setup=partial(os.chdir, tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elsewhere").mkdir()
    return partial(bare_site.add_worker, setup=partial(os.chdir, tmp_path / "elsewhere"))


@needs_proc
@JOINING
def test_a_worker_that_cannot_reach_the_input(elsewhere, store, stage):
    complaint = f"cannot reach the input {HERE}/{store.name}"
    with at_stage(stage, elsewhere), pytest.raises(ClusterError, match=complaint):
        dfs.LaplacianSelector(4).fit(f"{HERE}/{store.name}")


@needs_proc
def test_what_such_a_worker_read_is_neither_saved_nor_blamed_on_the_data(
    bare_site, elsewhere, store, work_dir
):
    with (
        replaced_while_tasks_wait(bare_site, elsewhere),
        pytest.raises(ClusterError, match="cannot reach the input"),
    ):
        dfs.LaplacianSelector(4).fit(f"{HERE}/{store.name}")
    assert not list(work_dir.rglob("dfs.json"))


@needs_proc
@JOINING
def test_a_worker_that_cannot_reach_the_work_directory(elsewhere, store, stage):
    with (
        dask.config.set({"dfs.work-dir": f"{HERE}/work"}),
        at_stage(stage, elsewhere),
        pytest.raises(ClusterError, match=f"cannot reach the work directory {HERE}/work"),
    ):
        dfs.LaplacianSelector(4).fit(store)


def test_a_work_directory_that_cannot_be_made(store, tmp_path):
    (tmp_path / "file").touch()
    with (
        dask.config.set({"dfs.work-dir": tmp_path / "file" / "work"}),
        pytest.raises(InputError, match=r"Cannot write to .*--work-dir"),
    ):
        dfs.MarkovSelector(4).fit(store)


def test_a_work_directory_inside_the_input_is_refused_before_it_is_made(store):
    with (
        dask.config.set({"dfs.work-dir": store / "work"}),
        pytest.raises(InputError, match="inside the input"),
    ):
        dfs.MarkovSelector(4).fit(store)
    assert not (store / "work").exists()
