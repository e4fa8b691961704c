"""A cluster on this machine, for as long as a command runs."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed import Client, KilledWorker, LocalCluster

from dfs.errors import ClusterError, InputError
from dfs.parameters import check_count

LOOPBACK = "127.0.0.1"
LEAST_MEMORY = "300MB"  # a worker's libraries alone take about this much


@contextmanager
def local_cluster(
    workers: int | None = None, threads_per_worker: int = 1, memory_limit: str | None = None
) -> Iterator[Client]:
    """Worker processes that only this machine can reach; by default, enough to fill its cores."""

    check_count("--threads-per-worker", threads_per_worker)
    count = max(1, CPU_COUNT // threads_per_worker) if workers is None else workers
    check_count("--workers", count)
    limits = {} if memory_limit is None else {"memory_limit": _size(memory_limit)}
    with ExitStack() as stack:
        # A worker that pauses for memory which it cannot spill would stay paused for ever.
        stack.enter_context(dask.config.set({"distributed.worker.memory.pause": False}))
        with _children_deaf_to_ctrl_c():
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
def _children_deaf_to_ctrl_c() -> Iterator[None]:
    """A terminal interrupts the workers too, and each would print a traceback.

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
