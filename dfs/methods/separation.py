"""Separation: put the rows into groups, measure each group, and pick what tells them apart.

The groups are the labels if there are any. Otherwise they are found, and rather too many than too
few. The objective is in `dfs.selection.separation`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from dfs.blocks.checkpoint import Bundle, digest_of_blocks, resumable
from dfs.blocks.job import stage
from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError, TooLargeError, warn
from dfs.graph.graph import AnyGraph
from dfs.graph.search import is_exact
from dfs.kernels.groups import (
    ROWS_AT_ONCE,
    GroupCentres,
    GroupMoments,
    block_group_moments,
    coordinates,
)
from dfs.methods.base import FitContext, MethodResult, per_row_array
from dfs.methods.grouping import (
    assign,
    centres_and_reach,
    cluster,
    locate,
    sample_size,
    signal_space,
    spectral_coordinates,
)
from dfs.methods.spectral import SampleGraphAlgorithm, embedding_cost
from dfs.parameters import check_choice, check_count, is_auto, listed
from dfs.plan.costs import Cost, GraphSize, Shape, covariance_cost, holds_gram, summing_pass
from dfs.preprocessing.classes import check_table_fits
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.gram import MOST_SIGNAL_COMPONENTS
from dfs.preprocessing.repairs import Repairs
from dfs.selection.covariance import Covariance
from dfs.selection.rules import FeatureScores
from dfs.selection.separation import MOST_GREEDY_PICKS, Separation
from dfs.selection.summarize import candidate_count, choose_candidates
from dfs.selection.summary import Summary
from dfs.types import Array

if TYPE_CHECKING:
    from dfs.io.target import Target

GROUPINGS = ("auto", "graph", "kmeans")
USUAL_GROUPS, MOST_USUAL_GROUPS = 32, 64
ROWS_A_GROUP, FEWEST_ROWS = 10, 5
MOST_GROUPS = 1000
MOST_UNASSIGNED = 0.05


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
            self.group_count(context.matrix.n_rows)
            super().check(context)
        else:
            _check_group_count(len(_names_in(context.target)))

    def expects_counts(self, context: FitContext) -> bool:
        """As far as is known before any value is read."""
        return self.normalize == "counts" or bool(self.normalize and context.matrix.is_annotated)

    def explains_all_columns(self, context: FitContext) -> bool:
        """Genes of low deviance are mostly zeros, which no panel explains."""
        return not self.expects_counts(context)

    def repairs(self, context: FitContext) -> Repairs:
        """With labels, equal rows do no harm, and may be in different groups."""
        repairs = super().repairs(context)
        return repairs if context.target is None else replace(repairs, duplicates=False)

    def with_landmarks(self) -> None:
        """They lose the rare groups, so they must be asked for."""

    def group_count(self, n_rows: int) -> int:
        if is_auto(self.n_clusters):
            usual = min(max(round(math.sqrt(n_rows) / 2), USUAL_GROUPS), MOST_USUAL_GROUPS)
            return max(min(usual, n_rows // ROWS_A_GROUP), 2)
        check_count("n_clusters, unless 'auto',", self.n_clusters)
        count = int(self.n_clusters)
        if count == 1:
            raise InputError("n_clusters=1 is one group only, and separation needs at least 2.")
        if count > n_rows:
            raise InputError(f"n_clusters={count} is more than n_samples={n_rows}.")
        _check_group_count(count)
        return count

    def uses_graph(self, n_rows: int, is_counts: bool) -> bool:
        """On counts, the graph's groups give no better panels than those of plain k-means."""
        if self.grouping != "auto":
            return self.grouping == "graph"
        return isinstance(self.graph, AnyGraph) or (is_exact("auto", n_rows) and not is_counts)

    def fit(self, data: PreparedData, context: FitContext) -> MethodResult:
        candidates = choose_candidates(data, context.eligibility)
        narrow = data
        if data.gram is None:
            with stage("covariance"):
                narrow = data.narrowed(candidates)
        assert narrow.gram is not None
        covariance = Covariance(candidates, narrow.gram, data.squared_lengths, data.tolerance)
        if context.target is None:
            labels, centres, graph = self._find_groups(narrow, context.seed)
            names = np.arange(len(centres.centres))
        else:
            names, centres, graph = _names_in(context.target), None, None
            labels = _places_among(names, context.target)
        if len(names) < 2:
            source = "The rows form" if context.target is None else "The labels name"
            raise InputError(f"{source} one group only, and separation needs at least 2 classes.")
        groups = _group_moments(narrow, labels, len(names))
        found = _result(data, covariance, names, groups, labels, centres)
        return replace(found, graph=graph, is_final=not self.explains_all_columns(context))

    def _find_groups(
        self, data: PreparedData, seed: int
    ) -> tuple[RowBlocks, GroupCentres, AnyGraph | None]:
        count, graph = self.group_count(data.n_rows), None
        least_rows = FEWEST_ROWS if is_auto(self.n_clusters) else 1
        if data.normalize:  # or the genes that vary most in every cell would decide
            data = data.rescaled("zscore")
        space = signal_space(data, seed)
        if self.uses_graph(data.n_rows, bool(data.normalize)):
            graph = self.sample_graph(data, seed, None if data.scale == "whiten" else space.vectors)

        def find() -> Bundle:
            points = None if graph is None else spectral_coordinates(graph, count, seed)
            with stage("grouping"):
                located = locate(data.unscaled, space)
                labels = cluster(points or located.map(coordinates), count, least_rows, seed)
                centres, reach = centres_and_reach(located, labels, space)
            return {"labels": labels, "centres": centres, "reach": reach}

        found = resumable(
            "grouping",
            lambda: [data.fingerprint, graph and graph.fingerprint, self.fingerprint, seed],
            find,
        )
        return found["labels"], GroupCentres(space, found["centres"], found["reach"]), graph

    def update(self, data: PreparedData, context: FitContext, earlier: Summary) -> MethodResult:
        before, centres, covariance = earlier.criterion, earlier.method_state, context.covariance
        assert isinstance(before, Separation)
        assert covariance is not None
        narrow = data.narrowed(covariance.candidates, with_gram=False)
        names, groups, diagnostics = before.names, before.groups, {}
        if centres is None:
            names = _with_new_names(before.names, context.labels)
            codes = _places_among(names, context.labels)
            groups = groups.placed_at(np.searchsorted(names, before.names), len(names))
        else:
            with stage("grouping"):
                codes, share = assign(narrow.unscaled, centres)
            diagnostics = {"unassigned_share": share}
            if share > MOST_UNASSIGNED:
                warn(
                    f"{share:.0%} of the new rows fit none of the groups, and were put into the "
                    "nearest. Fit again on all rows, so that they get groups of their own."
                )
        groups += _group_moments(narrow, codes, len(names))
        found = _result(data, covariance, names, groups, codes, centres)
        return replace(found, diagnostics=found.diagnostics | diagnostics)

    def costs(self, shape: Shape, context: FitContext, selection: Cost) -> list[Cost]:
        width = candidate_count(shape.d, context.rule.count)
        labels = context.target
        count = len(_names_in(labels)) if labels else self.group_count(shape.n)
        tables, gram = 3 * 8 * count * width, 8 * width**2
        rows = Cost("groups", task=2 * 8 * min(ROWS_AT_ONCE, shape.block_rows) * width)
        measuring = summing_pass(shape, "groups", tables)
        measuring = replace(measuring, task=measuring.task + rows.task).beside(held=8 * shape.n)
        picking = gram + 3 * tables + 3 * 8 * width * min(context.rule.count, MOST_GREEDY_PICKS)
        stages = [measuring, Cost("selection", client=picking)]
        if labels is None:
            finding = [_grouping_cost(shape, width, count)]
            if self.uses_graph(shape.n, self.expects_counts(context)):
                finding = super().costs(shape, context, finding[0])
            stages = finding + stages
        if holds_gram(shape):
            return stages
        later = (cost.beside(client=gram) for cost in stages)
        return [covariance_cost(shape, "covariance", width, 0), *later]

    def costs_on(self, shape: Shape, graph: GraphSize) -> list[Cost]:
        return [embedding_cost(shape, graph, self.group_count(shape.n))]


