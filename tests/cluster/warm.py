"""What the fork server imports, so that each process it makes starts with its kernels loaded."""

import gc
from importlib import import_module

import dask
import pytest  # noqa: F401
from distributed.versions import get_versions

import dfs
from tests import planted
from tests.cluster import faults, processes, watching  # noqa: F401

for server in ("scheduler", "worker"):
    for routes in dask.config.get(f"distributed.{server}.http.routes"):
        import_module(routes)
get_versions()

with dask.config.set({"scheduler": "synchronous", "dfs.gather-limit": 0}):
    X = planted.clusters().X
    dfs.BalancedSpectralSelector(2, n_clusters=3, tol=0.1).fit(X)
    dfs.LaplacianSelector(2, neighbors="approximate").fit(X)
    dfs.MarkovSelector(2, damping=0.3, tol=1e-3).fit(X)

gc.freeze()  # else each process would copy all of this on its first collection
