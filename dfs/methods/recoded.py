"""Separation on a table as it comes: bin each column, score the bins, and pick among the scores.

It takes categories and missing values, and sees any difference between the groups' distributions.
The passes are a sample for the bins, the counts, the columns' moments, and the scores' scatter.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfs.blocks.checkpoint import Bundle, digest, digest_of_blocks, resumable
from dfs.blocks.job import stage
from dfs.blocks.resources import aligned_bounds
from dfs.blocks.rows import RowBlocks
from dfs.dataset.dataset import Dataset, dataset_of
from dfs.errors import InputError
from dfs.graph.graph import AnyGraph
from dfs.graph.samples import SampleGraphOptions
from dfs.kernels.batches import batch_shifts
from dfs.kernels.bins import (
    MISSING,
    MOST_LEVELS,
    MOST_QUANTILES,
    Bins,
    Recoding,
    bin_counts,
    pooled_scatter,
    recoded,
)
from dfs.kernels.block import DENSE_PIECE_ROWS, reciprocal
from dfs.kernels.groups import GroupCentres
from dfs.kernels.optimal_scaling import (
    LEVELS_FOR_GROUPING,
    carried_over,
    grouping_recoding,
    optimal_recoding,
    row_weights,
    score_count,
)
from dfs.kernels.sample import GroupSample, block_sample, drawn_rows, sample_size, sampling_rates
from dfs.kernels.tails import centres_and_spreads
from dfs.methods.base import FitContext, Solution, row_blocks_of
from dfs.methods.separation import (
    Separate,
    labelled_groups,
    separation_solution,
    verdict_cost,
    with_sample,
)
from dfs.plan.costs import Cost, Shape, covariance_cost, holds_gram, summing_pass
from dfs.preprocessing.batches import Batches, within_labels
from dfs.preprocessing.classes import check_table_fits
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.prepare import prepare_data, prepare_like
from dfs.preprocessing.steps import AsNumbers, CompressTails, Exclude, dataset_fingerprint
from dfs.selection.base_panel import without_base
from dfs.selection.eligibility import Eligibility
from dfs.selection.measuring import measure_covariance
from dfs.selection.recoded import RecodedSeparation
from dfs.selection.summary import (
    MOST_CANDIDATES,
    Summary,
    candidate_count,
    choose_candidates,
)
from dfs.types import Array

SAMPLED_ROWS, SAMPLED_VALUES, FEWEST_SAMPLED_ROWS = 50_000, 2**22, 128
COUNTED_CELLS = 2**22
"""Groups times columns times bins. Wide data and many groups get fewer bins."""


AMPLE_ROWS, AMPLE_ROWS_A_GROUP = 1000, 100
LONG_TAILED_SHARE = 0.2


def gains_by_recoding(context: FitContext) -> bool:
    """Return whether to recode, as far as it is known before X is read. NaN is a reason too.

    Counts keep their own criterion. So do plain numbers unless each label has ample rows.
    """
    dataset = context.dataset
    if dataset.categories:
        return True
    return context.target is not None and _has_ample_rows(context)


def has_long_tails(data: PreparedData, context: FitContext) -> bool:
    """Return whether the first pass found so many skewed columns that recoding serves better."""
    n_long = len(data.preparation.changed_by(CompressTails))
    return n_long >= max(LONG_TAILED_SHARE * data.active.sum(), 1) and _has_ample_rows(context)


def _has_ample_rows(context: FitContext) -> bool:
    dataset, target = context.dataset, context.target
    if context.batch or dataset.is_sparse or dataset.is_annotated:
        return False
    n_groups = 0 if target is None else len(target.names)
    is_ample = dataset.n_rows >= max(AMPLE_ROWS, AMPLE_ROWS_A_GROUP * n_groups)
    return is_ample and dataset.n_features <= MOST_CANDIDATES


@dataclass(frozen=True, eq=False)
class Rows:
    """X with zeros in its excluded columns, and what tells its checkpoints from any other's."""

    blocks: RowBlocks
    is_category: Array
    source: list[Any]
    seed: int

    @classmethod
    def of(cls, context: FitContext, excluded: Array) -> Rows:
        dataset = context.dataset
        is_category = np.zeros(dataset.n_features, bool)
        if dataset.categories:
            is_category = np.isin(dataset.feature_names, dataset.categories) & ~excluded
        source = [dataset_fingerprint(dataset), excluded, context.seed]
        return cls(Exclude(excluded).apply(dataset.blocks), is_category, source, context.seed)

    def sample(self, groups: RowBlocks, sizes: Array) -> tuple[Array, Array]:
        """Return about as many rows of each group, and weights under which the groups count alike.

        So the bins are fine where a rare group lies.
        """
        size = _sample_size(len(self.is_category))
        rates = np.minimum(size / len(sizes) / np.maximum(sizes, 1), 1)

        def read() -> Bundle:
            numbers = self.blocks.row_numbers()
            drawn = self.blocks.reduce(block_sample, numbers, groups, rates, self.seed)
            return {"rows": drawn.raw, "weights": (row_weights(sizes) / rates)[drawn.groups]}

        with stage("bins"):
            found = resumable("bins", lambda: [self.source, digest_of_blocks(groups)], read)
        return found["rows"], found["weights"]

    def counts(self, bins: Bins, memberships: RowBlocks, n_sums: int) -> Array:
        check_table_fits(n_sums, 8 * len(bins.edges) * bins.count)
        with stage("groups"):
            return resumable(
                "counts",
                lambda: [self.source, bins, digest_of_blocks(memberships), n_sums],
                lambda: {"counts": self.blocks.reduce(bin_counts, bins, memberships, n_sums)},
            )["counts"]


