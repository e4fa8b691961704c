"""SPEC, of Zhao and Liu (2007): where a column lies in the spectrum of the sample graph.

With α_j the cosine between D^½·f and the eigenvector of L for λ_j, the criteria are

    φ1 = Σ_j λ_j·α_j²        φ2 = φ1 / (1 − α_0²)        φ3 = Σ_{0<j<K} (2 − λ_j)·α_j²

φ2 is the Laplacian Score, so neither it nor φ1 needs an eigenvector.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dfs.blocks.job import stage
from dfs.blocks.rows import RowBlocks
from dfs.graph.embedding import Spectrum
from dfs.graph.graph import AnyGraph
from dfs.kernels.block import Scaling, reciprocal, scale_rows, scaled_cross, scaled_squares
from dfs.methods.base import ClusteringAlgorithm, FitContext, Solution, embedding_cost
from dfs.methods.laplacian import LEAST_WEIGHT, WORST, laplacian, laplacian_cost
from dfs.parameters import check_choice
from dfs.plan.costs import Cost, GraphSize, Shape, cross_cost
from dfs.preprocessing.data import PreparedData
from dfs.selection.scores import FeatureScores
from dfs.types import Array, Block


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
        _sums, data.scaling, graph.layout.restore(pulled), graph.layout.restore(graph.degrees)
    )
    return products**2 * reciprocal(squares)[:, None]


def _sums(block: Block, scaling: Scaling, pulled: Array, degrees: Array) -> tuple[Array, Array]:
    """Return Zᵀ·D^½·ξ, and fᵀDf for each column f."""
    return scaled_cross(block, scaling, pulled), scaled_squares(block, scaling, degrees)


def _trivial(degrees: Array, volume: float) -> Array:
    return np.sqrt(degrees / volume)[:, None]
