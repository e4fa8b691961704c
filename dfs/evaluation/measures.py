"""Every measure of every selection, in as few passes as they allow."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfs.blocks.job import advance, expect, stage
from dfs.blocks.mask import RowMask
from dfs.blocks.resources import MIB, current_resources, gather_limit
from dfs.blocks.rows import RowBlocks
from dfs.dataset.dataset import Dataset
from dfs.dataset.target import Target
from dfs.errors import InputError
from dfs.evaluation.incremental import IncrementalScorer, has_room
from dfs.evaluation.label_free import (
    explained_variance,
    grams_of,
    neighbors_preserved,
    redundancy,
    redundancy_of_all,
)
from dfs.evaluation.scorers import (
    CLUSTER_MEASURES,
    FOLDS,
    ClassLabels,
    InMemoryScorer,
    Scorer,
    accuracy,
    cluster_measures,
)
from dfs.kernels.block import standardise, take_columns
from dfs.parameters import check_choice
from dfs.plan.costs import (
    SPARSE_VALUE_BYTES,
    Cost,
    Shape,
    gram_among_cost,
    moments_cost,
    stats_bytes,
)
from dfs.preprocessing.data import PreparedData
from dfs.types import Array

LABEL_FREE_MEASURES = ("explained_variance", "neighbors_preserved", "redundancy")
LABELLED_MEASURES = (*CLUSTER_MEASURES, "accuracy")
MEASURES = (*LABEL_FREE_MEASURES, *LABELLED_MEASURES)

Row = dict[str, Any]

FEWEST_SCORED_ROWS, MOST_SCORED_ROWS = 20_000, 1_000_000
"""An accuracy on so many has a standard error of at most 0.004, and 0.0005."""
SCORED_BYTES = 256 * MIB
"""A small cluster can hold so much. What it cannot hold is read again for each round of a model."""
FEWEST_ROWS_A_CLASS = 50
COPIES = 4
"""Of a gathered table, that scikit-learn's solvers make."""


@dataclass(frozen=True, eq=False)
class Selection:
    """Columns in the order picked, and the lengths of the prefixes to measure."""

    method: str
    order: Array
    counts: list[int]
    in_folds: list[Array] | None = None
    """The order that each fold's training rows gave, if the method reads labels."""


@dataclass(frozen=True, eq=False)
class EvaluationSet:
    """The labelled rows on which every selection is scored."""

    rows: Array
    labels: ClassLabels
    held: RowBlocks | None = None
    """Their values in all columns, where the workers have room for them."""

    @classmethod
    def of(cls, target: Target, dataset: Dataset, size: int | None, seed: int) -> EvaluationSet:
        rows, labels = target.sample(size or MOST_SCORED_ROWS, seed)
        if size is None:
            fitting = int(SCORED_BYTES / Shape.of(dataset, current_resources()).row_bytes)
            kept = _with_rare_classes(labels, max(fitting, FEWEST_SCORED_ROWS), seed)
            rows, labels = rows[kept], labels[kept]
        return cls(rows, ClassLabels.of(labels, seed))

    def holding(self, data: PreparedData) -> EvaluationSet:
        """Persist the rows if there is room, so that one pass serves every selection."""
        row_bytes = data.cell_bytes * data.n_features
        if not has_room(len(self.rows) * row_bytes):
            return self
        table = data.unscaled.subset(self.rows).joined(row_bytes)
        return replace(self, held=table.persist())

    def training_rows(self, rows: RowBlocks) -> Iterator[RowMask]:
        """Yield the rows that each fold does not test, with a label or without."""
        for fold in range(FOLDS):
            yield RowMask.without(self.rows[self.labels.folds == fold], rows)

    def scores(
        self, data: PreparedData, order: Array, counts: list[int], measures: Collection[str]
    ) -> list[dict[str, float]]:
        """Return the measures of each prefix of an order."""
        scores = []
        for scorer in self._scorers(data, order, counts):
            found = cluster_measures(scorer) if set(CLUSTER_MEASURES) & set(measures) else {}
            if "accuracy" in measures:
                found["accuracy"] = accuracy(scorer)
            scores.append(found)
        return scores

    def refitted_accuracy(
        self, data: PreparedData, orders: list[Array], counts: list[int]
    ) -> Array:
        """Return the accuracy of each prefix, where each fold has an order of its own."""
        by_fold = [
            [accuracy(scorer, [fold]) for scorer in self._scorers(data, order, counts)]
            for fold, order in enumerate(orders)
        ]
        return np.mean(by_fold, axis=0)

    def _scorers(self, data: PreparedData, order: Array, counts: list[int]) -> Iterator[Scorer]:
        # The columns get a mean variance of 1, unless the rows have unit length.
        factor = data.factor * (1 if data.unit else data.gain * np.sqrt(data.n_rows))
        table = (self.held or data.unscaled.subset(self.rows)).map(take_columns, order)
        table = table.map(standardise, data.scaling.mean[order], factor[order])
        if has_room(table.n_rows * _row_bytes(data, len(order))):
            table = table.persist()
        for count in counts:
            prefix, size = table.map(take_columns, np.arange(count)), _row_bytes(data, count)
            if prefix.is_lazy and COPIES * prefix.n_rows * size >= gather_limit():
                yield IncrementalScorer(prefix, self.labels, size)
            else:
                yield InMemoryScorer(prefix.gather(), self.labels)
            advance()


