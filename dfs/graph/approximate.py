"""Approximate neighbour search: each row looks only in the few k-means cells nearest to it.

How many cells is settled by measurement. The true neighbours of a sample of rows are found first,
and the search probes as many cells as it takes to reach them.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter, getitem

import numpy as np

from dfs.blocks.exchange import exchange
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

MEASURED_ROWS = 512


@dataclass(frozen=True)
class Effort:
    """The recall to aim at, and the most cells that a row may probe to reach it."""

    recall: float
    most_probes: int


def approximate_search(
    points: RowBlocks, row_bytes: float, wanted: Wanted, locate: Locator, effort: Effort, seed: int
) -> Found:
    shards = partition(points, row_bytes, locate, max(CELL_SIZE, 4 * wanted.k), seed)
    del points
    by_shard = shards.map(attrgetter("cells")).collect()
    cells, cell_bounds = Cells.stack(by_shard), np.cumsum([0, *(len(c.sizes) for c in by_shard)])
    members = shards.map(attrgetter("points"))

    # One half of the sample sets the probes, so that the other half can judge the result fairly.
    positions = sample_rows(shards.n_rows, 2 * MEASURED_ROWS, seed)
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
    """Rows visit the shards that hold their probed cells, a few shards at a time."""
    traffic = np.array(probes.map(_visitor_counts, cell_bounds).collect())
    spans = list(pairwise(cell_bounds))
    request = shared(wanted) if shards.is_lazy else wanted
    resources = current_resources()
    at_once = 2 * resources.workers * resources.threads
    totals: list[Part] = [None] * len(spans)
    hosts = np.flatnonzero(traffic.any(axis=0))
    for wave in np.split(hosts, range(at_once, len(hosts), at_once)):
        travellers = shards.map(_travellers, probes)
        visits = exchange(travellers, _going_to, [spans[host] for host in wave], traffic[:, wave])
        replies: list[list[Part]] = [[] for _ in spans]
        for host, visitors in zip(wave, visits, strict=True):
            found = task(search_cells, shards.parts[host], spans[host][0], visitors, request)
            for turn, guest in enumerate(np.flatnonzero(traffic[:, host])):
                replies[guest].append(task(getitem, found, turn))
        totals = hold(
            [
                call(_merged, total, answers, span, wanted.k, shards.n_rows, dtype)
                for total, answers, span in zip(totals, replies, shards.spans, strict=True)
            ]
        )
    return shards.with_parts(totals)


def _visitor_counts(probes: Array, cell_bounds: Array) -> Array:
    hosts = np.searchsorted(cell_bounds, probes[probes >= 0], side="right") - 1
    return np.bincount(hosts, minlength=len(cell_bounds) - 1)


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
