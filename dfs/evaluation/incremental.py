"""The scorer of a table that is too large to gather: dask-ml takes the models to its blocks.

Files are often sorted by class, and a model that learns from one class at a time forgets the rest.
So it learns from minibatches, each with rows from all over the table.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from scipy.stats.contingency import expected_freq
from sklearn.cluster import MiniBatchKMeans
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.metrics.cluster import contingency_matrix

from dfs.blocks.resources import MIB, block_bounds, current_resources
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import call
from dfs.evaluation.scorers import ClassLabels, kmeans_runs, with_short_indices
from dfs.kernels.block import sample_rows, squared_norms, stack_columns, stack_rows
from dfs.types import Array, Block

INCREMENTAL_KMEANS_RUNS = 5
MOST_KMEANS_PASSES = 20
CENTRE_WEIGHT = 0.2
"""The weight of a centre at the start of a pass, as a share of an average cluster's rows."""
KMEANS_TOLERANCE = 1e-4
"""The mean squared move of the centres in a pass, as a share of a row's squared length."""
FEWEST_SVM_PASSES, MOST_SVM_PASSES = 5, 20
ENOUGH_STEPS = 100_000
"""Of gradient descent, which takes one for each row in each pass."""
STEP = 0.3
LARGEST_SLOPE = 4.0
"""Of the regression's loss, in standard deviations of the target."""
SAMPLE_BYTES = 32 * MIB

BLOCKS_PER_MINIBATCH = 8
READS_OF_A_BLOCK = (1, 2, 4, 8, 16)
MOST_SKEW = 0.1
"""The share of the rows that would have to move for all minibatches to have the same classes."""

Minibatch = tuple[RowBlocks, Array]
"""Persisted blocks, each with rows from all over the table, and the numbers of those rows."""

_training = threading.Lock()


class LockedSGDClassifier(SGDClassifier):
    """Two that train at once in a process would wipe its warning filters, which each resets."""

    def partial_fit(
        self, X: Block, y: Array, classes: Any = None, weights: Any = None
    ) -> LockedSGDClassifier:
        with _training:
            return super().partial_fit(X, y, classes, weights[y])


