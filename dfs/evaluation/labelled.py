"""The measures that need labels, taken here for a small table and on the workers for a large."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from dfs.blocks.job import advance
from dfs.blocks.resources import gather_limit
from dfs.evaluation.judges import (
    CLUSTER_MEASURES,
    FOLDS,
    Gathered,
    Judge,
    Truth,
    accuracy,
    cluster_measures,
)
from dfs.evaluation.spread import Spread
from dfs.evaluation.waves import has_room
from dfs.kernels.block import sample_rows, standardise, take_columns
from dfs.kernels.moments import is_labelled
from dfs.plan.costs import SPARSE_VALUE_BYTES
from dfs.preprocessing.data import PreparedData
from dfs.types import Array

LABELLED_MEASURES = (*CLUSTER_MEASURES, "accuracy")
COPIES = 4
"""Of a gathered table, that scikit-learn's solvers make."""


@dataclass(frozen=True, eq=False)
class Exam:
    """The labelled rows on which every selection is judged."""

    rows: Array
    truth: Truth

    @classmethod
    def of(cls, labels: Array, max_samples: int | None, seed: int) -> Exam:
        rows = np.flatnonzero(is_labelled(labels))
        rows = rows[sample_rows(len(rows), max_samples or len(rows), seed)]
        return cls(rows, Truth.of(labels[rows], seed))

    def training_rows(self, n_rows: int) -> Iterator[Array]:
        """For each fold, all rows that it does not test, whether or not they have a label."""
        for fold in range(FOLDS):
            yield np.setdiff1d(np.arange(n_rows), self.rows[self.truth.folds == fold], True)

    def marks(
        self, data: PreparedData, order: Array, counts: list[int], measures: Collection[str]
    ) -> list[dict[str, float]]:
        """The measures of each prefix of an order."""
        marks = []
        for judge in self._judges(data, order, counts):
            found = cluster_measures(judge) if set(CLUSTER_MEASURES) & set(measures) else {}
            marks.append(found | ({"accuracy": accuracy(judge)} if "accuracy" in measures else {}))
        return marks

    def refitted_accuracy(
        self, data: PreparedData, orders: list[Array], counts: list[int]
    ) -> Array:
        """The accuracy of each prefix, where each fold has an order of its own."""
        by_fold = [
            [accuracy(judge, [fold]) for judge in self._judges(data, order, counts)]
            for fold, order in enumerate(orders)
        ]
        return np.mean(by_fold, axis=0)

    def _judges(self, data: PreparedData, order: Array, counts: list[int]) -> Iterator[Judge]:
        # The columns get a mean variance of 1, unless the rows have unit length.
        factor = data.factor * (1 if data.survey.unit else data.gain * np.sqrt(data.n_rows))
        table = data.survey.blocks.subset(self.rows).map(take_columns, order)
        table = table.map(standardise, data.scaling.mean[order], factor[order])
        if has_room(table.n_rows * _row_bytes(data, len(order))):
            table = table.persist()
        for count in counts:
            prefix, size = table.map(take_columns, np.arange(count)), _row_bytes(data, count)
            if prefix.is_lazy and COPIES * prefix.n_rows * size >= gather_limit():
                yield Spread(prefix, self.truth, size)
            else:
                yield Gathered(prefix.gather(), self.truth)
            advance()


def _row_bytes(data: PreparedData, width: int) -> float:
    """At most: the picks of a sparse matrix may be its fullest columns."""
    value_bytes = SPARSE_VALUE_BYTES if data.survey.matrix.is_sparse else data.itemsize
    return min(width * value_bytes, data.cell_bytes * data.n_features)
