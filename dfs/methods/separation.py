"""Separation: put the rows into groups, measure each group, and pick what tells them apart.

The groups are the labels if there are any. Otherwise they are found, and rather too many than too
few. The objective is in `dfs.selection.separation`.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from dfs.blocks.checkpoint import Bundle, digest_of_blocks, resumable
from dfs.blocks.job import stage
from dfs.blocks.rows import RowBlocks
from dfs.dataset.target import Target
from dfs.errors import InputError, TooLargeError, warn
from dfs.graph.graph import AnyGraph
from dfs.graph.samples import is_exact
from dfs.grouping import assign_groups, default_group_count, find_groups
from dfs.grouping import sample_size as grouping_sample_size
from dfs.grouping.merging import joined_groups
from dfs.kernels.batches import batch_sums
from dfs.kernels.block import DENSE_PIECE_ROWS, as_dense, take_columns, widened
from dfs.kernels.expression import GroupCounts, block_group_counts
from dfs.kernels.groups import (
    GroupCentres,
    GroupMoments,
    block_group_moments,
    coordinates,
    position_in,
)
from dfs.kernels.sample import GroupSample, drawn_rows, sample_size, sampling_rates
from dfs.methods.base import (
    FitContext,
    SampleGraphAlgorithm,
    Solution,
    embedding_cost,
    per_row_array,
)
from dfs.methods.separation_candidates import (
    candidate_count,
    candidates_by,
    excess_dispersion,
    marker_promise,
    shared_variance,
)
from dfs.parameters import check_choice, check_count, is_auto, listed
from dfs.plan.costs import (
    Cost,
    GraphSize,
    Shape,
    components_cost,
    covariance_cost,
    holds_gram,
    summing_pass,
)
from dfs.preprocessing.classes import check_table_fits
from dfs.preprocessing.data import PreparedData, can_keep, room_to_keep
from dfs.preprocessing.gram import MOST_SIGNAL_COMPONENTS
from dfs.preprocessing.repairs import Repairs
from dfs.preprocessing.steps import Preparation
from dfs.selection.base_panel import compared_picks
from dfs.selection.covariance import Covariance, measure_covariance
from dfs.selection.expression import NOT_COUNTS
from dfs.selection.scores import FeatureScores
from dfs.selection.separation import MOST_GREEDY_PICKS, Separation
from dfs.selection.summary import MOST_CANDIDATES, Summary
from dfs.selection.verdict import FOLDS, folds_at_once
from dfs.types import Array, ArrayRecord, Block

GROUPINGS = ("auto", "graph", "kmeans")
MOST_GROUPS = 1000
MOST_UNASSIGNED = 0.05
LARGEST_TABLE = 2**21
"""In groups times genes. Past it, the moments of all genes would take more room than a block."""

KEPT_SHARE = 1 / 3
"""Of X's size. The candidates hold up to two thirds of the values, in half the bytes or less."""

HALF_WEIGHT_ROWS = 10.0
"""Some noise column always marks a group of two rows, so such groups must weigh little."""
FOUND_RARE_SHARE = 1 / 3
GENES_RIDGE_SHARE = 0.25
"""The usual variance is that of the most variable genes, which is far above a marker's."""
FOUND_TYPES_CHANCE = 5.0
"""k-means also cuts cells along their noise, and then the means differ by more than luck."""


