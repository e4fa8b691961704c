"""A matrix as a list of row blocks, which may be in memory, on workers, or not yet read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from operator import getitem
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.task_spec import Alias, DataNode

from dfs.blocks.job import job
from dfs.blocks.resources import block_bytes, even_bounds
from dfs.blocks.tasks import (
    Part,
    Recipe,
    ancestry,
    as_group,
    as_task,
    call,
    compute,
    evaluate,
    is_lazy,
    lazy,
    persist,
    self_contained,
    shared,
    task,
    task_graph,
)
from dfs.kernels.block import stack_rows, take_rows
from dfs.types import Array, Block

FEWEST_TASKS = 8
MOST_BLOCKS_A_TASK = 16
MERGED_AT_ONCE = 3


@dataclass(frozen=True, eq=False)
class RowBlocks:
    """A matrix whose block i holds the rows from `bounds[i]` up to `bounds[i + 1]`."""

    parts: list[Part]
    bounds: Array

    @classmethod
    def of(cls, block: Block) -> RowBlocks:
        """Wrap an in-memory matrix as a single block."""
        return cls([block], np.array([0, block.shape[0]]))

    @classmethod
    def spread(cls, block: Block, bounds: Array) -> RowBlocks:
        """Cut an in-memory matrix at `bounds`, and send the blocks to the workers."""
        return cls(persist([lazy(block[start:stop]) for start, stop in pairwise(bounds)]), bounds)

    @classmethod
    def stacked(cls, runs: Sequence[RowBlocks]) -> RowBlocks:
        """Return the blocks of all the runs, one below the other."""
        parts = [part for run in runs for part in run.parts]
        if is_lazy(parts):
            parts = [part if is_lazy(part) else lazy(part) for part in parts]
        return cls(parts, np.cumsum([0, *np.concatenate([np.diff(run.bounds) for run in runs])]))

    @classmethod
    def arange(cls, bounds: Array) -> RowBlocks:
        """Return the numbers 0 … n − 1 as lazy blocks."""
        return cls([Recipe(np.arange, span) for span in pairwise(bounds.tolist())], bounds)

    @property
    def n_rows(self) -> int:
        return int(self.bounds[-1])

    @property
    def is_lazy(self) -> bool:
        return is_lazy(self.parts)

    @property
    def is_loaded(self) -> bool:
        """Return whether the values were in memory when the blocks were made."""
        nodes = ancestry(self.as_tasks().parts) if self.is_lazy else []
        return not nodes or any(isinstance(node.spec, DataNode) for node in nodes)

    @property
    def on_cluster(self) -> bool:
        return any(getattr(part, "future", None) is not None for part in self.parts)

    @property
    def streamed(self) -> bool:
        """Return whether each block reads itself from a store, so one task can read many."""
        return all(isinstance(part, Recipe) and self_contained(part) for part in self.parts)

    @property
    def most_rows(self) -> int:
        return int(np.diff(self.bounds).max())

    @property
    def spans(self) -> list[tuple[int, int]]:
        return list(pairwise(self.bounds.tolist()))

    def with_parts(self, parts: Sequence[Part]) -> RowBlocks:
        return RowBlocks(list(parts), self.bounds)

    def row_numbers(self) -> RowBlocks:
        """Return the numbers 0 … n − 1, with the same chunks."""
        numbers = RowBlocks.arange(self.bounds)
        return numbers if self.is_lazy else self.with_parts(evaluate(numbers.parts))

    def map(self, function: Callable[..., Any], *arguments: Any) -> RowBlocks:
        """Apply a function to each block. Lazy blocks stay lazy, and the steps fuse."""
        columns = [self.parts, *(self._by_block(argument) for argument in arguments)]
        parts = [call(function, *row) for row in zip(*columns, strict=True)]
        return self.with_parts(parts)

    def reduce(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Add up the function's results over the blocks. Tuples are added item by item."""
        held = [each for each in arguments if isinstance(each, RowBlocks) and not each.streamed]
        # A task's rows of a held argument come in one piece, no larger than its own blocks.
        run = min([self._run_length, *(each.most_rows // self.most_rows for each in held)])
        if run > 1:
            runs = self.bounds[self._runs(run)]
            arguments = tuple(
                each.reblock(runs).as_tasks().reblock(self.bounds, fused=True)
                if any(each is other for other in held)
                else each
                for each in arguments
            )
        with job():
            return compute([self.map(function, *arguments).total(run)])[0]

    def total(self, run: int | None = None) -> Part:
        """Return the sum of the blocks, persisted where it was computed."""
        partials = self.partial_sums(run)
        return persist([add_up(partials)], watch=partials)[0]

    def partial_sums(self, run: int | None = None) -> list[Part]:
        """Return a few tasks that each sum a run of blocks, reading one block at a time."""
        runs = pairwise(self._runs(self._run_length if run is None else run))
        return as_group("add", [reduce(partial(call, add), self.parts[slice(*it)]) for it in runs])

    def as_tasks(self) -> RowBlocks:
        """Return the same blocks, each computed once however many tasks use it."""
        return self.with_parts([as_task(part) for part in self.parts])

    def persist(self, at_once: int = 0) -> RowBlocks:
        """Compute the blocks now, all or a few at a time, and keep them where they are."""
        return self.with_parts(persist(self.parts, at_once=at_once))

    def cached(
        self, pack: Callable[..., Any], unpack: Callable[..., Any], rows: float
    ) -> RowBlocks:
        """Return the same blocks, of which the first pass keeps about so many `rows`, packed.

        They are kept in the runs that one task sums, so that no later pass moves them.
        """
        parts, runs = list(self.parts), pairwise(self._runs(self._run_length))
        kept = [range(start, stop) for start, stop in runs if self.bounds[stop] <= rows]
        tasks = as_group("keep", [call(list, [call(pack, parts[i]) for i in run]) for run in kept])
        for run, packed in zip(kept, tasks, strict=True):
            node = replace(packed, is_cached=True)
            for i in run:
                parts[i] = call(unpack, call(getitem, node, i - run.start))
        return self.with_parts(parts)

    def unzip(self, count: int) -> list[RowBlocks]:
        """Split blocks that are tuples."""
        return [self.map(getitem, item) for item in range(count)]

    def collect(self) -> list[Any]:
        """Compute the blocks, and return them as a list in this process."""
        return compute(self.parts)

    def gather(self) -> Block:
        """Return the whole matrix, in this process."""
        return stack_rows(self.collect())

    def subset(self, rows: Array) -> RowBlocks:
        """Return the given rows, which must ascend. Blocks that have none are never read."""
        cuts = np.searchsorted(rows, self.bounds)
        parts = [
            call(take_rows, part, rows[low:high] - start)
            for part, start, (low, high) in zip(
                self.parts, self.bounds, pairwise(cuts), strict=False
            )
            if high > low
        ]
        return RowBlocks(parts, np.unique(cuts))

    def take(self, rows: Array) -> Block:
        return self.subset(rows).gather()

    def reblock(self, bounds: Array, fused: bool = False) -> RowBlocks:
        """Rechunk the rows at `bounds`. If `fused`, the tasks that use them do the cutting."""
        if np.array_equal(bounds, self.bounds):
            return self
        # Cutting a block where it lies moves less than sending it whole.
        source, cut = (self, call) if fused or self.streamed else (self.as_tasks(), task)
        parts = []
        for start, stop in pairwise(bounds.tolist()):
            pieces = []
            first = int(np.searchsorted(self.bounds, start, side="right")) - 1
            for index in range(first, int(np.searchsorted(self.bounds, stop))):
                low, high = self.bounds[index : index + 2].tolist()
                wanted = slice(max(start - low, 0), min(stop, high) - low)
                whole = start <= low and high <= stop
                part = source.parts[index]
                pieces.append(part if whole else cut(getitem, part, wanted))
            parts.append(call(stack_rows, pieces))
        return RowBlocks(parts, bounds)

    def joined(self, row_bytes: float, most_blocks: int | None = None) -> RowBlocks:
        """Join runs of whole blocks, each up to the block size at `row_bytes` a row.

        A run has at most `most_blocks` blocks. The default leaves a few tasks for each pass.
        """
        fitting = block_bytes() / row_bytes // self.most_rows if row_bytes else len(self.parts)
        most = self._longest_run if most_blocks is None else most_blocks
        return self.reblock(self.bounds[self._runs(int(min(fitting, most)))])

    def to_dask(self, row_shape: tuple[int, ...], dtype: Any) -> da.Array:
        nodes = [as_task(part) if is_lazy(part) else lazy(part) for part in self.parts]
        name, graph = f"rows-{uuid4().hex}", task_graph(nodes)
        for index, node in enumerate(nodes):
            key: Any = (name, index, *(0 for _ in row_shape))
            graph[key] = Alias(key, node.key)
        chunks = tuple(np.diff(self.bounds).tolist()), *((size,) for size in row_shape)
        return da.Array(graph, name, chunks, dtype)

    def _runs(self, longest: int) -> Array:
        """Return the bounds of runs of blocks. They are even, or one worker would finish last."""
        return even_bounds(len(self.parts), longest)

    @property
    def _longest_run(self) -> int:
        if len(self.parts) < 2 * FEWEST_TASKS:
            return 1
        return min(-(-len(self.parts) // FEWEST_TASKS), MOST_BLOCKS_A_TASK)

    @property
    def _run_length(self) -> int:
        return self._longest_run if self.streamed else 1

    def _by_block(self, argument: Any) -> list[Part]:
        if isinstance(argument, RowBlocks):
            return argument.reblock(self.bounds).parts
        return [shared(argument) if self.is_lazy else argument] * len(self.parts)


def add(left: Any, right: Any) -> Any:
    if isinstance(left, tuple):
        return tuple(map(add, left, right))
    return left + right


def add_up(parts: Sequence[Part]) -> Part:
    """Return the sum of the parts, in order, as a tree of tasks."""
    while len(parts) > 1:
        runs = range(0, len(parts), MERGED_AT_ONCE)
        parts = [task(_sum, list(parts[at : at + MERGED_AT_ONCE])) for at in runs]
    return parts[0]


def _sum(parts: list[Any]) -> Any:
    return reduce(add, parts)
