"""What the fork server imports, so that each process it makes starts with its kernels loaded."""

import dask

import dfs
from tests import planted
from tests.cluster import processes, watching  # noqa: F401

with dask.config.set(scheduler="synchronous"):
    for selector in (dfs.LaplacianSelector, dfs.MarkovSelector):
        for search in ("exact", "approximate"):
            selector(2, neighbors=search).fit(planted.clusters().X)
