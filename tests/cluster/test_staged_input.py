"""An input that the client copies as it opens it, on workers that are no `LocalCluster`."""

import dask
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dfs
from tests.cluster.faults import at_each_stage, at_stage
from tests.cluster.processes import eventually, kill
from tests.cluster.watching import on_threads

pytestmark = pytest.mark.slow


@pytest.fixture
def csv(tmp_path, X):
    """A file of about four blocks, so that its copy does not fit in the tasks."""
    pd.DataFrame(X).add_prefix("c").to_csv(tmp_path / "X.csv", index=False)
    with dask.config.set({"dfs.block-size": X.nbytes // 4, "dfs.gather-limit": "256MiB"}):
        yield tmp_path / "X.csv"


def assert_as_in_memory(selector, X):
    expected = on_threads(dfs.LaplacianSelector(4), X)
    assert_array_equal(selector.selected_, expected.selected_)
    assert_allclose(selector.scores_, expected.scores_, atol=1e-5)


def replacing_the_workers(site, stage):
    """Kill both workers as the stage starts, since either may hold no block of the copy."""

    def replace():
        for worker in site.living():
            kill(worker)
        eventually(lambda: not site.client.nthreads())
        site.add_worker()

    return at_stage(stage, replace)


def test_without_a_work_directory_the_workers_hold_the_copy(site, csv, X):
    data = dfs.open_dataset(csv)
    assert site.stored()
    assert_as_in_memory(dfs.LaplacianSelector(4).fit(data), X)


def test_a_work_directory_holds_the_copy(site, csv, X, work_dir):
    data = dfs.open_dataset(csv)
    assert not site.stored()
    assert any(path.is_file() for path in work_dir.glob("dfs-scratch-*/*"))
    assert_as_in_memory(dfs.LaplacianSelector(4).fit(data), X)


@pytest.mark.parametrize("stage", ["moments", "scores"])
def test_a_copy_in_the_work_directory_outlives_the_workers(site, csv, X, work_dir, stage):
    with replacing_the_workers(site, stage):
        selector = dfs.LaplacianSelector(4).fit(csv)
    assert len(site.workers) == 3
    assert_as_in_memory(selector, X)


@pytest.mark.parametrize("stage", ["moments", "scores"])
def test_a_copy_that_is_lost_with_its_workers_ends_the_fit(site, csv, stage):
    with replacing_the_workers(site, stage), pytest.raises(dfs.ClusterError):
        dfs.LaplacianSelector(4).fit(csv)


def test_workers_that_retire_hand_on_the_copy_and_a_stages_blocks(site, csv, X):
    handed_on = []

    def retire(stage):
        worker, keys = max(site.client.has_what().items(), key=lambda item: len(item[1]))
        assert worker in site.client.retire_workers([worker])
        handed_on.extend(keys)
        site.add_worker()

    data = dfs.open_dataset(csv)
    copy = site.stored()
    with at_each_stage(retire):
        selector = dfs.LaplacianSelector(4).fit(data)
    assert copy & {*handed_on}
    assert {*handed_on} - copy
    assert_as_in_memory(selector, X)
