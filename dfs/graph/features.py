"""The graph between columns: their similarities, thinned tile by tile."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfs.blocks.layout import Layout
from dfs.blocks.rows import RowBlocks
from dfs.blocks.sparse import SparseRows, transposed
from dfs.errors import InputError
from dfs.graph.adjacency import Adjacency, resumable_graph
from dfs.graph.capacity import check_edges_fit
from dfs.graph.neighbors import SEARCHES
from dfs.graph.similarities import MEASURES, Measure, measure_of, tile_side
from dfs.graph.stripes import edges_by_stripes, suits_stripes
from dfs.graph.thinning import above_threshold
from dfs.graph.tiles import SimilarityTiles
from dfs.graph.wide import strongest_correlations
from dfs.kernels.draws import sample_rows
from dfs.kernels.strongest import Rule, Side, as_similarities
from dfs.kernels.weights import union
from dfs.moments.scaled import Scaled
from dfs.parameters import check_choice, check_count, check_number, is_auto
from dfs.records import Array

USUAL_NEIGHBORS = 32
SAMPLED_COLUMNS = 2048
COLUMNS_IN_HISTOGRAM = 512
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
        check_choice("similarity", self.similarity, MEASURES)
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
        if self.always_exact and self.neighbors == "approximate":
            raise InputError(
                "A threshold, a quantile or a similarity other than 'pearson' is always exact. "
                "Leave neighbors at 'auto'."
            )

    @property
    def by_strength(self) -> bool:
        return self.threshold is not None or self.quantile is not None

    @property
    def always_exact(self) -> bool:
        return self.by_strength or self.similarity != "pearson"

    def is_exact(self, n_features: int, is_sparse: bool) -> bool:
        if self.neighbors != "auto":
            return self.neighbors == "exact"
        most = MOST_SPARSE_COLUMNS_FOR_EXACT if is_sparse else MOST_DENSE_COLUMNS_FOR_EXACT
        return self.always_exact or n_features <= most

    def neighbor_count(self, n_features: int) -> int:
        if is_auto(self.n_neighbors):
            return min(USUAL_NEIGHBORS, max(n_features - 1, 1))
        if int(self.n_neighbors) >= n_features:
            raise InputError(
                f"n_neighbors={self.n_neighbors} needs more columns than n_features={n_features}. "
                f"Ask for at most {n_features - 1}."
            )
        return int(self.n_neighbors)


def build_feature_graph(
    data: Scaled,
    options: FeatureGraphOptions,
    seed: int,
    layers: Array | None = None,
    *,
    as_given: bool = False,
) -> Adjacency:
    """A graph over all d columns, in which one that takes no part is isolated.

    With `layers`, which number each column's modality, a column has neighbours in every layer.
    """
    layer_of = np.zeros(data.n_features, np.int64) if layers is None else layers

    def build() -> Adjacency:
        return resumable_graph(
            lambda: ["features", data.identity, options, seed, layer_of, as_given],
            lambda: _build(data, options, seed, layer_of, as_given),
        )

    if options.threshold is None:
        return build()
    inputs = data, replace(options, threshold=None), seed, as_given
    return above_threshold(options.threshold, data.tolerance, inputs, build)


def _build(
    data: Scaled, options: FeatureGraphOptions, seed: int, layers: Array, as_given: bool
) -> Adjacency:
    measure, side = measure_of(options.similarity, data, as_given), tile_side(options.similarity)
    facts: dict[str, Any] = {"similarity": options.similarity}
    if options.by_strength:
        k, threshold = 0, _threshold(data, options, _sampled(data, measure, side, seed))
        facts["threshold"] = threshold
    else:
        k, threshold = options.neighbor_count(data.n_features), 0.0
        facts["n_neighbors"] = k
    # A similarity that ties with the threshold is not above it.
    threshold = max(threshold * (1 + data.tolerance), measure.rounding)
    rule = Rule(k, threshold, data.tolerance, int(layers.max()) + 1)
    is_sparse = data.survey.matrix.is_sparse
    if options.is_exact(data.n_features, is_sparse) or data.survey.active.sum() < 2:
        directed, search = _exact_edges(data, measure, side, rule, layers, seed)
    else:
        strongest, search = strongest_correlations(data, k, threshold, seed)
        directed = RowBlocks.of(as_similarities(strongest, data.n_features))
    if not directed.is_lazy:
        directed = RowBlocks.of(directed.gather())
    directed = directed.hold()
    weights = SparseRows.of(directed.map(union, transposed(directed)))
    return Adjacency(weights, Layout.natural(directed), True, facts | search)


def _exact_edges(
    data: Scaled, measure: Measure, side: int, rule: Rule, layers: Array, seed: int
) -> tuple[RowBlocks, dict[str, Any]]:
    columns = np.arange(data.n_features)
    every = Side(0, layers, np.isin(columns, _some_columns(data, COLUMNS_IN_HISTOGRAM, seed)))
    if suits_stripes(data, measure):
        edges, histograms = edges_by_stripes(data, measure, every, rule)
    else:
        edges, histograms = SimilarityTiles(data, measure, columns, side).edges(every, rule)
    return edges, {"search": "exact", "similarities": histograms.reduce(np.asarray).tolist()}


def _threshold(data: Scaled, options: FeatureGraphOptions, similarities: Array) -> float:
    if options.quantile is None:
        threshold, cause = float(options.threshold or 0), f"threshold={options.threshold}"
    else:
        threshold = float(np.quantile(similarities, options.quantile))
        cause = f"quantile={options.quantile}"
    edges = (similarities > threshold).mean() * float(data.survey.active.sum()) ** 2
    check_edges_fit(edges, cause, "Raise it, or use n_neighbors.")
    return threshold


def _sampled(data: Scaled, measure: Measure, side: int, seed: int) -> Array:
    """The similarities of all pairs of columns if their sums are held, and else of a sample."""
    count = SAMPLED_COLUMNS if measure.held is None else data.n_features
    columns = _some_columns(data, count, seed)
    if len(columns) < 2:
        return np.zeros(1)
    return SimilarityTiles(data, measure, columns, side).all_pairs()


def _some_columns(data: Scaled, count: int, seed: int) -> Array:
    active = np.flatnonzero(data.survey.active)
    return active[sample_rows(len(active), count, seed)]
