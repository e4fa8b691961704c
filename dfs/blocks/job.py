"""One call of the public interface: what it needs of the cluster, and what it leaves behind."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from weakref import WeakSet

import dask
from distributed import Client

from dfs.blocks.cluster import addresses_of, current_client
from dfs.blocks.folder import absolute
from dfs.blocks.lease import Lease
from dfs.blocks.settings import work_dir
from dfs.blocks.tasks import Node
from dfs.blocks.vetting import Place, vet_arrivals, vet_scheduler, vet_workers, watch_arrivals
from dfs.errors import InputError
from dfs.redaction import redacted


class Job:
    def __init__(self) -> None:
        self.held: WeakSet[Node] = WeakSet()
        self.resumed: list[str] = []
        """The stages that were read from the work directory."""
        self.client: Client | None = None
        """The one last used. Dask forgets a client that has lost its scheduler."""
        self._places: list[Place] = []
        self._lease: Lease | None = None
        self._vetted: set[str] = set()
        self._since = 0.0

    def needs(self, places: Sequence[Place]) -> None:
        self._places.extend(places)
        self._vetted.clear()

    def lease(self) -> Lease:
        """The job's own folder in the work directory or, without one, in the temporary one."""
        if self._lease is None:
            folder = work_dir()
            parent = folder or dask.config.get("temporary-directory", None) or tempfile.gettempdir()
            try:
                self._lease = Lease(absolute(parent).rstrip("/"), private=not folder)
            except OSError as error:
                raise InputError(
                    redacted(f"Cannot write to {parent}: {error}. Name another work directory ")
                    + "with dfs.work-dir (--work-dir)."
                ) from error
            self.needs([Place(redacted(f"work directory {parent}"), self._lease.url)])
        return self._lease

    def scratch(self) -> str | None:
        """A folder that all tasks reach, until the job ends. A cluster needs a work directory."""
        return self.lease().url if work_dir() or current_client() is None else None

    def vet(self, client: Client) -> None:
        """Check the scheduler on first use, and each worker that has joined since the last call."""
        if client is not self.client:
            vet_scheduler(client)
            self._since = watch_arrivals(client)
            self.client, self._vetted = client, set()
        if new := addresses_of(client) - self._vetted:
            self._vetted |= vet_workers(client, sorted(new), self._places)

    def vet_closely(self, client: Client) -> None:
        """When tasks fail or keep the job waiting: also check the workers that came and went."""
        self.vet(client)
        vet_arrivals(client, self._since)

    def release(self) -> None:
        """A traceback refers to all that the job held, and a notebook keeps the traceback."""
        for node in list(self.held):
            node.future.release()

    def end(self) -> None:
        if self._lease is not None:
            self._lease.end()


_current: ContextVar[Job | None] = ContextVar("job", default=None)


@contextmanager
def job() -> Iterator[Job]:
    """Start a job, or go on with the one that is running. It also serves as a decorator."""
    if (running := _current.get()) is not None:
        yield running
        return
    token = _current.set(started := Job())
    try:
        yield started
    except BaseException:
        started.release()
        raise
    finally:
        _current.reset(token)
        started.end()