@dataclass(frozen=True, eq=False)
class Separate(SampleGraphAlgorithm):
    n_clusters: int | str
    grouping: str
    normalize: str | None

    auto_scale = "zscore"

    def check(self, context: FitContext) -> None:
        check_choice("grouping", self.grouping, GROUPINGS)
        if self.grouping == "kmeans" and isinstance(self.graph, AnyGraph):
            raise InputError("grouping='kmeans' uses no graph. Leave out one of the two.")
        if context.target is None:
            self.group_count(context.dataset.n_rows)
            super().check(context)
        else:
            _check_group_count(len(_names_in(context.target)))

    def expects_expression(self, context: FitContext) -> bool:
        """Return `holds_expression`, as far as it is known before any value is read."""
        dataset = context.dataset
        return self.normalize == "counts" or (dataset.is_annotated and dataset.is_sparse)

    def explains_all_columns(self, context: FitContext) -> bool:
        """Return False for genes. The non-candidates are mostly zeros, which no pick explains."""
        return not self.expects_expression(context)

    def repairs(self, context: FitContext) -> Repairs:
        """Keep duplicate rows if there are labels. They may be in different groups."""
        repairs = super().repairs(context)
        if context.target is None:  # k-means turns a change in the last digit into other groups
            return replace(repairs, float64_gram=True)
        return replace(repairs, duplicates=False)

    def compared_picks(self, context: FitContext) -> int:
        return compared_picks(context.eligibility)

    def with_landmarks(self) -> None:
        """Return None. Landmarks lose the rare groups, so the user must ask for them."""

    def group_count(self, n_rows: int) -> int:
        if is_auto(self.n_clusters):
            return default_group_count(n_rows)
        check_count("n_clusters, unless 'auto',", self.n_clusters)
        count = int(self.n_clusters)
        if count == 1:
            raise InputError("n_clusters=1 is one group only, and separation needs at least 2.")
        if count > n_rows:
            raise InputError(f"n_clusters={count} is more than n_samples={n_rows}.")
        _check_group_count(count)
        return count

    def uses_graph(self, n_rows: int, is_expression: bool) -> bool:
        """Return whether to group on the graph. On genes, k-means gives panels as good."""
        if self.grouping != "auto":
            return self.grouping == "graph"
        return isinstance(self.graph, AnyGraph) or (is_exact("auto", n_rows) and not is_expression)

    def fit(self, data: PreparedData, context: FitContext) -> Solution:
        def build_graph(rows: PreparedData, seed: int, basis: Array | None) -> AnyGraph:
            return self.sample_graph(rows, replace(context, seed=seed), basis)

        if context.eligibility.limits_expression and not _holds_raw_counts(data):
            raise InputError(NOT_COUNTS)
        is_expression, centres, graph = holds_expression(data), None, None
        if context.target is None:
            columns = _candidates(data, context, partial(_promise, data, context.seed))
            kept, genes = _kept(data, context, columns)
            narrow, covariance = kept, _covariance(kept, columns)
            if data.gram is None:
                narrow = replace(kept.narrowed(columns), gram=covariance.among)
            labels, centres, graph = find_groups(
                narrow,
                None if is_auto(self.n_clusters) else self.group_count(data.n_rows),
                is_expression=is_expression,
                build_graph=build_graph if self.uses_graph(data.n_rows, is_expression) else None,
                seed=context.seed,
            )
            names = np.arange(len(centres.centres))
            _check_several(names, "The rows form")
            groups, sample, counts = _group_moments(
                kept, columns, labels, len(names), context.seed, genes
            )
        else:
            names, labels = labelled_groups(context.target)
            covariance, groups, sample, counts = _compared_by_labels(
                data, context, labels, len(names)
            )
        objective = Separation(names, groups, data.scaling.factor[covariance.candidates])
        if centres is not None and is_auto(self.n_clusters):  # then tiny groups were dissolved
            objective = replace(objective, rare_share=FOUND_RARE_SHARE)
        else:
            objective = replace(objective, half_weight_rows=HALF_WEIGHT_ROWS)
        if is_expression:
            chance = objective.chance if centres is None else FOUND_TYPES_CHANCE
            objective = replace(objective, ridge_share=GENES_RIDGE_SHARE, chance=chance)
        if is_expression and centres is not None and is_auto(self.n_clusters):
            shifts = (
                None if data.centring is None else data.centring.shifts[:, covariance.candidates]
            )
            points = position_in(sample.prepared, centres.space, sample.batches, shifts)
            joined = joined_groups(coordinates(points), sample.groups, groups.sizes)
            objective, sample = (
                replace(objective, joined=joined),
                sample.evened(groups.sizes, joined, context.seed),
            )
        counts = counts and counts.moved_to(objective.joined, len(objective.as_shown.names))
        objective = replace(objective, raw_counts=counts)
        found = separation_solution(data, context, covariance, objective, labels, centres)
        return replace(found, graph=graph, is_final=is_expression, sample=sample)

    def update(self, data: PreparedData, context: FitContext, earlier: Summary) -> Solution:
        before, centres, covariance = earlier.criterion, earlier.method_state, context.covariance
        assert isinstance(before, Separation)
        assert covariance is not None
        names, codes, diagnostics = self.groups_of_new_rows(data, context, earlier)
        places, counts = np.searchsorted(names, before.names), before.raw_counts
        groups = before.groups.placed_at(places, len(names))
        genes = None if counts is None else counts.genes
        added, sample, more = _group_moments(
            data, covariance.candidates, codes, len(names), context.seed, genes
        )
        if counts and more and before.joined is None:
            counts = counts.moved_to(places, len(names)) + more
        elif counts and more:
            counts += more.moved_to(before.joined, len(counts.cells))
        groups, sample = groups + added, sample.evened(added.sizes, before.joined, context.seed)
        factor = data.scaling.factor[covariance.candidates]
        objective = replace(before, names=names, groups=groups, factor=factor, raw_counts=counts)
        found = separation_solution(data, context, covariance, objective, codes, centres)
        return replace(found, diagnostics=found.diagnostics | diagnostics, sample=sample)

    def groups_of_new_rows(
        self, data: PreparedData, context: FitContext, earlier: Summary
    ) -> tuple[Array, RowBlocks, dict[str, float]]:
        """Return the names of all groups, each new row's place among them, and any diagnostics."""
        assert isinstance(earlier.criterion, Separation)
        names = earlier.criterion.names
        if earlier.method_state is None:
            names = _with_new_names(names, context.labels)
            return names, context.labels.places_among(names), {}
        with stage("grouping"):
            codes, share = assign_groups(*self.among_found_groups(data, context, earlier))
        if share > MOST_UNASSIGNED:
            warn(
                f"{share:.0%} of the new rows fit none of the groups, and were put into the "
                "nearest. Fit again on all rows, so that they get groups of their own."
            )
        return names, codes, {"unassigned_share": share}

    def among_found_groups(
        self, data: PreparedData, context: FitContext, earlier: Summary
    ) -> tuple[PreparedData, GroupCentres]:
        """Return new rows in the columns in which the groups were found, and those groups."""
        return data.narrowed(earlier.covariance.candidates), earlier.method_state

    def sample_again(
        self, data: PreparedData, context: FitContext, earlier: Summary
    ) -> tuple[GroupSample, Array]:
        """Return a sample of other rows in a summary's groups, and the sizes of those groups."""
        assert isinstance(earlier.criterion, Separation)
        names, codes, _ = self.groups_of_new_rows(data, context, earlier)
        if len(unknown := np.setdiff1d(names, earlier.criterion.names)):
            raise InputError(
                f"data has labels that the fit had not: {listed(unknown)}. Leave those rows out "
                "with where (--where), or add them to the run with partial_fit (dfs update)."
            )
        columns = earlier.covariance.candidates
        groups, sample, _ = _group_moments(data, columns, codes, len(names), context.seed)
        return sample.evened(groups.sizes, earlier.criterion.joined, context.seed), groups.sizes

    def expected_groups(self, shape: Shape, context: FitContext) -> int:
        return len(_names_in(context.target)) if context.target else self.group_count(shape.n)

    def costs(self, shape: Shape, context: FitContext, selection: Cost) -> list[Cost]:
        width = candidate_count(shape.d, self.compared_picks(context))
        labels, count = context.target, self.expected_groups(shape, context)
        is_expression, gram = self.expects_expression(context), 8 * width**2
        if is_expression and labels is None and is_auto(self.n_clusters):
            count = default_group_count(shape.n, MOST_SIGNAL_COMPONENTS)
        is_summed = labels is not None and is_expression and _is_large_table(count, shape.d)
        tables = 3 * 8 * count * (shape.d if labels and not is_summed else width)
        genes = shape.d if labels and not is_summed else width + len(context.eligibility.keep)
        counted = 12 * count * genes * is_expression
        measuring = summing_pass(shape, "groups", tables + counted)
        measuring = measuring.plus(client=3 * 8 * count * shape.d * is_summed)
        row_bytes = 2 * min(shape.row_bytes, 8 * (shape.d if labels else width))
        measuring = with_sample(measuring, shape, row_bytes).plus(held=8 * shape.n)
        n_picks = min(self.compared_picks(context), 2 * MOST_GREEDY_PICKS)
        picking = gram + 3 * tables + 2 * counted + 3 * 8 * width * n_picks
        training = 5 * 8 * min(sample_size(row_bytes), shape.n) * n_picks
        stages = [
            measuring,
            Cost("selection", client=picking),
            verdict_cost(shape, row_bytes, width, count).plus(
                client=picking + training * folds_at_once(width)
            ),
        ]
        if labels is None:
            finding = [_grouping_cost(shape, width, count)]
            if self.uses_graph(shape.n, is_expression):
                finding = super().costs(shape, context, finding[0])
            stages = finding + stages
        if holds_gram(shape):
            return stages
        first = covariance_cost(shape, "covariance", width, 0)
        first = replace(first, task=first.task + 8 * DENSE_PIECE_ROWS * width * shape.is_sparse)
        if labels is None and not is_expression:
            first = components_cost(shape, "covariance").then(first)
        if is_summed:
            first = summing_pass(shape, "covariance", 4 * count * shape.d).then(first)
        if (labels is None or is_summed) and can_keep(context.dataset, width, context.scale):
            first, *stages = _after_keeping(shape, [first, *stages])
        return [first, *(cost.plus(client=2 * gram) for cost in stages)]

    def costs_on(self, shape: Shape, graph: GraphSize) -> list[Cost]:
        return [embedding_cost(shape, graph, self.group_count(shape.n))]


