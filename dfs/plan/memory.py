"""From the costs of a job's stages to each process's peak, and whether that can work."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dask.utils import format_bytes
from distributed.system import MEMORY_LIMIT

from dfs.blocks.settings import MIB
from dfs.plan.shape import Cost, Shape

WORKER_BASE = 300 * MIB
"""An idle process with the libraries and the compiled kernels loaded."""
CLIENT_BASE = 480 * MIB
"""The same, with a local cluster's scheduler and what earlier stages freed but did not return."""

# The shares of its limit at which a Dask worker, by default, spills, stops work and is ended.
SPILLS, PAUSES, DIES = 0.7, 0.8, 0.95

MOST_HELD = 2.0
"""Times the workers' memory. Past it, every round of a solver would go through the disk."""

Costing = Callable[[Shape], Sequence[Cost]]


def is_local(shape: Shape) -> bool:
    return shape.in_process or not shape.resources.is_cluster


def worker_peak(shape: Shape, cost: Cost) -> int:
    if is_local(shape):
        return 0
    resources, running = shape.resources, _running(shape, cost)
    settled = min(WORKER_BASE + cost.held / resources.workers, PAUSES * resources.memory)
    return int(max(min(settled + running, DIES * resources.memory), WORKER_BASE + running))


def client_peak(shape: Shape, cost: Cost) -> int:
    return int(CLIENT_BASE + cost.client + is_local(shape) * (_running(shape, cost) + cost.held))


def obstacle(shape: Shape, costing: Costing) -> str | None:
    """Why the job cannot fit, and the settings under which it would."""
    problem = _problem(shape, costing)
    if problem is None:
        return None
    remedies = list(filter(None, (find(shape, costing) for find in (_memory, _workers, _rows))))
    return f"{problem} It would fit {', or '.join(remedies or ['with fewer columns'])}."


def _running(shape: Shape, cost: Cost) -> float:
    busy = min(shape.resources.threads, shape.n_blocks)
    return cost.task * (1 if shape.in_process else busy)


def _problem(shape: Shape, costing: Costing) -> str | None:
    resources = shape.resources
    for cost in costing(shape):
        demands: list[tuple[float, float, str]] = [
            (client_peak(shape, cost), MEMORY_LIMIT, "in this process")
        ]
        if not is_local(shape):
            least = max(WORKER_BASE / PAUSES, (WORKER_BASE + _running(shape, cost)) / DIES)
            demands += [
                (least, resources.memory, "on each worker"),
                (
                    cost.held / MOST_HELD,
                    resources.workers * resources.memory,
                    "on all workers together",
                ),
            ]
        for needed, there, where in demands:
            if needed > there:
                sizes = format_bytes(int(needed)), format_bytes(int(there))
                return f"The {cost.stage} stage needs {sizes[0]} {where}, and there is {sizes[1]}."
    return None


def _memory(shape: Shape, costing: Costing) -> str | None:
    if is_local(shape):
        return None
    for megabytes in (500, 750, 1000, 1500, *(1000 * 2**power for power in range(1, 10))):
        if not _problem(shape.with_resources(memory=megabytes * 10**6), costing):
            return f"with a memory limit of {megabytes / 1000:g}GB a worker (--memory-limit)"
    return None


def _workers(shape: Shape, costing: Costing) -> str | None:
    """Without a cluster, the workers in question have 16 GB each."""
    size = {"is_cluster": True, "memory": 16 * 10**9, "threads": 2} if is_local(shape) else {}
    for count in (2**power for power in range(1, 13)):
        if not _problem(shape.with_resources(workers=count, **size), costing):
            more = "of 16GB" if size else "(set dfs.expected-workers if they are still to join)"
            return f"on {count} workers {more}"
    return None


def _rows(shape: Shape, costing: Costing) -> str | None:
    for rows in (digit * 10**power for power in range(10, 2, -1) for digit in (5, 2, 1)):
        if rows < shape.n and not _problem(shape.with_rows(rows), costing):
            return f"with max_samples={rows} (--max-samples)"
    return None
