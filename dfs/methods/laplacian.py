"""The Laplacian Score of He, Cai and Niyogi (2005): how smooth a column is over the sample graph.

With f̃ = f − (fᵀD1 / 1ᵀD1)·1, it is f̃ᵀ(D − A)f̃ / f̃ᵀDf̃, and lower is better.
"""

import math

import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.blocks.panels import column_panels
from dfs.blocks.progress import stage
from dfs.blocks.routes import Lookup
from dfs.blocks.settings import Resources, current_resources
from dfs.blocks.sizing import blocks_at_once
from dfs.blocks.sparse import LocalRows
from dfs.graph.adjacency import Adjacency
from dfs.kernels.block import weighted_sums
from dfs.kernels.pairs import roughness
from dfs.methods.outcome import Outcome
from dfs.moments.scaled import Scaled
from dfs.records import Array, Block
from dfs.selection.choose import Merits

WORST = 2.0
LEAST_WEIGHT = 1e-6


def laplacian(data: Scaled, graph: Adjacency) -> Outcome:
    graph.check_has_edges()

    def score() -> Bundle:
        return {"scores": laplacian_scores(data, graph.spread() if data.blocks.is_lazy else graph)}

    with stage("scores"):
        textbook = resumable("laplacian", lambda: [data.identity, graph.identity], score)["scores"]
    scores = 1 - textbook
    merits = Merits(scores, weights=np.maximum(scores, LEAST_WEIGHT), noise=textbook)
    return Outcome(merits, graph, attributes={"laplacian_scores_": textbook})


def laplacian_scores(data: Scaled, graph: Adjacency) -> Array:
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
        values = touched.fetch(graph.layout.beside(waiting.pop(0)).hold())
        sums = graph.weights.blocks.map(_sums, values, graph.degrees).hold(at_once)
        del values
        rough, total, squares = np.sum(sums.collect(), axis=0)
        spread = squares - total**2 / (volume or 1)
        varies = spread > 1e-12 * squares  # on the rows that have edges
        scores[columns[varies]] = rough[varies] / 2 / spread[varies]
    return np.minimum(scores, WORST)


def panel_count(resources: Resources, n_rows: int, most_touched: int, row_bytes: float) -> int:
    """Enough panels that the workers can hold one, and a task the rows that its edges touch."""
    shares = 3 * n_rows / resources.room, most_touched / (2 * resources.block_bytes)
    return math.ceil(max(shares) * row_bytes)


def _sums(rows: LocalRows, values: Block, degrees: Array) -> tuple[Array, Array, Array]:
    return roughness(rows.matrix, values), *weighted_sums(values[: len(degrees)], degrees)