class IncrementalScorer:
    """Does what `InMemoryScorer` does. All runs, or all folds, learn from a block at once."""

    def __init__(self, table: RowBlocks, labels: ClassLabels, row_bytes: float) -> None:
        n, k = table.n_rows, labels.n_classes
        bounds = block_bounds(n, row_bytes)
        self.labels, self._table = labels, table.reblock(bounds).map(with_short_indices)
        self._minibatches = Minibatches(self._table, labels.classes, row_bytes)
        size = min(300 * k, max(2 * k, int(SAMPLE_BYTES / row_bytes)))
        self._sample = with_short_indices(self._table.take(sample_rows(n, size, labels.seed)))
        self._squared_length = float(squared_norms(self._sample).mean()) or 1.0

    def clusterings(self) -> list[Array]:
        """Run k-means. Each pass restarts the running means, to end where Lloyd's would."""
        # From single rows of many columns, the first centre to move would take all the rows.
        runs = kmeans_runs(self._sample, self.labels, INCREMENTAL_KMEANS_RUNS)
        centres = [run.cluster_centers_ for run in runs]
        for _ in range(MOST_KMEANS_PASSES):
            runs = [_kmeans_from(start, self._table.n_rows) for start in centres]
            for blocks, _ in self._minibatches:
                X = blocks.map(with_short_indices).to_dask(
                    self._sample.shape[1:], self._sample.dtype
                )
                _run_concurrently([partial(run.partial_fit, X) for run in runs])
            before, centres = centres, [run.cluster_centers_ for run in runs]
            moves = np.square(np.subtract(centres, before)).sum(axis=2)
            if moves.mean() <= KMEANS_TOLERANCE * self._squared_length:
                break
        return _predicted(self._table, runs)

    def predictions(self, model: str, folds: Sequence[int]) -> list[Array]:
        learners = [_incremental(self._learner(model, fold)) for fold in folds]
        passes = np.clip(ENOUGH_STEPS // self._table.n_rows, FEWEST_SVM_PASSES, MOST_SVM_PASSES)
        for _ in range(passes):
            for batch in self._minibatches:
                pairs = zip(learners, folds, strict=True)
                _run_concurrently([partial(self._train, model, batch, *pair) for pair in pairs])
        predicted = zip(_predicted(self._table.map(_with_ones), learners), folds, strict=True)
        return [values[self.labels.folds == fold] for values, fold in predicted]

    def _learner(self, model: str, fold: int) -> Any:
        """Return a model with the loss of `LinearSVC` or `Ridge`, but a bounded slope."""
        # The heaviest rows take the longest steps, and none may diverge.
        step = STEP / (1 + self._squared_length) / math.sqrt(self.labels.weights(model, fold).max())
        options = {
            "alpha": 1 / self._table.n_rows,
            "learning_rate": "constant",
            "average": True,
            "fit_intercept": False,  # `partial_fit` does not average it over several classes
            "random_state": self.labels.seed,
        }
        if model == "ridge":
            return SGDRegressor("huber", epsilon=LARGEST_SLOPE, eta0=step, **options)
        return LockedSGDClassifier("modified_huber", eta0=step, **options)

    def _train(self, model: str, minibatch: Minibatch, learner: Any, fold: int) -> None:
        labels, (blocks, rows), sample = self.labels, minibatch, self._sample
        if len(trained := np.flatnonzero(labels.folds[rows] != fold)):
            X = blocks.subset(trained).map(_with_ones).to_dask((sample.shape[1] + 1,), sample.dtype)
            y = da.from_array(labels.truth(model)[rows[trained]], chunks=X.chunks[:1])
            given = {"classes": np.arange(labels.n_classes), "weights": labels.weights(model, fold)}
            learner.partial_fit(X, y, **({} if model == "ridge" else given))


def _with_ones(block: Block) -> Block:
    """Append a column for the intercept."""
    return with_short_indices(stack_columns([block, np.ones((block.shape[0], 1), block.dtype)]))


def _incremental(model: Any) -> Any:
    from dask_ml.wrappers import Incremental  # it takes seconds to import

    return Incremental(model, shuffle_blocks=False)


def _kmeans_from(centres: Array, n_rows: int) -> Any:
    """Start k-means from weighted centres, or each would jump to its rows in the first block."""
    k = len(centres)
    model = MiniBatchKMeans(k, init=centres, n_init=1, reassignment_ratio=0, compute_labels=False)
    weights = np.full(k, CENTRE_WEIGHT * n_rows / k)
    return _incremental(model).partial_fit(centres, sample_weight=weights)


def _run_concurrently(steps: list[Callable[[], Any]]) -> None:
    """Run the steps at once. A model visits one block at a time, and so keeps one worker busy."""
    with ThreadPoolExecutor(current_resources().workers) as threads:
        for running in [threads.submit(copy_context().run, step) for step in steps]:
            running.result()


def _predicted(table: RowBlocks, models: list[Any]) -> list[Array]:
    return list(table.map(_predict, tuple(model.estimator_ for model in models)).gather().T)


def _predict(block: Block, models: tuple[Any, ...]) -> Array:
    return np.column_stack([model.predict(block) for model in models]).astype(np.float32)


class Minibatches:
    """Each iteration goes through all rows. It reads the table again unless the workers hold it."""

    def __init__(self, table: RowBlocks, classes: Array, row_bytes: float) -> None:
        self._table, self._minibatch_of_row = table, _minibatch_of_each_row(table.bounds, classes)
        self._persisted = list(self._read()) if has_room(table.n_rows * row_bytes) else None

    def __iter__(self) -> Iterator[Minibatch]:
        return self._read() if self._persisted is None else iter(self._persisted)

    def _read(self) -> Iterator[Minibatch]:
        count = min(BLOCKS_PER_MINIBATCH, len(self._table.parts))
        for minibatch in np.unique(self._minibatch_of_row):
            rows = np.flatnonzero(self._minibatch_of_row == minibatch)
            source = self._table.subset(rows).as_tasks()
            shares = [np.arange(index, len(rows), count) for index in range(min(count, len(rows)))]
            parts = [call(stack_rows, source.subset(share).as_tasks().parts) for share in shares]
            blocks = RowBlocks(parts, np.cumsum([0, *map(len, shares)]))
            yield blocks.persist(), rows[np.concatenate(shares)]


def has_room(size: float) -> bool:
    """Return whether the workers can hold so many bytes, a shuffled copy, and one minibatch."""
    return size <= current_resources().room / 3


def _minibatch_of_each_row(bounds: Array, classes: Array) -> Array:
    """Split each block among as few minibatches as it takes to mix the classes."""
    count, rows = math.ceil((len(bounds) - 1) / BLOCKS_PER_MINIBATCH), np.arange(len(classes))
    blocks = np.searchsorted(bounds, rows, side="right") - 1
    for reads in np.unique(np.minimum(READS_OF_A_BLOCK, count)):
        minibatches = (blocks + rows % reads * count // reads) % count
        table = contingency_matrix(minibatches, classes)
        if np.abs(table - expected_freq(table)).sum() / 2 <= MOST_SKEW * len(rows):
            break
    return minibatches
