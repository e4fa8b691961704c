"""The plan: made without reading, and a refusal that names settings which work."""

import re

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import dfs
from tests.public import SELECTORS


def unreadable(shape, rows, meta=None):
    def fail(block):
        raise AssertionError("The plan read a block.")

    empty = da.empty(shape, dtype=np.float32, chunks=(rows, -1))
    return empty.map_blocks(fail, meta=np.empty((0, 0), np.float32) if meta is None else meta)


SHAPES = {
    "tall": lambda: unreadable((2_000_000, 2048), 4096),
    "wide": lambda: unreadable((2000, 100_000), 80),
    "sparse": lambda: unreadable((200_000, 50_000), 10_000, sparse.csr_array((0, 0), dtype="f4")),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_data_far_larger_than_two_small_workers_fits(make_selector, shape):
    plan = make_selector(50).plan(SHAPES[shape](), workers=2, memory_limit="1.5GB")
    assert plan.fits
    assert 0 < plan.worker_peak < 1.5e9
    assert plan.to_frame().index[0] == "moments"
    assert "It fits" in repr(plan)
    assert "<table" in plan._repr_html_()


@pytest.mark.parametrize("name", SELECTORS)
def test_every_selector_plans_for_a_block_and_never_for_all_of_x(name):
    X = SHAPES["tall"]()
    plan = SELECTORS[name](10).plan(X, workers=2, memory_limit="4GB")
    assert plan.fits
    assert X.blocks[0].nbytes < plan.worker_peak < 4e9 < X.nbytes
    assert 0 < plan.client_peak < X.nbytes / 4


def test_a_job_that_cannot_fit_is_refused_before_any_block_is_read(client):
    X = unreadable((100_000_000, 256), 100_000)
    with pytest.raises(dfs.TooLargeError, match=r"graph stage needs .* It would fit"):
        dfs.BalancedSpectralSelector(50).fit(X)


def test_each_remedy_in_a_refusal_works():
    X, selector = unreadable((100_000_000, 256), 100_000), dfs.BalancedSpectralSelector(50)
    refusal = selector.plan(X, workers=2, memory_limit="1GB").refusal
    memory = re.search(r"memory limit of ([\d.]+GB)", refusal)[1]
    workers = int(re.search(r"on (\d+) workers", refusal)[1])
    rows = int(re.search(r"max_samples=(\d+)", refusal)[1])
    assert selector.plan(X, workers=2, memory_limit=memory).fits
    assert selector.plan(X, workers=workers, memory_limit="1GB").fits
    assert selector.set_params(max_samples=rows).plan(X, workers=2, memory_limit="1GB").fits


def test_blocks_follow_the_memory_of_a_thread():
    def block_rows(**cluster):
        plan = dfs.MarkovSelector(5).plan(unreadable((1_000_000, 512), 500), workers=2, **cluster)
        return int(re.search(r"up to ([\d,]+) rows", repr(plan))[1].replace(",", ""))

    assert block_rows(memory_limit="1GB") < block_rows(memory_limit="4GB")
    assert block_rows(memory_limit="4GB", threads_per_worker=4) == block_rows(memory_limit="1GB")


def test_the_plan_reads_the_limits_of_real_workers(client):
    plan = dfs.LaplacianSelector(5).plan(unreadable((100_000, 64), 10_000))
    assert "2 worker(s) with 1 thread(s) and 2.00 GiB each" in repr(plan)


def test_planning_leaves_a_selector_unfitted():
    selector = dfs.LaplacianSelector(5)
    with dask.config.set({"dfs.block-size": "1MiB"}):
        selector.plan(unreadable((100_000, 64), 1000))
    assert not hasattr(selector, "n_features_in_")
