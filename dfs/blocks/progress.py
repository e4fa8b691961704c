"""Named stages of a job: how long each takes, and a progress bar while it runs."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import dask
from tqdm import tqdm

QUIET_SECONDS = 0.5
BAR = "{desc}: {n_fmt}/{total_fmt} steps |{bar:20}| {elapsed}{postfix}"

_log = logging.getLogger("dfs")
_seconds: ContextVar[dict[str, float] | None] = ContextVar("seconds", default=None)
_bar: ContextVar[Any] = ContextVar("bar", default=None)


@contextmanager
def timed_stages() -> Iterator[dict[str, float]]:
    """Collect the seconds of each stage that runs inside."""
    seconds: dict[str, float] = {}
    token = _seconds.set(seconds)
    try:
        yield seconds
    finally:
        _seconds.reset(token)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Time a stage, and show its progress on standard error once it proves long."""
    bar = None
    if _progress_wanted():
        bar = tqdm(desc=name, total=0, delay=QUIET_SECONDS, bar_format=BAR, miniters=0)
    token, started = _bar.set(bar), time.perf_counter()
    try:
        yield
        if bar is not None:
            bar.n = bar.total  # a step whose value was at hand never reported back
    finally:
        _bar.reset(token)
        if bar is not None:
            bar.close()
    elapsed = time.perf_counter() - started
    _log.info("The %s stage took %.1f s.", name, elapsed, extra={"stage": name})
    if (seconds := _seconds.get()) is not None:
        seconds[name] = seconds.get(name, 0.0) + elapsed


def expect(steps: int) -> None:
    if (bar := _bar.get()) is not None:
        bar.total += steps


def advance(steps: int = 1) -> None:
    if (bar := _bar.get()) is not None:
        bar.update(steps)


def report_round(message: str) -> None:
    """Count one round of a solver, and show where it stands."""
    if (bar := _bar.get()) is not None:
        bar.set_postfix_str(message, refresh=False)
    expect(1)
    advance()


def _progress_wanted() -> bool:
    wanted = dask.config.get("dfs.progress", None)
    if wanted is None:
        return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return bool(wanted)
