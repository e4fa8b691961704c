"""Function calls that run at once on plain values, and through Dask when any input is lazy.

That one rule lets each algorithm be written once. A *part* is a plain value, a `Node` of a task
graph, or a `Recipe`. Recipes nest, and a nest becomes a single task, so a block is read, scaled and
multiplied without leaving its thread.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias
from uuid import uuid4

import dask
import dask.array as da
import dask.threaded
import numpy as np
from dask.base import get_scheduler
from dask.task_spec import Alias, DataNode, List, Task, TaskRef
from dask.typing import Key
from distributed import Client
from threadpoolctl import ThreadpoolController

from dfs.blocks.cluster import ask
from dfs.blocks.job import advance, expect, job, stage
from dfs.blocks.resources import MIB, current_client, current_resources, inside_task, reusing_memory
from dfs.errors import ClusterError
from dfs.types import Array, size_of

Part: TypeAlias = Any

MOST_AHEAD = 4


@dataclass(frozen=True)
class Recipe:
    """A call that is made inside whichever task needs its value, once for each such task."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Node:
    """A key of a task graph, whose value comes from a task, a future or a user's Dask array."""

    key: Key
    spec: Task | DataNode | None = None
    needs: tuple[Node, ...] = ()
    future: Any = None
    """The future of a persisted value. The cluster keeps the value while this node lives."""
    graph: Any = None
    """The graph of the user's Dask array, of which this is a chunk."""
    is_cached: bool = False
    """Whether the first computation that needs the value also persists it."""


def is_lazy(part: Part) -> bool:
    if isinstance(part, list):
        return any(map(is_lazy, part))
    return isinstance(part, Recipe | Node)


def call(function: Callable[..., Any], *arguments: Part) -> Part:
    """Call the function if all arguments are plain, and else return a `Recipe` for the call."""
    return Recipe(function, arguments) if is_lazy(list(arguments)) else function(*arguments)


def task(function: Callable[..., Any], *arguments: Part) -> Part:
    """Call the function as `call` does, but in a task of its own, which runs only once."""
    return as_task(call(function, *arguments))


def as_task(part: Part) -> Part:
    if not isinstance(part, Recipe):
        return part
    key = _fresh_key(getattr(part.function, "__name__", "task").strip("_"))
    needs: list[Node] = []
    spec = Task(key, part.function, *(_spec(argument, needs) for argument in part.arguments))
    return Node(key, spec, tuple(needs))


def as_group(name: str, parts: Sequence[Part]) -> list[Part]:
    """Return the long tasks of a pass. As one group, Dask hands them out as workers become free."""
    name = _fresh_key(name)
    return [_reusing(part, (name, place)) for place, part in enumerate(parts)]


def _reusing(part: Part, key: Key) -> Part:
    if not isinstance(part, Recipe):
        return part
    needs: list[Node] = []
    inner = DataNode(None, spec := _spec(part, needs))
    inputs = DataNode(None, keys := list(spec.dependencies)), *map(TaskRef, keys)
    return Node(key, Task(key, _run_reusing, inner, *inputs), tuple(needs))


def _run_reusing(spec: Task, keys: list[Key], *values: Any) -> Any:
    with reusing_memory():
        return spec(dict(zip(keys, values, strict=True)))


def lazy(value: Any, key: Key | None = None) -> Node:
    """Put a local value into the task graph. Unlike scattered data, it survives a lost worker."""
    key = key or _fresh_key("value")
    return Node(key, DataNode(key, value))


def shared(value: Any) -> Part:
    """Wrap a large argument of many tasks, so that it is sent to each worker only once."""
    return lazy(value) if not is_lazy(value) and size_of(value) > MIB // 4 else value


def chunks_of(array: da.Array) -> Array:
    """Return the chunks of a Dask array, as a grid of nodes."""
    chunks = array.to_delayed()
    return np.frompyfunc(lambda chunk: Node(chunk.key, graph=chunk.dask), 1, 1)(chunks)


def evaluate(part: Part) -> Any:
    """Return the value of a recipe that needs no other task."""
    if isinstance(part, Recipe):
        return part.function(*map(evaluate, part.arguments))
    return [evaluate(item) for item in part] if isinstance(part, list) else part


def self_contained(part: Part) -> bool:
    """Return whether this part needs no other task, unless that `is_cached`."""
    if isinstance(part, Recipe | list):
        return all(map(self_contained, part.arguments if isinstance(part, Recipe) else part))
    return not isinstance(part, Node) or part.is_cached


def ancestry(nodes: Iterable[Node]) -> list[Node]:
    """Return the nodes, and all that they need."""
    found: dict[Key, Node] = {}
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if node.key not in found:
            found[node.key] = node
            waiting.extend(node.needs)
    return list(found.values())


