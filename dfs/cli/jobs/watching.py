"""What has become of a job, by its record and its scheduler, and cancelling it."""

import json
import time
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from distributed import Client, Future, Worker

from dfs.blocks.cluster import ask
from dfs.blocks.folder import JOB_RECORD
from dfs.cli.cluster import NoSchedulerError, connect
from dfs.cli.jobs.task import Record
from dfs.cli.places import check_destination
from dfs.cli.terminal import show, tell
from dfs.errors import ClusterError, InputError
from dfs.files import File
from dfs.result.export import check_sheet
from dfs.result.result import result_folder

POLL_SECONDS = 0.5
EXIT_STATUS = {"finished": 0, "waiting": 4, "running": 4}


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


def status(arguments: Namespace) -> int:
    run, told = File.at(arguments.run), None
    if arguments.cancel:
        cancel(run, arguments.scheduler)
    for now in statuses(run, arguments.scheduler):
        line = ": ".join(filter(None, (now.state, now.stage, now.cause)))
        if not (arguments.wait and now.goes_on):
            break
        if line != told:
            tell(told := line)
    show(now.to_json() if arguments.json else line)
    return EXIT_STATUS.get(now.state, 1)


def statuses(run: File, scheduler: str | None = None) -> Iterator[Status]:
    """Yield the status now and then, until the job has ended. A scheduler is asked only if due."""
    if (record := Record.read(run)) is None:
        result_folder(run.url).open()
    if record is None or record.state != "submitted":
        yield Status(record.state, cause=record.cause) if record else Status("finished")
        return
    address = scheduler or record.scheduler
    try:
        with connect(address) as client:
            while (now := on_cluster(client, record)) and Record.read(run) == record:
                yield now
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


def check_run_destination(arguments: Namespace) -> None:
    """Refuse a --out or --picks that cannot take a run, or at which a job is at work."""
    if arguments.out is not None:
        check_destination("--out", arguments.out, arguments, "input")
        _refuse_second_job(arguments)
        result_folder(arguments.out).check_writable(arguments.overwrite)
    if (picks := arguments.picks) is not None:
        check_destination("--picks", picks, arguments, "input", "out", "run", "lists", is_file=True)
        check_sheet(File.at(picks), arguments.overwrite)


def take_over(arguments: Namespace) -> None:
    """Clear an ended job's record from --out. One may have been submitted during the command."""
    if _refuse_second_job(arguments):
        (File.at(arguments.out) / JOB_RECORD).remove()


def _refuse_second_job(arguments: Namespace) -> Record | None:
    """Raise if another job is at work on --out, and else return any record of one that ended."""
    run, given = File.at(arguments.out), vars(arguments)
    if (record := Record.read(run)) is None or record.key == given.get("job_key"):
        return None
    # The job's scheduler may be the command's own, under another address.
    addresses = {record.scheduler, arguments.scheduler or record.scheduler}
    if record.state == "submitted" and any(next(statuses(run, it)).goes_on for it in addresses):
        raise InputError(
            f"A job is already at work on {run}. Name another folder, wait with `dfs status {run} "
            "--wait`, or end the job with --cancel."
        )
    return record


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


def _is_on_worker(key: str, dask_worker: Worker) -> bool:
    return key in dask_worker.state.tasks  # a cancelled task stays there until it returns
