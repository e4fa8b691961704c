"""One call of the public interface: its stages and their progress, and what it holds meanwhile."""

from __future__ import annotations

import logging
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import WeakSet

import dask
from distributed import Client
from tqdm import tqdm

from dfs.blocks.cluster import (
    SharedPath,
    addresses_of,
    check_arrivals,
    check_scheduler,
    check_workers,
    current_client,
    watch_arrivals,
)
from dfs.blocks.folder import absolute
from dfs.blocks.lease import Lease
from dfs.blocks.resources import work_dir
from dfs.errors import InputError, redacted

QUIET_SECONDS = 0.5
BAR = "{desc}: {n_fmt}/{total_fmt} steps |{bar:20}| {elapsed}{postfix}"

_log = logging.getLogger("dfs")
_seconds: ContextVar[dict[str, float] | None] = ContextVar("seconds", default=None)
_bar: ContextVar[Any] = ContextVar("bar", default=None)

T = TypeVar("T")

_kept: ContextVar[dict[str, tuple[Any, Any]] | None] = ContextVar("kept", default=None)


class Job:
    def __init__(self) -> None:
        self.held: WeakSet[Any] = WeakSet()
        self.resumed: list[str] = []
        """The stages that were read from the work directory."""
        self.client: Client | None = None
        """The one last used. Dask forgets a client that has lost its scheduler."""
        self._places: list[SharedPath] = []
        self._lease: Lease | None = None
        self._checked: set[str] = set()
        self._since = 0.0

    def needs(self, places: Sequence[SharedPath]) -> None:
        self._places.extend(places)
        self._checked.clear()

    def lease(self) -> Lease:
        """The job's own folder in the work directory or, without one, in the temporary one."""
        if self._lease is None:
            folder = work_dir()
            parent = folder or dask.config.get("temporary-directory", None) or tempfile.gettempdir()
            try:
                self._lease = Lease(absolute(parent).rstrip("/"), private=not folder)
            except OSError as error:
                raise InputError(
                    redacted(f"Cannot write to {parent}: {error}. Name another work directory ")
                    + "with dfs.work-dir (--work-dir)."
                ) from error
            self.needs([SharedPath(redacted(f"work directory {parent}"), self._lease.url)])
        return self._lease

    def scratch(self) -> str | None:
        """A folder that all tasks reach, until the job ends. A cluster needs a work directory."""
        return self.lease().url if work_dir() or current_client() is None else None

    def check_cluster(self, client: Client) -> None:
        """Check the scheduler on first use, and each worker that has joined since the last call."""
        if client is not self.client:
            check_scheduler(client)
            self._since = watch_arrivals(client)
            self.client, self._checked = client, set()
        if new := addresses_of(client) - self._checked:
            self._checked |= check_workers(client, sorted(new), self._places)

    def check_arrivals_too(self, client: Client) -> None:
        """When tasks fail or keep the job waiting: also check the workers that came and went."""
        self.check_cluster(client)
        check_arrivals(client, self._since)

    def release(self) -> None:
        """A traceback refers to all that the job held, and a notebook keeps the traceback."""
        for node in list(self.held):
            node.future.release()

    def end(self) -> None:
        if self._lease is not None:
            self._lease.end()


_current: ContextVar[Job | None] = ContextVar("job", default=None)


@contextmanager
def job() -> Iterator[Job]:
    """Start a job, or go on with the one that is running. It also serves as a decorator."""
    if (running := _current.get()) is not None:
        yield running
        return
    token = _current.set(started := Job())
    try:
        yield started
    except BaseException:
        started.release()
        raise
    finally:
        _current.reset(token)
        started.end()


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


@contextmanager
def reusing() -> Iterator[None]:
    """Let the fits inside share stages. They form one job, so that its scratch files last."""
    token = _kept.set({})
    try:
        with job():
            yield
    finally:
        _kept.reset(token)


def reused(stage: str, inputs: tuple[Any, ...], compute: Callable[[], T]) -> T:
    """What `compute` returns or, inside `reusing`, what it returned for equal `inputs`.

    Only the first result of each stage is kept, so that memory does not grow with the fits.

    >>> with reusing():
    ...     [reused("stage", (key,), lambda: turn) for turn, key in enumerate("abab")]
    [0, 1, 0, 3]
    """
    kept = _kept.get()
    if kept is None:
        return compute()
    if stage not in kept:
        kept[stage] = inputs, compute()
    first_inputs, value = kept[stage]
    return value if first_inputs == inputs else compute()
