import pytest
import zarr

import dfs
from tests import planted
from tests.deploy.sandbox import Sandbox


@pytest.fixture
def sandbox(tmp_path):
    machine = Sandbox(tmp_path)
    yield machine
    machine.end()


@pytest.fixture
def X(tmp_path):
    """A matrix, which is also data.zarr in the sandbox's folder."""
    values = planted.clusters(n_columns=60).X
    zarr.create_array(tmp_path / "data.zarr", data=values, chunks=(40, 60))
    return values


@pytest.fixture
def job():
    return ["select", "data.zarr", "--method=markov", "-k=5", "--json"]


@pytest.fixture
def picks(X):
    """What the job selects without a cluster."""
    return dfs.MarkovSelector(5).fit(X).selected_.tolist()
