import gc

import dask
import pytest

from tests import planted
from tests.cluster.processes import Processes, Site
from tests.cluster.watching import write_store

collect_ignore = ["warm.py"]


@pytest.fixture
def processes():
    started = Processes()
    yield started
    started.end()


@pytest.fixture
def bare_site(processes):
    """A cluster without workers, on which nothing is gathered."""
    site = Site(processes)
    with site.client, dask.config.set({"dfs.gather-limit": 0}):
        yield site


@pytest.fixture
def site(bare_site):
    bare_site.add_worker()
    bare_site.add_worker()
    return bare_site


@pytest.fixture
def X():
    return planted.clusters().X


@pytest.fixture
def store(tmp_path, X):
    return write_store(tmp_path / "X.zarr", X)


@pytest.fixture
def without_gc():
    gc.disable()
    yield
    gc.enable()
