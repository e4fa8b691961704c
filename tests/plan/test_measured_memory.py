"""The plan's peaks against the kernel's high-water marks, for every selector, on real workers."""

import sys

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client
from scipy import sparse

from tests.conftest import local_cluster
from tests.plan.on_workers import N_COLUMNS, peak_bytes, reset_peak, three_groups
from tests.public import SELECTORS

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="The peaks are read from /proc"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]

MEMORY_LIMIT = "1GB"
N_ROWS = 200_000
"""A worker that came to hold these 200 MB would exceed its plan."""
N_ROWS_FOR_A_GRAPH = 6000
QUICK = {"n_clusters": 3, "max_iter": 2, "max_neighborhoods": 500}


def case(name, title="dense", stored=np.asarray, n_rows=None, gather_limit="256MiB", **given):
    parameters = SELECTORS[name]().get_params()
    selector = SELECTORS[name](10, **{key: QUICK[key] for key in QUICK.keys() & parameters})
    selector.set_params(**given)
    n_rows = n_rows or (N_ROWS_FOR_A_GRAPH if "bandwidth" in parameters else N_ROWS)
    return pytest.param(selector, n_rows, stored, gather_limit, id=f"{name}-{title}")


CASES = [
    *map(case, SELECTORS),
    case("LaplacianSelector", "approximate-in-blocks", n_rows=21_000, gather_limit=0),
    case("SeparationSelector", "tall", n_rows=N_ROWS),
    case("BalancedSpectralSelector", "landmarks", n_rows=N_ROWS, neighbors="landmarks"),
    case("MarkovSelector", "csr", sparse.csr_array),
]


@pytest.fixture(scope="module")
def own_cluster():
    """The shared cluster's workers hold libraries and memory from other tests."""
    with local_cluster(MEMORY_LIMIT) as running:
        yield running


def generated(n_rows, stored):
    rows, meta = da.arange(n_rows, chunks=min(n_rows // 2, 12_500)), np.empty((0, 0), np.float32)
    chunks = (*rows.chunks, (N_COLUMNS,))
    X = rows.map_blocks(three_groups, stored, new_axis=1, chunks=chunks, meta=stored(meta))
    return X, np.arange(n_rows) % 3


def measured(cluster, selector, X, y):
    """The plan, the fullest worker's peak, and this process's above what it held before."""
    with Client(cluster) as client:
        plan, workers, held_before = selector.plan(X), client.run(reset_peak), reset_peak()
        selector.fit(X, y)
        peaks = client.run(peak_bytes)
    assert peaks.keys() == workers.keys(), "a worker was restarted"
    return plan, max(peaks.values()), peak_bytes() - held_before


@pytest.mark.parametrize(("selector", "n_rows", "stored", "gather_limit"), CASES)
def test_the_planned_peak_is_never_below_the_measured_one(
    own_cluster, selector, n_rows, stored, gather_limit
):
    X, y = generated(n_rows, stored)
    with dask.config.set({"dfs.gather-limit": gather_limit}):
        plan, on_a_worker, here = measured(own_cluster, selector, X, y)
        if on_a_worker > plan.worker_peak:
            # The plan counts neither the compiler's memory nor what earlier cases left behind.
            with local_cluster(MEMORY_LIMIT) as fresh:
                plan, on_a_worker, here = measured(fresh, selector, X, y)
    assert on_a_worker <= plan.worker_peak
    assert here <= plan.client_peak
