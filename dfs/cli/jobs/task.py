"""The task that is a job. It starts the command's process, watches it, and records its end.

In a process of its own, the command has its own settings and warnings, and it can be interrupted.
"""

import json
import os
import pickle
import signal
import sys
from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from subprocess import PIPE, Popen, TimeoutExpired
from tempfile import TemporaryFile
from typing import Any, Self

from distributed import Reschedule, Worker, get_worker, secede
from distributed.utils import sync

from dfs.blocks.folder import JOB_RECORD
from dfs.errors import FormatError, InputError, explained, redacted
from dfs.files import File

POLL_SECONDS = 1.0
FORMAT = {"format": "dfs-job", "version": 1}


@dataclass(frozen=True)
class Record:
    """The file by which a job holds its output folder, until it has saved the run."""

    key: str
    """Of the job's task."""
    scheduler: str
    state: str = "submitted"
    """It becomes "failed" or "cancelled"."""
    cause: str | None = None

    @classmethod
    def read(cls, run: File) -> Self | None:
        file = run / JOB_RECORD
        with explained(f"read {file}"):
            file.system()[0].invalidate_cache()
            try:
                content = json.loads(file.read())
            except (FileNotFoundError, NotADirectoryError):
                return None
            if {name: content[name] for name in FORMAT} != FORMAT:
                raise FormatError(f"{file} is no job's record that this release reads.")
            return cls(content["key"], content["scheduler"], content["state"], content["cause"])

    def write(self, run: File) -> None:
        (run / JOB_RECORD).write(json.dumps(FORMAT | asdict(self)).encode())


def run_job(record: Record, arguments: Namespace, settings: dict[str, Any], folder: str) -> None:
    """Run the command from `folder`. If this worker goes, Dask runs the task on another."""
    secede()  # or a worker of one thread would have none for the job's own tasks
    worker, run = get_worker(), File.at(arguments.out)
    if Record.read(run) != record:
        return
    had_begun = sync(worker.loop, worker.scheduler.get_metadata, keys=[record.key], default=None)
    sync(worker.loop, worker.scheduler.set_metadata, keys=[record.key], value="input")
    arguments = Namespace(**vars(arguments) | {"scheduler": worker.scheduler.address})
    arguments.overwrite |= bool(had_begun)  # the worker before may have died just after it saved
    order = pickle.dumps((record.key, arguments, {"dfs": settings} | _credentials(worker)))
    with (
        TemporaryFile() as failure,
        Popen(
            [sys.executable, "-P", "-m", "dfs.cli.jobs.process"],
            stdin=PIPE,  # the process stops when this closes, even if the worker is killed
            stdout=failure,
            bufsize=0,
            cwd=folder if os.path.isdir(folder) else None,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,
        ) as process,
    ):
        assert process.stdin is not None
        with suppress(BrokenPipeError), open(process.stdin.fileno(), "wb", closefd=False) as pipe:
            pipe.write(order)
        while process.poll() is None and _is_open(worker) and _is_wanted(record, run):
            with suppress(TimeoutExpired):
                process.wait(POLL_SECONDS)
        process.stdin.close()
        status = process.wait()
        failure.seek(0)
        cause = failure.read().decode(errors="replace")
    if (now := Record.read(run)) is None or now.key != record.key:
        return
    if status == 0:
        (run / JOB_RECORD).remove()
    elif not _is_open(worker) or status == -signal.SIGTERM:  # as when a queue takes the node back
        raise Reschedule
    elif now == record:
        cause = cause or (
            f"The job's process ended with status {status}. -9 most likely means a lack of "
            f"memory. See the log of the worker at {worker.address}."
        )
        replace(record, state="failed", cause=redacted(cause)).write(run)


def _is_open(worker: Worker) -> bool:
    return worker.status.name not in ("closing", "closed", "failed")


def _is_wanted(record: Record, run: File) -> bool:
    """Return whether the job is neither cancelled nor replaced."""
    try:
        return Record.read(run) == record
    except InputError:  # a store that fails for a moment must not end the job
        return True


def _credentials(worker: Worker) -> dict[str, Any]:
    """Return the settings by which a client has the worker's certificate."""
    security: Any = worker.security
    return {
        "distributed.comm.require-encryption": security.require_encryption,
        "distributed.comm.tls.ca-file": _anywhere(security.tls_ca_file),
        "distributed.comm.tls.client.cert": _anywhere(security.tls_worker_cert),
        "distributed.comm.tls.client.key": _anywhere(security.tls_worker_key),
    }


def _anywhere(path_or_text: str | None) -> str | None:
    is_path = path_or_text and os.path.isfile(path_or_text)
    return os.path.abspath(str(path_or_text)) if is_path else path_or_text
