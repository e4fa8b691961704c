"""Running task graphs on a cluster: its workers are checked first, and no wait on it can hang."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent import futures as threads
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import Any, Self
from weakref import WeakSet

import dask
from dask.typing import Key
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker, Worker, WorkerPlugin

from dfs.errors import ClusterError, InputError
from dfs.files import File
from dfs.version import __version__

TICK_SECONDS = 0.1
PING_SECONDS = 2.0
NOTICE_SECONDS = 10.0
PATIENCE = 2
"""Times what Dask waits on a silent connection: a scheduler may be busy with a big graph."""
PLUGIN = "dfs-version-check"
# Asked through the standard library, since the other side may have no dfs to unpickle.
VERSION = "dfs.version:__version__"

_log = logging.getLogger("dfs")
_submitting = threading.Lock()


def ask(client: Client, request: Callable[[], Any], tick: Callable[[], Any] | None = None) -> Any:
    """Make a blocking call of the client, and wait for as long as the scheduler answers pings.

    A long wait has a `tick`, which is called meanwhile. Any other says so if it is kept waiting.
    """
    patience = PATIENCE * parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp"))
    reply, ping, asked = _in_background(request), None, time.monotonic()
    notice = math.inf if tick else asked + NOTICE_SECONDS
    while not threads.wait([reply], TICK_SECONDS).done:
        if tick:
            tick()
        if time.monotonic() > notice:
            _log.warning("Waiting for the cluster, which is slow to answer.")
            notice = math.inf
        waited = time.monotonic() - asked
        if ping is None or ping.done():
            if waited > min(PING_SECONDS, patience):
                ping, asked = _in_background(client.nthreads), time.monotonic()
        elif waited > patience:
            raise _lost(client)
        if client.status != "running":
            raise _lost(client)
    error = reply.exception()
    if client.status != "running" or isinstance(error, OSError | threads.CancelledError):
        raise _lost(client) from error
    return reply.result()


def workers_of(client: Client) -> list[dict[str, Any]]:
    """Return all workers. Old releases of Dask may answer with only a few, so it asks again."""
    described = ask(client, partial(client.scheduler_info, n_workers=-1))
    workers = list(described.get("workers", {}).values())
    return workers if len(workers) == described.get("n_workers", 0) else workers_of(client)


def _worker_timeout() -> float:
    timeout = dask.config.get("dfs.worker-timeout", None)
    try:
        return math.inf if timeout is None else float(parse_timedelta(timeout))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"dfs.worker-timeout must be a time such as '10 minutes'; got {timeout!r}."
        ) from error


def _in_background(request: Callable[[], Any]) -> threads.Future[Any]:
    """Run a call on a daemon thread, so that it cannot keep the process alive."""
    reply: threads.Future[Any] = threads.Future()

    def run() -> None:
        try:
            reply.set_result(request())
        except BaseException as error:
            reply.set_exception(error)

    threading.Thread(target=run, name="dfs-request", daemon=True).start()
    return reply


def _lost(client: Client) -> ClusterError:
    address = getattr(client.scheduler, "address", None)
    return ClusterError(
        f"Lost the scheduler{f' at {address}' if address else ''}: it has stopped, or no longer "
        "answers. With dfs.work-dir (--work-dir) set, a rerun resumes from the finished stages."
    )


@dataclass(frozen=True)
class SharedPath:
    """A file or a folder that every worker needs, and what to call it."""

    label: str
    place: File

    def is_reachable(self) -> bool:
        try:
            files, path = self.place.system()
            files.invalidate_cache()
            return bool(files.isfile(path) or files.ls(path))
        except Exception:  # each file system has exceptions of its own
            return False


class Connection:
    """One job's use of a client. Its `paths` may grow, and then the workers are checked again."""

    def __init__(self, client: Client, paths: Sequence[SharedPath]) -> None:
        self.client, self.paths = client, paths
        self._futures: WeakSet[Future] = WeakSet()
        self._checked: dict[str, int] = {}
        """For each worker that has passed, how many of the paths it was asked for."""
        self._earlier: set[tuple[str, str]] | None = None
        """The mismatched workers from before this job, once the plugin is registered."""
        self._timeout = _worker_timeout()
        self._last_look = self._last_working = time.monotonic()
        self._said_waiting = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: Any) -> None:
        # A traceback refers to all that the job held, and a notebook keeps the traceback.
        for future in list(self._futures) if failure else ():
            future.release()
        if self._earlier is not None and self.client.status == "running":
            # The scheduler drops the plugin at once, so a busy worker need not be waited for.
            removal = _in_background(partial(self.client.unregister_worker_plugin, PLUGIN))
            threads.wait([removal], PING_SECONDS)

    def check(self) -> None:
        """Raise if the scheduler or a present worker lacks this release or one of the paths."""
        self._check_cluster()

    def persist(
        self, graph: dict[Any, Any], wanted: list[Key], watched: list[Key], advance: Callable
    ) -> list[Future]:
        """Return the finished futures of `wanted`. These and `watched` advance the progress."""
        self._last_look = self._last_working = time.monotonic()
        self._check_cluster()
        # Values are sent inside the graph on purpose, so that the scheduler can send them again.
        quiet = {"distributed.admin.large-graph-warning-threshold": "1PB"}
        with _submitting, dask.config.set(quiet):
            futures = self.client.get(graph, wanted + watched, sync=False)
        self._futures.update(futures)
        try:
            self._wait(futures[: len(wanted)], set(futures[len(wanted) :]), advance)
        except BaseException:  # the job may go on, as it does past a damaged checkpoint
            for future in futures:
                future.release()
            raise
        return futures[: len(wanted)]

    def gather(self, futures: list[Future]) -> list[Any]:
        """Fetch the values. One whose worker has just died is computed again, and that can fail."""
        try:
            values = ask(self.client, partial(self.client.gather, futures), self._monitor)
        except Exception:
            for future in futures:
                self._raise_if_failed(future)
            raise
        self._check_cluster()
        return values

    def _wait(self, wanted: list[Future], watched: set[Future], advance: Callable) -> None:
        unfinished = {*wanted, *watched}

        def tick() -> None:
            finished = [future for future in unfinished if future.done()]
            for future in finished:
                self._raise_if_failed(future)
                if future in watched:
                    future.release()
            unfinished.difference_update(finished)
            advance(len(finished))
            self._monitor()

        # `distributed.wait` would go through the default client, which this need not be.
        ask(self.client, lambda: [each.done() or each.exception() for each in wanted[::-1]], tick)
        tick()
        self._check_cluster()  # before anything that a new worker computed is trusted
        advance(len(unfinished))

    def _monitor(self) -> None:
        """Check new workers now and then during a wait, and report if there is none to work."""
        if (now := time.monotonic()) - self._last_look < PING_SECONDS:
            return
        self._check_cluster(departed_too=True)
        workers = workers_of(self.client)
        self._last_look, idle = time.monotonic(), now - self._last_working
        if any(worker["status"] != "paused" for worker in workers):
            self._last_working, self._said_waiting = now, False
            return
        lack = "only workers that have paused for lack of memory" if workers else "no workers"
        state = f"The scheduler at {self.client.scheduler.address} has {lack}"
        if idle > self._timeout:
            raise ClusterError(
                f"{state}, and dfs.worker-timeout ({self._timeout:g} s) has passed. Start more "
                "workers, or raise the setting."
            )
        # A worker often pauses for a moment while it spills.
        if not self._said_waiting and (not workers or idle > NOTICE_SECONDS):
            _log.warning("%s. Waiting for a worker; dfs.worker-timeout sets a limit.", state)
            self._said_waiting = True

    def _raise_if_failed(self, future: Future) -> None:
        if future.status not in ("cancelled", "error"):
            return
        self._check_cluster(departed_too=True)  # which may find the cause
        if future.status == "cancelled":
            raise ClusterError("The cluster dropped the work: it was restarted, or told to cancel.")
        try:
            future.result()
        except KilledWorker as error:
            raise ClusterError(
                f"Several workers died on the task {error.task}, most likely for lack of memory. "
                "Give them more, or fewer threads each, or lower dfs.block-size."
            ) from error

    def _check_cluster(self, departed_too: bool = False) -> None:
        """Check the scheduler on first use, and each worker that has joined since the last call."""
        client = self.client
        if self._earlier is None:
            _check_version("scheduler", *ask(client, partial(_scheduler_version, client)))
            self._earlier = self._mismatched()
            ask(client, partial(_register_version_check, client))
        workers = ask(client, client.nthreads)
        if new := [worker for worker in workers if self._checked.get(worker) != len(self.paths)]:
            self._checked |= dict.fromkeys(self._check_workers(new), len(self.paths))
        if departed_too:
            for worker, version in self._mismatched() - self._earlier:
                _check_version("worker", worker, version)

    def _check_workers(self, workers: list[str]) -> list[str]:
        """Return the workers that passed. One that does not answer is asked again later."""
        replies = self._run(workers, resolve_name, VERSION)
        for worker, version in replies.items():
            _check_version("worker", worker, version)
        if not replies or not self.paths:
            return list(replies)
        # Zarr would read a store that a worker cannot see as its fill value, without a word.
        replies = self._run(list(replies), _unreachable, self.paths)
        for worker, reply in replies.items():
            if isinstance(reply, Exception):
                raise ClusterError(f"The worker at {worker} cannot load dfs: {reply!r}.")
            # What this process cannot list either, such as a web server's folder, proves nothing.
            if missed := [path for path in reply if path.is_reachable()]:
                raise ClusterError(
                    f"The worker at {worker} cannot reach the {missed[0].label}. Use a shared file "
                    "system or an object store, and give each worker its credentials."
                )
        return list(replies)

    def _run(self, workers: list[str], *call: Any) -> dict[str, Any]:
        """Return each worker's answer or exception. One that has died meanwhile is left out."""
        replies = ask(
            self.client, partial(self.client.run, *call, workers=workers, on_error="return")
        )
        alive = ask(self.client, self.client.nthreads)
        return {
            worker: reply
            for worker, reply in replies.items()
            if worker in alive and not isinstance(reply, OSError)
        }

    def _mismatched(self) -> set[tuple[str, Any]]:
        """Return the workers that the plugin has reported, with their versions."""
        events = ask(self.client, partial(self.client.get_events, self.client.id))
        return {tuple(event[PLUGIN]) for _, event in events if PLUGIN in event}


