"""Where each column's values usually lie, by which a pick's new values are judged."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dfs.kernels.block import as_dense, take_columns
from dfs.preprocessing.data import PreparedData
from dfs.types import Array

OUTER = 0.9


@dataclass(frozen=True, eq=False)
class UsualValues:
    """A few quantiles from the first pass's sample of rows. They are NaN but for the candidates."""

    n_rows: int
    """Of the sample."""
    centres: Array
    off_centre: Array
    """The share of the rows that do not have the centre's value."""
    inner: Array
    outer: Array
    """The distances from the centre that half of those rows reach, and that a tenth exceed."""
    missing: Array
    """The number of missing values in all rows."""

    @classmethod
    def of(cls, data: PreparedData, columns: Array) -> UsualValues:
        sample = as_dense(take_columns(data.stats.sample.rows, columns)).astype(np.float64)
        count, across = len(sample), np.arange(len(columns))
        centres = np.sort(sample, axis=0)[count // 2]
        distances = np.sort(np.abs(sample - centres), axis=0)
        n_off = (distances > 0).sum(axis=0)
        inner, outer = (
            distances[count - 1 - ((1 - level) * n_off).astype(np.int64), across]
            for level in (0.5, OUTER)
        )
        figures = np.full((4, data.n_features), np.nan)
        figures[:, columns] = centres, n_off / count, inner, outer
        return cls(count, figures[0], figures[1], figures[2], figures[3], data.missing)

    def with_gaps(self, missing: Array) -> UsualValues:
        return replace(self, missing=self.missing + missing)
