"""Send a piece of each block to each other block, in about as many tasks as there are blocks.

A task for each piece would be S² tasks for S blocks. So the pieces of a few blocks are collected
at a hub, hubs pass them on in bundles, and the last hub hands them out. That is a butterfly
network, of ordinary tasks: Dask places them, and repeats those that a dead worker held.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.sizeof import sizeof

from dfs.blocks.tasks import Part, as_task, is_lazy, task
from dfs.types import Array

MOST_BLOCKS_A_HUB = 8
MOST_BLOCKS_WITHOUT_HUBS = 16
"""Up to here, the tasks cost less than sending each piece three times."""


def all_to_all(
    cut: Callable[..., Any],
    sources: Sequence[Sequence[Part]],
    targets: Sequence[Any],
    traffic: Array,
    at_once: int = 0,
) -> list[Part]:
    """Return, for each target j, `cut(*source, target)` of each source i with `traffic[i, j]`.

    Pieces are cut where their source lies. If the results will be persisted `at_once` at a time,
    say so: each such run then has hubs of its own.
    """
    sources = [[as_task(part) for part in source] for source in sources]
    received: list[Part] = [[] for _ in targets]
    few = max(traffic.shape) <= MOST_BLOCKS_WITHOUT_HUBS or not any(map(is_lazy, sources))
    for start in range(0, len(targets), run := at_once or len(targets)):
        senders, receivers = np.nonzero(traffic[:, start : start + run])
        receivers += start
        if few or len(senders) <= 2 * (len(np.unique(senders)) + len(np.unique(receivers))):
            for i, j in zip(senders.tolist(), receivers.tolist(), strict=True):
                received[j].append(task(cut, *sources[i], targets[j]))
            continue
        outboxes = {
            i: task(_pack, cut, i, {j: targets[j] for j in receivers[places].tolist()}, *sources[i])
            for i, places in _places_by_value(senders).items()
        }
        for j, inbox in _through_hubs(outboxes, senders, receivers).items():
            received[j] = inbox
    return received


def hub_size(n_blocks: int) -> int:
    """Return the largest number of blocks whose pieces one task holds while they are sent."""
    if n_blocks <= MOST_BLOCKS_WITHOUT_HUBS:
        return 1
    return min(math.ceil(math.sqrt(n_blocks)), MOST_BLOCKS_A_HUB)


def _through_hubs(outboxes: dict[int, Part], senders: Array, receivers: Array) -> dict[int, Part]:
    """Return each target's pieces. Each hop sets one digit of a hub's number to the target's."""
    sender_ranks, receiver_ranks = (
        np.unique(ends, return_inverse=True)[1] for ends in (senders, receivers)
    )
    counts = int(sender_ranks.max()) + 1, int(receiver_ranks.max()) + 1
    n_hubs = math.ceil(min(counts) / hub_size(max(counts)))
    n_hops = math.ceil(math.log(n_hubs, MOST_BLOCKS_A_HUB) - 1e-9)
    base = math.ceil(n_hubs ** (1 / max(n_hops, 1)) - 1e-9)
    here, goal = sender_ranks * n_hubs // counts[0], receiver_ranks * n_hubs // counts[1]

    hubs = {
        hub: task(_collect, [outboxes[i] for i in np.unique(senders[places]).tolist()])
        for hub, places in _places_by_value(here).items()
    }
    for unit in (base**hop for hop in range(n_hops)):
        after = here + (goal // unit % base - here // unit % base) * unit
        arriving: dict[int, list[Part]] = {}
        for link, places in _places_by_value(here * base**n_hops + after).items():
            start, end = divmod(link, base**n_hops)
            bundle = task(_forward, hubs[start], np.unique(receivers[places]))
            arriving.setdefault(end, []).append(bundle)
        here, hubs = after, {hub: task(_collect, bundles) for hub, bundles in arriving.items()}
    served = dict(zip(receivers.tolist(), goal.tolist(), strict=True))
    return {j: task(_unpack, hubs[hub], j) for j, hub in served.items()}


def _places_by_value(values: Array) -> dict[int, Array]:
    order = np.argsort(values, kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=True))


@dataclass(frozen=True)
class Pieces:
    """Pieces by their source and target. Dask would judge a dict's size by a sample."""

    pieces: dict[tuple[int, int], Any]

    def __sizeof__(self) -> int:
        return sum(map(sizeof, self.pieces.values()))


def _pack(cut: Callable[..., Any], i: int, targets: dict[int, Any], *source: Any) -> Pieces:
    return Pieces({(i, j): cut(*source, target) for j, target in targets.items()})


def _collect(bundles: list[Pieces]) -> Pieces:
    return Pieces({ends: piece for bundle in bundles for ends, piece in bundle.pieces.items()})


def _forward(hub: Pieces, receivers: Array) -> Pieces:
    wanted = set(receivers.tolist())
    return Pieces({(i, j): piece for (i, j), piece in hub.pieces.items() if j in wanted})


def _unpack(hub: Pieces, j: int) -> list[Any]:
    return [hub.pieces[ends] for ends in sorted(ends for ends in hub.pieces if ends[1] == j)]
