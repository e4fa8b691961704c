"""How smooth a column is over the sample graph: the Laplacian Score, and SPEC.

With f̃ = f − (fᵀD1 / 1ᵀD1)·1, the score of He, Cai and Niyogi (2005) is f̃ᵀ(D − A)f̃ / f̃ᵀDf̃, and
lower is better. With α_j the cosine between D^½·f and the eigenvector of L for λ_j, the criteria of
SPEC (Zhao and Liu, 2007) are

    φ1 = Σ_j λ_j·α_j²        φ2 = φ1 / (1 − α_0²)        φ3 = Σ_{0<j<K} (2 − λ_j)·α_j²

φ2 is the Laplacian Score, so neither it nor φ1 needs an eigenvector.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dfs.blocks.checkpoint import Bundle, column_panels, resumable
from dfs.blocks.exchange import LocalRows, Lookup, SparseRows
from dfs.blocks.job import stage
from dfs.blocks.resources import Resources, blocks_at_once, current_resources
from dfs.blocks.rows import RowBlocks
from dfs.dataset.dataset import Dataset
from dfs.graph.embedding import Spectrum
from dfs.graph.graph import Adjacency, AnyGraph
from dfs.graph.landmarks import LandmarkGraph
from dfs.graph.samples import SampleGraphOptions, is_exact
from dfs.kernels.batches import less_shifts
from dfs.kernels.block import (
    Scaling,
    entries,
    entry_rows,
    only_entries,
    reciprocal,
    scale_rows,
    scaled_cross,
    scaled_squares,
    strips,
    weighted_sums,
)
from dfs.kernels.compiling import kernel
from dfs.kernels.intrinsics import EDGES_AHEAD, prefetch_row
from dfs.methods.base import (
    ClusteringAlgorithm,
    FitContext,
    SampleGraphAlgorithm,
    Solution,
    embedding_cost,
)
from dfs.parameters import check_choice, is_auto
from dfs.plan.costs import Cost, GraphSize, Shape, cross_cost, panels_cost, summing_pass
from dfs.preprocessing.data import WIDEST_HELD_GRAM, PreparedData
from dfs.selection.scores import FeatureScores
from dfs.types import Array, Block, Entries

WORST = 2.0
LEAST_WEIGHT = 1e-6
CENTRED_VALUES = 2**20
MOST_COPIED_VALUES = 2**27
WIDEST_UNCOPIED = 4 * WIDEST_HELD_GRAM
"""On more columns, the passes that landmarks need cost more than a copy."""


@dataclass(frozen=True, eq=False)
class LaplacianScore(SampleGraphAlgorithm):
    def fit(self, data: PreparedData, context: FitContext) -> Solution:
        return laplacian(data, self.sample_graph(data, context))

    def costs_on(self, shape: Shape, graph: GraphSize) -> list[Cost]:
        return [laplacian_cost(shape, graph)]


def without_copying(
    graph: AnyGraph | SampleGraphOptions, dataset: Dataset
) -> AnyGraph | SampleGraphOptions:
    """Return landmarks for a tall dense X, unless the user chose the neighbours.

    An edge between neighbours may join any two blocks, so scores on those need a copy of X.
    """
    n, d = dataset.shape
    is_tall = d <= WIDEST_UNCOPIED and n * d > MOST_COPIED_VALUES and not is_exact("auto", n)
    is_dense_and_tall = is_tall and not dataset.is_sparse
    if is_dense_and_tall and isinstance(graph, SampleGraphOptions) and is_auto(graph.n_neighbors):
        return graph.with_landmarks()
    return graph


def laplacian(data: PreparedData, graph: AnyGraph) -> Solution:
    graph.check_has_edges()

    def score() -> Bundle:
        if isinstance(graph, LandmarkGraph):
            return {"scores": landmark_scores(data, graph)}
        return {"scores": laplacian_scores(data, graph.spread() if data.blocks.is_lazy else graph)}

    with stage("scores"):
        found = resumable("laplacian", lambda: [data.fingerprint, graph.fingerprint], score)
    textbook, scores = found["scores"], 1 - found["scores"]
    features = FeatureScores(scores, weights=np.maximum(scores, LEAST_WEIGHT), noise=textbook)
    return Solution(features, graph, attributes={"laplacian_scores_": textbook})


def laplacian_scores(data: PreparedData, graph: Adjacency) -> Array:
    """Return the scores, from all rows of a few columns at a time, since edges cross blocks."""
    edges = SparseRows.of(graph.weights.blocks.map(_each_edge_once, graph.weights.blocks.bounds))
    touched = Lookup(edges.with_halo(graph.layout.rows))
    centring = data.centring if data.is_low_rank else None
    codes = centring and touched.fetch(graph.layout.align(centring.batches.codes)).persist()
    data = data.sparse_part
    count = panel_count(
        current_resources(), data.n_rows, touched.counts.max(), data.n_features * data.cell_bytes
    )
    panels = np.array_split(np.arange(data.n_features), min(count, data.n_features))
    at_once = blocks_at_once(touched.counts * len(panels[0]) * data.cell_bytes)
    volume = graph.degrees.reduce(np.sum)
    scores = np.full(data.n_features, WORST)
    waiting = column_panels(data.blocks, panels, data.cell_bytes)
    for columns in panels:
        values = touched.fetch(graph.layout.align(waiting.pop(0)).persist(), at_once)
        shifts = centring and centring.shifts[:, columns] * data.scaling.factor[columns]
        sums = edges.blocks.map(_sums, values, graph.degrees, codes, shifts).persist(at_once)
        del values
        rough, total, squares = np.sum(sums.collect(), axis=0)
        spread = squares - total**2 / (volume or 1)
        varies = spread > 1e-12 * squares  # on the rows that have edges
        scores[columns[varies]] = rough[varies] / spread[varies]
    return np.minimum(scores, WORST)


def landmark_scores(data: PreparedData, graph: LandmarkGraph) -> Array:
    """Return the scores by fᵀAf = ‖Λ^-½·Bᵀf‖². A pass scores as many columns as Bᵀ·Z can hold."""
    n_linked, inverse_masses = graph.n_nodes - graph.n_isolated, reciprocal(graph.masses)
    total, smooth = np.zeros((2, data.n_features))
    count = landmark_panel_count(current_resources(), data.n_features, graph.n_landmarks)
    for columns in np.array_split(np.arange(data.n_features), count):
        sums = (data.narrowed(columns) if count > 1 else data).cross(graph.links)
        total[columns], smooth[columns] = sums.sum(axis=1), sums**2 @ inverse_masses
    squares = data.squared_lengths
    if graph.n_isolated:
        squares = data.unscaled.reduce(scaled_squares, data.scaling, graph.degrees)
    spread = squares - total**2 / n_linked
    varies = spread > data.tolerance * squares  # on the rows that have edges
    return np.where(varies, np.maximum(squares - smooth, 0) * reciprocal(spread), WORST)


def landmark_panel_count(resources: Resources, n_features: int, n_landmarks: int) -> int:
    return math.ceil(n_features / max(WIDEST_HELD_GRAM, resources.block_bytes // (8 * n_landmarks)))


def laplacian_cost(shape: Shape, graph: GraphSize) -> Cost:
    if graph.n_landmarks:
        count = landmark_panel_count(shape.resources, shape.d, graph.n_landmarks)
        return summing_pass(shape, "scores", 8 * graph.n_landmarks * shape.d / count, count)
    count = panel_count(shape.resources, shape.n, int(shape.touched_rows), shape.row_bytes)
    task = max(3, shape.hub_size) * shape.touched_rows * shape.row_bytes / count
    panel = Cost("scores", task=task, held=2 * shape.nbytes / count)
    return panels_cost(shape, "scores").then(panel).plus(held=graph.nbytes)


def panel_count(resources: Resources, n_rows: int, most_touched: int, row_bytes: float) -> int:
    """Return enough panels that the workers can hold one, and a task the rows of its edges."""
    shares = 3 * n_rows / resources.room, most_touched / (2 * resources.block_bytes)
    return math.ceil(max(shares) * row_bytes)


def _each_edge_once(rows: LocalRows, bounds: Array) -> Block:
    """Give one of two blocks all the edges between them, so that half as many rows are sent."""
    edges, own = rows.in_full(bounds[-1]), np.searchsorted(bounds, rows.start, "right")
    is_odd = (np.searchsorted(bounds, edges.indices, "right") - own) % 2 == 1
    return only_entries(edges, (edges.indices > rows.start + entry_rows(edges)) != is_odd)


def _sums(
    rows: LocalRows, values: Block, degrees: Array, codes: Array | None, shifts: Array | None
) -> Array:
    """Return the sums. Sparse values that need centring by batch are made dense strip by strip."""
    if codes is None or shifts is None:
        own = weighted_sums(values[: len(degrees)], degrees)
        return np.array([roughness(rows.matrix, values), *own])
    values = values.tocsc()
    centred = (
        less_shifts(values[:, strip], codes, shifts[:, strip])
        for strip in strips(values.shape[1], CENTRED_VALUES // len(codes) + 1)
    )
    return np.hstack([_sums(rows, strip, degrees, None, None) for strip in centred])


def roughness(weights: Block, values: Block) -> Array:
    """Return Σ_ij weights_ij · (values_i − values_j)² for each column of `values`."""
    if sparse.issparse(values):
        return np.maximum(_sparse_roughness(entries(weights), entries(values), values.shape[1]), 0)
    return _dense_roughness(entries(weights), values)


@kernel
def _dense_roughness(graph: Entries, values: Array) -> Array:
    indptr, indices, weights = graph
    total = np.zeros(values.shape[1])
    for i in range(len(indptr) - 1):
        own = values[i]
        for edge in range(indptr[i], indptr[i + 1]):
            prefetch_row(values, indices[min(edge + EDGES_AHEAD, len(indices) - 1)])
            other, weight = values[indices[edge]], np.float64(weights[edge])
            for j in range(len(total)):
                total[j] += weight * np.float64(own[j] - other[j]) ** 2
    return total


@kernel
def _sparse_roughness(graph: Entries, values: Entries, width: int) -> Array:
    """Use (a − b)² = a² + b·(b − 2a), so that each term needs only the entries of one row."""
    indptr, indices, weights = graph
    starts, columns, stored = values
    total, own = np.zeros(width), np.zeros(width)
    for i in range(len(indptr) - 1):
        degree = 0.0
        for at in range(starts[i], starts[i + 1]):
            own[columns[at]] = stored[at]
        for edge in range(indptr[i], indptr[i + 1]):
            degree += weights[edge]
            for at in range(starts[indices[edge]], starts[indices[edge] + 1]):
                j = columns[at]
                total[j] += weights[edge] * stored[at] * (stored[at] - 2 * own[j])
        for at in range(starts[i], starts[i + 1]):
            total[columns[at]] += degree * stored[at] ** 2
            own[columns[at]] = 0
    return total


@dataclass(frozen=True, eq=False)
class Spec(ClusteringAlgorithm):
    criterion: str

    def __post_init__(self) -> None:
        check_choice("criterion", self.criterion, ("phi1", "phi2", "phi3"))

    def fit(self, data: PreparedData, context: FitContext) -> Solution:
        graph = self.sample_graph(data, context)
        diagnostics = {}
        if self.criterion == "phi3":
            spectrum = Spectrum.of(graph, self.cluster_count(data.n_rows) - 1, context.seed)
            with stage("scores"):
                cosines = _squared_cosines(data, spectrum.graph, spectrum.vectors)
            scores = phi = cosines @ (2 - spectrum.values)
            diagnostics["eigenvalues"] = spectrum.values.tolist()
        else:
            phi = laplacian(data, graph).attributes["laplacian_scores_"]
            if self.criterion == "phi1":
                with stage("trivial vector"):
                    trivial = graph.degrees.map(_trivial, graph.degrees.reduce(np.sum))
                    rest = 1 - _squared_cosines(data, graph, trivial)[:, 0]
                phi = np.where(rest > data.tolerance, phi * rest, WORST)
            scores = 1 - phi
        features = FeatureScores(scores, weights=np.maximum(scores, LEAST_WEIGHT))
        return Solution(features, graph, diagnostics=diagnostics, attributes={"spec_scores_": phi})

    def costs_on(self, shape: Shape, graph: GraphSize) -> list[Cost]:
        if self.criterion == "phi3":
            count = self.cluster_count(shape.n)
            return [embedding_cost(shape, graph, count), cross_cost(shape, "scores", count)]
        trivial = [cross_cost(shape, "trivial vector", 2)] if self.criterion == "phi1" else []
        return [laplacian_cost(shape, graph), *trivial]


def _squared_cosines(data: PreparedData, graph: AnyGraph, vectors: RowBlocks) -> Array:
    """Return α² between each column and each of some unit vectors, in one pass."""
    pulled = vectors.map(scale_rows, graph.degrees.map(np.sqrt))
    products, squares = data.unscaled.reduce(
        _weighted_products,
        data.scaling,
        graph.layout.restore(pulled),
        graph.layout.restore(graph.degrees),
    )
    return products**2 * reciprocal(squares)[:, None]


def _weighted_products(
    block: Block, scaling: Scaling, pulled: Array, degrees: Array
) -> tuple[Array, Array]:
    """Return Zᵀ·D^½·ξ, and fᵀDf for each column f."""
    return scaled_cross(block, scaling, pulled), scaled_squares(block, scaling, degrees)


def _trivial(degrees: Array, volume: float) -> Array:
    return np.sqrt(degrees / volume)[:, None]
