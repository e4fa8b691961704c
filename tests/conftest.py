"""Fixtures that say where the work runs, and on what."""

import gc
import os
import signal
import sys
from functools import partial

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, settings
from scipy import sparse

import dfs
from dfs.preprocessing.steps import CompressTails, FillCodes
from tests.quiet import QUIET_DASK

os.environ.update(QUIET_DASK)
dask.config.refresh()

settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("repeatable")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        if (
            "cluster" in getattr(item, "fixturenames", ())
            or parameters.get("everywhere") == "workers"
        ):
            item.add_marker("workers")
    gc.freeze()  # else each full collection would go through all the libraries again


@pytest.fixture(autouse=True)
def _default_scheduler():
    """Clients that close out of order, as after a lost scheduler, leave Dask's setting behind."""
    earlier = dask.config.get("scheduler", None)
    yield
    if earlier is None:
        dask.config.config.pop("scheduler", None)


def local_cluster(memory_limit):
    """Return two worker processes on the loopback interface, which are not Dask's default."""
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host="127.0.0.1",
        # Even without a dashboard the scheduler serves HTTP, by default on one fixed port.
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


@pytest.fixture(scope="session")
def cluster():
    with dask.config.set({"distributed.worker.memory.monitor-interval": "1s"}):
        running = local_cluster(memory_limit="2GiB")
    with running:
        yield running


@pytest.fixture
def client(cluster):
    """Make the cluster Dask's default for one test."""
    with Client(cluster) as connected:
        yield connected


@pytest.fixture
def work_dir(tmp_path):
    with dask.config.set({"dfs.work-dir": str(tmp_path / "work")}):
        yield tmp_path / "work"


@pytest.fixture
def shrink(monkeypatch):
    """Lower a limit, in whichever module it is, that real input would take too long to reach."""

    def set_limits(**limits):
        for name in dfs.__all__:
            getattr(dfs, name)
        modules = [module for name, module in sys.modules.items() if name.startswith("dfs.")]
        for name, value in limits.items():
            owners = [module for module in modules if name in vars(module)]
            assert owners, f"dfs has no {name}"
            for module in owners:
                monkeypatch.setattr(module, name, value)

    return set_limits


@pytest.fixture
def tails_as_they_are(monkeypatch):
    """Change no far value, for exact algebra: two samples of rows would give different spreads."""
    for kind in (CompressTails, FillCodes):
        monkeypatch.setattr(kind, "after_seeing", lambda step, *_: step)


@pytest.fixture
def interruptible():
    """Tests that a shell runs in the background ignore Ctrl-C, and so would their children."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(params=["gathered", "distributed"])
def placement(request):
    """Run a test with graphs gathered into one process, and with graphs left in blocks."""
    with dask.config.set({"dfs.gather-limit": "256MiB" if request.param == "gathered" else 0}):
        yield request.param


@pytest.fixture(params=["gathered", "distributed", "workers"])
def everywhere(request):
    """Both placements on threads, and then the distributed one on real worker processes."""
    if request.param == "workers":
        request.getfixturevalue("client")
    with dask.config.set({"dfs.gather-limit": "256MiB" if request.param == "gathered" else 0}):
        yield request.param


@pytest.fixture(params=[np.asarray, sparse.csr_array], ids=["dense", "csr"])
def stored(request):
    """A function that puts a dense matrix in the form under test."""
    return request.param


@pytest.fixture(params=["BalancedSpectralSelector", "LaplacianSelector", "MarkovSelector"])
def make_selector(request):
    """Each selector's class, set for the three groups of the planted data."""
    options = {"n_clusters": 3} if request.param == "BalancedSpectralSelector" else {}
    return partial(getattr(dfs, request.param), **options)
