"""Separation on a table as it comes: bin each column, score the bins, and pick among the scores.

It takes categories and missing values, and sees any difference between the groups' distributions.
One pass draws a sample for the bins, and another counts all rows beside the columns' moments. The
scores' scatter comes from the sample, or from a third pass if wide rows keep the sample short.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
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
from dfs.kernels.block import DENSE_PIECE_ROWS, reciprocal, take_columns
from dfs.kernels.groups import GroupCentres
from dfs.kernels.optimal_scaling import (
    LEVELS_FOR_GROUPING,
    carried_over,
    grouping_recoding,
    leading_recoding,
    optimal_recoding,
    row_weights,
    score_count,
)
from dfs.kernels.sample import GroupSample, drawn_rows, sample_size, sampling_rates
from dfs.kernels.tails import has_long_tails, medians
from dfs.methods.base import FitContext, Solution, row_blocks_of
from dfs.methods.separation import (
    Separate,
    labelled_groups,
    separation_solution,
    verdict_cost,
    with_sample,
)
from dfs.plan.costs import Cost, Shape, covariance_cost, holds_gram, stats_bytes, summing_pass
from dfs.preprocessing.batches import Batches, crosstab, within_labels
from dfs.preprocessing.classes import check_table_fits
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.prepare import Tally, prepare_data, prepare_like
from dfs.preprocessing.steps import AsNumbers, CompressTails, Exclude, dataset_fingerprint
from dfs.selection.base_panel import without_base
from dfs.selection.covariance import measure_covariance
from dfs.selection.eligibility import Eligibility
from dfs.selection.recoded import RecodedSeparation
from dfs.selection.summary import MOST_CANDIDATES, Summary, candidate_count, choose_candidates
from dfs.types import Array

SAMPLED_ROWS, SAMPLED_VALUES, FEWEST_SAMPLED_ROWS = 100_000, 2**23, 256
COUNTED_CELLS = 2**22
"""Groups times columns times bins. Wide data and many groups get fewer bins."""
AMPLE_ROWS, AMPLE_ROWS_A_GROUP = 1000, 100


def gains_by_recoding(context: FitContext, first_pass: PreparedData | None = None) -> bool:
    """Return whether to recode: for categories, labels, or the long tails of a `first_pass`.

    Counts keep their own criterion. So do plain numbers unless each label has ample rows.
    """
    dataset, target = context.dataset, context.target
    if dataset.categories:
        return True
    if context.batch or dataset.is_sparse or dataset.is_annotated:
        return False
    least_rows = max(AMPLE_ROWS, AMPLE_ROWS_A_GROUP * len(target.names) if target else 0)
    if dataset.n_rows < least_rows or dataset.n_features > MOST_CANDIDATES:
        return False
    if first_pass is None:
        return target is not None
    sample = first_pass.preparation.without(CompressTails)(first_pass.findings.sample)
    return has_long_tails(sample[:, first_pass.active])


@dataclass(frozen=True, eq=False)
class Rows:
    """X with zeros in its excluded columns, and each row's group and any batch."""

    blocks: RowBlocks
    groups: RowBlocks
    sizes: Array
    """Of the groups."""
    batches: RowBlocks | None
    n_batches: int
    seed: int
    key: Callable[[], list[Any]]
    """Returns what tells their checkpoints from any others."""

    @classmethod
    def of(cls, context: FitContext, excluded: Array, groups: RowBlocks, n_groups: int) -> Rows:
        # A task reads no more blocks of X in a row than one block of the groups has rows for.
        groups = groups.joined(4).persist()
        sizes = groups.reduce(np.bincount, None, n_groups).astype(np.float64)
        batches = context.batch and Batches.of(context.batch)

        @cache
        def key() -> list[Any]:
            labels = digest_of_blocks(groups), batches and batches.fingerprint
            return [dataset_fingerprint(context.dataset), excluded, context.seed, *labels]

        blocks = Exclude(excluded).apply(context.dataset.blocks)
        codes, n_batches = (batches.codes, len(batches.sizes)) if batches else (None, 0)
        return cls(blocks, groups, sizes, codes, n_batches, context.seed, key)

    def of_columns(self, columns: Array) -> Rows:
        blocks = self.blocks.map(take_columns, columns)
        return replace(self, blocks=blocks, key=lambda: [self.key(), columns])

    def sample(self, size: int) -> Rows:
        """Return about `size` rows, in this process. Small groups are whole, and the rest equal."""

        def read() -> Bundle:
            draw = self.blocks.row_numbers(), sampling_rates(self.sizes, size), self.seed
            return vars(self.blocks.reduce(_drawn, self.groups, self.batches, *draw))

        with stage("bins"):
            drawn = GroupSample(**resumable("bins", lambda: [self.key(), size], read))
        return replace(
            self,
            blocks=RowBlocks.of(drawn.raw),
            groups=RowBlocks.of(drawn.groups),
            sizes=np.bincount(drawn.groups, minlength=len(self.sizes)).astype(np.float64),
            batches=self.batches and RowBlocks.of(drawn.batches),
            key=lambda: [self.key(), size],
        )

    def tally(self, bins: Bins) -> Tally:
        """Return what counts the rows of each group, and then those of each batch."""
        memberships, n_sums = self.groups, len(self.sizes) + self.n_batches
        check_table_fits(n_sums, 8 * len(bins.edges) * bins.count)
        if self.batches is not None:
            memberships = memberships.map(_with_batches, self.batches, len(self.sizes)).persist()
        return Tally(bins, memberships, n_sums)

    def without_shifts(self, tallied: Array, earlier: Array) -> tuple[Array, Array | None]:
        """Return the groups' counts as they would be without batches, and the batches' shifts.

        A shift is what a batch adds to the share of each column and bin. The `earlier` counts serve
        as one more batch, which is not shifted.
        """
        if self.batches is None:
            return tallied, None
        count, sizes = len(earlier), earlier[:, 0].sum(axis=1)
        by_group, by_batch = np.split(tallied, [count])
        table = self.batches.reduce(crosstab, self.groups, (count, self.n_batches))
        shifts, _ = batch_shifts(
            np.column_stack([table, sizes]),
            np.vstack([by_batch, earlier.sum(axis=0)[None]]).reshape(len(by_batch) + 1, -1),
            (by_group + earlier).reshape(count, -1),
        )
        level = shifts[-1] if sizes.any() else np.average(shifts[:-1], 0, table.sum(axis=0))
        shifts = (shifts[:-1] - level).reshape(by_batch.shape)
        counts = np.maximum(by_group - np.tensordot(table, shifts, 1), 0)
        counts *= (by_group.sum(axis=2) * reciprocal(counts.sum(axis=2)))[..., None]
        return counts, shifts

    def scatter(
        self, recoding: Recoding, counts: Array, shifts: Array | None, sizes: Array
    ) -> tuple[Array, GroupSample]:
        """Return the `pooled_scatter` about the means of `counts`, and a sample for the verdict.

        The rows stand for groups of these `sizes`. Past `SAMPLED_ROWS`, more would only take time.
        """
        rates = sampling_rates(self.sizes, SAMPLED_ROWS)
        judged = sampling_rates(self.sizes, sample_size(8 * counts.shape[1]))
        weights = row_weights(counts[:, 0].sum(axis=1)) * sizes * reciprocal(self.sizes * rates)
        if shifts is not None:
            shifts = np.array([(it[recoding.owners] * recoding.table).sum(1) for it in shifts])
        given = rates, judged, self.seed + 1, recoding, recoding.means(counts), weights, shifts

        def read() -> Bundle:
            labels = self.groups, self.batches, self.blocks.row_numbers()
            found, sample = self.blocks.reduce(_scatter_and_sample, *labels, *given)
            return {"scatter": found, **vars(sample)}

        with stage("covariance"):
            found = resumable("scatter", lambda: [self.key(), given], read)
        return found.pop("scatter"), GroupSample(**found)


