"""Each row's neighbours: which search to run, and in which space."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from dfs.blocks.rows import RowBlocks
from dfs.blocks.sizing import block_bounds
from dfs.errors import InputError
from dfs.graph.approximate import Effort, approximate_search
from dfs.graph.exact import exact_search
from dfs.graph.found import Found
from dfs.kernels.edges import Nearest
from dfs.kernels.scaling import Scaling, project
from dfs.kernels.search import Points, Wanted, search_among
from dfs.kernels.tally import as_points
from dfs.moments.components import principal_components
from dfs.moments.scaled import Scaled
from dfs.records import Array, Block

SEARCHES = ("auto", "exact", "approximate")
MOST_ROWS_FOR_EXACT = 20_000
COMPONENTS = 64
WIDEST_UNPROJECTED = 128

# A graph's spectrum hardly notices a few missed edges; a caller who asks for neighbours does.
FOR_A_GRAPH = Effort(recall=0.9, most_probes=16)
# Products of whole rows are dear, and smaller cells reach the same recall with fewer of them.
FOR_AN_ANSWER = Effort(recall=0.97, most_probes=144, cell_size=128, measured_rows=256)


def is_exact(search: str, n_rows: int) -> bool:
    return search == "exact" or (search == "auto" and n_rows <= MOST_ROWS_FOR_EXACT)


def points_of(data: Scaled) -> RowBlocks:
    _check_distances_fit(data)
    blocks = data.survey.blocks
    return blocks.map(as_points, blocks.row_numbers(), data.survey.unit)


def find_neighbors(data: Scaled, k: int, search: str, seed: int) -> Found:
    """Neighbours by their distance in the space of `data` itself."""
    wanted = Wanted(data.factor, k)
    if is_exact(search, data.n_rows):
        return exact_search(data, points_of(data), wanted)
    locate = partial(project, scaling=_scaling(data), basis=_basis(data, seed))
    row_bytes = data.cell_bytes * data.n_features
    return approximate_search(points_of(data), row_bytes, wanted, locate, FOR_AN_ANSWER, seed)


def find_graph_neighbors(data: Scaled, k: int, search: str, seed: int) -> Found:
    """Like `find_neighbors`, but an approximate search is on the leading principal components."""
    if is_exact(search, data.n_rows):
        return find_neighbors(data, k, search, seed)
    basis, specimens = _basis(data, seed), data.survey.tally.specimens
    width = basis.shape[1]
    projected, truths = (
        points_of(data).map(_project_and_check, _scaling(data), basis, specimens, k).as_tasks()
    ).unzip(2)
    points, truth = projected.reblock(block_bounds(data.n_rows, 4 * width)).hold_with_sum(truths)
    found = approximate_search(
        points, 4 * width, Wanted(np.ones(width), k), np.asarray, FOR_A_GRAPH, seed
    )
    recall = found.recall_of(specimens.ids, truth)
    return replace(found, facts={**found.facts, "components": width, "recall_original": recall})


def searched_width(n_features: int) -> int:
    return COMPONENTS if n_features > WIDEST_UNPROJECTED else n_features


def _check_distances_fit(data: Scaled) -> None:
    """Tiles of products are in the data's precision, and one that overflows loses neighbours."""
    moments = data.survey.tally.moments
    spans = np.subtract(moments.high, moments.low, dtype=np.float64) * data.factor
    if data.itemsize == 4 and 4 * spans @ spans > np.finfo(np.float32).max:
        raise InputError(
            f"A column of X spans {spans.max():.0e}, and float32 cannot square such distances. "
            "Rescale X, convert it to float64, or give a selector scale='zscore'."
        )


def _basis(data: Scaled, seed: int) -> Array:
    width = searched_width(data.n_features)
    return principal_components(data, width, seed)[0] if width < data.n_features else np.eye(width)


def _scaling(data: Scaled) -> Scaling:
    return Scaling(data.scaling.mean, data.factor)


def _project_and_check(
    points: Points, scaling: Scaling, basis: Array, specimens: Points, k: int
) -> tuple[Points, Nearest]:
    """While a block is at hand, also seek the specimens' true neighbours in it."""
    coordinates: Block = project(points.rows, scaling, basis)
    return replace(points, rows=coordinates), search_among(
        points, specimens, Wanted(scaling.factor, k)
    )
