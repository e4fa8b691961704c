"""The judge of a table that is too large to gather: dask-ml takes the models to its blocks."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.linear_model import SGDClassifier

from dfs.blocks.resources import MIB, block_bounds, current_resources
from dfs.blocks.rows import RowBlocks
from dfs.evaluation.judges import Truth, kmeans_runs, with_short_indices
from dfs.evaluation.waves import Wave, Waves
from dfs.kernels.block import sample_rows, squared_norms, stack_columns
from dfs.types import Array, Block

KMEANS_RUNS = 5
MOST_KMEANS_PASSES = 20
INERTIA = 0.2
"""The weight of a centre at the start of a pass, as a share of an average cluster's rows."""
SETTLED = 1e-4
"""The mean squared move of the centres in a pass, as a share of a row's squared length."""
FEWEST_SVM_PASSES, MOST_SVM_PASSES = 5, 20
ENOUGH_STEPS = 100_000
"""Of gradient descent, which takes one for each row in each pass."""
STEP = 0.3
SAMPLE_BYTES = 32 * MIB


_training = threading.Lock()


class LoneClassifier(SGDClassifier):
    """Two that train at once in a process would wipe its warning filters, which each resets."""

    def partial_fit(self, X: Block, y: Array, classes: Any = None) -> LoneClassifier:
        with _training:
            return super().partial_fit(X, y, classes)


class Spread:
    """Implements `Judge`. All runs, or all folds, learn from a block while it is at hand."""

    def __init__(self, table: RowBlocks, truth: Truth, row_bytes: float) -> None:
        n, k = table.n_rows, truth.n_classes
        bounds = block_bounds(n, row_bytes)
        self.truth, self._table = truth, table.reblock(bounds).map(with_short_indices)
        self._waves = Waves(self._table, truth.classes, row_bytes)
        size = min(300 * k, max(2 * k, int(SAMPLE_BYTES / row_bytes)))
        self._sample = with_short_indices(self._table.take(sample_rows(n, size, truth.seed)))
        self._squared_length = float(squared_norms(self._sample).mean()) or 1.0

    def clusterings(self) -> list[Array]:
        """Each pass starts its running means afresh, so that it ends where Lloyd's rounds do."""
        # From single rows of many columns, the first centre to move would take all the rows.
        centres = [
            run.cluster_centers_ for run in kmeans_runs(self._sample, self.truth, KMEANS_RUNS)
        ]
        for _ in range(MOST_KMEANS_PASSES):
            runs = [_kmeans_from(start, self._table.n_rows) for start in centres]
            for wave in self._waves:
                X = self._as_dask(wave.blocks.map(with_short_indices), self._sample.shape[1])
                _together([partial(run.partial_fit, X) for run in runs])
            before, centres = centres, [run.cluster_centers_ for run in runs]
            moves = np.square(np.subtract(centres, before)).sum(axis=2)
            if moves.mean() <= SETTLED * self._squared_length:
                break
        return _predicted(self._table, runs)

    def predictions(self, folds: Sequence[int]) -> list[Array]:
        models = [_incremental(self._svm()) for _ in folds]
        passes = np.clip(ENOUGH_STEPS // self._table.n_rows, FEWEST_SVM_PASSES, MOST_SVM_PASSES)
        for _ in range(passes):
            for wave in self._waves:
                pairs = zip(models, folds, strict=True)
                _together([partial(self._train, model, wave, fold) for model, fold in pairs])
        predicted = zip(_predicted(self._table.map(_with_ones), models), folds, strict=True)
        return [classes[self.truth.folds == fold] for classes, fold in predicted]

    def _svm(self) -> SGDClassifier:
        """`LinearSVC`'s penalty and loss, with a bounded slope so that no step diverges."""
        return LoneClassifier(
            "modified_huber",
            alpha=1 / self._table.n_rows,
            learning_rate="constant",
            eta0=STEP / (1 + self._squared_length),
            average=True,
            fit_intercept=False,  # `partial_fit` does not average it over several classes
            random_state=self.truth.seed,
        )

    def _train(self, model: Any, wave: Wave, fold: int) -> None:
        trained = np.flatnonzero(self.truth.folds[wave.rows] != fold)
        if len(trained):
            X = self._as_dask(
                wave.blocks.subset(trained).map(_with_ones), self._sample.shape[1] + 1
            )
            y = da.from_array(self.truth.classes[wave.rows[trained]], chunks=X.chunks[:1])
            model.partial_fit(X, y, classes=np.arange(self.truth.n_classes))

    def _as_dask(self, blocks: RowBlocks, width: int) -> da.Array:
        return blocks.to_dask((width,), self._sample.dtype)


def _with_ones(block: Block) -> Block:
    """A column for the intercept."""
    return with_short_indices(stack_columns([block, np.ones((block.shape[0], 1), block.dtype)]))


def _incremental(model: Any) -> Any:
    from dask_ml.wrappers import Incremental  # it takes seconds to import

    return Incremental(model, shuffle_blocks=False)


def _kmeans_from(centres: Array, n_rows: int) -> Any:
    """Without a weight, a centre would jump to its few rows in the first block."""
    k = len(centres)
    model = MiniBatchKMeans(k, init=centres, n_init=1, reassignment_ratio=0, compute_labels=False)
    weights = np.full(k, INERTIA * n_rows / k)
    return _incremental(model).partial_fit(centres, sample_weight=weights)


def _together(steps: list[Callable[[], Any]]) -> None:
    """A model visits one block at a time, so only several models keep several workers busy."""
    with ThreadPoolExecutor(current_resources().workers) as threads:
        for running in [threads.submit(copy_context().run, step) for step in steps]:
            running.result()


def _predicted(table: RowBlocks, models: list[Any]) -> list[Array]:
    return list(table.map(_predict, tuple(model.estimator_ for model in models)).gather().T)


def _predict(block: Block, models: tuple[Any, ...]) -> Array:
    return np.column_stack([model.predict(block) for model in models]).astype(np.int32)
