"""The settings, the memory that a job may use, and the block sizes that follow from it."""

import ctypes
import math
import os
import platform
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import dask
import numpy as np
import psutil
from dask.base import get_scheduler
from dask.system import CPU_COUNT
from dask.utils import format_bytes, parse_bytes
from distributed import Client, get_worker
from distributed.system import MEMORY_LIMIT

from dfs.blocks.cluster import workers_of
from dfs.errors import InputError, TooLargeError
from dfs.parameters import check_count
from dfs.types import Array

MIB = 2**20
ASSUMED_WORKER_MEMORY = 1536 * MIB
BLOCKS_IN_MEMORY = 44
"""A task has several copies of its block, and most of a worker's memory is for what it holds."""

FEWEST_BLOCKS = 4
LARGEST_CHUNK_IN_BLOCKS = 4

BYTES_AN_EDGE = 36  # two indices and a weight while it is collected, and then its place in CSR


@dataclass(frozen=True)
class Resources:
    """What the workers have. Without a cluster, this process is the one worker."""

    workers: int
    threads: int
    """Of each worker."""
    memory: int
    """Of each worker, in bytes."""
    is_cluster: bool = True

    @property
    def slots(self) -> int:
        return self.workers * self.threads

    @property
    def room(self) -> int:
        """The bytes that one stage may hold across all workers without making them spill."""
        return int(0.3 * self.workers * self._usable)

    @property
    def block_bytes(self) -> int:
        usual = min(max(self._usable // self.threads // BLOCKS_IN_MEMORY, 4 * MIB), 128 * MIB)
        return max(1, as_bytes("dfs.block-size", dask.config.get("dfs.block-size", usual)))

    @property
    def _usable(self) -> int:
        """Return the memory to plan with. The user's own process has other uses for some of it."""
        return self.memory if self.is_cluster else min(self.memory // 2, self.threads * 1024 * MIB)


def inside_task() -> bool:
    try:
        get_worker()
    except ValueError:
        return False
    return True


def current_client() -> Client | None:
    """Return the client that Dask would use, or None in a task, which would wait on itself."""
    owner = None if inside_task() else getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, Client) else None


def current_resources() -> Resources:
    client = current_client()
    if client is None:
        threads = dask.config.get("num_workers", None) or CPU_COUNT
        return Resources(1, threads, memory_limit(), is_cluster=False)
    workers = workers_of(client)
    # A job queue may not yet have started all the workers that were asked of it.
    expected = dask.config.get("dfs.expected-workers", 1)
    check_count("dfs.expected-workers", expected)
    return Resources(
        max(expected, len(workers), len(getattr(client.cluster, "plan", ()))),
        max((worker["nthreads"] for worker in workers), default=1),
        min(
            (worker["memory_limit"] for worker in workers if worker["memory_limit"]),
            default=ASSUMED_WORKER_MEMORY,
        ),
    )


def resources_like(workers: int | None, threads: int | None, memory: int | str | None) -> Resources:
    """Return the current resources, or a cluster that differs from them in these ways."""
    now = current_resources()
    if workers is None and threads is None and memory is None:
        return now
    if not now.is_cluster:
        now = Resources(CPU_COUNT, 1, memory_limit() // (workers or CPU_COUNT))
    wanted = {
        "workers": now.workers if workers is None else workers,
        "threads_per_worker": now.threads if threads is None else threads,
        "memory_limit": now.memory if memory is None else as_bytes("memory_limit", memory),
    }
    for name, value in wanted.items():
        check_count(name, value)
    return Resources(wanted["workers"], wanted["threads_per_worker"], wanted["memory_limit"])


def gather_limit() -> int:
    """Return the size below which a graph is gathered into one process."""
    return as_bytes("dfs.gather-limit", dask.config.get("dfs.gather-limit", 256 * MIB))


def solving_limit() -> int:
    """Return that size for a graph with its iterates. Above it, a round trip costs little."""
    return gather_limit() // 4


def block_bytes() -> int:
    """Return the size of the row blocks in which X is read."""
    return current_resources().block_bytes


def work_dir() -> str | None:
    location = dask.config.get("dfs.work-dir", None)
    if location is not None and not isinstance(location, str | os.PathLike):
        raise InputError(f"dfs.work-dir must be a path or a URL; got {location!r}.")
    return os.fspath(location) if location else None


def scratch_parent() -> str:
    """Return the parent of a job's scratch folder: the work directory or the temporary one."""
    return work_dir() or dask.config.get("temporary-directory", None) or tempfile.gettempdir()


def memory_limit() -> int:
    """Return the most bytes that this process may use, by machine, container and `ulimit`."""
    limits = [MEMORY_LIMIT, *_cgroup_limits()]
    if sys.platform == "linux":
        for kind, counted in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
            if (limit := psutil.Process().rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                limits.append(limit - _reserved(counted))
    return min(limits)


@cache
def _reserved(counted: str) -> int:
    """Return what libraries and threads count against a `ulimit` without taking memory."""
    sizes = psutil.Process().memory_info()
    return max(0, getattr(sizes, counted) - sizes.rss)


@cache
def _cgroup_limits() -> list[int]:
    """Find the limits of all groups. Dask reads only the root's, and misses a SLURM job's."""
    limits, membership = [], Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # versions 1 and 2
        for folder in (Path(group), *Path(group).parents):
            with suppress(OSError, ValueError):  # it has no such file, or says "max"
                limits.append(int(Path(f"/sys/fs/cgroup/{controllers}{folder}", name).read_text()))
    return limits


def free_memory() -> int:
    """Return the bytes that this process can still take."""
    taken = psutil.Process().memory_info().rss
    return min(psutil.virtual_memory().available, memory_limit() - taken)


def as_bytes(name: str, size: Any) -> int:
    try:
        return parse_bytes(size)
    except (ValueError, AttributeError) as error:
        raise InputError(f"{name} must be a size such as '256MiB'; got {size!r}.") from error


def even_bounds(n_rows: int, most_rows: int) -> Array:
    """Return bounds of equal blocks, each of at most `most_rows`."""
    count = math.ceil(n_rows / max(1, most_rows))
    return np.arange(count + 1) * n_rows // count


def rows_per_block(n_rows: int, row_bytes: float, size: int | None = None) -> int:
    """Return how many rows fill a block of `size`, but few enough that several workers get some."""
    fitting = int((size or block_bytes()) / max(row_bytes, 1))
    return max(1, min(fitting, math.ceil(n_rows / FEWEST_BLOCKS)))


def block_bounds(n_rows: int, row_bytes: float, size: int | None = None) -> Array:
    return even_bounds(n_rows, rows_per_block(n_rows, row_bytes, size))


def blocks_at_once(block_costs: Array) -> int:
    """Return how many blocks to compute together, if each needs so many bytes from others."""
    resources = current_resources()
    return max(resources.slots, int(resources.room / 4 / max(block_costs.max(), 1)))


def aligned_bounds(
    chunk_bounds: Array, row_bytes: float, size: int | None = None, whole_chunks: bool = False
) -> Array:
    """Return bounds that merge small chunks, and cut only those too large to work on whole."""
    size = size or block_bytes()
    target = rows_per_block(int(chunk_bounds[-1]), row_bytes, size)
    largest = max(1, int(LARGEST_CHUNK_IN_BLOCKS * size / max(row_bytes, 1)))
    bounds = [0]
    for start, stop in pairwise(np.unique(chunk_bounds).tolist()):
        # End the block here if that is nearer to the target than ending it after this chunk.
        if start > bounds[-1] and (start + stop) / 2 - bounds[-1] > target:
            bounds.append(start)
        if stop - start > largest and not whole_chunks:
            bounds.extend((start + even_bounds(stop - start, largest)[1:]).tolist())
    return np.unique([*bounds, chunk_bounds[-1]])


def check_edges_fit(edges: float, cause: str, remedy: str) -> None:
    room = current_resources().room
    if edges * BYTES_AN_EDGE > room:
        raise TooLargeError(
            f"Judging by a sample, {cause} gives about {edges:,.0f} edges, which take "
            f"{format_bytes(int(edges * BYTES_AN_EDGE))}. The workers have room for "
            f"{format_bytes(room)}. {remedy}"
        )


def check_dense_fits(side: int, kind: str, remedy: str) -> None:
    if (size := 8 * side**2) > free_memory() / 2:
        raise TooLargeError(
            f"A dense {side} × {side} {kind} takes {format_bytes(size)}, and this process has "
            f"{format_bytes(free_memory())} free. {remedy}"
        )


TRIM_THRESHOLD, TOP_PAD, MMAP_THRESHOLD = -1, -2, -3
"""The parameters of glibc's `mallopt`."""
REUSING = {TRIM_THRESHOLD: 256 * MIB, TOP_PAD: 64 * MIB, MMAP_THRESHOLD: 32 * MIB}
AS_DASK_HAS_THEM = {TRIM_THRESHOLD: 2**16, TOP_PAD: 2**17, MMAP_THRESHOLD: 2**17}
ROOM_TO_REUSE = 640 * MIB
"""A task may grow by so much, since each thread that decodes its chunks keeps memory too."""
_reusing_lock, _reusing_tasks = threading.Lock(), 0


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Let a task reuse the memory of one block for the next, and give it back at the end.

    Dask starts its workers with `MALLOC_TRIM_THRESHOLD_`, so that what they spill is freed at once.
    Then glibc maps fresh pages for every array above 128 kB, and faulting them in takes up to 40%
    of a pass. A process with any other setting is left as it is, and so is a nearly full worker.
    """
    if not (_has_dasks_malloc() and _has_room_to_reuse()):
        yield
        return
    _count_reusing(1)
    try:
        yield
    finally:
        _count_reusing(-1)


def _has_room_to_reuse() -> bool:
    if not inside_task() or not (limit := get_worker().memory_manager.memory_limit):
        return True
    free = limit - psutil.Process().memory_info().rss
    return bool(free >= ROOM_TO_REUSE * get_worker().state.nthreads)


@cache
def _has_dasks_malloc() -> bool:
    """Ask what the process started with. Dask also sets `os.environ` where it starts workers."""
    if platform.libc_ver()[0] != "glibc":
        return False
    try:
        at_start = psutil.Process().environ()
    except psutil.Error:
        return False
    given = {name: it for name, it in at_start.items() if name.startswith("MALLOC_")}
    is_tuned = "glibc.malloc" in at_start.get("GLIBC_TUNABLES", "")
    return given == {"MALLOC_TRIM_THRESHOLD_": "65536"} and not is_tuned


def _count_reusing(change: int) -> None:
    global _reusing_tasks
    with _reusing_lock:
        _reusing_tasks, libc = _reusing_tasks + change, ctypes.CDLL(None)
        for parameter, value in (REUSING if _reusing_tasks else AS_DASK_HAS_THEM).items():
            libc.mallopt(parameter, value)
        if change < 0:
            libc.malloc_trim(0)
