"""Where a command runs: on threads, on a local cluster, or on a scheduler's workers."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from dfs.errors import InputError

LOCAL_OPTIONS = ("workers", "threads_per_worker", "memory_limit")


def add_cluster_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("where it runs", "By default, on this process's threads.")
    remote = group.add_mutually_exclusive_group()
    remote.add_argument("--scheduler", metavar="ADDRESS", help="use a running Dask cluster")
    remote.add_argument("--scheduler-file", metavar="FILE", help="the same, found by its file")
    group.add_argument("--workers", type=int, metavar="N", help="start N local worker processes")
    group.add_argument("--threads-per-worker", type=int, metavar="N", help="(default: 1)")
    group.add_argument("--memory-limit", metavar="SIZE", help="of each local worker, such as 2GB")
    group.add_argument(
        "--work-dir",
        metavar="FOLDER",
        help="save finished stages at this path or URL, which all workers reach, and resume there",
    )
    group.add_argument(
        "--progress", action=BooleanOptionalAction, help="show bars; by default only in a terminal"
    )


@contextmanager
def running_as_asked(arguments: Namespace) -> Iterator[None]:
    """Make the cluster and the settings that the arguments describe the current ones."""
    import dask

    from dfs.blocks.folder import absolute

    settings: dict[str, Any] = {}
    if arguments.work_dir is not None:
        settings["dfs.work-dir"] = absolute(arguments.work_dir)
    if arguments.progress is not None:
        settings["dfs.progress"] = arguments.progress
    with dask.config.set(settings), _chosen_cluster(arguments):
        yield


def _chosen_cluster(arguments: Namespace) -> AbstractContextManager[Any]:
    from dfs.cli.local import local_cluster
    from dfs.cli.scheduler import address_in, connect

    given = vars(arguments)
    local = {name: given[name] for name in LOCAL_OPTIONS if given[name] is not None}
    if arguments.scheduler is None and arguments.scheduler_file is None:
        return local_cluster(**local) if local else nullcontext()
    if local:
        raise InputError(
            f"--{next(iter(local)).replace('_', '-')} describes a local cluster, and a scheduler "
            "has its own workers. Give one or the other."
        )
    if arguments.scheduler_file is not None:
        return connect(address_in(arguments.scheduler_file))
    return connect(arguments.scheduler)
