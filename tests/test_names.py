import subprocess
import sys

SCRIPT = """
import sys, dfs
assert not {"dask", "numpy", "sklearn"} & set(sys.modules)
assert dfs.plot.__name__ == "dfs.plot"
assert all(hasattr(dfs, name) for name in dfs.__all__)
assert not hasattr(dfs, "no_such_name")
"""


def test_a_bare_import_is_light_and_reaches_every_public_name():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)


WORKER_SCRIPT = """
import importlib, pkgutil, sys
for layer in ("blocks", "graph", "kernels", "methods", "preprocessing", "selection", "solver"):
    for module in pkgutil.iter_modules(importlib.import_module(f"dfs.{layer}").__path__):
        importlib.import_module(f"dfs.{layer}.{module.name}")
        assert not {"pandas", "sklearn"} & set(sys.modules), (layer, module.name)
"""


def test_what_workers_import_brings_neither_scikit_learn_nor_pandas():
    """They would cost each worker 100 MB, which the plan does not count."""
    subprocess.run([sys.executable, "-c", WORKER_SCRIPT], check=True)
