"""A fit works where Numba can write no cache, as in a read-only container."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import dfs

FIT = """
import dfs, numpy
X = numpy.random.default_rng(0).normal(size=(50, 4)) * [1, 9, 1, 5]
print(dfs.__file__, *dfs.VarianceSelector(2).fit(X).selected_, sep="\\n")
"""


def test_a_fit_needs_neither_a_writable_package_nor_a_writable_home(tmp_path):
    """Root ignores modes, so a file stands where each folder would have to be made."""
    package, home = tmp_path / "dfs", tmp_path / "home"
    shutil.copytree(Path(dfs.__file__).parent, package, ignore=shutil.ignore_patterns("__pyc*"))
    for marker in list(package.rglob("__init__.py")):
        marker.with_name("__pycache__").touch()
    home.touch()
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("NUMBA", "XDG"))}
    ran = subprocess.run(
        [sys.executable, "-W", "error", "-c", FIT],
        cwd=tmp_path,
        env=kept | {"HOME": str(home), "PYTHONPATH": str(tmp_path)},
        check=True,
        stdout=subprocess.PIPE,
        text=True,
    )
    assert ran.stdout.splitlines() == [str(package / "__init__.py"), "1", "3"]
