"""Run lazy parts, on the cluster if there is a client and on Dask's threads if not."""

import asyncio
import threading
import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import dask
import dask.threaded
from dask.base import get_scheduler
from distributed import Client, Future, KilledWorker

from dfs.blocks import progress
from dfs.blocks.blas import one_blas_thread
from dfs.blocks.cluster import PING_SECONDS, addresses_of, answer, current_client, inside_task
from dfs.blocks.job import Job, job
from dfs.blocks.tasks import Node, Part, Recipe, ancestry, as_task, is_lazy, lazy, task_graph
from dfs.errors import ClusterError

_submitting = threading.Lock()


def hold(parts: Sequence[Part], watch: Sequence[Part] = (), at_once: int = 0) -> list[Part]:
    """Compute the parts, wait, and leave their values where they are.

    `watch` names tasks on the way to them, which then count as progress. Dask starts whatever
    is ready, so where the inputs of all parts together would not fit, give `at_once`.
    """
    if 0 < at_once < len(parts):
        waves = (parts[start : start + at_once] for start in range(0, len(parts), at_once))
        return [part for wave in waves for part in hold(wave)]
    tasks = [as_task(part) for part in parts]
    nodes = [part for part in tasks if is_lazy(part) and part.future is None]
    if not nodes:
        return tasks
    watched = [node for node in {*filter(is_lazy, watch)} - {*nodes} if node.future is None]
    progress.expect(len(nodes) + len(watched))
    with job() as running:
        client = _owner(nodes) or current_client() or running.client
        done = (
            _on_cluster(client, running, nodes, watched) if client else _on_threads(nodes, watched)
        )
    held = dict(zip(nodes, done, strict=True))
    return [held.get(part, part) if is_lazy(part) else part for part in tasks]


def compute(parts: Sequence[Part], watch: Sequence[Part] = ()) -> list[Any]:
    """Compute the parts, and bring their values into this process."""
    with job() as running:
        held = hold(parts, watch)
        remote = [part for part in held if is_lazy(part) and part.future is not None]
        client, futures = _owner(remote), [node.future for node in remote]
        fetched = iter(_gather(client, running, futures) if client else [])
    return [
        part if not is_lazy(part) else part.spec.value if part.future is None else next(fetched)
        for part in held
    ]


def await_first_worker() -> None:
    """Only a worker can tell its limits, and only a task makes an adaptive cluster start one."""
    if (client := current_client()) is not None and not addresses_of(client):
        with progress.stage("waiting for a worker"):
            hold([Recipe(int, ())])


def _owner(nodes: list[Node]) -> Client | None:
    """The client whose cluster holds some input of the nodes."""
    for node in ancestry(nodes):
        if node.future is not None:
            if node.future.client is None or node.future.client.status != "running":
                raise ClusterError(
                    "Lost the scheduler that held these blocks: its cluster has closed. To keep a "
                    "graph, save it while the cluster runs, and read it back with Graph.load."
                )
            return node.future.client
    return None


def _on_cluster(client: Client, running: Job, nodes: list[Node], watched: list[Node]) -> list[Node]:
    graph, keys = task_graph(nodes), [node.key for node in nodes + watched]
    running.vet(client)
    # Values travel inside the graph on purpose, so that the scheduler can send them again.
    quiet = {"distributed.admin.large-graph-warning-threshold": "1PB"}
    with _submitting, dask.config.set(quiet):
        futures = client.get(graph, keys, sync=False)
    held = [Node(future.key, future=future) for future in futures]
    running.held.update(held)
    try:
        _await(client, running, futures[: len(nodes)], futures[len(nodes) :])
    except BaseException:  # the job may go on, as it does past a damaged checkpoint
        for future in futures:
            future.release()
        raise
    return held[: len(nodes)]


def _await(client: Client, running: Job, wanted: list[Future], watched: list[Future]) -> None:
    unfinished, passing, looked = {*wanted, *watched}, set(watched), time.monotonic()

    def tick() -> None:
        nonlocal looked
        for future in [future for future in unfinished if future.done()]:
            _check(client, running, future)
            unfinished.remove(future)
            if future in passing:
                future.release()
            progress.advance()
        if time.monotonic() - looked > PING_SECONDS:
            running.vet_closely(client)
            looked = time.monotonic()

    async def finished() -> None:
        await asyncio.gather(*(future.exception() for future in wanted))

    answer(client, finished, tick=tick)
    tick()
    running.vet(client)  # before anything that a new worker computed is trusted
    progress.advance(len(unfinished))


def _gather(client: Client, running: Job, futures: list[Future]) -> list[Any]:
    """A value whose worker has just died is computed again, and that can fail."""
    try:
        values = answer(client, client.gather, futures)
    except Exception:
        for future in futures:
            _check(client, running, future)
        raise
    running.vet(client)
    return values


def _check(client: Client, running: Job, future: Future) -> None:
    if future.status in ("cancelled", "error"):
        running.vet_closely(client)  # a lost scheduler or an unfit worker is the likelier cause
    if future.status == "cancelled":
        raise ClusterError("The cluster dropped the work: it was restarted, or told to cancel.")
    if future.status == "error":
        try:
            future.result()
        except KilledWorker as error:
            raise ClusterError(
                f"Several workers died on the task {error.task}, most likely for lack of memory. "
                "Give them more, or fewer threads each, or lower dfs.block-size."
            ) from error


def _on_threads(nodes: list[Node], watched: list[Node]) -> list[Node]:
    counted = {node.key for node in nodes + watched}

    def after_task(key: Any, *_: Any) -> None:
        progress.advance(key in counted)

    get = dask.get if inside_task() else get_scheduler() or dask.threaded.get
    with one_blas_thread() if len(counted) > 1 else nullcontext():
        values = get(
            task_graph(nodes),
            [node.key for node in nodes],
            callbacks=[(None, None, None, after_task, None)],
        )
    return [lazy(value) for value in values]
