"""Text for a terminal: results on standard output, and everything else on standard error."""

import io
import logging
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from dfs.errors import redacted


def harmless(text: object) -> str:
    r"""Spell out control characters, so that a user's text cannot drive the terminal.

    >>> print(harmless("温度\x1b[2J\n"))
    温度\x1b[2J\n
    """
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def escape_unencodable() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def tell(line: str) -> None:
    print(harmless(redacted(line)), file=sys.stderr, flush=True)


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    tell(f"dfs: warning: {' '.join(str(message).split())}")


@contextmanager
def logging_stages(is_wanted: bool) -> Iterator[None]:
    """Tell what the logger `dfs` notes, with the time: a log file shows no progress bars."""
    log, handler = logging.getLogger("dfs"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s dfs: %(message)s", "%Y-%m-%d %H:%M:%S"))
    level = log.level
    if is_wanted:
        log.addHandler(handler)
        log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def format_stage_times(seconds: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {spent:.1f} s" for name, spent in seconds.items())


def tell_stage_times(seconds: Mapping[str, float]) -> None:
    tell(f"Took {sum(seconds.values()):.1f} s: {format_stage_times(seconds)}")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> None:
    for line in table_lines(header, rows, align):
        print(line)


def table_lines(
    header: Sequence[str], rows: Iterable[Sequence[object]], align: str
) -> Iterator[str]:
    """Yield a table's lines. Each column is aligned by its character in `align`: "<" or ">"."""
    lines = [[harmless(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, align, widths, strict=True)
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip()
