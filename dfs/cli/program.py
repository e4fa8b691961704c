"""Find the command, run it, and turn its outcome into an exit status."""

import argparse
import os
import sys
import traceback
import warnings
from collections.abc import Sequence

from dfs.blocks.interrupts import interruptible
from dfs.cli import apply, convert, demo, evaluate, inspect, report, reselect, select
from dfs.cli.terminal import escape_unencodable, show_warning, tell
from dfs.errors import ClusterError, DiskFullError, InputError
from dfs.version import __version__

# A command is a module with a docstring, `add_arguments(parser)` and `run(arguments)`.
COMMANDS = {
    "demo": demo,
    "inspect": inspect,
    "convert": convert,
    "select": select,
    "reselect": reselect,
    "apply": apply,
    "evaluate": evaluate,
    "report": report,
}

BAD_INPUT = (InputError, FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0, 2 for bad input, 130 after Ctrl-C, and otherwise 1."""
    escape_unencodable()
    arguments = build_parser().parse_args(argv)
    try:
        with interruptible(), warnings.catch_warnings():
            warnings.showwarning = show_warning
            COMMANDS[arguments.command].run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        tell("dfs: interrupted")
        return 130
    except BrokenPipeError:  # as in `dfs … | head`; Python would flush into it again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if arguments.traceback:
            traceback.print_exc()
        tell(f"dfs: error: {_describe(error)}")
        return 2 if isinstance(error, BAD_INPUT) else 1
    return 0


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dfs",
        description="Unsupervised feature selection for matrices too big for one machine.",
        epilog="Exit status: 0 on success, 2 for bad input, 1 for any other failure.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"dfs {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        # An abbreviation that works today could become ambiguous with the next new option.
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.add_argument("--traceback", action="store_true", help="show where an error arose")
    return parser


def _describe(error: Exception) -> str:
    if isinstance(error, (*BAD_INPUT, ClusterError, DiskFullError)):
        return str(error)
    return f"{type(error).__name__}: {error} (--traceback shows where)"
