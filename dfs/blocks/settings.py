"""Execution settings from Dask's configuration, and the memory that the work may use."""

from dataclasses import dataclass
from typing import Any

import dask
import psutil
from dask.base import get_scheduler
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed import Client, get_worker
from distributed.system import MEMORY_LIMIT

from dfs.errors import InputError

MIB = 2**20
ASSUMED_WORKER_MEMORY = 2048 * MIB


def gather_limit() -> int:
    """A graph with its iterates is gathered into one process while it is smaller than this."""
    return _bytes_setting("dfs.gather-limit", 256 * MIB)


def block_bytes() -> int:
    """The size of the row blocks in which X is read."""
    return max(1, _bytes_setting("dfs.block-size", 32 * MIB))


def free_memory() -> int:
    """The bytes that this process can still take, under a container's limit too."""
    return min(psutil.virtual_memory().available, MEMORY_LIMIT - psutil.Process().memory_info().rss)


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


@dataclass(frozen=True)
class Resources:
    """What the workers have. Without a cluster, this process is the one worker."""

    workers: int
    threads: int
    """Of each worker."""
    memory: int
    """Of each worker, in bytes."""

    @property
    def room(self) -> int:
        """The bytes that one stage may hold across all workers without making them spill."""
        return int(0.3 * self.workers * self.memory)


def current_resources() -> Resources:
    client = current_client()
    if client is None:
        return Resources(1, CPU_COUNT, min(MEMORY_LIMIT // 2, CPU_COUNT * ASSUMED_WORKER_MEMORY))
    workers: list[dict[str, Any]] = list(client.scheduler_info(n_workers=-1)["workers"].values())
    if not workers:  # a job queue has none just after it was asked for them
        return Resources(1, 1, ASSUMED_WORKER_MEMORY)
    return Resources(
        len(workers),
        max(worker["nthreads"] for worker in workers),
        min(worker["memory_limit"] or ASSUMED_WORKER_MEMORY for worker in workers),
    )


def _bytes_setting(key: str, default: int) -> int:
    value = dask.config.get(key, default)
    try:
        return parse_bytes(value)
    except (ValueError, AttributeError) as error:
        raise InputError(f"{key} must be a size such as '256MiB'; got {value!r}.") from error