def _with_rare_classes(labels: Array, size: int, seed: int) -> Array:
    """Return the mask of a uniform sample, and of more rows of each class that has few in it."""
    if size >= len(labels):
        return np.ones(len(labels), bool)
    turns = np.random.default_rng(seed).permutation(len(labels))
    classes = np.unique(labels, return_inverse=True)[1]
    order = np.lexsort((turns, classes))
    places = np.arange(len(labels)) - np.searchsorted(classes[order], classes[order])
    kept = turns < size
    kept[order[places < FEWEST_ROWS_A_CLASS]] = True
    return kept


def checked_measures(measures: Any, has_labels: bool) -> list[str]:
    if measures is None:
        return list(MEASURES if has_labels else LABEL_FREE_MEASURES)
    requested = list(measures) if isinstance(measures, list | tuple) and measures else [measures]
    for name in requested:
        check_choice("Each measure", name, MEASURES)
        if name in LABELLED_MEASURES and not has_labels:
            raise InputError(f"The measure {name} needs labels. Give labels= (--labels NAME).")
    return list(dict.fromkeys(requested))


def costs(shape: Shape, n_orders: int, count: int) -> list[Cost]:
    """Return the costs. Each order has its own G, and a basis of the same size."""
    among_picks = gram_among_cost(shape, "evaluation", min(shape.d, n_orders * count), 8)
    own = stats_bytes(shape) + 16 * n_orders * count**2
    return [moments_cost(shape), among_picks.plus(client=own)]


def measure(
    data: PreparedData,
    selections: list[Selection],
    everything: Selection,
    labelled: EvaluationSet | None,
    requested: list[str],
    seed: int,
) -> list[Row]:
    """Return a row for each prefix of each selection, and a last one for `everything`."""
    with stage("measures without labels"):
        columns = _without_labels(data, selections, requested, seed)
    selections = [*selections, everything]
    rows: list[Row] = [{"method": it.method, "m": m} for it in selections for m in it.counts]
    for name, values in columns.items():
        for row, value in zip(rows, values, strict=True):
            row[name] = value
    if labelled is None:
        return rows
    with stage("measures with labels"):
        labelled = labelled.holding(data)
        expect(sum(len(it.counts) * (1 + len(it.in_folds or ())) for it in selections))
        scores = [row for it in selections for row in _with_labels(data, it, labelled, requested)]
    return [row | score for row, score in zip(rows, scores, strict=True)]


def _without_labels(
    data: PreparedData, selections: list[Selection], requested: list[str], seed: int
) -> dict[str, list[float]]:
    """Return each measure's value at every prefix, and then for all columns."""
    columns, orders = {}, [selection.order for selection in selections]
    grams = grams_of(data, orders) if {"explained_variance", "redundancy"} & set(requested) else []
    if "explained_variance" in requested:
        curves = explained_variance(data, orders, grams)
        columns["explained_variance"] = [*_at_counts(selections, curves), 1.0]
    if "redundancy" in requested:
        curves = [redundancy(gram) for gram in grams]
        columns["redundancy"] = [*_at_counts(selections, curves), redundancy_of_all(data, seed)]
    if "neighbors_preserved" in requested:
        prefixes = [it.order[:m] for it in selections for m in it.counts]
        columns["neighbors_preserved"] = [*neighbors_preserved(data, prefixes, seed), 1.0]
    return columns


def _at_counts(selections: list[Selection], curves: list[Array]) -> list[float]:
    pairs = zip(selections, curves, strict=True)
    return [curve[count - 1] for selection, curve in pairs for count in selection.counts]


def _with_labels(
    data: PreparedData, selection: Selection, labelled: EvaluationSet, requested: list[str]
) -> list[Row]:
    if selection.in_folds is None:
        return labelled.scores(data, selection.order, selection.counts, requested)
    scores = labelled.scores(data, selection.order, selection.counts, set(requested) - {"accuracy"})
    refitted = labelled.refitted_accuracy(data, selection.in_folds, selection.counts)
    return [score | {"accuracy": value} for score, value in zip(scores, refitted, strict=True)]


def _row_bytes(data: PreparedData, width: int) -> float:
    """Return an upper bound, since the picks of a sparse matrix may be its fullest columns."""
    value_bytes = SPARSE_VALUE_BYTES if data.dataset.is_sparse else data.itemsize
    return min(width * value_bytes, data.cell_bytes * data.n_features)
