"""What has become of a job, by its record and its scheduler, and cancelling it."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from distributed import Client, Future, Worker

from dfs.blocks.cluster import ask
from dfs.cli.cluster import NoSchedulerError, connect
from dfs.cli.jobs.record import Record
from dfs.errors import ClusterError, InputError
from dfs.files import File
from dfs.result.result import result_folder

POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Status:
    state: str
    """One of waiting, running, finished, failed, cancelled and lost."""
    stage: str | None = None
    cause: str | None = None

    @property
    def goes_on(self) -> bool:
        return self.state in ("waiting", "running")

    def to_json(self) -> str:
        return json.dumps({"format": "dfs-status", "version": 1, **vars(self)})


def statuses(run: File, scheduler: str | None = None) -> Iterator[Status]:
    """Yield the status now and then, until the job has ended. A scheduler is asked only if due."""
    record = Record.read(run)
    if record is None or record.state != "submitted":
        yield _ending(run, record)
        return
    address = scheduler or record.scheduler
    try:
        with connect(address) as client:
            while (status := on_cluster(client, record)) and Record.read(run) == record:
                yield status
                time.sleep(POLL_SECONDS)
        cause = (
            f"The scheduler at {address} does not have the job. It was restarted, or the job's "
            "workers kept dying or could not start it."
        )
    except (NoSchedulerError, ClusterError) as error:
        cause = str(error)
    # A job changes its record before its task ends, so this reading is the one that counts.
    if Record.read(run) == record:
        yield Status("lost", cause=cause)
    else:
        yield from statuses(run, scheduler)


def on_cluster(client: Client, record: Record) -> Status | None:
    """Return the job's status if this scheduler is keeping it alive."""
    states = ask(client, partial(client.sync, client.scheduler.get_task_status, keys=[record.key]))
    if states[record.key] in (None, "memory", "erred"):
        return None
    stage = ask(client, partial(client.get_metadata, record.key, None))
    is_running = stage and states[record.key] == "processing"
    return Status("running", stage) if is_running else Status("waiting")


def refuse_second_job(run: File, client: Client | None = None) -> None:
    """Raise if a job is at work on this folder, on its own cluster or on that of the client."""
    if (record := Record.read(run)) is None or record.state != "submitted":
        return
    if (client and on_cluster(client, record)) or next(statuses(run)).goes_on:
        raise InputError(
            f"A job is already at work on {run}. Name another folder, wait with `dfs status {run} "
            "--wait`, or end the job with --cancel."
        )


def take_over(out: str) -> None:
    """Clear an ended job's record from the folder, for a selection that is not detached."""
    if Record.read(run := File.at(out)) is not None:
        refuse_second_job(run)
        Record.remove(run)


def cancel(run: File, scheduler: str | None = None) -> None:
    """Mark the job as cancelled, which its task reads, and wait until it has stopped."""
    if (record := Record.read(run)) is None or record.state != "submitted":
        return
    replace(record, state="cancelled").write(run)
    try:
        with connect(scheduler or record.scheduler) as client:
            ask(client, partial(client.cancel, Future(record.key, client), force=True))
            holders = partial(client.run, _is_on_worker, record.key, on_error="ignore")
            while any(ask(client, holders).values()):
                time.sleep(POLL_SECONDS)
    except NoSchedulerError:
        pass  # a job that still runs out of reach stops by its record


def _ending(run: File, record: Record | None) -> Status:
    if record is not None:
        return Status(record.state, cause=record.cause)
    result_folder(run.url).open()
    return Status("finished")


def _is_on_worker(key: str, dask_worker: Worker) -> bool:
    return key in dask_worker.state.tasks  # a cancelled task stays there until it returns
