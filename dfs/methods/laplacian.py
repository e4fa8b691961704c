"""The Laplacian Score of He, Cai and Niyogi (2005): how smooth a column is over the sample graph.

With f̃ = f − (fᵀD1 / 1ᵀD1)·1, it is f̃ᵀ(D − A)f̃ / f̃ᵀDf̃, and lower is better.
"""

import numpy as np

from dfs.blocks.panels import column_panels
from dfs.blocks.progress import stage
from dfs.blocks.settings import current_resources
from dfs.blocks.sparse import LocalRows
from dfs.graph.adjacency import Adjacency
from dfs.kernels.block import roughness, weighted_sums
from dfs.methods.outcome import Outcome
from dfs.moments.scaled import Scaled
from dfs.records import Array, Block
from dfs.selection.choose import Merits

WORST = 2.0
LEAST_WEIGHT = 1e-6
COPIES_OF_A_PANEL = 3


def laplacian(data: Scaled, graph: Adjacency) -> Outcome:
    with stage("scores"):
        textbook = laplacian_scores(data, graph.spread() if data.blocks.is_lazy else graph)
    scores = 1 - textbook
    merits = Merits(scores, weights=np.maximum(scores, LEAST_WEIGHT))
    return Outcome(merits, graph, attributes={"laplacian_scores_": textbook})


def laplacian_scores(data: Scaled, graph: Adjacency) -> Array:
    """An edge joins rows of any two blocks, so all rows of a few columns are needed at once."""
    size = data.n_rows * data.n_features * data.cell_bytes
    count = int(np.ceil(COPIES_OF_A_PANEL * size / current_resources().room))
    panels = np.array_split(np.arange(data.n_features), min(count, data.n_features))
    volume = graph.degrees.reduce(np.sum)
    scores = np.full(data.n_features, WORST)
    for columns, panel in zip(
        panels, column_panels(data.blocks, panels, data.cell_bytes), strict=True
    ):
        values = graph.weights.with_halo(graph.layout.arrange(panel))
        rough, total, squares = graph.weights.blocks.reduce(_sums, values, graph.degrees)
        spread = squares - total**2 / (volume or 1)
        varies = spread > 1e-12 * squares  # on the rows that have edges
        scores[columns[varies]] = rough[varies] / 2 / spread[varies]
    return np.minimum(scores, WORST)


def _sums(rows: LocalRows, values: Block, degrees: Array) -> tuple[Array, Array, Array]:
    return roughness(rows.matrix, values), *weighted_sums(values[: len(degrees)], degrees)