def task_graph(nodes: Iterable[Node]) -> dict[Any, Any]:
    """Return the Dask graph that computes the nodes."""
    graph: dict[Any, Any] = {}
    borrowed: dict[int, tuple[Any, set[Key]]] = {}
    for node in ancestry(nodes):
        if node.graph is not None:
            borrowed.setdefault(id(node.graph), (node.graph, set()))[1].add(node.key)
        else:
            graph[node.key] = node.spec if node.future is None else node.future
    for users_graph, keys in borrowed.values():
        for key, spec in users_graph.cull(keys).items():
            # The aliases of `from_delayed` bear another key, on which Dask's own fusion fails.
            graph[key] = Alias(key, spec.target) if isinstance(spec, Alias) else spec
    return graph


def _spec(part: Part, needs: list[Node]) -> Any:
    if isinstance(part, Node):
        needs.append(part)
        return TaskRef(part.key)
    if isinstance(part, Recipe):
        return Task(None, part.function, *(_spec(argument, needs) for argument in part.arguments))
    if isinstance(part, list) and is_lazy(part):
        return List(*(_spec(item, needs) for item in part))
    return part


def _fresh_key(name: str) -> str:
    """Return a new key, so that a cluster cannot answer with a store's earlier data."""
    return f"{name}-{uuid4().hex}"


def persist(parts: Sequence[Part], watch: Sequence[Part] = (), at_once: int = 0) -> list[Part]:
    """Compute the parts, wait, and leave their values where they are.

    `watch` names tasks on the way to them, which then count as progress. Dask starts whatever
    is ready, so where the inputs of all parts together would not fit, give `at_once`.
    """
    if 0 < at_once < len(parts):
        waves = (parts[start : start + at_once] for start in range(0, len(parts), at_once))
        return [part for wave in waves for part in persist(wave)]
    tasks = [as_task(part) for part in parts]
    nodes = [part for part in tasks if is_lazy(part) and part.future is None]
    if not nodes:
        return tasks
    caches = [it for it in ancestry(nodes) if it.is_cached and isinstance(it.spec, Task)]
    nodes += caches
    watched = [node for node in {*filter(is_lazy, watch)} - {*nodes} if node.future is None]
    expect(len(nodes) + len(watched))
    keys, watched_keys = [node.key for node in nodes], [node.key for node in watched]
    with job() as running:
        if cluster := running.connect(_owner(nodes) or current_client()):
            futures = cluster.persist(task_graph(nodes), keys, watched_keys, advance)
            done = [Node(future.key, future=future) for future in futures]
        else:
            done = list(map(lazy, _on_threads(task_graph(nodes), keys, watched_keys), keys))
    held = dict(zip(nodes, done, strict=True))
    for node in caches:
        vars(node).update(vars(held[node]), is_cached=True)
    return [held.get(part, part) if is_lazy(part) else part for part in tasks]


def compute(parts: Sequence[Part], watch: Sequence[Part] = ()) -> list[Any]:
    """Compute the parts, and bring their values into this process."""
    with job() as running:
        held = persist(parts, watch)
        remote = [part for part in held if is_lazy(part) and part.future is not None]
        cluster = running.connect(_owner(remote)) if remote else None
        fetched = iter(cluster.gather([node.future for node in remote]) if cluster else [])
    return [
        part if not is_lazy(part) else part.spec.value if part.future is None else next(fetched)
        for part in held
    ]


def in_order(parts: Sequence[Part]) -> Iterator[Any]:
    """Yield each part's value in this process, in turn. The workers compute only a few ahead."""
    ahead = min(current_resources().slots, MOST_AHEAD)
    for start in range(0, len(parts), ahead):
        yield from compute(parts[start : start + ahead])


def await_first_worker() -> None:
    """Wait for a worker, whose memory limit is needed.

    A task makes an adaptive cluster start one.
    """
    if (client := current_client()) is not None and not ask(client, client.nthreads):
        with stage("waiting for a worker"):
            persist([Recipe(int, ())])


def _owner(nodes: list[Node]) -> Client | None:
    """Return the client whose cluster holds some input of the nodes."""
    for node in ancestry(nodes):
        if node.future is not None:
            if node.future.client is None or node.future.client.status != "running":
                raise ClusterError(
                    "Lost the scheduler that held these blocks: its cluster has closed. To keep a "
                    "graph, save it while the cluster runs, and read it back with Graph.load."
                )
            return node.future.client
    return None


def _on_threads(graph: dict[Any, Any], keys: list[Key], watched: list[Key]) -> list[Any]:
    counted = {*keys, *watched}

    def after_task(key: Key, *_: Any) -> None:
        advance(key in counted)

    get = dask.get if inside_task() else get_scheduler() or dask.threaded.get
    with one_blas_thread() if len(counted) > 1 else nullcontext():
        return get(graph, keys, callbacks=[(None, None, None, after_task, None)])


_blas_lock, _blas_limit, _blas_users = threading.Lock(), ExitStack(), 0
_thread_pools = cache(ThreadpoolController)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide, so the last job to end lifts it."""
    global _blas_users
    with _blas_lock:
        if not _blas_users:
            _blas_limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.close()
