"""Work that runs at once on plain values, and through Dask when any input is lazy.

That one rule lets each algorithm be written once. A *part* is a plain value, a `Node` of a task
graph, or a `Recipe`. Recipes nest, and a nest becomes a single task, so a block is read, scaled and
multiplied without leaving its thread.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.typing import Key

from dfs.blocks.settings import MIB
from dfs.records import Array, size_of

Part: TypeAlias = Any


@dataclass(frozen=True)
class Recipe:
    """A call that is made inside whichever task needs its value, once for each such task."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Node:
    """A key of a task graph, and one of three ways to its value."""

    key: Key
    spec: Task | DataNode | None = None
    needs: tuple[Node, ...] = ()
    future: Any = None
    """Set once the cluster holds the value, which it does for as long as this node lives."""
    graph: Any = None
    """The graph of the user's Dask array, of which this is a chunk."""


def is_lazy(part: Part) -> bool:
    if isinstance(part, list):
        return any(map(is_lazy, part))
    return isinstance(part, Recipe | Node)


def call(function: Callable[..., Any], *arguments: Part) -> Part:
    """The function's value if all arguments, and items of lists, are plain; else its recipe."""
    return Recipe(function, arguments) if is_lazy(list(arguments)) else function(*arguments)


def task(function: Callable[..., Any], *arguments: Part) -> Part:
    """Like `call`, but a task of its own: it runs once, near its largest input."""
    return as_task(call(function, *arguments))


def as_task(part: Part) -> Part:
    if not isinstance(part, Recipe):
        return part
    key = _fresh_key(getattr(part.function, "__name__", "task").strip("_"))
    needs: list[Node] = []
    spec = Task(key, part.function, *(_spec(argument, needs) for argument in part.arguments))
    return Node(key, spec, tuple(needs))


def lazy(value: Any) -> Node:
    """A value from this process, inside the graph. Unlike scattered data, it outlives a worker."""
    key = _fresh_key("value")
    return Node(key, DataNode(key, value))


def shared(value: Any) -> Part:
    """An argument of many tasks. A large one is sent once to each worker, not with each task."""
    return lazy(value) if not is_lazy(value) and size_of(value) > MIB // 4 else value


def chunks_of(array: da.Array) -> Array:
    """The chunks of a Dask array, as a grid of nodes."""
    chunks = array.to_delayed()
    return np.frompyfunc(lambda chunk: Node(chunk.key, graph=chunk.dask), 1, 1)(chunks)


def evaluate(part: Part) -> Any:
    """Inside a task: the value of a recipe that needs no other task."""
    if isinstance(part, Recipe):
        return part.function(*map(evaluate, part.arguments))
    return [evaluate(item) for item in part] if isinstance(part, list) else part


def self_contained(part: Part) -> bool:
    """Whether `evaluate` can take this part."""
    if isinstance(part, Recipe | list):
        return all(map(self_contained, part.arguments if isinstance(part, Recipe) else part))
    return not isinstance(part, Node)


def ancestry(nodes: Iterable[Node]) -> list[Node]:
    """The nodes, and all that they need."""
    found: dict[Key, Node] = {}
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if node.key not in found:
            found[node.key] = node
            waiting.extend(node.needs)
    return list(found.values())


def task_graph(nodes: Iterable[Node]) -> dict[Any, Any]:
    """The Dask graph that computes the nodes."""
    graph: dict[Any, Any] = {}
    borrowed: dict[int, tuple[Any, set[Key]]] = {}
    for node in ancestry(nodes):
        if node.graph is not None:
            borrowed.setdefault(id(node.graph), (node.graph, set()))[1].add(node.key)
        else:
            graph[node.key] = node.spec if node.future is None else node.future
    for users_graph, keys in borrowed.values():
        graph.update(users_graph.cull(keys))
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
    """With a key that is never used twice, no cluster can answer from a store's earlier data."""
    return f"{name}-{uuid4().hex}"
