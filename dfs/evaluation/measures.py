"""Every measure of every selection, in as few passes as they allow."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dfs.blocks.job import advance, expect, stage
from dfs.blocks.mask import RowMask
from dfs.blocks.resources import MIB, current_resources, gather_limit
from dfs.blocks.rows import RowBlocks
from dfs.dataset.dataset import Dataset
from dfs.dataset.target import Target
from dfs.errors import InputError
from dfs.estimators.targets import quantile_edges
from dfs.evaluation.encoding import Encoding, encoded
from dfs.evaluation.incremental import IncrementalScorer, has_room
from dfs.evaluation.label_free import measures_of
from dfs.evaluation.scorers import (
    CLUSTER_MEASURES,
    FOLDS,
    MODEL_OF,
    ClassLabels,
    EncodedScorer,
    InMemoryScorer,
    cluster_measures,
    held_out_measures,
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
LABELLED_MEASURES = (*MODEL_OF, *CLUSTER_MEASURES)
MEASURES = (*MODEL_OF, *LABEL_FREE_MEASURES, *CLUSTER_MEASURES)

Row = dict[str, Any]
Scorer = InMemoryScorer | IncrementalScorer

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
    encoding: Encoding | None = None
    """How the models read a table with categories or missing values."""

    @classmethod
    def of(
        cls,
        target: Target,
        dataset: Dataset,
        size: int | None,
        seed: int,
        encoding: Encoding | None,
    ) -> EvaluationSet:
        rows, labels = target.sample(size or MOST_SCORED_ROWS, seed)
        edges = quantile_edges(target, seed) if len(rows) else []
        classes = np.searchsorted(edges, labels) if edges else labels
        if size is None:
            fitting = int(SCORED_BYTES / Shape.of(dataset, current_resources()).row_bytes)
            size = max(fitting if encoding is None else 0, FEWEST_SCORED_ROWS)
            kept = _with_rare_classes(classes, size, seed)
            rows, labels, classes = rows[kept], labels[kept], classes[kept]
        found = ClassLabels.of(classes, seed)
        if target.is_numeric:
            found = replace(found, quantity=(labels - labels.mean()) / labels.std())
        return cls(rows, found, encoding=encoding)

    def holding(self, data: PreparedData) -> EvaluationSet:
        """Persist the rows if there is room, so that one pass serves every selection."""
        row_bytes = data.cell_bytes * data.n_features
        if not has_room(len(self.rows) * row_bytes):
            return self
        return replace(self, held=self._values(data).joined(row_bytes).persist())

    def _values(self, data: PreparedData) -> RowBlocks:
        blocks = data.unscaled if self.encoding is None else data.dataset.blocks
        return self.held or blocks.subset(self.rows)

    def training_rows(self, rows: RowBlocks) -> Iterator[RowMask]:
        """Yield the rows that each fold does not test, with a label or without."""
        for fold in range(FOLDS):
            yield RowMask.without(self.rows[self.labels.folds == fold], rows)

    def scores(self, data: PreparedData, selection: Selection, measures: list[str]) -> list[Row]:
        """Return the measures of each prefix. A fold with an order of its own is tested on that."""
        models, counts = {MODEL_OF[it] for it in measures if it in MODEL_OF}, selection.counts
        scores: list[Row] = [{} for _ in counts]
        predicted: list[dict[str, list[Array]]] = [{it: [] for it in models} for _ in counts]
        clusters = not set(CLUSTER_MEASURES).isdisjoint(measures)
        for place, scorer in enumerate(self._scorers(data, selection.order, counts)):
            if clusters:
                scores[place] = cluster_measures(self.labels, scorer.clusterings())
            if selection.in_folds is None:
                predicted[place] = {it: scorer.predictions(it, range(FOLDS)) for it in models}
        for fold, order in enumerate(selection.in_folds or ()):
            for place, scorer in enumerate(self._scorers(data, order, counts)):
                for model in models:
                    predicted[place][model] += scorer.predictions(model, [fold])
        pairs = zip(scores, predicted, strict=True)
        return [score | held_out_measures(self.labels, by_model) for score, by_model in pairs]

    def _scorers(self, data: PreparedData, order: Array, counts: list[int]) -> Iterator[Scorer]:
        table, widths = self._values(data).map(take_columns, order), np.arange(len(order) + 1)
        if self.encoding is None:
            # The columns get a mean variance of 1, unless the rows have unit length.
            factor = data.factor * (1 if data.unit else data.gain * np.sqrt(data.n_rows))
            table = table.map(standardise, data.scaling.mean[order], factor[order])
        else:
            encoding = self.encoding.of_columns(order)
            table, widths = table.map(encoded, encoding), encoding.starts
        if has_room(table.n_rows * self._row_bytes(data, len(order))):
            table = table.persist()
        gathered = InMemoryScorer if self.encoding is None else EncodedScorer
        for count in np.minimum(counts, len(order)):  # under a budget, a fold may buy fewer
            prefix = table.map(take_columns, np.arange(widths[count]))
            size = self._row_bytes(data, count)
            if prefix.is_lazy and COPIES * prefix.n_rows * size >= gather_limit():
                yield IncrementalScorer(prefix, self.labels, size)
            else:
                yield gathered(prefix.gather(), self.labels)
            advance()

    def _row_bytes(self, data: PreparedData, width: int) -> float:
        """Return an upper bound, since the picks of a sparse matrix may be its fullest columns."""
        if self.encoding is not None:
            return 2 * SPARSE_VALUE_BYTES * width
        value_bytes = SPARSE_VALUE_BYTES if data.dataset.is_sparse else data.itemsize
        return min(width * value_bytes, data.cell_bytes * data.n_features)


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


def checked_measures(measures: Any, target: Target | None, seed: int) -> list[str]:
    if measures is None:
        if target is None:
            return list(LABEL_FREE_MEASURES)
        if target.n_labelled and quantile_edges(target, seed):
            return ["r2", *LABEL_FREE_MEASURES]
        return [name for name in MEASURES if name != "r2"]
    requested = list(measures) if isinstance(measures, list | tuple) and measures else [measures]
    for name in requested:
        check_choice("Each measure", name, MEASURES)
        if name in LABELLED_MEASURES and target is None:
            raise InputError(f"The measure {name} needs labels. Give labels= (--labels NAME).")
        if name == "r2" and target is not None and not target.is_numeric:
            raise InputError("The measure r2 needs a target of numbers, and the labels are text.")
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
) -> pd.DataFrame:
    """Return a row for each prefix of each selection, and a last one for `everything`."""
    with stage("measures without labels"):
        orders, counts = [it.order for it in selections], [it.counts for it in selections]
        columns = measures_of(data, orders, counts, requested, seed)
    selections = [*selections, everything]
    frame = pd.DataFrame([{"method": it.method, "m": m} for it in selections for m in it.counts])
    if labelled is None:
        return frame.assign(**columns)
    with stage("measures with labels"):
        labelled = labelled.holding(data)
        expect(sum(len(it.counts) * (1 + len(it.in_folds or ())) for it in selections))
        scores = [row for it in selections for row in labelled.scores(data, it, requested)]
    return frame.assign(**columns).join(pd.DataFrame(scores))
