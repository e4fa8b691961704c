"""Check that a cluster can do a selection alone, and hand it over."""

import os
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from uuid import uuid4

import dask
from distributed import Client, Lock, fire_and_forget

from dfs.blocks.cluster import Connection, SharedPath
from dfs.blocks.resources import work_dir
from dfs.cli.cluster import running_as_asked
from dfs.cli.jobs.task import Record, run_job
from dfs.cli.jobs.watching import Status, check_run_destination, on_cluster
from dfs.cli.places import lists_in
from dfs.cli.terminal import tell
from dfs.cli.values import given_flags, make_selector
from dfs.errors import ClusterError, InputError, explained
from dfs.files import File, absolute

FILE_OPTIONS = ("column_groups", "costs", "graph", "domain_graph", "prior")


def submit(arguments: Namespace) -> None:
    """Return once the scheduler keeps the job alive."""
    if arguments.scheduler is None and arguments.scheduler_file is None:
        raise InputError("--detach needs a cluster that outlives the command. Give --scheduler.")
    if arguments.out is None:
        raise InputError("--detach needs --out, a path or URL that the workers reach.")
    if arguments.csv or arguments.progress:
        flag = "--csv" if arguments.csv else "--progress"
        raise InputError(f"A detached job prints nothing here, so leave out {flag}.")
    if arguments.method != "auto":  # another method's option is refused now, not after a queue
        make_selector(arguments.method, **given_flags(arguments))
    run = File.at(arguments.out)
    with running_as_asked(arguments):
        client = Client.current()
        job = _for_a_worker(arguments, client)
        # The lock is for two commands at once. It lapses if its holder is killed.
        with Lock(f"dfs-job-{run}"):
            check_run_destination(job)
            _check_cluster(client, job)
            record = Record(job.job_key, job.scheduler)
            record.write(run)
            settings = dask.config.get("dfs", {})
            task = client.submit(run_job, record, job, settings, os.getcwd(), key=record.key)
            fire_and_forget(task)
            while not (on_cluster(client, record) or task.done()):
                time.sleep(0.05)
    if (holder := Record.read(run)) and holder.key != record.key:  # the lock is of one cluster
        raise InputError(f"A job on another cluster is already at work on {run}.")
    tell(f"The cluster has the job. Follow it with: dfs status {arguments.out} --wait")
    if arguments.json:
        print(Status("waiting").to_json())
    if job.work_dir is None:
        tell("Without --work-dir it keeps no checkpoints, so it would start afresh after a fault.")


def _for_a_worker(arguments: Namespace, client: Client) -> Namespace:
    job = Namespace(**vars(arguments))
    job.input = [absolute(place) for place in job.input]
    places = job.out, job.picks, work_dir()
    job.out, job.picks, job.work_dir = (place and absolute(place) for place in places)
    job.detach = job.json = job.progress = False
    job.scheduler, job.scheduler_file = client.scheduler.address, None
    job.job_key = f"dfs-job-{uuid4().hex}"
    return job


def _check_cluster(client: Client, job: Namespace) -> None:
    """Refuse workers that have another release, or that miss what the job reads or writes."""
    folders = {"output": job.out, "work directory": job.work_dir}
    folders["folder of --picks"] = job.picks and File.at(job.picks).parent.url
    with ExitStack() as stack:
        paths = list(_inputs(job))
        for label, folder in folders.items():
            if folder:
                probe = stack.enter_context(_probe(File.at(folder)))
                paths.append(SharedPath(f"{label} {probe.parent}", probe))
        try:
            stack.enter_context(Connection(client, paths)).check()
        except ClusterError as error:
            raise InputError(str(error)) from error


def _inputs(job: Namespace) -> Iterator[SharedPath]:
    for file in map(File.at, job.input):
        if file.url.startswith(("http://", "https://")):  # a web server need not list its folders
            yield SharedPath(f"input {file}", file)
        elif found := ([file] if file.kind() else file.matches()):
            yield from (SharedPath(f"input {each}", each) for each in found)
        else:
            raise InputError(f"{file} was not found.")
    # These may also be names or words. The job itself tells if one is neither.
    for place in filter(None, [*lists_in(job), *(getattr(job, name) for name in FILE_OPTIONS)]):
        yield SharedPath(f"file {File.at(place)}", File.at(place))


@contextmanager
def _probe(folder: File) -> Iterator[File]:
    """Yield a fresh file, since a worker may have a folder of its own under the same name."""
    probe, is_new = folder / f"dfs-{uuid4().hex}.json", folder.kind() is None
    with explained(f"write to {folder}"):
        probe.write(b"{}")
    try:
        yield probe
    finally:
        probe.remove()
        if is_new and folder.is_local:
            with suppress(OSError):
                os.rmdir(folder.system()[1])