def _scheduler_version(client: Client) -> tuple[str, Any]:
    try:
        return client.scheduler.address, client.run_on_scheduler(resolve_name, VERSION)
    except ImportError as error:
        return client.scheduler.address, error


def _register_version_check(client: Client) -> None:
    """Have workers report their version, since one that differs closes on its first task.

    So it tells as it joins, in the event log that Dask keeps for this client anyway. The plugin
    has one name for all jobs, so the next job removes that of a killed one.
    """
    topic = client.id

    class VersionCheck(WorkerPlugin):  # a local class is pickled whole, and so needs no dfs
        async def setup(self, worker: Worker) -> None:
            version = None
            with suppress(ImportError):
                version = resolve_name(VERSION)
            if version != __version__:
                worker.log_event(topic, {PLUGIN: [worker.address, version]})
                await asyncio.sleep(TICK_SECONDS)  # events leave in batches

    with suppress(OSError):  # a present worker is dying, and later ones still get the plugin
        client.register_plugin(VersionCheck(), name=PLUGIN)


def _check_version(role: str, address: str, version: Any) -> None:
    if version != __version__:
        has = f"has dfs {version}" if isinstance(version, str) else "cannot import dfs"
        cause = f" ({version})" if isinstance(version, Exception) else ""
        raise ClusterError(
            f"The {role} at {address} {has}{cause}, and this process has version {__version__}. "
            "Install the same version on the scheduler and on every worker."
        )


def _unreachable(paths: Sequence[SharedPath]) -> list[SharedPath]:
    return [path for path in paths if not path.is_reachable()]