def _sample_size(n_features: int) -> int:
    return max(min(SAMPLED_ROWS, SAMPLED_VALUES // n_features), FEWEST_SAMPLED_ROWS)


def _most_edges(n_groups: int, n_features: int) -> int:
    return min(max(COUNTED_CELLS // (n_groups * n_features), 4), MOST_LEVELS)


@dataclass(frozen=True, eq=False)
class Tally:
    """The rows of each group, column and bin, as they would be without the batches' shifts."""

    groups: RowBlocks
    counts: Array
    batches: Batches | None = None
    shifts: Array | None = None
    """What each batch adds to the share of each column and bin."""

    @classmethod
    def of(
        cls, rows: Rows, bins: Bins, groups: RowBlocks, earlier: Array, context: FitContext
    ) -> Tally:
        """Count the rows. The `earlier` counts serve as one more batch, which is not shifted."""
        count, sizes = len(earlier), earlier[:, 0].sum(axis=1)
        if context.batch is None:
            return cls(groups, rows.counts(bins, groups, count))
        batches = Batches.of(context.batch)
        memberships = groups.map(_with_batches, batches.codes, count).persist()
        by_group, by_batch = np.split(
            rows.counts(bins, memberships, count + len(batches.sizes)), [count]
        )
        table = memberships.reduce(_crosstab, count, len(batches.sizes))
        shifts, _ = batch_shifts(
            np.column_stack([table, sizes]),
            np.vstack([by_batch, earlier.sum(axis=0)[None]]).reshape(len(by_batch) + 1, -1),
            (by_group + earlier).reshape(count, -1),
        )
        level = shifts[-1] if sizes.any() else batches.sizes @ shifts[:-1] / batches.sizes.sum()
        shifts = (shifts[:-1] - level).reshape(by_batch.shape)
        counts = np.maximum(by_group - np.tensordot(table, shifts, 1), 0)
        counts *= (by_group.sum(axis=2) * reciprocal(counts.sum(axis=2)))[..., None]
        return cls(groups, counts, batches, shifts)

    def scatter(
        self, rows: Rows, recoding: Recoding, columns: Array, counts: Array
    ) -> tuple[Array, GroupSample]:
        """Return the rows' `pooled_scatter` about the means of `counts`, and a sample of them."""
        codes, shifts = None, None
        if self.batches is not None and self.shifts is not None:
            shifts = np.array(
                [(it[columns[recoding.owners]] * recoding.table).sum(1) for it in self.shifts]
            )
            codes = self.batches.codes
        blocks = rows.blocks
        if len(columns) < len(rows.is_category):
            blocks = blocks.map(np.take, columns, 1)
        given = recoding.means(counts), row_weights(counts[:, 0].sum(axis=1))

        def read() -> Bundle:
            sizes = self.counts[:, 0].sum(axis=1).round()
            draw = (
                blocks.row_numbers(),
                sampling_rates(sizes, sample_size(8 * len(columns))),
                rows.seed + 1,
            )
            found, sample = blocks.reduce(
                _scatter_and_sample, self.groups, codes, recoding, *given, shifts, *draw
            )
            return {"scatter": found, **vars(sample)}

        def key() -> list[Any]:
            batches = self.batches and self.batches.fingerprint
            return [rows.source, columns, recoding, given, digest_of_blocks(self.groups), batches]

        with stage("covariance"):
            found = resumable("scatter", key, read)
        return found.pop("scatter"), GroupSample(**found)


def _scatter_and_sample(
    block: Array,
    groups: Array,
    batches: Array | None,
    recoding: Recoding,
    means: Array,
    weights: Array,
    shifts: Array | None,
    numbers: Array,
    rates: Array,
    seed: int,
) -> tuple[Array, GroupSample]:
    sample = GroupSample(groups, block, None, batches).of_rows(
        drawn_rows(numbers, groups, rates, seed)
    )
    return pooled_scatter(block, recoding, groups, means, weights, batches, shifts), sample


def _with_batches(groups: Array, batches: Array, n_groups: int) -> Array:
    return np.column_stack([groups, n_groups + batches])


def _crosstab(memberships: Array, n_groups: int, n_batches: int) -> Array:
    table = np.zeros((n_groups, n_batches))
    np.add.at(table, (memberships[:, 0], memberships[:, 1] - n_groups), 1)
    return table


@dataclass(frozen=True, eq=False)
class SeparateRecoded(Separate):
    max_batch_variance: float

    def uses_graph(self, n_rows: int, is_expression: bool) -> bool:
        """Return whether a graph was asked for. Binned rows tie too often for neighbours."""
        asked = self.grouping == "auto" and self.graph != SampleGraphOptions()
        return asked or self.grouping == "graph"

    def prepare_and_fit(self, context: FitContext) -> tuple[PreparedData, Solution]:
        """Return the columns as numbers, which the summary describes, and the solution."""
        rows, graph, state = Rows.of(context, context.eligibility.excluded), None, None
        if context.target is None:
            groups, state, graph = self._found_groups(rows, context)
            names = np.arange(len(state[1].centres))
        else:
            names, groups = labelled_groups(context.target)
        sizes = groups.reduce(np.bincount, None, len(names)).astype(np.float64)
        sample, weights = rows.sample(groups, sizes)
        bins = Bins.of(sample, weights, rows.is_category, _most_edges(len(names), sample.shape[1]))
        no_rows = np.zeros((len(names), len(bins.edges), bins.count))
        tally = Tally.of(rows, bins, groups, no_rows, context)
        recoding, freedom, between = optimal_recoding(bins, tally.counts)
        data = self._as_numbers(context, sample, recoding, tally.counts)
        candidates = choose_candidates(
            data, without_base(context.eligibility), np.bincount(recoding.owners, between)
        )
        counts = tally.counts[:, candidates]
        if len(candidates) < data.n_features:
            recoding, freedom, _ = optimal_recoding(bins.of_columns(candidates), counts)
        with stage("covariance"):
            covariance = measure_covariance(data, candidates)
        scatter, drawn = tally.scatter(rows, recoding, candidates, counts)
        objective = RecodedSeparation.of(names, recoding, freedom, counts, scatter)
        found = separation_solution(data, context, covariance, objective, groups, state)
        return data, replace(found, graph=graph, sample=drawn)

    def update(self, data: PreparedData, context: FitContext, earlier: Summary) -> Solution:
        before, state, covariance = earlier.criterion, earlier.method_state, context.covariance
        assert isinstance(before, RecodedSeparation)
        assert covariance is not None
        rows = Rows.of(context, earlier.excluded)
        names, groups, diagnostics = self.groups_of_new_rows(data, context, earlier)
        old, columns = np.zeros((len(names), *before.counts.shape[1:])), covariance.candidates
        old[np.searchsorted(names, before.names)] = before.counts
        rows = replace(rows, blocks=rows.blocks.map(np.take, columns, 1))
        rows = replace(rows, is_category=rows.is_category[columns])
        tally = Tally.of(rows, before.recoding.bins, groups, old, context)
        counts, old_sizes = old + tally.counts, old[:, 0].sum(axis=1)
        recoding, freedom, _ = optimal_recoding(before.recoding.bins, counts)
        weights = row_weights(counts[:, 0].sum(axis=1))
        share = old_sizes @ weights / (old_sizes @ row_weights(old_sizes))
        scatter = carried_over(share * before.scatter, before.recoding, recoding, old, weights)
        moved = recoding.means(old) - recoding.means(counts)
        scatter += (moved.T * old_sizes * weights) @ moved
        added, drawn = tally.scatter(rows, recoding, np.arange(len(columns)), counts)
        scatter += added
        objective = RecodedSeparation.of(names, recoding, freedom, counts, scatter)
        found = separation_solution(data, context, covariance, objective, groups, state)
        return replace(found, diagnostics=found.diagnostics | diagnostics, sample=drawn)

    def among_found_groups(
        self, data: PreparedData, context: FitContext, earlier: Summary
    ) -> tuple[PreparedData, GroupCentres]:
        recoding, centres = earlier.method_state
        points = _points(Rows.of(context, earlier.excluded), recoding, context.dataset)
        steps = (Exclude(np.zeros(points.n_features, bool)),)
        return prepare_like(steps, points, "center", batch=context.batch, with_gram=False), centres

    def _found_groups(
        self, rows: Rows, context: FitContext
    ) -> tuple[RowBlocks, tuple[Recoding, GroupCentres], AnyGraph | None]:
        """Return the groups that plain separation finds among normal scores and one-hot levels."""
        everyone = rows.blocks.row_numbers().map(np.zeros_like)
        sample, weights = rows.sample(everyone, np.array([float(rows.blocks.n_rows)]))
        bins = Bins.of(sample, weights, rows.is_category, 2 * MOST_QUANTILES)
        recoding = grouping_recoding(bins, sample)
        points = _points(rows, recoding, context.dataset)
        eligibility = Eligibility.of_all(points.n_features).limited(1)
        inner = replace(context, dataset=points, eligibility=eligibility)
        repairs = replace(self.repairs(inner), tails=False, nearly_constant=False)
        with stage("grouping"):
            data = prepare_data(
                points, "center", batch=context.batch, repairs=repairs, seed=context.seed
            )
        found = self.fit_kept_rows(data, inner)
        assert found.covariance is not None
        used = found.covariance.candidates
        recoding = Recoding(bins, recoding.owners[used], recoding.table[used])
        groups = row_blocks_of(found.attributes["labels_"]).reblock(rows.blocks.bounds)
        return groups, (recoding, found.state), found.graph

    def _as_numbers(
        self, context: FitContext, sample: Array, recoding: Recoding, counts: Array
    ) -> PreparedData:
        """Return the first pass over one number for each column, for the columns' R²."""
        bins, dataset = recoding.bins, context.dataset
        has_rows = counts.sum(axis=0) > 0
        only_missing_tells = has_rows[:, MISSING] & (has_rows.sum(axis=1) == 2)
        scored = np.flatnonzero(bins.is_category | only_missing_tells)
        leading = recoding.table[np.searchsorted(recoding.owners, scored)]
        scores = Recoding(bins.of_columns(scored), np.arange(len(scored)), leading)
        medians, _ = centres_and_spreads(sample)
        steps = Exclude(context.eligibility.excluded), AsNumbers(medians, scored, scores)
        batch = within_labels(context.batch, context.target)
        with stage("moments"):
            data = prepare_like(steps, dataset, "zscore", batch=batch, seed=context.seed)
        return replace(data, batch_columns=data.batch_variance > self.max_batch_variance)

    def costs(self, shape: Shape, context: FitContext, selection: Cost) -> list[Cost]:
        count = self.expected_groups(shape, context)
        width = candidate_count(shape.d, self.compared_picks(context))
        edges = _most_edges(count, shape.d)
        edges = edges if context.dataset.categories else min(edges, 2 * MOST_QUANTILES)
        table = 8 * (count + shape.n_batches) * shape.d * (edges + 2)
        sample = min(_sample_size(shape.d), shape.n) * shape.row_bytes
        scores = score_count(width)
        scatter = summing_pass(shape, "covariance", 8 * scores**2)
        scatter = replace(scatter, task=scatter.task + 3 * 8 * DENSE_PIECE_ROWS * scores)
        if not holds_gram(shape):
            scatter = covariance_cost(shape, "covariance", width, 0).then(scatter)
        stages = [
            summing_pass(shape, "bins", 0).plus(held=sample, client=5 * sample),
            summing_pass(shape, "groups", table).plus(client=table + sample),
            with_sample(scatter, shape, 8 * width).plus(client=2 * table),
            Cost("selection", client=2 * table + 2 * 8 * scores**2),
            verdict_cost(shape, 8 * width, scores, count).plus(client=4 * table),
        ]
        if context.target is None:
            d = shape.d + (LEVELS_FOR_GROUPING - 1) * len(context.dataset.categories)
            points = replace(shape, d=d, row_bytes=8.0 * d, itemsize=8)
            if not shape.in_process:
                points = replace(points, block_rows=max(int(shape.block_bytes / (8 * d)), 1))
            moments = summing_pass(points, "grouping", 8 * d**2 * holds_gram(points))
            stages += [stages[0], moments, *super().costs(points, context, selection)]
        by_stage: dict[str, Cost] = {}
        for cost in (cost.plus(held=8 * shape.n) for cost in stages):
            by_stage[cost.stage] = by_stage.get(cost.stage, Cost(cost.stage)).then(cost)
        return list(by_stage.values())


def _points(rows: Rows, recoding: Recoding, dataset: Dataset) -> Dataset:
    """Return the dataset of the scores in which groups are found."""
    width, blocks = len(recoding.owners), rows.blocks
    if not width:
        raise InputError("Every column is constant or excluded, so there is nothing to choose.")
    if blocks.is_lazy:
        blocks = blocks.reblock(aligned_bounds(blocks.bounds, 8 * width))
    origin = dataset.origin and dataset.origin.narrowed("scores", np.array(digest(recoding)))
    return dataset_of(blocks.map(recoded, recoding), width, np.float64, origin=origin)
