"""Each column's strongest correlations, without the d² products of an exact search.

Columns are points on the leading principal components. The cell search finds candidates there, and
one pass over X gives their exact correlations.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dfs.blocks.rows import RowBlocks
from dfs.blocks.sizing import block_bounds
from dfs.graph.approximate import approximate_search
from dfs.graph.neighbors import COMPONENTS, FOR_A_GRAPH
from dfs.kernels.block import unit_rows
from dfs.kernels.draws import sample_rows
from dfs.kernels.edges import Nearest
from dfs.kernels.pairs import column_distances
from dfs.kernels.search import Wanted
from dfs.kernels.tally import as_points
from dfs.moments.components import principal_components
from dfs.moments.scaled import Scaled
from dfs.records import Array

SPARE_CANDIDATES = 16
MEASURED_COLUMNS = 64


def strongest_correlations(
    data: Scaled, k: int, threshold: float, seed: int
) -> tuple[Nearest, dict[str, Any]]:
    """Up to k edges above `threshold` for each column, whose costs are −|r|, and their recall."""
    data, active = data.with_unit_columns(), np.flatnonzero(data.survey.active)
    candidates = _candidates(data, active, min(k + SPARE_CANDIDATES, len(active) - 1), seed)
    candidates.sort(axis=1)
    rows, others = np.broadcast_to(active[:, None], candidates.shape), candidates
    similarity = _similarities(data, active, candidates)
    # A column and its mirror image may both have been found.
    real = (np.diff(candidates, prepend=-1) > 0) & (others != rows) & (similarity > threshold)
    strongest = Nearest.empty(data.n_features, k, data.tolerance)
    strongest.offer(rows[real], others[real], -similarity[real])
    measured = active[sample_rows(len(active), MEASURED_COLUMNS, seed)]
    return strongest, {"search": "approximate", **_recall(data, measured, strongest[measured])}


def _candidates(data: Scaled, active: Array, count: int, seed: int) -> Array:
    """The sign of r does not matter, so each column stands at its mirror image too."""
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
    wanted = Wanted(np.ones(points.shape[1]), count)
    found = approximate_search(blocks, row_bytes, wanted, np.asarray, FOR_A_GRAPH, seed)
    indices = found.in_row_order()[1].take(np.arange(len(active)))
    return active.astype(np.int32)[indices % len(active)]


def _similarities(data: Scaled, columns: Array, candidates: Array) -> Array:
    """Between centred columns of unit length, r = 1 − d²/2."""
    distances = data.blocks.reduce(column_distances, columns, candidates)
    if (offset := data.offset).any():
        distances -= data.n_rows * (offset[columns, None] - offset[candidates]) ** 2
    return np.minimum(np.abs(1 - distances / 2), 1)


def _recall(data: Scaled, columns: Array, found: Nearest) -> dict[str, float]:
    """The share of some columns' true edges that were found, by number and by weight."""
    marks = np.zeros((data.n_features, len(columns)), np.float32)
    marks[columns, np.arange(len(columns))] = 1
    similarities = np.abs(data.gram_times(marks)).T
    similarities[np.arange(len(columns)), columns] = 0
    k = found.costs.shape[1]
    true, weights = np.partition(similarities, -k)[:, -k:], np.maximum(-found.costs, 0)
    hits = weights >= true.min(axis=1, keepdims=True) - 1e-5
    share = weights.sum() / true.sum() if true.any() else 1.0
    return {"recall": float(hits.mean()), "recall_by_weight": min(float(share), 1.0)}