def holds_expression(data: PreparedData) -> bool:
    """Return whether the values are log counts: normalised here, or given in sparse AnnData."""
    dataset = data.dataset
    is_prepared = dataset.is_annotated and dataset.is_sparse and not data.findings.raw_counts
    return bool(data.normalize or (is_prepared and not (data.stats.low < 0).any()))


def _holds_raw_counts(data: PreparedData) -> bool:
    """Return whether X holds counts, normalised here or not. Genotypes go no higher than 2."""
    found = data.findings
    is_left_raw = found.raw_counts and data.stats.high.max() > 2
    return bool((data.normalize and not found.logged_twice) or is_left_raw)


def _candidates(
    data: PreparedData,
    context: FitContext,
    promise: Callable[[], Array],
    counts: GroupCounts | None = None,
) -> Array:
    """Return the columns to compare. Only wide data needs each column's `promise`."""
    if data.gram is not None or data.n_features <= MOST_CANDIDATES:
        return np.arange(data.n_features)
    with stage("covariance"):
        return candidates_by(promise(), data, context.eligibility, counts)


def _covariance(data: PreparedData, candidates: Array) -> Covariance:
    with stage("covariance") if data.gram is None else nullcontext():
        return measure_covariance(data, candidates)


def _kept(
    data: PreparedData, context: FitContext, candidates: Array
) -> tuple[PreparedData, Array | None]:
    """Return the data for the passes that follow, and the genes whose raw counts they sum."""
    columns, are_counts = np.union1d(candidates, context.eligibility.keep), _holds_raw_counts(data)
    kept = data.keeping(columns, with_totals=are_counts or bool(data.normalize))
    return kept, columns if are_counts else None


