"""From the costs of a job's stages to each process's peak, and the refusal of what cannot fit."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from dask.utils import format_bytes

from dfs.blocks.cluster import SharedPath
from dfs.blocks.job import job
from dfs.blocks.resources import MIB, current_resources, memory_limit, scratch_parent, work_dir
from dfs.blocks.tasks import await_first_worker
from dfs.dataset.dataset import Dataset, Origin
from dfs.errors import InputError, TooLargeError
from dfs.files import File, absolute
from dfs.plan.costs import Cost, Shape

if TYPE_CHECKING:
    import pandas as pd

SIZES = ["held", "worker_peak", "client_peak", "scratch"]

WORKER_BASE = 300 * MIB
"""An idle process with the libraries and the compiled kernels loaded."""
CLIENT_BASE = 480 * MIB
"""The same, with a local cluster's scheduler and what earlier stages freed but did not return."""

# The shares of its limit at which a Dask worker, by default, spills, stops work and is ended.
SPILLS, PAUSES, DIES = 0.7, 0.8, 0.95

REUSED_BLOCKS = 4
"""The freed memory that a thread keeps during a pass, in `reusing_memory`."""

MOST_HELD = 2.0
"""Times the workers' memory. Past it, every round of a solver would go through the disk."""

Costing = Callable[[Shape], Sequence[Cost]]


@dataclass(frozen=True, repr=False)
class Plan:
    """The blocks, passes and peak memory of a fit. A selector's `plan` makes one.

    Attributes
    ----------
    refusal : str or None
        Why `fit` would refuse the job, and the settings under which it would fit.
    """

    _method: str
    _shape: Shape
    _costs: tuple[Cost, ...]
    refusal: str | None
    _remark: str | None = None

    @property
    def fits(self) -> bool:
        """Whether `fit` would accept the job."""
        return self.refusal is None

    @property
    def worker_peak(self) -> int:
        """The most bytes that any worker is expected to take. It is 0 without a cluster."""
        return max(worker_peak(self._shape, cost) for cost in self._costs)

    @property
    def client_peak(self) -> int:
        """The most bytes that this process is expected to take, on top of what it holds."""
        return max(client_peak(self._shape, cost) for cost in self._costs)

    def to_frame(self) -> pd.DataFrame:
        """Return each stage's passes over X, whether those repeat each round, and its bytes."""
        import pandas as pd

        rows = {
            cost.stage: (
                cost.passes,
                cost.each_round,
                int(cost.held),
                worker_peak(self._shape, cost),
                client_peak(self._shape, cost),
                int(cost.scratch),
            )
            for cost in self._costs
        }
        columns = ["passes", "each_round", *SIZES]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("stage")

    def __repr__(self) -> str:
        table = self._readable().to_string(index=False)
        return "\n".join([*self._heading(), "", table, "", *self._verdict()])

    def _repr_html_(self) -> str:
        above, below = (
            "<br>".join(map(escape, part)) for part in (self._heading(), self._verdict())
        )
        return f"<p>{above}</p>{self._readable().to_html(index=False)}<p>{below}</p>"

    def _readable(self) -> pd.DataFrame:
        frame = self.to_frame()
        table = frame[SIZES].map(lambda size: format_bytes(size) if size else "-")
        rounds = frame["each_round"].map({True: " a round", False: ""})
        table.insert(0, "passes", frame["passes"].astype(str) + rounds)
        return table.rename(columns=lambda name: name.replace("_", " ")).reset_index()

    def _heading(self) -> list[str]:
        shape, resources = self._shape, self._shape.resources
        place = f"{resources.threads} thread(s)"
        if not is_local(shape):
            memory = format_bytes(resources.memory)
            place = f"{resources.workers} worker(s) with {place} and {memory} each"
        return [
            f"Plan for {self._method} on {'this process' if shape.in_process else place}",
            f"{shape.n:,} × {shape.d:,}, {format_bytes(int(shape.nbytes))} in memory, in "
            f"{shape.n_blocks:,} block(s) of up to {shape.block_rows:,} rows "
            f"({format_bytes(int(shape.block_bytes))})",
        ]

    def _verdict(self) -> list[str]:
        if self.refusal is not None:
            return [f"It does not fit. {self.refusal}"]
        resources = self._shape.resources
        room = SPILLS * resources.workers * resources.memory
        spills = not is_local(self._shape) and any(cost.held > room for cost in self._costs)
        disk = format_bytes(disk_bytes(self._costs, checkpoints=True))
        return [
            *filter(None, [self._remark]),
            f"A work directory would need about {disk} of disk space.",
            "It fits, but the workers will spill to their disks." if spills else "It fits.",
        ]