def _drawn(
    block: Array, groups: Array, batches: Array | None, numbers: Array, rates: Array, seed: int
) -> GroupSample:
    rows = drawn_rows(numbers, groups, rates, seed)
    return GroupSample(groups, block, None, batches).of_rows(rows)


def _scatter_and_sample(
    block: Array,
    groups: Array,
    batches: Array | None,
    numbers: Array,
    rates: Array,
    judged: Array,
    seed: int,
    recoding: Recoding,
    means: Array,
    weights: Array,
    shifts: Array | None,
) -> tuple[Array, GroupSample]:
    rows, sample = (_drawn(block, groups, batches, numbers, it, seed) for it in (rates, judged))
    return pooled_scatter(rows, recoding, means, weights, shifts), sample


def _with_batches(groups: Array, batches: Array, n_groups: int) -> Array:
    return np.column_stack([groups, n_groups + batches])


def _sample_size(n_features: int) -> int:
    return max(min(SAMPLED_ROWS, SAMPLED_VALUES // n_features), FEWEST_SAMPLED_ROWS)


def _sample_serves_scatter(n_rows: int, n_features: int) -> bool:
    return _sample_size(n_features) >= min(n_rows, SAMPLED_ROWS)


def _most_edges(n_groups: int, n_features: int) -> int:
    return min(max(COUNTED_CELLS // (n_groups * n_features), 4), MOST_LEVELS)


def _bins_of(sample: Rows, sizes: Array, context: FitContext, most_edges: int) -> Bins:
    """Return bins in which groups of these `sizes` count alike, so a rare one gets fine bins."""
    dataset, weights = context.dataset, row_weights(sizes) * sizes * reciprocal(sample.sizes)
    is_category = np.zeros(dataset.n_features, bool)
    if dataset.categories:
        is_category = np.isin(dataset.feature_names, dataset.categories)
    is_category &= ~context.eligibility.excluded
    return Bins.of(sample.blocks.gather(), weights[sample.groups.gather()], is_category, most_edges)


@dataclass(frozen=True, eq=False)
class SeparateRecoded(Separate):
    max_batch_variance: float

    def uses_graph(self, n_rows: int, is_expression: bool) -> bool:
        """Return whether a graph was asked for. Binned rows tie too often for neighbours."""
        asked = self.grouping == "auto" and self.graph != SampleGraphOptions()
        return asked or self.grouping == "graph"

    def prepare_and_fit(self, context: FitContext) -> tuple[PreparedData, Solution]:
        """Return the columns as numbers, which the summary describes, and the solution."""
        graph, state, excluded = None, None, context.eligibility.excluded
        if context.target is None:
            groups, state, graph = self._found_groups(context)
            names = np.arange(len(state[1].centres))
        else:
            names, groups = labelled_groups(context.target)
        rows = Rows.of(context, excluded, groups, len(names))
        sample, groups, sizes = rows.sample(_sample_size(len(excluded))), rows.groups, rows.sizes
        bins = _bins_of(sample, sizes, context, _most_edges(len(names), len(excluded)))
        data = self._as_numbers(context, sample, rows.tally(bins))
        with stage("groups"):
            tallied = data.findings.tally
            assert tallied is not None
            counts, shifts = rows.without_shifts(tallied, np.zeros_like(tallied[: len(names)]))
            recoding, freedom, between = optimal_recoding(bins, counts)
        if _sample_serves_scatter(*context.dataset.shape):
            rows = sample
        promise = np.bincount(recoding.owners, between)
        columns = choose_candidates(data, without_base(context.eligibility), promise)
        if len(columns) < data.n_features:
            rows, counts = rows.of_columns(columns), counts[:, columns]
            shifts = None if shifts is None else shifts[:, columns]
            recoding, freedom, _ = optimal_recoding(bins.of_columns(columns), counts)
        with stage("covariance"):
            covariance = measure_covariance(data, columns)
        scatter, drawn = rows.scatter(recoding, counts, shifts, sizes)
        objective = RecodedSeparation.of(names, recoding, freedom, counts, scatter)
        found = separation_solution(data, context, covariance, objective, groups, state)
        return data, replace(found, graph=graph, sample=drawn)

    def update(self, data: PreparedData, context: FitContext, earlier: Summary) -> Solution:
        before, state, covariance = earlier.criterion, earlier.method_state, context.covariance
        assert isinstance(before, RecodedSeparation)
        assert covariance is not None
        names, groups, diagnostics = self.groups_of_new_rows(data, context, earlier)
        rows = Rows.of(context, earlier.excluded, groups, len(names))
        rows, bins = rows.of_columns(covariance.candidates), before.recoding.bins
        old = np.zeros((len(names), *before.counts.shape[1:]))
        old[np.searchsorted(names, before.names)] = before.counts

        def read() -> Bundle:
            return {"counts": rows.blocks.reduce(bin_counts, *rows.tally(bins))}

        with stage("groups"):
            tallied = resumable("counts", lambda: [rows.key(), bins, len(names)], read)["counts"]
        counts, shifts = rows.without_shifts(tallied, old)
        counts, old_sizes = old + counts, old[:, 0].sum(axis=1)
        recoding, freedom, _ = optimal_recoding(bins, counts)
        weights = row_weights(counts[:, 0].sum(axis=1))
        share = old_sizes @ weights / (old_sizes @ row_weights(old_sizes))
        scatter = carried_over(share * before.scatter, before.recoding, recoding, old, weights)
        moved = recoding.means(old) - recoding.means(counts)
        added, drawn = rows.scatter(recoding, counts, shifts, rows.sizes)
        scatter += added + (moved.T * old_sizes * weights) @ moved
        objective = RecodedSeparation.of(names, recoding, freedom, counts, scatter)
        found = separation_solution(data, context, covariance, objective, groups, state)
        return replace(found, diagnostics=found.diagnostics | diagnostics, sample=drawn)

    def among_found_groups(
        self, data: PreparedData, context: FitContext, earlier: Summary
    ) -> tuple[PreparedData, GroupCentres]:
        recoding, centres = earlier.method_state
        points = _points(context.dataset, earlier.excluded, recoding)
        steps = (Exclude(np.zeros(points.n_features, bool)),)
        return prepare_like(steps, points, "center", batch=context.batch, with_gram=False), centres

    def _found_groups(
        self, context: FitContext
    ) -> tuple[RowBlocks, tuple[Recoding, GroupCentres], AnyGraph | None]:
        """Return the groups that plain separation finds among normal scores and one-hot levels."""
        dataset, excluded = context.dataset, context.eligibility.excluded
        everyone = dataset.blocks.row_numbers().map(np.zeros_like, np.int32)
        rows = Rows.of(replace(context, batch=None), excluded, everyone, 1)
        sample = rows.sample(_sample_size(dataset.n_features) // 2)
        bins = _bins_of(sample, rows.sizes, context, 2 * MOST_QUANTILES)
        recoding = grouping_recoding(bins, sample.blocks.gather())
        points = _points(dataset, excluded, recoding)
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
        groups = row_blocks_of(found.attributes["labels_"]).reblock(dataset.blocks.bounds)
        return groups, (recoding, found.state), found.graph

    def _as_numbers(self, context: FitContext, sample: Rows, tally: Tally) -> PreparedData:
        """Return the pass that counts. Its moments, for the R², are of one number a column."""
        bins, values = tally.bins, sample.blocks.gather()
        counts = bin_counts(values, bins, sample.groups.gather(), len(sample.sizes))
        has_rows = counts.sum(axis=0) > 0
        only_missing_tells = has_rows[:, MISSING] & (has_rows.sum(axis=1) == 2)
        scored = np.flatnonzero(bins.is_category | only_missing_tells)
        scores = leading_recoding(bins.of_columns(scored), counts[:, scored])
        steps = Exclude(context.eligibility.excluded), AsNumbers(medians(values), scored, scores)
        batch = within_labels(context.batch, context.target)
        with stage("moments"):
            data = prepare_like(
                steps, context.dataset, "zscore", batch=batch, seed=context.seed, tally=tally
            )
        return replace(data, batch_columns=data.batch_variance > self.max_batch_variance)

    def costs(self, shape: Shape, context: FitContext, selection: Cost) -> list[Cost]:
        count = self.expected_groups(shape, context)
        width = candidate_count(shape.d, self.compared_picks(context))
        edges = _most_edges(count, shape.d)
        edges = edges if context.dataset.categories else min(edges, 2 * MOST_QUANTILES)
        table = 8 * (count + shape.n_batches) * shape.d * (edges + 2)
        sample = min(_sample_size(shape.d), shape.n) * shape.row_bytes
        scores = score_count(width)
        passes = int(not _sample_serves_scatter(shape.n, shape.d))
        scatter = summing_pass(shape, "covariance", 8 * scores**2, passes)
        scatter = replace(scatter, task=scatter.task + 3 * 8 * DENSE_PIECE_ROWS * scores)
        if not holds_gram(shape):
            scatter = covariance_cost(shape, "covariance", width, 0).then(scatter)
        counting = summing_pass(shape, "groups", table + stats_bytes(shape), passes=0)
        stages = [
            summing_pass(shape, "bins", 0).plus(held=sample, client=5 * sample),
            counting.plus(client=table + sample),
            with_sample(scatter, shape, 8 * width).plus(client=2 * table + 2 * sample),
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
        for cost in (cost.plus(held=16 * shape.n) for cost in stages):
            by_stage[cost.stage] = by_stage.get(cost.stage, Cost(cost.stage)).then(cost)
        return list(by_stage.values())


def _points(dataset: Dataset, excluded: Array, recoding: Recoding) -> Dataset:
    """Return the dataset of the scores in which groups are found."""
    width, blocks = len(recoding.owners), Exclude(excluded).apply(dataset.blocks)
    if not width:
        raise InputError("Every column is constant or excluded, so there is nothing to choose.")
    if blocks.is_lazy:
        blocks = blocks.reblock(aligned_bounds(blocks.bounds, 8 * width))
    origin = dataset.origin and dataset.origin.narrowed("scores", np.array(digest(recoding)))
    return dataset_of(blocks.map(recoded, recoding), width, np.float64, origin=origin)
