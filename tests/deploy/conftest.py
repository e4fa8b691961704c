import json
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import zarr

import dfs
from tests import planted
from tests.deploy.sandbox import DEPLOY, Sandbox

COUNT_TASKS = """
def dask_teardown(scheduler):
    with open("n_tasks", "w") as file:
        file.write(str(scheduler.n_tasks))
"""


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


@pytest.fixture
def check_submission(sandbox, tmp_path, job, picks):
    """Give the job to a script: its cluster must do the work, quietly and on loopback alone."""

    def check(*script):
        (tmp_path / "count_tasks.py").write_text(COUNT_TASKS)
        preload = {"DASK_DISTRIBUTED__SCHEDULER__PRELOAD": "['count_tasks.py']"}
        before, ports = sandbox.listening(), set()
        with ThreadPoolExecutor() as pool:
            running = pool.submit(sandbox.run, *script, "--", *job, **preload)
            while not wait([running], timeout=0.5).done:
                ports |= sandbox.listening() - before
        done = running.result()
        # Dask may log tracebacks of its own as the workers close, after the job's last line.
        assert "Traceback" not in done.stderr.partition("\nTook ")[0], done.stderr
        for folder in (DEPLOY, *dfs.__path__):
            assert f'File "{folder}/' not in done.stderr, done.stderr
        assert json.loads(done.stdout)["selected"] == picks
        assert int((tmp_path / "n_tasks").read_text()) > 0
        assert {host for host, _ in ports} == {"127.0.0.1"}
        sandbox.wait_until(lambda: sandbox.listening() == before)

    return check
