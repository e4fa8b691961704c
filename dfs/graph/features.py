"""The graph between columns: exact, from tiles of similarities, or by an approximate search."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfs.blocks.checkpoint import NO_CACHE, StageCache
from dfs.blocks.exchange import Layout, SparseRows
from dfs.blocks.resources import block_bounds, check_edges_fit
from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError, warn
from dfs.graph.graph import Adjacency, resumable_graph
from dfs.graph.search import COLUMNS_EFFORT, COMPONENTS, SEARCHES, approximate_search
from dfs.graph.similarities import (
    MEASURES,
    Measure,
    SimilarityTiles,
    edges_by_stripes,
    suits_stripes,
    tile_side,
)
from dfs.kernels.block import only_entries, sample_rows, unit_rows
from dfs.kernels.moments import as_points
from dfs.kernels.neighbors import Nearest, SearchSpec, column_distances
from dfs.kernels.similarity import EdgeRule, TileSide, as_similarities
from dfs.parameters import check_choice, check_count, check_number, is_auto
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.gram import principal_components
from dfs.types import Array, Block

DEFAULT_NEIGHBORS = 32
SAMPLED_COLUMNS = 2048
COLUMNS_IN_HISTOGRAM = 512
MOST_DENSE_COLUMNS_FOR_EXACT = 50_000
MOST_SPARSE_COLUMNS_FOR_EXACT = 200_000

SPARE_CANDIDATES = 16
MEASURED_COLUMNS = 64
LEAST_WEIGHT_FOUND = 0.9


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
            return min(DEFAULT_NEIGHBORS, max(n_features - 1, 1))
        if int(self.n_neighbors) >= n_features:
            raise InputError(
                f"n_neighbors={self.n_neighbors} needs more columns than n_features={n_features}. "
                f"Ask for at most {n_features - 1}."
            )
        return int(self.n_neighbors)


def build_feature_graph(
    data: PreparedData,
    options: FeatureGraphOptions,
    seed: int,
    layers: Array | None = None,
    *,
    as_given: bool = False,
    cache: StageCache = NO_CACHE,
) -> Adjacency:
    """Return a graph over all d columns, in which inactive columns are isolated.

    With `layers`, which number each column's modality, a column has neighbours in every layer.
    """
    layer_of = np.zeros(data.n_features, np.int64) if layers is None else layers

    def build() -> Adjacency:
        graph = resumable_graph(
            lambda: ["features", data.fingerprint, options, seed, layer_of, as_given],
            lambda: _build(data, options, seed, layer_of, as_given),
        )
        if (share := graph.facts.get("recall_by_weight", 1)) < LEAST_WEIGHT_FOUND:
            warn(
                f"The quick search for similar columns found edges with only {share:.0%} of the "
                "weight of the true strongest ones, as when most columns are noise, so the "
                "ranking may be off. neighbors='exact' (--neighbors exact) finds them all, in time "
                "that grows with the square of the columns."
            )
        return graph

    if (threshold := options.threshold) is None:
        return build()
    inputs = data, replace(options, threshold=None), seed, as_given
    lowest, graph = cache.get("similarities", inputs, lambda: (threshold, build()))
    if lowest >= threshold:
        return graph if lowest == threshold else build()
    # An earlier fit of a sweep kept every edge that this one needs.
    weights = graph.weights.in_full().map(_above, threshold * (1 + data.tolerance))
    facts = {**graph.facts, "threshold": threshold}
    return replace(graph, weights=SparseRows.of(weights), facts=facts)


def _build(
    data: PreparedData, options: FeatureGraphOptions, seed: int, layers: Array, as_given: bool
) -> Adjacency:
    measure, side = MEASURES[options.similarity](data, as_given), tile_side(options.similarity)
    facts: dict[str, Any] = {"similarity": options.similarity}
    if options.by_strength:
        k, threshold = 0, _threshold(data, options, _sampled(data, measure, side, seed))
        facts["threshold"] = threshold
    else:
        k, threshold = options.neighbor_count(data.n_features), 0.0
        facts["n_neighbors"] = k
    # A similarity that ties with the threshold is not above it.
    threshold = max(threshold * (1 + data.tolerance), measure.rounding)
    rule = EdgeRule(k, threshold, data.tolerance, int(layers.max()) + 1)
    is_sparse = data.dataset.is_sparse
    if options.is_exact(data.n_features, is_sparse) or data.active.sum() < 2:
        directed, search = _exact_edges(data, measure, side, rule, layers, seed)
    else:
        strongest, search = _strongest_correlations(data, k, threshold, seed)
        directed = RowBlocks.of(as_similarities(strongest, data.n_features))
    if not directed.is_lazy:
        directed = RowBlocks.of(directed.gather())
    directed = directed.persist()
    weights = SparseRows.symmetric(directed)
    return Adjacency(weights, Layout.natural(directed), True, facts | search)


def _exact_edges(
    data: PreparedData, measure: Measure, side: int, rule: EdgeRule, layers: Array, seed: int
) -> tuple[RowBlocks, dict[str, Any]]:
    columns = np.arange(data.n_features)
    every = TileSide(0, layers, np.isin(columns, _some_columns(data, COLUMNS_IN_HISTOGRAM, seed)))
    if suits_stripes(data, measure):
        edges, histograms = edges_by_stripes(data, measure, every, rule)
    else:
        edges, histograms = SimilarityTiles(data, measure, columns, side).edges(every, rule)
    return edges, {"search": "exact", "similarities": histograms.reduce(np.asarray).tolist()}


def _threshold(data: PreparedData, options: FeatureGraphOptions, similarities: Array) -> float:
    if options.quantile is None:
        threshold, cause = float(options.threshold or 0), f"threshold={options.threshold}"
    else:
        threshold = float(np.quantile(similarities, options.quantile))
        cause = f"quantile={options.quantile}"
    edges = (similarities > threshold).mean() * float(data.active.sum()) ** 2
    check_edges_fit(edges, cause, "Raise it, or use n_neighbors.")
    return threshold


def _sampled(data: PreparedData, measure: Measure, side: int, seed: int) -> Array:
    """Return the similarities of all pairs if their sums are in memory, and else of a sample."""
    count = SAMPLED_COLUMNS if measure.held is None else data.n_features
    columns = _some_columns(data, count, seed)
    if len(columns) < 2:
        return np.zeros(1)
    return SimilarityTiles(data, measure, columns, side).all_pairs()


def _some_columns(data: PreparedData, count: int, seed: int) -> Array:
    active = np.flatnonzero(data.active)
    return active[sample_rows(len(active), count, seed)]


def _above(block: Block, threshold: float) -> Block:
    return only_entries(block, block.data > threshold)


def _strongest_correlations(
    data: PreparedData, k: int, threshold: float, seed: int
) -> tuple[Nearest, dict[str, Any]]:
    """Return up to k edges above `threshold` for each column, at cost −|r|, and their recall.

    To avoid d² products, columns are points on the leading principal components. The cell search
    finds candidates there, and one pass over X gives their exact correlations.
    """
    data, active = data.with_unit_columns(), np.flatnonzero(data.active)
    candidates = _candidates(data, active, min(k + SPARE_CANDIDATES, len(active) - 1), seed)
    candidates.sort(axis=1)
    rows, others = np.broadcast_to(active[:, None], candidates.shape), candidates
    similarity = _similarities(data, active, candidates)
    # A column and its negation may both have been found.
    real = (np.diff(candidates, prepend=-1) > 0) & (others != rows) & (similarity > threshold)
    strongest = Nearest.empty(data.n_features, k, data.tolerance)
    strongest.insert(rows[real], others[real], -similarity[real])
    measured = active[sample_rows(len(active), MEASURED_COLUMNS, seed)]
    edges = as_similarities(strongest, data.n_features)
    either_way = edges[measured].maximum(edges[:, measured].T).toarray()
    return strongest, {"search": "approximate", **_recall(data, measured, either_way, k)}


def _candidates(data: PreparedData, active: Array, count: int, seed: int) -> Array:
    """Return each column's likely neighbours. Columns are also negated, since only |r| counts."""
    directions, variances = principal_components(data, min(COMPONENTS, data.n_features), seed)
    points = unit_rows((directions[active] * np.sqrt(variances)).astype(np.float32))
    points = np.concatenate([points, -points])
    row_bytes = points[0].nbytes
    blocks = RowBlocks.of(points)
    if data.blocks.is_lazy:
        # What the search keeps about a row outweighs its coordinates.
        row_bytes += 24 * count
        blocks = RowBlocks.spread(points, block_bounds(len(points), row_bytes))
    blocks = blocks.map(as_points, blocks.row_numbers(), False)
    spec = SearchSpec(np.ones(points.shape[1]), count)
    found = approximate_search(blocks, row_bytes, spec, np.asarray, COLUMNS_EFFORT, seed)
    indices = found.in_row_order()[1].take(np.arange(len(active)))
    return active.astype(np.int32)[indices % len(active)]


def _similarities(data: PreparedData, columns: Array, candidates: Array) -> Array:
    """Return |r| with the candidates. Between centred unit columns, r = 1 − d²/2."""
    distances = data.blocks.reduce(column_distances, columns, candidates)
    if (offset := data.offset).any():
        distances -= data.n_rows * (offset[columns, None] - offset[candidates]) ** 2
    return np.minimum(np.abs(1 - distances / 2), 1)


def _recall(data: PreparedData, columns: Array, found: Array, k: int) -> dict[str, float]:
    """Return the share of some columns' true edges that were found, by number and by weight."""
    indicators = np.zeros((data.n_features, len(columns)), np.float32)
    indicators[columns, np.arange(len(columns))] = 1
    similarities = np.abs(data.gram_times(indicators)).T
    similarities[np.arange(len(columns)), columns] = 0
    true, weights = (np.partition(rows, -k)[:, -k:] for rows in (similarities, found))
    hits = weights >= true.min(axis=1, keepdims=True) - 1e-5
    share = weights.sum() / true.sum() if true.any() else 1.0
    return {"recall": float(hits.mean()), "recall_by_weight": min(float(share), 1.0)}
