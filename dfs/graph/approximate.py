"""Approximate neighbour search: each row looks only in the few k-means cells nearest to it.

How many cells is settled by measurement. The true neighbours of a sample of rows are found first,
and the search probes as many cells as it takes to reach them.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter, getitem

import numpy as np

from dfs.blocks.layout import Layout
from dfs.blocks.rows import RowBlocks
from dfs.blocks.running import hold
from dfs.blocks.settings import current_resources
from dfs.blocks.tasks import Part, call, shared, task
from dfs.graph.found import Found
from dfs.graph.partition import partition
from dfs.kernels.cells import (
    CELL_SIZE,
    Cells,
    Locator,
    Reply,
    Shard,
    Visit,
    choose_probes,
    search_cells,
)
from dfs.kernels.draws import sample_rows
from dfs.kernels.edges import NOBODY, Nearest, index_dtype
from dfs.kernels.search import TIE, Points, Wanted, search_among
from dfs.records import Array


@dataclass(frozen=True)
class Effort:
    """The recall to aim at, and the most cells that a row may probe to reach it."""

    recall: float
    most_probes: int
    cell_size: int = CELL_SIZE
    measured_rows: int = 512


def approximate_search(
    points: RowBlocks, row_bytes: float, wanted: Wanted, locate: Locator, effort: Effort, seed: int
) -> Found:
    shards = partition(points, row_bytes, locate, max(effort.cell_size, 4 * wanted.k), seed)
    del points
    by_shard = shards.map(attrgetter("cells")).collect()
    cells, cell_bounds = Cells.stack(by_shard), np.cumsum([0, *(len(c.sizes) for c in by_shard)])
    members = shards.map(attrgetter("points"))

    # One half of the sample sets the probes, so that the other half can judge the result fairly.
    positions = sample_rows(shards.n_rows, 2 * effort.measured_rows, seed)
    sample: Points = members.take(positions)
    truth: Nearest = members.reduce(search_among, sample, wanted)
    n_probes = _probes_needed(sample[::2], truth[::2], locate, cells, effort)

    probes = members.map(choose_probes, locate, cells, n_probes, wanted.k).hold()
    edges = _search(shards, probes, cell_bounds, wanted, sample.rows.dtype)
    recall = _recall(edges.take(positions[1::2]), truth[1::2])
    layout = Layout(shards.map(attrgetter("row_numbers")).hold(), shuffled=True)
    facts = {"search": "approximate", "cells": len(cells.sizes), "probes": n_probes}
    return Found(edges, layout, {**facts, "recall": recall})


def _probes_needed(
    sample: Points, truth: Nearest, locate: Locator, cells: Cells, effort: Effort
) -> int:
    most = min(effort.most_probes, len(cells.sizes))
    probes = choose_probes(sample, locate, cells, most, truth.costs.shape[1])
    reached = (cells.home_of(truth.indices)[:, :, None] == probes[:, None, :]).cumsum(axis=2) > 0
    real = truth.indices != NOBODY
    enough = reached[real].sum(axis=0) >= effort.recall * real.sum()
    return min(most, max(2, int(enough.argmax()) + 1)) if enough.any() else most


def _search(
    shards: RowBlocks, probes: RowBlocks, cell_bounds: Array, wanted: Wanted, dtype: np.dtype
) -> RowBlocks:
    """Rows visit the shards that hold their probed cells, a few parties at a time."""
    traffic = np.array(probes.map(_visitor_counts, cell_bounds).collect())
    spans = list(pairwise(cell_bounds.tolist()))
    request = shared(wanted) if shards.is_lazy else wanted
    travellers = shards.map(_travellers, probes).parts
    parties = _parties(traffic, most_rows=np.diff(shards.bounds).max())
    at_once = 4 * current_resources().slots
    totals: list[Part] = [None] * len(spans)
    for start in range(0, len(parties), at_once):
        replies: dict[int, list[Part]] = {}
        searches = []
        for host, guests in parties[start : start + at_once]:
            visits = [task(_going_to, travellers[guest], spans[host]) for guest in guests]
            searches.append(task(search_cells, shards.parts[host], spans[host][0], visits, request))
            for turn, guest in enumerate(guests):
                replies.setdefault(guest, []).append(task(getitem, searches[-1], turn))
        merged = [
            call(
                _merged, totals[guest], answers, shards.spans[guest], wanted.k, shards.n_rows, dtype
            )
            for guest, answers in replies.items()
        ]
        for guest, total in zip(replies, hold(merged), strict=True):
            totals[guest] = total
    return shards.with_parts(totals)


def _parties(traffic: Array, most_rows: int) -> list[tuple[int, list[int]]]:
    """Each host with some shards that send it rows: no more in all than a task has memory for."""
    parties = []
    for host, arriving in enumerate(traffic.T):
        guests, rows = [host], arriving[host]
        for guest in np.flatnonzero(arriving).tolist():
            if guest == host:
                continue
            if rows + arriving[guest] > most_rows:
                parties.append((host, guests))
                guests, rows = [], 0
            guests.append(guest)
            rows += arriving[guest]
        parties.append((host, guests))
    return parties


def _visitor_counts(probes: Array, cell_bounds: Array) -> Array:
    hosts = np.sort(np.searchsorted(cell_bounds, probes, side="right") - 1, axis=1)
    return np.bincount(hosts[np.diff(hosts, prepend=-1) > 0], minlength=len(cell_bounds) - 1)


def _travellers(shard: Shard, probes: Array) -> Visit:
    return Visit(shard.points, probes)


def _going_to(travellers: Visit, span: tuple[int, int]) -> Visit:
    return travellers.to_cells(*span)


def _merged(
    total: Nearest | None,
    replies: list[Reply],
    span: tuple[int, int],
    k: int,
    n: int,
    dtype: np.dtype,
) -> Nearest:
    merged = Nearest.empty(span[1] - span[0], k, TIE) if total is None else total.widened()
    for reply in replies:
        merged.absorb(reply.positions - span[0], reply.found)
    return merged.astype(dtype, index_dtype(n))


def _recall(found: Nearest, truth: Nearest) -> float:
    """By distance, so that any one of several equally near rows counts."""
    real = truth.indices != NOBODY
    reach = np.where(real, truth.costs, 0).max(axis=1, keepdims=True) * (1 + 1e-6)
    return float((found.costs <= reach)[real].mean()) if real.any() else 1.0
