"""What a method is given, what it hands back, and the class that each one extends."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from dfs.blocks.checkpoint import NO_CACHE, StageCache
from dfs.blocks.job import stage
from dfs.blocks.mask import RowMask
from dfs.blocks.resources import gather_limit
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import chunks_of
from dfs.dataset.dataset import Dataset
from dfs.dataset.target import Target
from dfs.errors import InputError
from dfs.graph.embedding import with_spares
from dfs.graph.graph import AnyGraph
from dfs.graph.samples import SampleGraphOptions, build_sample_graph
from dfs.graph.subgraphs import with_dropped, without_dropped
from dfs.kernels.moments import is_labelled
from dfs.kernels.sample import GroupSample
from dfs.parameters import check_count
from dfs.plan.costs import (
    NUMBERS_A_COLUMN,
    Cost,
    GraphSize,
    Shape,
    components_cost,
    iterating_cost,
    landmark_rows_cost,
    sample_graph_size,
    summing_pass,
)
from dfs.preprocessing.batches import MOST_COMPARED_CLASSES, batch_names
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.repairs import DroppedRows, Repairs
from dfs.selection.covariance import Covariance
from dfs.selection.eligibility import Eligibility
from dfs.selection.greedy import Objective, Picks
from dfs.selection.scores import ByScore, FeatureScores
from dfs.selection.summary import Summary, among_candidates, score_order, select_in_fit
from dfs.types import Array, Convergence

USUAL_CLUSTERS = 10
LEFT_OUT = {"labels_": -1, "embedding_": 0}
"""The fitted attributes with an entry for each row, and their value for one that took no part."""


@dataclass(frozen=True, eq=False)
class FitContext:
    """What is known of a fit before any value is read."""

    dataset: Dataset
    target: Target | None
    eligibility: Eligibility
    selection: str
    max_redundancy: float
    scale: str
    seed: int
    batch: Target | None = None
    label_name: str | None = None
    batch_name: str | None = None
    """The names of these columns, or the type of an array, for the result's record."""
    masks: tuple[RowMask, ...] = ()
    """The choices of rows, such as a sample, that led in turn from the input to `dataset`."""
    covariance: Covariance | None = None
    """When rows are added to an earlier fit: that of all rows, once the new ones are read."""
    cache: StageCache = NO_CACHE
    recodes: bool = False
    """Whether separation works on the scores of each column's bins."""

    @property
    def n_picks(self) -> int:
        return self.eligibility.most_picks

    @property
    def compares_columns(self) -> bool:
        return self.selection != "top"

    @property
    def labels(self) -> Target:
        """The labels, for a method that requires them."""
        assert self.target is not None
        return self.target

    @cached_property
    def n_batches(self) -> int:
        """The number of rows of means that the batches take. With labels, each has two."""
        if self.batch is None:
            return 0
        count = len(batch_names(self.batch))
        if self.target is None:
            return count
        classes = len(self.target.names)
        return 2 * count + min(classes, MOST_COMPARED_CLASSES)

    def on_labelled_rows(self) -> FitContext:
        if self.target is None or self.target.n_labelled == self.dataset.n_rows:
            return self
        if not self.target.n_labelled:
            raise InputError(f"None of the {self.dataset.n_rows:,} rows has a label in y.")
        mask = RowMask.of(self.target.values.map(is_labelled))
        target, batch = (it and it.masked(mask) for it in (self.target, self.batch))
        dataset = self.dataset.masked(mask)
        return replace(self, dataset=dataset, target=target, batch=batch, masks=(*self.masks, mask))

    def numbers_in_input(self, rows: Array) -> Array:
        """Return the input's numbers for a few ascending rows of `dataset`."""
        for mask in reversed(self.masks if len(rows) else ()):
            rows = mask.numbers.take(rows)
        return rows

    def on_rows_of(self, data: PreparedData) -> FitContext:
        """Return the context without the rows that the first pass dropped."""
        if (dropped := data.findings.dropped) is None:
            return self
        target, batch = (it and it.masked(dropped.kept) for it in (self.target, self.batch))
        return replace(self, dataset=data.dataset, target=target, batch=batch)


