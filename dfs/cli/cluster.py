"""Where a command runs: on threads, on a local cluster, or on a scheduler's workers."""

import asyncio
import json
import logging
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed import Client, KilledWorker, LocalCluster, Security, rpc

from dfs.cli.places import check_destination
from dfs.errors import ClusterError, InputError
from dfs.files import absolute
from dfs.parameters import check_count

LOCAL_OPTIONS = ("workers", "threads_per_worker", "memory_limit")
LOCAL_SETTINGS = {
    # A worker that pauses for memory which it cannot spill would stay paused for ever.
    "distributed.worker.memory.pause": False,
    # These feed the dashboard, which is off, and cost a tenth of a core.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "500ms",
}
LOOPBACK = "127.0.0.1"
LEAST_MEMORY = "300MB"  # a worker's libraries alone take about this much
TIMEOUT_SECONDS = 5


class NoSchedulerError(InputError):
    """Nothing answers at a scheduler's address."""


@contextmanager
def running_as_asked(arguments: Namespace) -> Iterator[None]:
    """Make the cluster and the settings that the arguments describe the current ones."""

    settings: dict[str, Any] = {}
    if arguments.work_dir is not None:
        check_destination("--work-dir", arguments.work_dir, arguments, "input", "out", "run")
        settings["dfs.work-dir"] = absolute(arguments.work_dir)
    if arguments.progress is not None:
        settings["dfs.progress"] = arguments.progress
    with dask.config.set(settings), _chosen_cluster(arguments):
        yield


def _chosen_cluster(arguments: Namespace) -> AbstractContextManager[Any]:
    given = vars(arguments)
    local = {name: given[name] for name in LOCAL_OPTIONS if given[name] is not None}
    if arguments.scheduler is None and arguments.scheduler_file is None:
        return local_cluster(**local) if local else nullcontext()
    if local:
        raise InputError(
            f"--{next(iter(local)).replace('_', '-')} describes a local cluster, and a scheduler "
            "has its own workers. Give one or the other."
        )
    file = arguments.scheduler_file
    return connect(arguments.scheduler if file is None else _address_in(file))


@contextmanager
def local_cluster(
    workers: int | None = None, threads_per_worker: int = 1, memory_limit: str | None = None
) -> Iterator[Client]:
    """Start workers that only this machine can reach. By default they fill its cores."""
    check_count("--threads-per-worker", threads_per_worker)
    count = max(1, CPU_COUNT // threads_per_worker) if workers is None else workers
    check_count("--workers", count)
    limits = {} if memory_limit is None else {"memory_limit": _size(memory_limit)}
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(LOCAL_SETTINGS))
        with _sigint_blocked():
            cluster = LocalCluster(
                n_workers=count,
                threads_per_worker=threads_per_worker,
                host=LOOPBACK,
                # Even without a dashboard, the scheduler serves HTTP at this address.
                dashboard_address=f"{LOOPBACK}:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,  # a failure reaches the user as an exception
                **limits,
            )
            stack.enter_context(cluster)
        try:
            yield stack.enter_context(Client(cluster))
        except KilledWorker as error:
            raise ClusterError(
                "Workers kept dying on one task, most likely for lack of memory. Raise "
                "--memory-limit, or start fewer --workers."
            ) from error


@contextmanager
def _sigint_blocked() -> Iterator[None]:
    """Keep Ctrl-C from the workers, each of which would print a traceback.

    Threads that start in here inherit the blocked signal, and so do the processes that they start.
    """
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # if it started later, it would unblock the signal
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _size(text: str) -> int:

    with suppress(ValueError):
        if (size := parse_bytes(text)) >= parse_bytes(LEAST_MEMORY):
            return size
    raise InputError(
        f"--memory-limit must be a size such as 2GB, and at least {LEAST_MEMORY}; got {text!r}."
    )


@contextmanager
def connect(address: str) -> Iterator[Client]:
    """Reach a running scheduler, or say within seconds that there is none."""
    credentials = Security().get_connection_args("client")
    if address.startswith("tls://") and credentials["ssl_context"] is None:
        raise InputError(
            f"{address} needs a certificate. Set DASK_CONFIG to the cluster's dask.yaml, which "
            "names it under distributed.comm.tls."
        )
    try:
        identity = asyncio.run(_identify(address, credentials))
    except ValueError as error:
        raise InputError(
            f"{address!r} is not a scheduler's address, such as tcp://host:8786: {error}"
        ) from error
    except OSError as error:
        raise NoSchedulerError(
            f"No Dask scheduler answered at {address} within {TIMEOUT_SECONDS} seconds. "
            "Check the address, that the scheduler is running and, with TLS, the certificate."
        ) from error
    if "workers" not in identity:
        raise InputError(f"{address} is a Dask {identity['type']}. Give its scheduler's address.")
    with _dask_silenced(), Client(address) as client:
        yield client


@contextmanager
def _dask_silenced() -> Iterator[None]:
    """Silence Dask's tracebacks, so that a lost scheduler gives the user one error."""
    names = "distributed", "distributed.client", "tornado", "asyncio"
    with ExitStack() as stack:
        for log in map(logging.getLogger, names):
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.CRITICAL)
        yield


def _address_in(scheduler_file: str) -> str:
    """Return the file's address. Wait only a few seconds for it, where Dask would wait for ever."""
    file, deadline = Path(scheduler_file).expanduser(), time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            return str(json.loads(file.read_bytes())["address"])
        time.sleep(0.1)
    problem = "holds no scheduler's address" if file.exists() else "was not found"
    raise InputError(f"{file} {problem}. `dask scheduler --scheduler-file FILE` writes one.")


async def _identify(address: str, credentials: dict[str, Any]) -> dict[str, Any]:
    """Ask the server what it is. A client's timeout does not cover a port that stays silent."""
    async with rpc(address, connection_args=credentials) as server:
        return await asyncio.wait_for(server.identity(), TIMEOUT_SECONDS)
