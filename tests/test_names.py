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
