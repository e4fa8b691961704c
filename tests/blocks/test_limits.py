"""A job that disk or memory cannot hold ends in one message, which names the remedy."""

import errno
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import dask
import dask.array as da
import fsspec
import pytest
import zarr
from dask.utils import parse_bytes
from distributed import Client

import dfs
from tests import planted
from tests.cluster.faults import at_stage, plant

X = planted.clusters(n_rows=600).X
SIZE = r"([\d.]+ \w?i?B)"


def bytes_in(folder):
    return sum(file.stat().st_size for file in folder.rglob("*.npz"))


@pytest.mark.parametrize("stage", ["moments", "graph"])
def test_a_work_directory_that_fills_up(work_dir, everywhere, stage):
    if everywhere == "workers":
        Client.current().run(plant, "full", work_dir, "nothing")  # so that they know faulty://
    with (
        dask.config.set({"dfs.work-dir": f"faulty://{work_dir}"}),
        at_stage(stage, lambda: plant("full", work_dir)),
        pytest.raises(OSError, match=f"{work_dir}: No space.*about {SIZE}.*--work-dir") as raised,
    ):
        dfs.LaplacianSelector(4).fit(X)
    assert raised.value.errno == errno.ENOSPC
    assert not list(work_dir.glob("dfs-scratch-*"))


def test_the_plan_states_the_disk_space_that_a_fit_takes(work_dir, make_selector):
    planned = re.search(f"about {SIZE} of disk", repr(make_selector(4).plan(X)))[1]
    make_selector(4).fit(X)
    assert 0.5 < parse_bytes(planned) / bytes_in(work_dir) < 4


@pytest.fixture
def leave_free(monkeypatch):
    return lambda size: monkeypatch.setattr(
        shutil, "disk_usage", lambda _: SimpleNamespace(free=size)
    )


def test_too_little_disk_is_refused_beforehand_unless_the_fit_resumes(work_dir, leave_free):
    selector = dfs.LaplacianSelector(4)
    leave_free(1000)
    with pytest.raises(dfs.TooLargeError, match=f"{SIZE} of disk space in {work_dir}") as raised:
        selector.fit(X)
    assert not work_dir.exists()
    needed = parse_bytes(re.search(SIZE, str(raised.value))[1]) + 100
    leave_free(needed)
    selector.fit(X)
    leave_free(needed - bytes_in(work_dir))
    assert "graph" in selector.fit(X).result_.diagnostics["resumed"]


def test_a_copy_of_x_counts_as_disk_space(work_dir, leave_free):
    leave_free(10**10)
    tall = da.zeros((2_000_000, 2048), dtype="float32", chunks=(4096, -1))
    selector = dfs.LaplacianSelector(50, neighbors="approximate")  # "auto" would take landmarks
    plan = selector.plan(tall, workers=2, memory_limit="1.5GB")
    assert re.match(r"The job needs about 15\.\d+ GiB of disk space", plan.refusal)


@pytest.mark.parametrize("name", ["run [1]", "a*b"])
def test_scratch_is_removed_whatever_the_work_directory_is_called(tmp_path, name):
    url, files = f"memory://{tmp_path.name}/{name}", fsspec.filesystem("memory")
    with dask.config.set({"dfs.work-dir": url}):
        dfs.LaplacianSelector(4).fit(X)
    folders = files.ls(url, detail=False)
    assert any("/graph-" in folder for folder in folders)
    assert not any("dfs-scratch" in folder for folder in folders)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces `ulimit -v`")
def test_a_very_wide_store_is_refused_within_the_limit_of_the_process(tmp_path):
    zarr.create_array(tmp_path / "X", shape=(1000, 10**7), chunks=(100, 10**5), dtype="float32")
    command = [sys.executable, "-m", "dfs", "select", tmp_path / "X", "--missing-chunks", "fill"]
    limited = ["sh", "-c", 'ulimit -v 2500000 && exec "$@"', "sh", *command]
    outcome = subprocess.run(limited, capture_output=True, text=True)
    assert outcome.returncode == 2, outcome.stderr
    assert parse_bytes(re.search(f"there is {SIZE}", outcome.stderr)[1]) < 2_500_000 * 1024
