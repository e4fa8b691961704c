"""What the methods on the graph between rows share: that graph, and its spectral embedding.

The embedding is the lowest eigenvectors of L = I − S, after the trivial D^½·1.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable, saved_to_scratch
from dfs.blocks.job import report_round, stage
from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError
from dfs.graph.coarse import coarse_eigenvectors, has_coarse_graph
from dfs.graph.graph import Adjacency, AnyGraph
from dfs.graph.landmarks import LandmarkGraph
from dfs.graph.samples import SampleGraphOptions, build_sample_graph
from dfs.graph.subgraphs import without_dropped
from dfs.kernels.block import row_noise, take_columns
from dfs.methods.base import Algorithm, FitContext, warn_unless_converged
from dfs.parameters import check_count
from dfs.plan.costs import (
    LIVE_ITERATES,
    Cost,
    GraphSize,
    Shape,
    components_cost,
    iterating_cost,
    landmark_rows_cost,
    sample_graph_size,
)
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.dirty_rows import DroppedRows
from dfs.preprocessing.repairs import Repairs
from dfs.solver.eigen import Eigenpairs, leading_eigenpairs
from dfs.types import Array, Convergence

USUAL_CLUSTERS = 10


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
            self.graph.neighbor_count(context.matrix.n_rows, context.matrix.is_sparse)

    def repairs(self, context: FitContext) -> Repairs:
        """A given graph may need the copies, unless it is from a fit that left them out."""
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

    def sample_graph(self, data: PreparedData, seed: int, basis: Array | None = None) -> AnyGraph:
        if isinstance(self.graph, AnyGraph):
            return self.graph
        with stage("graph"):
            return build_sample_graph(data, self.graph, seed, basis).placed(iterate_bytes=0)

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
        """Of the method's own stages, once it has its graph."""


@dataclass(frozen=True, eq=False)
class ClusteringAlgorithm(SampleGraphAlgorithm):
    """For a method that expects so many groups of rows."""

    n_clusters: int

    def check(self, context: FitContext) -> None:
        self.cluster_count(context.matrix.n_rows)
        super().check(context)

    def cluster_count(self, n_rows: int) -> int:
        """The default gives way to small data."""
        check_count("n_clusters", self.n_clusters)
        if self.n_clusters > n_rows and self.n_clusters != USUAL_CLUSTERS:
            raise InputError(f"n_clusters={self.n_clusters} is more than n_samples={n_rows}.")
        return min(self.n_clusters, n_rows)


def most_components(graph: AnyGraph) -> int:
    """Isolated nodes take no part, and one eigenvector is trivial."""
    graph.check_has_edges()
    if isinstance(graph, LandmarkGraph):
        return len(graph.spectrum[0])
    return graph.n_nodes - graph.n_isolated - 1


def with_spares(count: int) -> int:
    return count + max(8, count // 2)


def placed_for(graph: AnyGraph, width: int, dtype: Any) -> AnyGraph:
    return graph.placed(LIVE_ITERATES * graph.n_nodes * width * np.dtype(dtype).itemsize)


def embed(
    graph: AnyGraph, wanted: int, width: int, tol: float, dtype: Any, seed: int
) -> Eigenpairs[RowBlocks]:
    """`width` Ritz pairs of S, in the graph's order, of which the first `wanted` meet `tol`."""
    if isinstance(graph, LandmarkGraph):
        return Eigenpairs(*graph.eigenpairs(width, dtype), Convergence(True, ()), products=0)
    eps = float(np.finfo(dtype).eps)

    def solve() -> Bundle:
        pairs = leading_eigenpairs(
            graph.normalised(width * np.dtype(dtype).itemsize),
            _start(graph, width, seed, dtype),
            graph.degrees.map(np.sqrt).persist(),
            wanted=wanted,
            tol=max(tol, 100 * eps),
            eps=eps,
            observe=report_round,
            checkpoint=saved_to_scratch,
        )
        found = {"values": pairs.values, "vectors": pairs.vectors, "products": pairs.products}
        return found | vars(pairs.convergence)

    settings = [graph.weights.blocks.is_lazy, wanted, width, tol, eps, seed]
    found = resumable("embedding", lambda: [graph.fingerprint, settings], solve)
    convergence = Convergence.among(found)
    warn_unless_converged(convergence, "The eigensolver", "Try more neighbours.")
    return Eigenpairs(found["values"], found["vectors"], convergence, found["products"])


def _start(graph: Adjacency, width: int, seed: int, dtype: Any) -> RowBlocks:
    if has_coarse_graph(graph, width):
        return coarse_eigenvectors(graph, width, dtype)
    return graph.layout.rows.map(_noise, graph.degrees, width, seed, dtype)


def _noise(rows: Array, degrees: Array, width: int, seed: int, dtype: Any) -> Array:
    return row_noise(rows, width, seed, dtype) * (degrees > 0)[:, None]


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The lowest eigenpairs of L after the trivial one, in the order and blocks of `graph`."""

    graph: AnyGraph
    values: Array
    vectors: RowBlocks

    @classmethod
    def of(cls, graph: AnyGraph, count: int, seed: int, tol: float | None = None) -> Spectrum:
        """`count` pairs: but at least one, and no more than the graph has."""
        with stage("embedding"):
            most, dtype = most_components(graph), graph.dtype
            count = min(max(count, 1), most)
            width = min(with_spares(count), most)
            placed = placed_for(graph, width, dtype)
            tol = tol or (1e-3 if dtype == np.float32 else 1e-6)
            pairs = embed(placed, count, width, tol, dtype, seed)
            vectors = pairs.vectors.map(take_columns, np.arange(count)).persist()
        return cls(placed, np.maximum(1 - pairs.values[:count], 0), vectors)


def embedding_cost(shape: Shape, graph: GraphSize, count: int) -> Cost:
    if graph.n_landmarks:
        made = with_spares(count) * graph.itemsize
        return landmark_rows_cost(shape, "embedding", made, count * graph.itemsize)
    return iterating_cost(shape, graph, "embedding", with_spares(count) * graph.itemsize)
