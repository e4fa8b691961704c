"""The command line.

`program` parses with `arguments`, which imports nothing heavy, so `--help` is quick. Only then does
it import the module that runs the command.
"""

from dfs.cli.program import main

__all__ = ["main"]
