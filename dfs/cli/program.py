"""Find the command, run it, and turn its outcome into an exit status."""

import argparse
import io
import json
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from typing import NoReturn

from dfs.blocks.interrupts import interruptible
from dfs.cli import (
    apply,
    check,
    convert,
    demo,
    evaluate,
    inspect,
    predict,
    report,
    reselect,
    select,
    status,
    update,
)
from dfs.cli.terminal import escape_unencodable, logging_stages, show_warning, tell
from dfs.errors import ClusterError, DiskFullError, InputError, redacted
from dfs.version import __version__

# A command is a module with a docstring, `add_arguments(parser)` and `run(arguments)`.
COMMANDS = {
    "demo": demo,
    "inspect": inspect,
    "convert": convert,
    "select": select,
    "status": status,
    "reselect": reselect,
    "update": update,
    "check": check,
    "apply": apply,
    "predict": predict,
    "evaluate": evaluate,
    "report": report,
}

BAD_INPUT = (InputError, FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)


class UsageError(InputError):
    """The command line itself is wrong."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        raise UsageError(message)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0, 2 for bad input, 130 after Ctrl-C, and otherwise 1."""
    escape_unencodable()
    words = sys.argv[1:] if argv is None else list(argv)
    # Looked for by hand, since the line may not parse.
    wants_json, printed = "--json" in words, io.StringIO()
    try:
        try:
            arguments = build_parser().parse_args(words)
        except UsageError as error:
            tell(f"dfs: error: {error}")
            print(_with_error("", str(error), 2) if wants_json else "", end="", flush=True)
            raise SystemExit(2) from None
        with redirect_stdout(printed) if wants_json else nullcontext():
            code, failure = outcome(arguments)
        text = printed.getvalue()
        print(_with_error(text, failure, code) if wants_json and failure else text, end="")
        sys.stdout.flush()
    except BrokenPipeError:  # as in `dfs … | head`; Python would flush into it again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return code


def outcome(arguments: argparse.Namespace) -> tuple[int, str | None]:
    """Return the status of the command, and what went wrong."""
    try:
        with interruptible(), warnings.catch_warnings(), logging_stages(arguments.verbose):
            warnings.showwarning = show_warning
            code = COMMANDS[arguments.command].run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        tell("dfs: interrupted")
        return 130, "interrupted"
    except BrokenPipeError:
        raise
    except Exception as error:
        if arguments.traceback:
            traceback.print_exc()
        tell(f"dfs: error: {_describe(error)}")
        return 2 if isinstance(error, BAD_INPUT) else 1, _describe(error)
    return code or 0, None


def _with_error(printed: str, message: str, code: int) -> str:
    """Return one JSON object with the error, and any answer that the command had printed."""
    try:
        content = json.loads(printed)
    except ValueError:
        content = {"format": "dfs-error", "version": 1}
    return json.dumps(content | {"error": redacted(message), "exit_status": code}) + "\n"


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="dfs",
        description="Feature selection for matrices too big for one machine.",
        epilog="Exit status: 0 on success, 2 for bad input, 3 if `check` fails, 4 while the "
        "job of `status` goes on, and 1 for any other failure.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"dfs {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        # An abbreviation that works today could become ambiguous with the next new option.
        command = commands.add_parser(
            name,
            help=module.__doc__,
            description=module.__doc__,
            allow_abbrev=False,
            add_help=module is not select,  # which has help of its own
        )
        module.add_arguments(command)
        command.add_argument("--verbose", action="store_true", help="log a line for each stage")
        command.add_argument("--traceback", action="store_true", help="show where an error arose")
    return parser


def _describe(error: Exception) -> str:
    if isinstance(error, (*BAD_INPUT, ClusterError, DiskFullError)):
        return str(error)
    return f"{type(error).__name__}: {error} (--traceback shows where)"
