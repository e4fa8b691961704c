"""The command line.

What builds the parser imports NumPy, Dask and the rest inside functions, so `--help` is quick.
"""

from dfs.cli.program import main

__all__ = ["main"]
