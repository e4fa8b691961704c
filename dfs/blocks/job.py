"""One call of the public interface: what it needs of the cluster, and what it leaves behind."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from uuid import uuid4
from weakref import WeakSet

import dask
import fsspec
from distributed import Client

from dfs.blocks.cluster import PING_SECONDS, current_client, workers_of
from dfs.blocks.folder import absolute
from dfs.blocks.settings import work_dir
from dfs.blocks.tasks import Node
from dfs.blocks.vetting import Place, vet_scheduler, vet_workers
from dfs.errors import InputError


class Job:
    def __init__(self) -> None:
        self.held: WeakSet[Node] = WeakSet()
        self.resumed: list[str] = []
        """The stages that were read from the work directory."""
        self._places: list[Place] = []
        self._scratch: str | None = None
        self._client: Client | None = None
        self._vetted: set[str] = set()
        self._looked = 0.0

    def needs(self, places: Sequence[Place]) -> None:
        folder = work_dir()
        for place in places:
            if folder and f"{absolute(folder)}/".startswith(f"{place.url}/"):
                raise InputError(f"The work directory {folder} is inside the input. Move it out.")
        self._places.extend(places)
        self._vetted.clear()

    def scratch(self) -> str | None:
        """A folder that all tasks reach, until the job ends. A cluster needs a work directory."""
        folder = work_dir()
        if self._scratch is None and (folder or current_client() is None):
            parent = folder or dask.config.get("temporary-directory", None) or tempfile.gettempdir()
            self._scratch = f"{absolute(parent).rstrip('/')}/dfs-scratch-{uuid4().hex}"
            files, root = fsspec.url_to_fs(self._scratch)
            try:
                files.makedirs(root, exist_ok=True)
                files.pipe_file(f"{root}/owner", f"process {os.getpid()}\n".encode())
            except OSError as error:
                raise InputError(f"Cannot write to the work directory {parent}: {error}") from error
            self._places.append(Place("work directory, at", self._scratch))
        return self._scratch

    def watch(self, client: Client) -> None:
        """Vet the cluster on first use, and look out for new workers now and then."""
        if self._client is None:
            vet_scheduler(client)
            self._client = client
        if time.monotonic() - self._looked > PING_SECONDS:
            self.vet_new_workers()

    def vet_new_workers(self) -> None:
        """Called before anything that they may have computed is trusted."""
        if self._client is not None:
            if new := set(workers_of(self._client)) - self._vetted:
                vet_workers(self._client, sorted(new), self._places)
            self._vetted |= new
            self._looked = time.monotonic()

    def release(self) -> None:
        """A traceback refers to all that the job held, and a notebook keeps the traceback."""
        for node in list(self.held):
            node.future.release()

    def remove_scratch(self) -> None:
        if self._scratch is not None:
            remove_folder(self._scratch)


_current: ContextVar[Job | None] = ContextVar("job", default=None)


def current_job() -> Job | None:
    return _current.get()


@contextmanager
def job() -> Iterator[Job]:
    """Start a job, or go on with the one that is running. It also serves as a decorator."""
    if (running := _current.get()) is not None:
        yield running
        return
    token = _current.set(started := Job())
    try:
        if work_dir():
            started.scratch()
        yield started
        started.vet_new_workers()
    except BaseException:
        started.release()
        raise
    finally:
        _current.reset(token)
        started.remove_scratch()


def remove_folder(url: str) -> None:
    """Remove a folder of this job's own. Failing to must not hide its result or its error."""
    files, root = fsspec.url_to_fs(url)
    with suppress(OSError):
        files.invalidate_cache()
        files.rm(root, recursive=True)