@dataclass(frozen=True, eq=False)
class Solution:
    """What a method found. `Selector` makes the picks and the `Result` from it."""

    features: FeatureScores
    graph: AnyGraph | None = None
    convergence: Convergence = field(default_factory=lambda: Convergence(True, ()))
    diagnostics: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    """The fitted attributes that only this method has."""
    objective: Objective | None = None
    """The method's own objective, in place of `selection`. It comes with a `covariance`."""
    covariance: Covariance | None = None
    is_final: bool = False
    """Whether the summary keeps that covariance as it is, and spares the pass over all columns."""
    picks: Picks | None = None
    """The picks, if the method had to make them in order to choose its passes."""
    state: Any = None
    """A record of what else `update` needs, which the summary keeps."""
    sample: GroupSample | None = None
    """Rows of the candidates from every group, for the verdict. They are never saved."""

    def objective_in(self, context: FitContext) -> Objective:
        return self.objective or ByScore(self.features, context.selection, context.max_redundancy)

    def with_rows(self, restore: Callable[[RowBlocks, Array], RowBlocks], persist: bool) -> Self:
        """Return the solution with the rows that were left out put back into its attributes."""
        attributes = dict(self.attributes)
        for name in attributes.keys() & LEFT_OUT.keys():
            values = attributes[name]
            blank = np.full((1, *values.shape[1:]), LEFT_OUT[name], values.dtype)
            attributes[name] = per_row_array(
                restore(row_blocks_of(values), blank), values.shape[1:], values.dtype, persist
            )
        return replace(self, attributes=attributes)

    def select(self, data: PreparedData, context: FitContext) -> Picks:
        if self.picks is not None:
            return self.picks
        eligibility, known = context.eligibility, self.covariance or context.covariance
        if self.objective is None and known is not None and context.compares_columns:
            eligibility = among_candidates(eligibility, known, data.dataset.feature_names)
        by_score = score_order(data, self.features)
        return select_in_fit(data, self.objective_in(context), eligibility, by_score, known)


class Algorithm(ABC):
    """A way to score the columns: a frozen dataclass whose fields are its options."""

    needs_gram: ClassVar[bool] = True
    needs_scale: ClassVar[bool] = True
    """A method that reads X in its own units spares the first pass its unit rows."""
    auto_scale: ClassVar[str] = "auto"
    has_sample_graph: ClassVar[bool] = False
    """Whether the graph in its result is between rows."""

    def check(self, context: FitContext) -> None:  # noqa: B027
        """Refuse options that do not suit the shape of X."""

    def repairs(self, context: FitContext) -> Repairs:
        """Return the repairs to make. Labels can agree with a column that no other column does."""
        return Repairs(nearly_constant=context.target is None)

    def explains_all_columns(self, context: FitContext) -> bool:
        """Return whether to spend a pass on the R² of the columns that are not candidates."""
        return True

    def compared_picks(self, context: FitContext) -> int:
        """Return a bound on the picks that are compared with each other."""
        return context.n_picks

    def with_landmarks(self) -> Self | None:
        """Return the method on the cheaper graph, if its options leave that choice to the plan."""
        return None

    def without_rows(self, dropped: DroppedRows) -> Self:
        """Return the method without these rows in any option that has an entry for each row."""
        return self

    @abstractmethod
    def fit(self, data: PreparedData, context: FitContext) -> Solution: ...

    def fit_kept_rows(self, data: PreparedData, context: FitContext) -> Solution:
        """Fit on the rows that the first pass did not drop, and give the answer for all rows."""
        if (dropped := data.findings.dropped) is None:
            return self.fit(data, context)
        found = self.without_rows(dropped).fit(data, context.on_rows_of(data))
        if found.graph is not None and self.has_sample_graph:
            found = replace(found, graph=with_dropped(found.graph, dropped))
        return found.with_rows(dropped.restore, persist=True)

    def check_update(self, earlier: Summary) -> None:  # noqa: B027
        """Refuse more rows, before they are read, if the summary cannot take them."""

    def update(self, data: PreparedData, context: FitContext, earlier: Summary) -> Solution:
        """Fit on all rows. `data` has their statistics, but only the new rows' blocks.

        This serves a method that reads no blocks. Only selectors with `partial_fit` call it.
        """
        return self.fit(data, context)

    def costs(self, shape: Shape, context: FitContext, selection: Cost) -> list[Cost]:
        """Return the costs of the method's stages, by default one pass, and the selection."""
        return [summing_pass(shape, "scores", 8 * NUMBERS_A_COLUMN * shape.d), selection]


