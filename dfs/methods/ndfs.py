"""Nonnegative discriminative feature selection, of Li, Yang, Liu, Zhou and Lu (2012).

Over cluster indicators F ≥ 0 and weights W it minimises, by turns,

    tr(FᵀLF) + α·(‖ZW − F‖² + β·β_max·Σ_j ‖W_j‖) + γ/2·‖FᵀF − I‖²
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable, saved_to_scratch
from dfs.blocks.job import stage
from dfs.blocks.rows import RowBlocks
from dfs.graph.embedding import Spectrum
from dfs.graph.graph import AnyGraph
from dfs.kernels.kmeans import first_centres, first_labels
from dfs.methods.base import (
    ClusteringAlgorithm,
    FitContext,
    Solution,
    embedding_cost,
    per_row_array,
)
from dfs.methods.bsfs import alternate, kmeans_sample, regression_cost, regression_on
from dfs.parameters import check_count, check_number
from dfs.plan.costs import Cost, GraphSize, Shape, cross_cost, holds_gram, iterating_cost
from dfs.preprocessing.data import PreparedData
from dfs.selection.scores import FeatureScores
from dfs.solver.eigen import inner
from dfs.solver.irls import row_norms
from dfs.types import Array, Convergence

F_STEPS = 6
LIFT = 0.1
"""The length of the constant that is added to each indicator, since a zero could never grow."""


@dataclass(frozen=True, eq=False)
class Ndfs(ClusteringAlgorithm):
    alpha: float
    beta: float
    gamma: float
    tol: float
    max_iter: int

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, "(0, inf)")
        check_number("beta", self.beta, "(0, 1)")
        check_number("gamma", self.gamma, "(0, inf)")
        check_number("tol", self.tol, "[0, inf)")
        check_count("max_iter", self.max_iter)

    def fit(self, data: PreparedData, context: FitContext) -> Solution:
        graph, seed = self.sample_graph(data, context), context.seed
        count = max(self.cluster_count(data.n_rows), 2)  # no column predicts a single cluster
        spectrum = Spectrum.of(graph, count - 1, seed)
        with stage("alternation"):
            found = resumable(
                "ndfs",
                lambda: [data.fingerprint, spectrum.graph.fingerprint, self.fingerprint, seed],
                lambda: self._minimise(data, spectrum, count, seed),
            )
            weights, labels = found["weights"], found["indicators"].map(np.argmax, 1)
            sizes = labels.reduce(np.bincount, None, weights.shape[1])
            attributes = {
                "weights_": weights,
                "embedding_": per_row_array(found["indicators"], weights.shape[1:], np.float64),
                "labels_": per_row_array(labels, (), np.intp),
            }
        convergence = Convergence.among(found)
        convergence.warn_unless_converged("NDFS", "Raise max_iter.")
        features = FeatureScores(
            row_norms(weights), target=found["target"], tiebreak=found["nearness"]
        )
        diagnostics = {"eigenvalues": spectrum.values.tolist(), "cluster_sizes": sizes.tolist()}
        return Solution(features, graph, convergence, diagnostics, attributes)

    def _minimise(self, data: PreparedData, spectrum: Spectrum, count: int, seed: int) -> Bundle:
        start = _first_indicators(spectrum.vectors, count, seed)
        state = Alternation(data, spectrum.graph, start, self)
        return {
            **vars(alternate(state.improve, state.objective, self.tol, self.max_iter)),
            "weights": state.regression.weights,
            "target": state.target,
            "nearness": row_norms(state.regression.gradient(state.target)),
            "indicators": spectrum.graph.layout.restore(state.indicators),
        }

    def costs_on(self, shape: Shape, graph: GraphSize) -> list[Cost]:
        count, regression = self.cluster_count(shape.n), regression_cost(shape)
        indicators = iterating_cost(shape, graph, "alternation", 12 * count)
        cost = regression.then(cross_cost(shape, "alternation", count)).then(indicators)
        # A round takes Z·W and Zᵀ·F; and G·W and G's parts, unless G is held.
        passes = 2 + (1 + regression.passes) * (not holds_gram(shape))
        cost = replace(cost.plus(client=40 * shape.d * count), passes=passes, each_round=True)
        return [embedding_cost(shape, graph, count), cost]


class Alternation:
    """The state (F, W), of which each round improves one and then the other."""

    indicators: RowBlocks
    _smoothed: RowBlocks
    _overlaps: Array

    def __init__(
        self, data: PreparedData, graph: AnyGraph, start: RowBlocks, options: Ndfs
    ) -> None:
        self._data, self._layout, self._options = data, graph.layout, options
        self._normalised = graph.normalised(8 * options.n_clusters)
        self._move_to(start)
        self.target = data.cross(self._layout.restore(self.indicators))
        self.regression = regression_on(data, self.target, options.beta)
        self.regression.improve(self.target, options.tol)

    def objective(self) -> float:
        length, options = np.trace(self._overlaps), self._options
        roughness = length - np.trace(self.indicators.reduce(inner, self._smoothed))
        fit = length + self.regression.cost(self.target)
        skew = np.square(self._overlaps - np.eye(len(self._overlaps))).sum()
        return float(roughness + options.alpha * fit + options.gamma / 2 * skew)

    def improve(self) -> None:
        predicted = self._layout.arrange(self._data.times(self.regression.weights))
        weights = self._options.alpha, self._options.gamma
        for _ in range(F_STEPS):
            pulls = self._smoothed, predicted, self._overlaps
            self._move_to(self.indicators.map(_updated, *pulls, *weights))
        self.indicators = saved_to_scratch(self.indicators)
        self.target = self._data.cross(self._layout.restore(self.indicators))
        self.regression.admit(self.target)
        self.regression.improve(self.target, self._options.tol)

    def _move_to(self, indicators: RowBlocks) -> None:
        self.indicators = indicators.persist()
        self._smoothed = self._normalised(self.indicators).persist()
        self._overlaps = self.indicators.reduce(inner, self.indicators)


def _first_indicators(embedding: RowBlocks, count: int, seed: int) -> RowBlocks:
    """Return the indicators of a spectral clustering. A cluster that stays empty gets none."""
    sample = kmeans_sample(embedding.n_rows, count, seed)
    centres = first_centres(embedding.take(sample), count, seed)
    labels = embedding.map(first_labels, centres).persist()
    return labels.map(_lifted, labels.reduce(np.bincount, None, count))


def _lifted(labels: Array, sizes: Array) -> Array:
    present = np.flatnonzero(sizes)
    return (labels[:, None] == present) / np.sqrt(sizes[present]) + LIFT / np.sqrt(sizes.sum())


def _updated(
    indicators: Array,
    smoothed: Array,
    predicted: Array,
    overlaps: Array,
    alpha: float,
    gamma: float,
) -> Array:
    """Multiply F by the root of the gradient's negative part over its positive part.

    The paper's rule has the same fixed points, but its divisor can turn negative unless γ is huge.
    """
    up = smoothed + alpha * np.maximum(predicted, 0) + gamma * indicators
    down = (1 + alpha) * indicators - alpha * np.minimum(predicted, 0)
    down += gamma * indicators @ overlaps
    return indicators * np.sqrt(up) / np.sqrt(np.maximum(down, np.finfo(float).tiny))