def _promise(data: PreparedData, seed: int) -> Array:
    return excess_dispersion(data) if holds_expression(data) else shared_variance(data, seed)


def _compared_by_labels(
    data: PreparedData, context: FitContext, labels: RowBlocks, count: int
) -> tuple[Covariance, GroupMoments, GroupSample, GroupCounts | None]:
    """Return the covariance and the groups' moments in the candidates that the labels choose."""
    if holds_expression(data) and _is_large_table(count, data.n_features):
        sizes, means = _group_means(data, labels, count)
        columns = _candidates(data, context, partial(marker_promise, data, sizes, means))
        kept, genes = _kept(data, context, columns)
        covariance = _covariance(kept, columns)
        return covariance, *_group_moments(kept, columns, labels, count, context.seed, genes)
    genes = np.arange(data.n_features) if _holds_raw_counts(data) else None
    groups, sample, counts = _group_moments(data, None, labels, count, context.seed, genes)
    promise = partial(marker_promise, data, groups.sizes, groups.means)
    columns = _candidates(data, context, promise, counts)
    return (
        _covariance(data, columns),
        groups.of_columns(columns),
        sample.of_columns(columns),
        counts,
    )


def _is_large_table(n_groups: int, n_features: int) -> bool:
    return n_features > MOST_CANDIDATES and n_groups * n_features > LARGEST_TABLE


