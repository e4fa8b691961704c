"""The Laplacian Score of He, Cai and Niyogi (2005): how smooth a column is over the sample graph.

With f̃ = f − (fᵀD1 / 1ᵀD1)·1, it is f̃ᵀ(D − A)f̃ / f̃ᵀDf̃, and lower is better.
"""

import math
from dataclasses import dataclass

import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.blocks.exchange import LocalRows, Lookup
from dfs.blocks.job import stage
from dfs.blocks.panels import column_panels
from dfs.blocks.resources import Resources, blocks_at_once, current_resources
from dfs.graph.graph import Adjacency
from dfs.kernels.block import weighted_sums
from dfs.kernels.similarity import roughness
from dfs.methods.base import FitContext, MethodResult
from dfs.methods.spectral import SampleGraphAlgorithm
from dfs.plan.costs import (
    Cost,
    GraphSize,
    Shape,
    panels_cost,
)
from dfs.preprocessing.data import PreparedData
from dfs.selection.rules import FeatureScores
from dfs.types import Array, Block

WORST = 2.0
LEAST_WEIGHT = 1e-6


@dataclass(frozen=True, eq=False)
class LaplacianScore(SampleGraphAlgorithm):
    def fit(self, data: PreparedData, context: FitContext) -> MethodResult:
        return laplacian(data, self.sample_graph(data, context.seed))

    def costs_on(self, shape: Shape, graph: GraphSize) -> list[Cost]:
        return [laplacian_cost(shape, graph)]


def laplacian(data: PreparedData, graph: Adjacency) -> MethodResult:
    graph.check_has_edges()

    def score() -> Bundle:
        return {"scores": laplacian_scores(data, graph.spread() if data.blocks.is_lazy else graph)}

    with stage("scores"):
        textbook = resumable("laplacian", lambda: [data.fingerprint, graph.fingerprint], score)[
            "scores"
        ]
    scores = 1 - textbook
    features = FeatureScores(scores, weights=np.maximum(scores, LEAST_WEIGHT), noise=textbook)
    return MethodResult(features, graph, attributes={"laplacian_scores_": textbook})


def laplacian_scores(data: PreparedData, graph: Adjacency) -> Array:
    """An edge joins rows of any two blocks, so all rows of a few columns are needed at once."""
    touched = Lookup(graph.weights.with_halo(graph.layout.rows))
    count = panel_count(
        current_resources(), data.n_rows, touched.counts.max(), data.n_features * data.cell_bytes
    )
    panels = np.array_split(np.arange(data.n_features), min(count, data.n_features))
    at_once = blocks_at_once(touched.counts * len(panels[0]) * data.cell_bytes)
    volume = graph.degrees.reduce(np.sum)
    scores = np.full(data.n_features, WORST)
    waiting = column_panels(data.blocks, panels, data.cell_bytes)
    for columns in panels:
        values = touched.fetch(graph.layout.beside(waiting.pop(0)).persist())
        sums = graph.weights.blocks.map(_sums, values, graph.degrees).persist(at_once)
        del values
        rough, total, squares = np.sum(sums.collect(), axis=0)
        spread = squares - total**2 / (volume or 1)
        varies = spread > 1e-12 * squares  # on the rows that have edges
        scores[columns[varies]] = rough[varies] / 2 / spread[varies]
    return np.minimum(scores, WORST)


def laplacian_cost(shape: Shape, graph: GraphSize) -> Cost:
    count = panel_count(shape.resources, shape.n, int(shape.touched_rows), shape.row_bytes)
    task = 3 * shape.touched_rows * shape.row_bytes / count
    panel = Cost("scores", task=task, held=2 * shape.nbytes / count)
    return panels_cost(shape, "scores").then(panel).beside(held=graph.nbytes)


def panel_count(resources: Resources, n_rows: int, most_touched: int, row_bytes: float) -> int:
    """Enough panels that the workers can hold one, and a task the rows that its edges touch."""
    shares = 3 * n_rows / resources.room, most_touched / (2 * resources.block_bytes)
    return math.ceil(max(shares) * row_bytes)


def _sums(rows: LocalRows, values: Block, degrees: Array) -> tuple[Array, Array, Array]:
    return roughness(rows.matrix, values), *weighted_sums(values[: len(degrees)], degrees)
