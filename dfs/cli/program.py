"""Find the command, run it, and turn its outcome into an exit status."""

import io
import json
import os
import sys
import traceback
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from pkgutil import resolve_name

from dfs.cli.arguments import UsageError, build_parser, show_help
from dfs.cli.terminal import logging_stages, tell
from dfs.errors import ClusterError, DiskFullError, InputError, redacted

BAD_INPUT = (InputError, FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0, 2 for bad input, 130 after Ctrl-C, and otherwise 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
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
        if parser := vars(arguments).get("help"):
            show_help(parser, arguments.help_all, arguments.method)
        with redirect_stdout(printed) if wants_json else nullcontext():
            code, failure = outcome(arguments)
        text = printed.getvalue()
        print(_with_error(text, failure, code) if wants_json and failure else text, end="")
        sys.stdout.flush()
    except BrokenPipeError:  # as in `dfs … | head`; Python would flush into it again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return code


def outcome(arguments: Namespace) -> tuple[int, str | None]:
    """Return the status of the command, and what went wrong."""
    try:
        from dfs.blocks.job import interruptible  # `dfs --help` does without Dask

        with interruptible(), warnings.catch_warnings(), logging_stages(arguments.verbose):
            warnings.showwarning = _show_warning
            code = resolve_name(arguments.function)(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        tell("dfs: interrupted")
        return 130, "interrupted"
    except BrokenPipeError:
        raise
    except Exception as error:
        if arguments.traceback:
            traceback.print_exc()
        cause = str(error)
        if not isinstance(error, (*BAD_INPUT, ClusterError, DiskFullError)):
            cause = f"{type(error).__name__}: {cause} (--traceback shows where)"
        tell(f"dfs: error: {cause}")
        return 2 if isinstance(error, BAD_INPUT) else 1, cause
    return code or 0, None


def _with_error(printed: str, message: str, code: int) -> str:
    """Return one JSON object with the error, and any answer that the command had printed."""
    try:
        content = json.loads(printed)
    except ValueError:
        content = {"format": "dfs-error", "version": 1}
    return json.dumps(content | {"error": redacted(message), "exit_status": code}) + "\n"


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    tell(f"dfs: warning: {' '.join(str(message).split())}")