def _group_means(data: PreparedData, labels: RowBlocks, count: int) -> tuple[Array, Array]:
    """Return each group's size and means. The sums of sparse rows are sparse, and so are small."""
    if data.centring and (classes := data.centring.classes):
        return classes.sizes[:-1], classes.means[:-1]
    check_table_fits(count, (4 if data.is_sparse else 8) * data.n_features)
    with stage("groups"):
        sizes = labels.reduce(np.bincount, None, count)
        return sizes, as_dense(data.unscaled.reduce(batch_sums, labels, count)) / sizes[:, None]


def labelled_groups(target: Target) -> tuple[Array, RowBlocks]:
    """Return the distinct labels, and each row's place among them."""
    _check_several(names := _names_in(target), "The target is constant, so the labels name")
    return names, target.places_among(names)


def _check_several(names: Array, source: str) -> None:
    if len(names) < 2:
        raise InputError(f"{source} one group only, and separation needs at least 2 classes.")


def _grouping_cost(shape: Shape, width: int, count: int) -> Cost:
    """Return the cost for the most signal components, since their number is not yet known."""
    row_bytes, sampled = (
        4 * (min(width, MOST_SIGNAL_COMPONENTS) + 1),
        min(shape.n, grouping_sample_size(count)),
    )
    client = 2 * 8 * width**2 + sampled * (4 * row_bytes + 2 * 8 * count)
    return summing_pass(shape, "grouping", 0).plus(shape.n * (row_bytes + 8), client)


def _after_keeping(shape: Shape, stages: list[Cost]) -> list[Cost]:
    """Return the costs if the first stage leaves the candidates on the workers for the others."""
    size, room = KEPT_SHARE * shape.nbytes, room_to_keep(shape.resources)
    first, *later = (cost.plus(held=min(size, room)) for cost in stages)
    return [first, *(replace(cost, passes=cost.passes * (size > room)) for cost in later)]


def _check_group_count(count: int) -> None:
    if count > MOST_GROUPS:
        raise TooLargeError(
            f"Separation takes at most {MOST_GROUPS:,} groups, and these are more. Merge some, "
            "or give no labels and leave n_clusters at 'auto'."
        )


def _names_in(target: Target) -> Array:
    """Return the distinct labels, ascending. Whole numbers are returned as integers."""
    names = target.names
    is_whole = target.is_numeric and ((names % 1 == 0) & (np.abs(names) < 2**63)).all()
    return names.astype(np.int64) if is_whole else names


def _with_new_names(earlier: Array, target: Target) -> Array:
    if target.is_numeric == (earlier.dtype == object):
        raise InputError("The labels of one fit must be all numbers or all text.")
    names = np.union1d(earlier, _names_in(target))
    _check_group_count(len(names))
    return names


