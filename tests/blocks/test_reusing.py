"""Only a process that Dask has started gets other settings for its memory."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from dfs.blocks import resources
from dfs.blocks.rows import RowBlocks
from dfs.cli.cluster import local_cluster

AFTER_STARTING_WORKERS = """
import os
from dfs.blocks import resources
os.environ["MALLOC_TRIM_THRESHOLD_"] = "65536"  # as a local cluster leaves it
with resources.reusing_memory():
    print(resources._reusing_tasks)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc has these settings.")
@pytest.mark.parametrize("is_worker", [False, True], ids=["user", "worker"])
def test_the_users_own_process_is_left_as_it_is(is_worker):
    settings = {name: it for name, it in os.environ.items() if not name.startswith("MALLOC_")}
    settings |= {"MALLOC_TRIM_THRESHOLD_": "65536"} if is_worker else {}
    command = [sys.executable, "-c", AFTER_STARTING_WORKERS]
    assert int(subprocess.check_output(command, env=settings, text=True)) == is_worker


@pytest.mark.workers
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc has these settings.")
@pytest.mark.parametrize(("limit", "reuses"), [("700MB", False), ("2GB", True)])
def test_a_worker_with_little_room_keeps_no_freed_memory(limit, reuses):
    with local_cluster(1, 1, limit):
        blocks = RowBlocks.arange(np.array([0, 1]))
        assert blocks.reduce(lambda _: resources._reusing_tasks) == reuses
