"""One call of the public interface: its stages and their progress, and what it holds meanwhile."""

from __future__ import annotations

import errno
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import dask
from dask.utils import format_bytes
from distributed import Client
from tqdm import tqdm

from dfs.blocks.cluster import Connection, SharedPath
from dfs.blocks.lease import Lease, discard
from dfs.blocks.resources import current_client, scratch_parent, work_dir
from dfs.errors import DiskFullError, InputChangedError, InputError, current_job, redacted
from dfs.files import File

QUIET_SECONDS = 0.5
BAR = "{desc}: {n_fmt}/{total_fmt} steps |{bar:20}| {elapsed}{postfix}"
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_log = logging.getLogger("dfs")


@dataclass
class Log:
    """What happened during a fit, for its result."""

    seconds: dict[str, float] = field(default_factory=dict)
    """The time that each stage took."""
    warnings: list[str] = field(default_factory=list)
    resumed: list[str] = field(default_factory=list)
    """The stages that were read from the work directory."""


class Job:
    """One call of the public interface, with its log, scratch folder and connection to a cluster.

    Like Dask's current client, it is found through a context variable. So it must only observe and
    clean up, and never decide a value.
    """

    def __init__(self, cleanup: ExitStack) -> None:
        self.log = Log()
        self.bar: Any = None
        """The progress bar of the current stage, if one is shown."""
        self.disk_bytes = 0
        """What the plan expects the job to write."""
        self.inputs: dict[int, Callable[[], None]] = {}
        """For each input in files, a check that raises if they have changed."""
        self.checkpoints: list[File] = []
        """The folders of those that it wrote."""
        self._cleanup = cleanup
        self._paths: list[SharedPath] = []
        self._lease: Lease | None = None
        self._connection: Connection | None = None

    def needs(self, paths: Sequence[SharedPath]) -> None:
        """Have every worker checked for these."""
        self._paths.extend(paths)

    def check_inputs(self) -> None:
        for check in self.inputs.values():
            check()

    def connect(self, client: Client | None) -> Connection | None:
        """Return the connection. Without a client it is the last, which Dask may have lost."""
        if client is not None and (self._connection is None or self._connection.client != client):
            self._connection = self._cleanup.enter_context(Connection(client, self._paths))
        return self._connection

    def lease(self) -> Lease:
        """Return the job's own scratch folder."""
        if self._lease is None:
            parent = scratch_parent()
            try:
                self._lease = Lease()
            except OSError as error:
                raise InputError(
                    redacted(f"Cannot write to {parent}: {error}. Name another work directory ")
                    + "with dfs.work-dir (--work-dir)."
                ) from error
            self._cleanup.callback(self._lease.end)
            self.needs([SharedPath(redacted(f"work directory {parent}"), self._lease.folder)])
        return self._lease

    def scratch(self) -> str | None:
        """Return a folder for all tasks, until the job ends. A cluster needs a work directory."""
        return self.lease().folder.url if work_dir() or current_client() is None else None

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Explain a full disk, which a write inside may meet in this process or on a worker."""
        try:
            yield
        except OSError as error:
            if error.errno not in DISK_FULL or isinstance(error, DiskFullError):
                raise
            need = f"about {format_bytes(self.disk_bytes)}" if self.disk_bytes else "more space"
            remedy = "Raise `ulimit -f`" if error.errno == errno.EFBIG else "Free some space"
            raise DiskFullError(
                error.errno,
                redacted(f"Cannot write to {scratch_parent()}: {error.strerror}. The job needs ")
                + f"{need} there. {remedy}, or name another work directory with dfs.work-dir "
                "(--work-dir).",
            ) from error


@contextmanager
def job() -> Iterator[Job]:
    """Start a job, or go on with the one that is running. It also serves as a decorator."""
    if (running := running_job()) is not None:
        yield running
        return
    with interruptible(), ExitStack() as cleanup:
        token = current_job.set(started := Job(cleanup))
        try:
            try:
                yield started
            except Exception:
                started.check_inputs()  # a change is then the likelier cause
                raise
            started.check_inputs()
        except InputChangedError:
            for folder in started.checkpoints:
                discard(folder)
            raise
        finally:
            current_job.reset(token)


def running_job() -> Job | None:
    return current_job.get()


@contextmanager
def logged_job() -> Iterator[Log]:
    """Run as a job with a log of its own, even inside another job."""
    with job() as running:
        outer, running.log = running.log, Log()
        try:
            yield running.log
        finally:
            running.log = outer


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Time a stage, and show its progress on standard error once it proves long."""
    raise_if_interrupted()
    _log.debug("The %s stage starts.", name, extra={"stage": name})
    shown: Any = nullcontext()
    if _progress_wanted():
        shown = tqdm(desc=name, total=0, delay=QUIET_SECONDS, bar_format=BAR, miniters=0)
    started = time.perf_counter()
    with job() as running, shown as bar:
        outer, running.bar = running.bar, bar
        try:
            yield
        finally:
            running.bar = outer
        if bar is not None:
            bar.n = bar.total  # a step whose value was at hand never reported back
    elapsed = time.perf_counter() - started
    _log.info("The %s stage took %.1f s.", name, elapsed, extra={"stage": name})
    running.log.seconds[name] = running.log.seconds.get(name, 0.0) + elapsed


def expect(steps: int) -> None:
    if (bar := _bar()) is not None:
        bar.total += steps


def advance(steps: int = 1) -> None:
    raise_if_interrupted()
    if (bar := _bar()) is not None:
        bar.update(steps)


def report_round(message: str) -> None:
    """Count one round of a solver, and show its message next to the progress bar."""
    if (bar := _bar()) is not None:
        bar.set_postfix_str(message, refresh=False)
    expect(1)
    advance()


def _bar() -> Any:
    return getattr(running_job(), "bar", None)


def _progress_wanted() -> bool:
    wanted = dask.config.get("dfs.progress", None)
    if wanted is None:
        return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return bool(wanted)


_interrupted = False


@contextmanager
def interruptible() -> Iterator[None]:
    """Raise `KeyboardInterrupt` at the end if Ctrl-C was lost. A custom handler is left alone.

    Python drops one that is raised in a destructor or in a callback of the garbage collector, such
    as Dask's, and some libraries catch it. So it is also noted, and raised again.
    """
    global _interrupted
    if not _in_main_thread() or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    report = sys.unraisablehook
    try:
        signal.signal(signal.SIGINT, _note)
        sys.unraisablehook = lambda lost: lost.exc_type is KeyboardInterrupt or report(lost)
        yield
        raise_if_interrupted()
    except Exception:
        raise_if_interrupted()  # an import or a compiler may have made another error of it
        raise
    finally:
        sys.unraisablehook, _interrupted = report, False
        signal.signal(signal.SIGINT, signal.default_int_handler)


def raise_if_interrupted() -> None:
    if _interrupted and _in_main_thread():
        raise KeyboardInterrupt from None


def _note(*_: Any) -> None:
    global _interrupted
    _interrupted = True
    raise KeyboardInterrupt


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