def _grouping_cost(shape: Shape, width: int, count: int) -> Cost:
    """How many components are signal is not known yet, so it allows for the most."""
    row_bytes, sampled = (
        4 * (min(width, MOST_SIGNAL_COMPONENTS) + 1),
        min(shape.n, sample_size(count)),
    )
    client = 2 * 8 * width**2 + sampled * (4 * row_bytes + 2 * 8 * count)
    return summing_pass(shape, "grouping", 0).beside(shape.n * (row_bytes + 8), client)


def _check_group_count(count: int) -> None:
    if count > MOST_GROUPS:
        raise TooLargeError(
            f"Separation takes at most {MOST_GROUPS:,} groups, and these are more. Merge some, "
            "or give no labels and leave n_clusters at 'auto'."
        )


def _names_in(target: Target) -> Array:
    """The distinct labels, ascending. Whole numbers are given back as such."""
    names = np.unique(np.concatenate(target.values.map(_some_distinct).collect()))
    is_whole = target.is_numeric and ((names % 1 == 0) & (np.abs(names) < 2**63)).all()
    return names.astype(np.int64) if is_whole else names


def _some_distinct(labels: Array) -> Array:
    return np.unique(labels)[: MOST_GROUPS + 1]


def _with_new_names(earlier: Array, target: Target) -> Array:
    if target.is_numeric == (earlier.dtype == object):
        raise InputError("The labels of one fit must be all numbers or all text.")
    names = np.union1d(earlier, _names_in(target))
    _check_group_count(len(names))
    return names


