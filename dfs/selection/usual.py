"""Where each column's values usually lie, by which a pick's new values are judged."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dfs.kernels.block import as_dense, take_columns
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.steps import CompressTails
from dfs.types import Array


def log_distances(distances: Array) -> Array:
    """Return the logarithms, and 0 for a distance that is 0 or NaN."""
    return np.log(distances, out=np.zeros(distances.shape), where=distances > 0)


@dataclass(frozen=True, eq=False)
class UsualValues:
    """A few figures from the first pass's sample of rows. They are NaN but for the candidates."""

    n_rows: int
    """Of the sample."""
    centres: Array
    n_off_centre: Array
    """The number of its rows that do not have the centre's value."""
    distances: Array
    """The median distance of those rows from the centre."""
    log_mean: Array
    log_spread: Array
    """Of the logarithms of those distances, which a change of unit shifts."""
    missing: Array
    """The number of missing values in all rows."""

    @classmethod
    def of(cls, data: PreparedData, columns: Array) -> UsualValues:
        rows, screened = (data.plain or data).stats.sample.rows, data.findings.sample
        if screened is not None:
            rows = data.preparation.without(CompressTails)(screened)
        sample = as_dense(take_columns(rows, columns)).astype(np.float64)
        centres = np.sort(sample, axis=0)[len(sample) // 2]
        distances = np.sort(np.abs(sample - centres), axis=0)
        n_off, logs = (distances > 0).sum(axis=0), log_distances(distances)
        mean = logs.sum(axis=0) / np.maximum(n_off, 1)
        variance = np.square(logs - mean).sum(axis=0, where=distances > 0) / np.maximum(
            n_off - 1, 1
        )
        median = distances[len(sample) - 1 - n_off // 2, np.arange(len(columns))]
        figures = np.full((5, data.n_features), np.nan)
        figures[:, columns] = centres, n_off, median, mean, np.sqrt(variance)
        centres, n_off, median, mean, spread = figures
        return cls(len(sample), centres, n_off, median, mean, spread, data.missing)

    def with_gaps(self, missing: Array) -> UsualValues:
        return replace(self, missing=self.missing + missing)
