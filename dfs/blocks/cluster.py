"""Talking to the scheduler, in a way that ends in an error and never in a hang."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from typing import Any

import dask
from dask.base import get_scheduler
from dask.utils import parse_timedelta
from distributed import Client, get_worker

from dfs.errors import ClusterError

TICK_SECONDS = 0.1
PING_SECONDS = 2.0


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
