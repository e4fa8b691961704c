"""Text for a terminal: results on standard output, and everything else on standard error."""

import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from dfs.errors import redacted


def harmless(text: object) -> str:
    r"""Spell out control characters, so that a user's text cannot drive the terminal.

    >>> print(harmless("温度\x1b[2J\n"))
    温度\x1b[2J\n
    """
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def tell(line: str) -> None:
    print(harmless(redacted(line)), file=sys.stderr, flush=True)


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


def table(rows: Sequence[Mapping[str, object]], align: Sequence[str]) -> list[str]:
    """Return the lines of a table, with a header. `align` has "<" or ">" for each column."""
    if not rows:
        return []
    lines = [list(map(harmless, cells)) for cells in (rows[0], *(row.values() for row in rows))]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    styles = [f"{side}{width}" for side, width in zip(align, widths, strict=True)]
    return ["  ".join(map(format, line, styles)).rstrip() for line in lines]


def show(*lines: str) -> None:
    print("\n".join(map(harmless, lines)), flush=True)
