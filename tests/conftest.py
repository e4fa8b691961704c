"""Fixtures that say where the work runs."""

import dask
import pytest
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, settings

settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def cluster():
    """Two real worker processes on the loopback interface. It is nobody's default."""
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="2GiB",
        host="127.0.0.1",
        # Even without a dashboard the scheduler serves HTTP, by default on one fixed port.
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as running:
        yield running


@pytest.fixture
def client(cluster):
    """Make the cluster Dask's default for one test."""
    with Client(cluster) as connected:
        yield connected


@pytest.fixture(params=["gathered", "distributed"])
def placement(request):
    """Run a test with graphs gathered into one process, and with graphs left in blocks."""
    with dask.config.set({"dfs.gather-limit": "256MiB" if request.param == "gathered" else 0}):
        yield request.param