def make_plan(method: str, shape: Shape, costing: Costing, remark: str | None = None) -> Plan:
    return Plan(method, shape, tuple(costing(shape)), refusal_of(shape, costing), remark)


def is_local(shape: Shape) -> bool:
    return shape.in_process or not shape.resources.is_cluster


def worker_peak(shape: Shape, cost: Cost) -> int:
    if is_local(shape):
        return 0
    resources, running = shape.resources, _running(shape, cost)
    settled = min(WORKER_BASE + cost.held / resources.workers, PAUSES * resources.memory)
    reused = REUSED_BLOCKS * shape.block_bytes * resources.threads * bool(cost.passes)
    return int(max(min(settled + running + reused, DIES * resources.memory), WORKER_BASE + running))


def client_peak(shape: Shape, cost: Cost) -> int:
    return int(CLIENT_BASE + cost.client + is_local(shape) * (_running(shape, cost) + cost.held))


def refusal_of(shape: Shape, costing: Costing) -> str | None:
    """Return why the job cannot fit and the settings under which it would, or None."""
    problem = _problem(shape, costing)
    if problem is None:
        return _disk_problem(shape, costing(shape))
    remedies = list(filter(None, (find(shape, costing) for find in (_memory, _workers, _rows))))
    return f"{problem} It would fit {', or '.join(remedies or ['with fewer columns'])}."


def disk_bytes(costs: Sequence[Cost], checkpoints: bool) -> int:
    """Return the disk space of all stages together, since scratch files last until the job ends."""
    return int(sum(cost.scratch + cost.checkpoint * checkpoints for cost in costs))


def _disk_problem(shape: Shape, costs: Sequence[Cost]) -> str | None:
    """Return a message if a local disk is too small. A cluster may use its own disks instead."""
    needed = disk_bytes(costs, checkpoints=bool(work_dir()))
    if not needed or not (work_dir() or is_local(shape)):
        return None
    if "://" in (location := absolute(scratch_parent()).removeprefix("file://")):
        return None
    folder = Path(location)
    free = shutil.disk_usage(next(filter(Path.exists, (folder, *folder.parents)))).free
    # The checkpoints that are there already may be this job's.
    saved = (file.stat().st_size for file in folder.glob("*/*/dfs-*.npz"))
    if needed <= free or needed <= free + sum(saved):
        return None
    return (
        f"The job needs about {format_bytes(needed)} of disk space in {folder}, and there is "
        f"{format_bytes(free)}. Free some, or name another work directory with dfs.work-dir "
        "(--work-dir)."
    )


def _running(shape: Shape, cost: Cost) -> float:
    busy = min(shape.resources.threads, shape.n_blocks)
    task = cost.task + shape.reading_bytes * bool(cost.passes)
    return task * (1 if shape.in_process else busy)


def _problem(shape: Shape, costing: Costing) -> str | None:
    resources = shape.resources
    for cost in costing(shape):
        demands: list[tuple[float, float, str]] = [
            (client_peak(shape, cost), memory_limit(), "in this process")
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
    """Return the number of workers that would do. Without a cluster, each is to have 16 GB."""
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


def check_job(dataset: Dataset, costing: Costing) -> None:
    admit_job(job_shape(dataset), costing)


def job_shape(dataset: Dataset) -> Shape:
    """Return the shape on the current workers, and tell the job which files they need."""
    if (origin := dataset.origin) is not None:
        _check_apart(origin)
        if not (dataset.blocks.is_loaded or dataset.storage.is_staged):
            files = (File(url, origin.storage_options) for url in origin.urls)
            with job() as running:
                running.needs([SharedPath(f"input {file}", file) for file in files])
    if dataset.blocks.is_lazy:
        await_first_worker()
    return Shape.of(dataset, current_resources())


def admit_job(shape: Shape, costing: Costing) -> None:
    """Refuse a job that cannot fit."""
    if refusal := refusal_of(shape, costing):
        raise TooLargeError(refusal)
    with job() as running:
        running.disk_bytes = disk_bytes(costing(shape), checkpoints=bool(work_dir()))
        if work_dir():
            running.lease()


def _check_apart(origin: Origin) -> None:
    """Refuse a work directory inside the input, which its checkpoints would keep changing."""
    folder = work_dir()
    if folder and any(f"{absolute(folder)}/".startswith(f"{url}/") for url in origin.urls):
        raise InputError(f"The work directory {folder} is inside the input. Move it out.")
