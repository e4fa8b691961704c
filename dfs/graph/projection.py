"""A few coordinates for each row, in which its neighbours are sought in place of the columns."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dfs.blocks.rows import RowBlocks
from dfs.blocks.sizing import block_bounds
from dfs.graph.approximate import approximate_search
from dfs.graph.exact import exact_search
from dfs.graph.found import Found
from dfs.graph.neighbors import FOR_A_GRAPH, is_exact, points_of, searched_width
from dfs.kernels.block import unit_rows
from dfs.kernels.scaling import Scaling, scaled_times
from dfs.kernels.search import Points, Wanted
from dfs.moments.components import principal_components
from dfs.moments.scaled import Scaled
from dfs.records import Array

ROWS_A_COMPONENT = 3
"""In as many whitened components as there are rows, all rows are equally far apart."""


def whitening(data: Scaled, seed: int) -> Array:
    """The basis that turns Z into its leading principal components, each of variance 1."""
    count = min(searched_width(data.n_features), max(data.n_rows // ROWS_A_COMPONENT, 1))
    vectors, values = principal_components(data, count, seed)
    real = values > max(data.tolerance, 1e-8) * values.max()  # rounding must not be blown up
    return vectors[:, real] * np.sqrt(data.n_rows / values[real])


@dataclass(frozen=True, eq=False)
class Projection:
    """Z · basis, with rows of length 1 if `unit`."""

    data: Scaled
    basis: Array
    unit: bool

    @property
    def factor(self) -> Array:
        return np.ones(self.basis.shape[1])

    @property
    def specimens(self) -> Points:
        return _projected(self.data.survey.tally.specimens, *self._recipe())

    def points(self) -> RowBlocks:
        return points_of(self.data).map(_projected, *self._recipe())

    def neighbors(self, k: int, search: str, seed: int) -> Found:
        wanted, row_bytes = Wanted(self.factor, k), self.data.itemsize * len(self.factor)
        if is_exact(search, self.data.n_rows):
            found = exact_search(self.data, self.points().hold(), wanted)
        else:
            bounds = block_bounds(self.data.n_rows, row_bytes)
            points = self.points().as_tasks().reblock(bounds).hold()
            found = approximate_search(points, row_bytes, wanted, np.asarray, FOR_A_GRAPH, seed)
        return replace(found, facts={**found.facts, "components": len(self.factor)})

    def _recipe(self) -> tuple[Scaling, Array, bool]:
        return self.data.scaling, self.basis, self.unit


def _projected(points: Points, scaling: Scaling, basis: Array, unit: bool) -> Points:
    coordinates = scaled_times(points.rows, scaling, basis)
    return replace(points, rows=unit_rows(coordinates) if unit else coordinates)