def row_blocks_of(values: Any) -> RowBlocks:
    """Return the blocks of a `per_row_array`."""
    if isinstance(values, np.ndarray):
        return RowBlocks.of(values)
    return RowBlocks(list(chunks_of(values).flat), np.cumsum([0, *values.chunks[0]]))


def per_row_array(
    rows: RowBlocks, row_shape: tuple[int, ...], dtype: Any, persist: bool = True
) -> Any:
    """Return a NumPy array if it is small, and else a Dask array of the blocks."""
    if not rows.is_lazy:
        return rows.gather()
    rows = rows.persist() if persist else rows
    array = rows.to_dask(row_shape, dtype)
    return rows.gather() if array.nbytes < gather_limit() / 4 else array


@dataclass(frozen=True, eq=False)
class SampleGraphAlgorithm(Algorithm):
    graph: AnyGraph | SampleGraphOptions
    """The user's graph, or how to build one."""

    has_sample_graph = True

    @property
    def fingerprint(self) -> dict[str, Any]:
        """The options, for a checkpoint's key. A graph has a fingerprint of its own."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(value, AnyGraph | SampleGraphOptions)
        }

    def check(self, context: FitContext) -> None:
        if isinstance(self.graph, SampleGraphOptions):
            self.graph.neighbor_count(context.dataset.n_rows, context.dataset.is_sparse)

    def repairs(self, context: FitContext) -> Repairs:
        """Keep duplicate rows for a given graph, unless it is from a fit that left them out."""
        repairs = super().repairs(context)
        if isinstance(self.graph, AnyGraph) and not self.graph.facts.get("duplicate_rows"):
            return replace(repairs, duplicates=False)
        return repairs

    def with_landmarks(self) -> Self | None:
        if isinstance(self.graph, AnyGraph) or self.graph.with_landmarks() == self.graph:
            return None
        return replace(self, graph=self.graph.with_landmarks())

    def without_rows(self, dropped: DroppedRows) -> Self:
        if isinstance(self.graph, AnyGraph):
            return replace(self, graph=without_dropped(self.graph, dropped))
        return self

    def sample_graph(
        self, data: PreparedData, context: FitContext, basis: Array | None = None
    ) -> AnyGraph:
        if isinstance(self.graph, AnyGraph):
            return self.graph
        with stage("graph"):
            return build_sample_graph(data, self.graph, context.seed, basis, context.cache)

    def costs(self, shape: Shape, context: FitContext, selection: Cost) -> list[Cost]:
        if isinstance(self.graph, AnyGraph):
            graph = GraphSize.of(self.graph)
        else:
            graph = sample_graph_size(shape, self.graph)
            if context.scale == "whiten" and graph.cost and not self.graph.needs_gram(shape.n):
                graph = replace(graph, cost=components_cost(shape, "graph").then(graph.cost))
        return graph.with_later(*self.costs_on(shape, graph), selection)

    @abstractmethod
    def costs_on(self, shape: Shape, graph: GraphSize) -> list[Cost]:
        """Return the costs of the method's own stages, once it has its graph."""


@dataclass(frozen=True, eq=False)
class ClusteringAlgorithm(SampleGraphAlgorithm):
    """A method that expects a given number of groups of rows."""

    n_clusters: int

    def check(self, context: FitContext) -> None:
        self.cluster_count(context.dataset.n_rows)
        super().check(context)

    def cluster_count(self, n_rows: int) -> int:
        """Return the number of clusters. The default is lowered for data with fewer rows."""
        check_count("n_clusters", self.n_clusters)
        if self.n_clusters > n_rows and self.n_clusters != USUAL_CLUSTERS:
            raise InputError(f"n_clusters={self.n_clusters} is more than n_samples={n_rows}.")
        return min(self.n_clusters, n_rows)


def embedding_cost(shape: Shape, graph: GraphSize, count: int) -> Cost:
    if graph.n_landmarks:
        made = with_spares(count) * graph.itemsize
        return landmark_rows_cost(shape, "embedding", made, count * graph.itemsize)
    return iterating_cost(shape, graph, "embedding", with_spares(count) * graph.itemsize)
