"""Whether the cluster has this version of dfs, and sees the files that this process sees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

import fsspec
from distributed import Client

from dfs.blocks.cluster import answer, workers_of
from dfs.errors import ClusterError
from dfs.version import __version__

# Asked through the standard library, since the other side may have no dfs to unpickle.
VERSION = "dfs.version:__version__"


@dataclass(frozen=True)
class Place:
    """A file or a folder that every worker needs, and what to call it."""

    role: str
    url: str
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)


def vet_scheduler(client: Client) -> None:
    async def version() -> Any:
        try:
            return await client.run_on_scheduler(resolve_name, VERSION)
        except ImportError as error:
            return error

    _check_version(f"The scheduler at {client.scheduler.address}", answer(client, version))


def vet_workers(client: Client, workers: Sequence[str], places: Sequence[Place]) -> None:
    for worker, version in _ask(client, workers, resolve_name, VERSION).items():
        _check_version(f"The worker at {worker}", version)
    # Zarr would read a store that a worker cannot see as its fill value, without a word.
    for worker, place in _ask(client, workers, _first_unreachable, places).items():
        if place is not None:
            what = f"{place.role} {place.url}" if isinstance(place, Place) else f"files: {place!r}"
            raise ClusterError(
                f"The worker at {worker} cannot reach the {what}. Use a shared file system or an "
                "object store, and give each worker its credentials."
            )


def _ask(client: Client, workers: Sequence[str], *call: Any) -> dict[str, Any]:
    """Each worker's answer or exception. One that has died meanwhile is no concern."""
    asked = list(workers)
    answers = answer(client, lambda: client.run(*call, workers=asked, on_error="return"))
    alive = workers_of(client)
    return {
        worker: reply
        for worker, reply in answers.items()
        if worker in alive and not isinstance(reply, OSError)
    }


def _check_version(who: str, version: Any) -> None:
    if version != __version__:
        has = f"has dfs {version}" if isinstance(version, str) else f"cannot import dfs ({version})"
        raise ClusterError(
            f"{who} {has}, and this process has version {__version__}. Install the same version "
            "on the scheduler and on every worker."
        )


def _first_unreachable(places: Sequence[Place]) -> Place | None:
    for place in places:
        try:
            files, path = fsspec.url_to_fs(place.url, **place.storage_options)
            files.invalidate_cache()
            if not (files.isfile(path) or files.ls(path)):
                return place
        except Exception:  # each file system has exceptions of its own
            return place
    return None