def _places_among(names: Array, target: Target) -> RowBlocks:
    return target.values.map(_places, names)


def _places(labels: Array, names: Array) -> Array:
    return np.searchsorted(names, labels).astype(np.int32)


def _group_moments(data: PreparedData, labels: RowBlocks, count: int) -> GroupMoments:
    """In one pass."""
    check_table_fits(count, 3 * 8 * data.n_features)
    rows, centring = data.preparation.apply(data.matrix.blocks), data.centring
    batches = (centring.batches.codes, centring.shifts) if centring else ()
    with stage("groups"):
        found = resumable(
            "groups",
            lambda: [data.fingerprint, digest_of_blocks(labels), count],
            lambda: vars(rows.reduce(block_group_moments, labels, count, *batches)),
        )
    return GroupMoments(**found)


def _result(
    data: PreparedData,
    covariance: Covariance,
    names: Array,
    groups: GroupMoments,
    labels: RowBlocks,
    centres: GroupCentres | None,
) -> MethodResult:
    """A column's score is its gain as the first pick."""
    if len(alone := names[groups.sizes == 1]):
        warn(
            f"These groups have one row each, so what marks them may be noise: {listed(alone)}. "
            "Merge them into others, or take away their labels."
        )
    criterion = Separation(names, groups, data.scaling.factor[covariance.candidates])
    scores = np.zeros(data.n_features)
    scores[covariance.candidates] = criterion.objective(covariance).gains()
    return MethodResult(
        FeatureScores(scores, tiebreak=data.deviance),
        diagnostics={
            "groups": {"names": names.tolist(), "sizes": groups.sizes.astype(int).tolist()}
        },
        attributes={"labels_": per_row_array(labels, (), np.int32)},
        criterion=criterion,
        covariance=covariance,
        state=centres,
    )
