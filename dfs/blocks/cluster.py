"""Talking to the scheduler without ever hanging, and checking that its workers can do the job."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, Future, wait
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

import dask
import fsspec
from dask.base import get_scheduler
from dask.utils import parse_timedelta
from distributed import Client, Scheduler, Worker, WorkerPlugin, get_worker
from distributed.metrics import time as scheduler_time
from distributed.protocol.pickle import dumps

from dfs.errors import ClusterError
from dfs.version import __version__

TICK_SECONDS = 0.1
PING_SECONDS = 2.0

# Asked through the standard library, since the other side may have no dfs to unpickle.
VERSION = "dfs.version:__version__"
ARRIVALS = "dfs-unfit-workers"


def inside_task() -> bool:
    try:
        get_worker()
    except ValueError:
        return False
    return True


def current_client() -> Client | None:
    """The client that Dask would use. Inside a task none is, lest the worker wait on itself."""
    owner = None if inside_task() else getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, Client) else None


def answer(
    client: Client, request: Callable[..., Any], *arguments: Any, tick: Callable[[], Any] = bool
) -> Any:
    """Await a request on the client's loop, for as long as the scheduler shows signs of life."""
    pending, asked = _start(client, request, *arguments), time.monotonic()
    ping: Future[Any] | None = None
    try:
        while not wait([pending], TICK_SECONDS).done:
            tick()
            waited = time.monotonic() - asked
            if ping is None or ping.done():
                if waited > PING_SECONDS:
                    ping, asked = _start(client, client.nthreads), time.monotonic()
            elif waited > patience_seconds():
                raise lost(client)
            if client.status != "running":
                raise lost(client)
        return _result(client, pending)
    finally:
        pending.cancel()
        if ping is not None:
            ping.cancel()


def patience_seconds() -> float:
    """Longer than Dask waits on a silent connection: a scheduler may be busy with a big graph."""
    return 2 * parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp"))


def workers_of(client: Client) -> dict[str, dict[str, Any]]:
    return answer(client, lambda: client.scheduler.identity(n_workers=-1))["workers"]


def addresses_of(client: Client) -> set[str]:
    return set(answer(client, client.nthreads))


def lost(client: Client) -> ClusterError:
    address = getattr(client.scheduler, "address", None)
    return ClusterError(
        f"Lost the scheduler{f' at {address}' if address else ''}: it has stopped, or no longer "
        "answers. With dfs.work-dir (--work-dir) set, a rerun resumes from the finished stages."
    )


def _start(client: Client, request: Callable[..., Any], *arguments: Any) -> Future[Any]:
    async def awaited() -> Any:
        if client.scheduler is None:  # it closed while this waited for its turn
            raise lost(client)
        return await request(*arguments)

    if client.status != "running":
        raise lost(client)
    loop: Any = client.loop
    return asyncio.run_coroutine_threadsafe(awaited(), loop.asyncio_loop)


def _result(client: Client, reply: Future[Any]) -> Any:
    try:
        return reply.result()
    except (OSError, CancelledError) as error:
        raise lost(client) from error


@dataclass(frozen=True)
class SharedPath:
    """A file or a folder that every worker needs, and what to call it."""

    label: str
    url: str = field(repr=False)
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)


def check_scheduler(client: Client) -> None:
    async def version() -> Any:
        try:
            return await client.run_on_scheduler(resolve_name, VERSION)
        except ImportError as error:
            return error

    found = answer(client, version)
    _check_version(f"The scheduler at {client.scheduler.address}", found)


def watch_arrivals(client: Client) -> float:
    """Have each worker that joins without this version say so. Returns the scheduler's time.

    Such a worker cannot read the first task that it is sent, and closes before it can be asked.
    """
    return answer(client, client.run_on_scheduler, _greet_arrivals)


def check_arrivals(client: Client, since: float) -> None:
    for moment, (worker, problem) in answer(client, client.get_events, ARRIVALS):
        if moment > since:
            raise _mismatch(f"The worker at {worker}", problem)


def check_workers(client: Client, workers: Sequence[str], places: Sequence[SharedPath]) -> set[str]:
    """The workers that passed. One that does not answer may be dying, and is asked again later."""
    versions = _ask(client, workers, resolve_name, VERSION)
    for worker, version in versions.items():
        _check_version(f"The worker at {worker}", version)
    if not versions or not places:
        return set(versions)
    # Zarr would read a store that a worker cannot see as its fill value, without a word.
    unseen = _ask(client, list(versions), _unreachable, places)
    for worker, reply in unseen.items():
        if isinstance(reply, Exception):
            raise ClusterError(f"The worker at {worker} cannot load dfs: {reply!r}.")
        # What this process cannot list either, such as a web server's folder, proves nothing.
        if missed := [place for place in reply if _is_reachable(place)]:
            raise ClusterError(
                f"The worker at {worker} cannot reach the {missed[0].label}. Use a shared file "
                "system or an object store, and give each worker its credentials."
            )
    return set(unseen)


def _ask(client: Client, workers: Sequence[str], *call: Any) -> dict[str, Any]:
    """Each worker's answer or exception. One that has died meanwhile is left out."""
    answers = answer(client, lambda: client.run(*call, workers=list(workers), on_error="return"))
    alive = addresses_of(client)
    return {
        worker: reply
        for worker, reply in answers.items()
        if worker in alive and not isinstance(reply, OSError)
    }


def _check_version(who: str, version: Any) -> None:
    if version != __version__:
        has = f"has dfs {version}" if isinstance(version, str) else f"cannot import dfs ({version})"
        raise _mismatch(who, has)


def _mismatch(who: str, has: str) -> ClusterError:
    return ClusterError(
        f"{who} {has}, and this process has version {__version__}. Install the same version on the "
        "scheduler and on every worker."
    )


def _greet_arrivals(dask_scheduler: Scheduler) -> float:
    class Greeting(WorkerPlugin):  # a local class is pickled whole, and so needs no dfs
        async def setup(self, worker: Worker) -> None:
            try:
                version = resolve_name(VERSION)
                problem = version != __version__ and f"has dfs {version}"
            except ImportError as error:
                problem = f"cannot import dfs ({error})"
            if problem:
                await worker.scheduler.log_event(topic=ARRIVALS, msg=[worker.address, problem])

    # `Client.register_plugin` would also call on the present workers, and fail if one is dying.
    if ARRIVALS not in dask_scheduler.worker_plugins:
        dask_scheduler.worker_plugins[ARRIVALS] = dumps(Greeting())
    return scheduler_time()


def _unreachable(places: Sequence[SharedPath]) -> list[SharedPath]:
    return [place for place in places if not _is_reachable(place)]


def _is_reachable(place: SharedPath) -> bool:
    try:
        files, path = fsspec.url_to_fs(place.url, **place.storage_options)
        files.invalidate_cache()
        return bool(files.isfile(path) or files.ls(path))
    except Exception:  # each file system has exceptions of its own
        return False
