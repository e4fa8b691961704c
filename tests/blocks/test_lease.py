"""A job clears away the scratch folders of killed jobs, and nothing else."""

import os
import time
from pathlib import Path

import dask
import pytest

import dfs
from dfs.blocks.job import job
from tests import planted
from tests.cluster.faults import at_stage
from tests.cluster.processes import eventually

ANOTHER_MACHINE, NO_PROCESS = "0" * 12, 999_999_999
HOUR = 3600


def fit():
    dfs.VarianceSelector(2).fit(planted.factors())


def age(file, seconds):
    os.utime(file, (time.time() - seconds,) * 2)


@pytest.mark.parametrize(
    ("machine", "pid", "hours", "stays"),
    [
        pytest.param(None, os.getpid(), 0, True, id="running here"),
        pytest.param(None, NO_PROCESS, 0, False, id="killed here"),
        pytest.param(ANOTHER_MACHINE, NO_PROCESS, 23, True, id="perhaps running elsewhere"),
        pytest.param(ANOTHER_MACHINE, NO_PROCESS, 25, False, id="lapsed elsewhere"),
    ],
)
def test_another_jobs_folder(work_dir, machine, pid, hours, stays):
    fit()
    this_machine = min(work_dir.glob("moments-*/*")).name.partition("-")[0]
    folder = work_dir / f"dfs-scratch-{machine or this_machine}-{pid}-{'a' * 16}"
    folder.mkdir()
    for name in ("lease", "block"):
        (folder / name).touch()
        age(folder / name, hours * HOUR)
    fit()
    assert list(work_dir.glob("dfs-scratch-*")) == [folder] * stays


def test_the_users_own_files_stay(work_dir):
    notes = [work_dir / name / "notes.txt" for name in ("dfs-scratch-mine", "results")]
    for file in notes:
        file.parent.mkdir(parents=True)
        file.touch()
        age(file, 1000 * HOUR)
    fit()
    assert all(file.exists() for file in notes)


def test_a_running_job_renews_its_lease(work_dir, monkeypatch):
    monkeypatch.setattr("dfs.blocks.lease.RENEWAL_SECONDS", 0.01)
    renewed = []

    def await_renewal():
        (file,) = work_dir.glob("dfs-scratch-*/lease")
        age(file, 25 * HOUR)
        eventually(lambda: file.stat().st_mtime > time.time() - HOUR)
        renewed.append(file)

    with at_stage("selection", await_renewal):
        fit()
    assert not renewed[0].parent.exists()


def test_without_a_work_directory_the_folder_is_temporary_and_private(tmp_path):
    with dask.config.set({"temporary-directory": str(tmp_path)}), job() as running:
        folder = Path(running.scratch())
        assert (folder.parent, folder.stat().st_mode & 0o777) == (tmp_path, 0o700)
    assert not folder.exists()