def _group_moments(
    data: PreparedData,
    columns: Array | None,
    labels: RowBlocks,
    count: int,
    seed: int,
    genes: Array | None = None,
) -> tuple[GroupMoments, GroupSample, GroupCounts | None]:
    """Return each group's moments in some columns or in all, a sample, and any genes' raw counts.

    It takes one pass.
    """
    width = data.n_features if columns is None else len(columns)
    columns = None if width == data.n_features else columns
    check_table_fits(count, 3 * 8 * width)
    blocks, (_, batches, shifts) = data.kept or data.dataset.blocks, data.before_centring
    if shifts is not None and columns is not None:
        shifts = shifts[:, columns]

    def read() -> Bundle:
        row_bytes = 2 * min(data.stats.nbytes_read / data.n_rows, 8 * width)
        rates = sampling_rates(labels.reduce(np.bincount, None, count), sample_size(row_bytes))
        given = (
            labels,
            batches,
            data.preparation,
            columns,
            shifts,
            blocks.row_numbers(),
            rates,
            seed,
            genes,
        )
        records = blocks.reduce(_moments_and_sample, *given)
        return {name: value for record in records for name, value in vars(record).items()}

    def key() -> list[Any]:
        return [data.fingerprint, columns, digest_of_blocks(labels), count, seed, genes]

    with stage("groups"):
        found = resumable("groups", key, read)

    def record(kind: Any) -> Any:
        return kind(*(found[it.name] for it in fields(kind)))

    return record(GroupMoments), record(GroupSample), None if genes is None else record(GroupCounts)


def _moments_and_sample(
    block: Block,
    labels: Array,
    batches: Array | None,
    steps: Preparation,
    columns: Array | None,
    shifts: Array | None,
    numbers: Array,
    rates: Array,
    seed: int,
    genes: Array | None,
) -> tuple[ArrayRecord, ...]:
    prepared = steps(block) if columns is None else steps.of_columns(block, columns)
    sample = GroupSample(labels, block, prepared, batches)
    sample = sample.of_rows(drawn_rows(numbers, labels, rates, seed + 1))
    if columns is not None:
        sample = replace(sample, raw=take_columns(widened(sample.raw), columns))
    found = block_group_moments(prepared, labels, len(rates), batches, shifts), sample
    return (
        found if genes is None else (*found, block_group_counts(block, labels, len(rates), genes))
    )


def _sample_bytes(shape: Shape, row_bytes: float) -> float:
    return min(sample_size(row_bytes), shape.n) * row_bytes


def with_sample(cost: Cost, shape: Shape, row_bytes: float) -> Cost:
    """Return the cost of a pass that also collects the sample."""
    size = _sample_bytes(shape, row_bytes)
    cost = replace(cost, task=cost.task + size, checkpoint=cost.checkpoint + size)
    return cost.plus(held=size, client=2 * size)


def verdict_cost(shape: Shape, row_bytes: float, width: int, n_groups: int) -> Cost:
    rows = min(sample_size(row_bytes), shape.n)
    fold = 2 * 8 * rows / FOLDS * width + 3 * 8 * width**2 + 3 * 8 * rows * n_groups
    return Cost("verdict", client=2 * rows * row_bytes + folds_at_once(width) * fold)


def separation_solution(
    data: PreparedData,
    context: FitContext,
    covariance: Covariance,
    objective: Separation,
    labels: RowBlocks,
    state: Any,
) -> Solution:
    """Score each column by its gain as the first pick."""
    names, groups = (shown := objective.as_shown).names, shown.groups
    if objective.joined is not None:
        labels = labels.map(partial(np.take, objective.joined.astype(np.int32)))
    if len(alone := names[groups.sizes == 1]):
        warn(
            f"These groups have one row each, so what marks them may be noise: {listed(alone)}. "
            "Merge them into others, or take away their labels."
        )
    scores = np.zeros(data.n_features)
    scores[covariance.candidates] = objective.start(covariance, context.eligibility).gains()
    return Solution(
        FeatureScores(scores, tiebreak=data.deviance),
        diagnostics={
            "groups": {"names": names.tolist(), "sizes": groups.sizes.astype(int).tolist()}
        },
        attributes={"labels_": per_row_array(labels, (), np.int32)},
        objective=objective,
        covariance=covariance,
        state=state,
    )
