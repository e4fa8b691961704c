"""The graph between columns: absolute Pearson correlations, thinned tile by tile."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfs.blocks.exchange import visit_pairs
from dfs.blocks.layout import Layout
from dfs.blocks.rows import RowBlocks
from dfs.blocks.sparse import SparseRows, transposed
from dfs.blocks.tasks import Part, call
from dfs.errors import InputError
from dfs.graph.adjacency import Adjacency, resumable_graph
from dfs.graph.capacity import check_edges_fit
from dfs.graph.neighbors import SEARCHES
from dfs.graph.thinning import above_threshold
from dfs.graph.wide import strongest_correlations
from dfs.kernels.block import reciprocal
from dfs.kernels.draws import sample_rows
from dfs.kernels.similarity import as_similarities, thin_tile
from dfs.kernels.weights import union
from dfs.moments.gram import GramTiles, correlation_among
from dfs.moments.scaled import Scaled
from dfs.parameters import check_choice, check_count, check_number, is_auto
from dfs.records import Array

USUAL_NEIGHBORS = 32
SAMPLED_COLUMNS = 2048
MOST_DENSE_COLUMNS_FOR_EXACT = 50_000
MOST_SPARSE_COLUMNS_FOR_EXACT = 200_000


@dataclass(frozen=True)
class FeatureGraphOptions:
    similarity: str = "pearson"
    n_neighbors: int | str = "auto"
    threshold: float | None = None
    quantile: float | None = None
    neighbors: str = "auto"

    def __post_init__(self) -> None:
        check_choice("similarity", self.similarity, ("pearson",))
        check_choice("neighbors", self.neighbors, SEARCHES)
        if not is_auto(self.n_neighbors):
            check_count("n_neighbors", self.n_neighbors)
        for name, value in (("threshold", self.threshold), ("quantile", self.quantile)):
            if value is not None:
                check_number(name, value, "[0, 1)")
        rules = [
            not is_auto(self.n_neighbors),
            self.threshold is not None,
            self.quantile is not None,
        ]
        if sum(rules) > 1:
            raise InputError("Give only one of n_neighbors, threshold and quantile.")
        if self.by_strength and self.neighbors == "approximate":
            raise InputError(
                "A threshold or a quantile is always exact. Leave neighbors at 'auto'."
            )

    @property
    def by_strength(self) -> bool:
        return self.threshold is not None or self.quantile is not None

    def is_exact(self, n_features: int, is_sparse: bool) -> bool:
        if self.neighbors != "auto":
            return self.neighbors == "exact"
        most = MOST_SPARSE_COLUMNS_FOR_EXACT if is_sparse else MOST_DENSE_COLUMNS_FOR_EXACT
        return self.by_strength or n_features <= most

    def neighbor_count(self, n_features: int) -> int:
        if is_auto(self.n_neighbors):
            return min(USUAL_NEIGHBORS, max(n_features - 1, 1))
        if int(self.n_neighbors) >= n_features:
            raise InputError(
                f"n_neighbors={self.n_neighbors} needs more columns than n_features={n_features}. "
                f"Ask for at most {n_features - 1}."
            )
        return int(self.n_neighbors)


def build_feature_graph(data: Scaled, options: FeatureGraphOptions, seed: int) -> Adjacency:
    """A graph over all d columns, in which one that takes no part is isolated."""

    def build() -> Adjacency:
        return resumable_graph(
            lambda: ["features", data.identity, options, seed], lambda: _build(data, options, seed)
        )

    if options.threshold is None:
        return build()
    inputs = data, replace(options, threshold=None), seed
    return above_threshold(options.threshold, data.tolerance, inputs, build)


def _build(data: Scaled, options: FeatureGraphOptions, seed: int) -> Adjacency:
    facts: dict[str, Any]
    if options.by_strength:
        k, threshold = 0, _threshold(data, options, seed)
        facts = {"threshold": threshold}
    else:
        k, threshold = options.neighbor_count(data.n_features), 0.0
        facts = {"n_neighbors": k}
    # An r that is zero but for rounding is no edge, and one that ties with the threshold is not
    # above it.
    threshold = max(threshold * (1 + data.tolerance), data.tolerance / 10)
    is_sparse = data.survey.matrix.is_sparse
    if options.is_exact(data.n_features, is_sparse) or data.survey.active.sum() < 2:
        edges, search = _from_all_tiles(data, k, threshold), {"search": "exact"}
    else:
        strongest, search = strongest_correlations(data, k, threshold, seed)
        edges = RowBlocks([strongest], np.array([0, data.n_features]))
    directed = edges.map(as_similarities, data.n_features)
    if not directed.is_lazy:
        directed = RowBlocks.of(directed.gather())
    directed = directed.hold()
    weights = SparseRows.of(directed.map(union, transposed(directed)))
    return Adjacency(weights, Layout.natural(directed), True, facts | search)


def _from_all_tiles(data: Scaled, k: int, threshold: float) -> RowBlocks:
    tiles = GramTiles(data, np.arange(data.n_features))
    inverse = reciprocal(np.sqrt(data.squared_lengths))

    def visit(i: int, j: int) -> Part:
        lengths = inverse[tiles.panels[i]], inverse[tiles.panels[j]]
        starts = int(tiles.bounds[i]), int(tiles.bounds[j])
        return call(thin_tile, tiles.tile(i, j), lengths, starts, k, threshold, data.tolerance)

    return RowBlocks(visit_pairs(len(tiles.panels), visit), tiles.bounds)


def _threshold(data: Scaled, options: FeatureGraphOptions, seed: int) -> float:
    similarities = _sampled_similarities(data, seed)
    if options.quantile is None:
        threshold, cause = float(options.threshold or 0), f"threshold={options.threshold}"
    else:
        threshold = float(np.quantile(similarities, options.quantile))
        cause = f"quantile={options.quantile}"
    edges = (similarities > threshold).mean() * float(data.survey.active.sum()) ** 2
    check_edges_fit(edges, cause, "Raise it, or use n_neighbors.")
    return threshold


def _sampled_similarities(data: Scaled, seed: int) -> Array:
    """Those of all pairs of columns if G is held, and else of the pairs in a sample."""
    columns = np.flatnonzero(data.survey.active)
    if len(columns) < 2:
        return np.zeros(1)
    if data.gram is None:
        columns = columns[sample_rows(len(columns), SAMPLED_COLUMNS, seed)]
    upper = ~np.tri(len(columns), dtype=bool)
    return np.abs(correlation_among(data, columns)[upper])
