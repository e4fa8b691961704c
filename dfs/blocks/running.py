"""Run lazy parts, on the cluster if there is a client and on Dask's threads if not."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any

import dask
import dask.threaded
from dask.base import get_scheduler
from distributed import Client, as_completed
from threadpoolctl import ThreadpoolController

from dfs.blocks import progress
from dfs.blocks.settings import current_client, inside_task
from dfs.blocks.tasks import Node, Part, ancestry, as_task, is_lazy, lazy, task_graph
from dfs.errors import ClusterError

_submitting = threading.Lock()


def hold(parts: Sequence[Part], watch: Sequence[Part] = ()) -> list[Part]:
    """Compute the parts, wait, and leave their values where they are.

    `watch` names tasks on the way to them, which then count as progress.
    """
    tasks = [as_task(part) for part in parts]
    nodes = [part for part in tasks if is_lazy(part)]
    if not nodes:
        return tasks
    watched = list({*filter(is_lazy, watch)} - {*nodes})
    progress.expect(len(nodes) + len(watched))
    client = _owner(nodes) or current_client()
    held = iter(_on_cluster(client, nodes, watched) if client else _on_threads(nodes, watched))
    return [next(held) if is_lazy(part) else part for part in tasks]


def compute(parts: Sequence[Part], watch: Sequence[Part] = ()) -> list[Any]:
    """Compute the parts, and bring their values into this process."""
    held = hold(parts, watch)
    futures = [part.future for part in held if is_lazy(part) and part.future is not None]
    fetched = iter(futures[0].client.gather(futures) if futures else [])
    return [
        part if not is_lazy(part) else part.spec.value if part.future is None else next(fetched)
        for part in held
    ]


def _owner(nodes: list[Node]) -> Client | None:
    """The client whose cluster holds some input of the nodes."""
    for node in ancestry(nodes):
        if node.future is not None:
            if node.future.client is None or node.future.client.status != "running":
                raise ClusterError(
                    "This graph's blocks were on a cluster that has since closed. Save the graph "
                    "while the cluster runs, and read it back with Graph.load."
                )
            return node.future.client
    return None


def _on_cluster(client: Client, nodes: list[Node], watched: list[Node]) -> list[Node]:
    graph, keys = task_graph(nodes), [node.key for node in nodes + watched]
    # Values travel inside the graph on purpose, so that the scheduler can send them again.
    with _submitting, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
        futures = client.get(graph, keys, sync=False)
    finishing = as_completed(futures, loop=client.loop)
    del futures[len(nodes) :]  # so a watched task is released as soon as it has been counted
    for future in finishing:
        if future.status != "finished":
            future.result()
        progress.advance()
    return [Node(future.key, future=future) for future in futures]


def _on_threads(nodes: list[Node], watched: list[Node]) -> list[Node]:
    counted = {node.key for node in nodes + watched}

    def after_task(key: Any, *_: Any) -> None:
        progress.advance(key in counted)

    get = dask.get if inside_task() else get_scheduler() or dask.threaded.get
    # Dask's threads already fill the cores.
    with _thread_pools().limit(limits=1, user_api="blas") if len(counted) > 1 else nullcontext():
        values = get(
            task_graph(nodes),
            [node.key for node in nodes],
            callbacks=[(None, None, None, after_task, None)],
        )
    return [lazy(value) for value in values]


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
