"""The least squares that a summary holds, applied to rows of readings that may have gaps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dfs.kernels.block import places_by_value, reciprocal
from dfs.selection.covariance import orthonormaliser
from dfs.selection.summary import LARGEST_DECODER, Summary
from dfs.types import Array, ArrayRecord


def decoded_picks(summary: Summary, picks: Array) -> Array:
    """Return, ascending, the first picks that were compared with the other columns."""
    measured = picks[summary.covariance.is_candidate[picks]]
    return np.sort(measured[: LARGEST_DECODER // len(summary.factor)])


@dataclass(frozen=True, eq=False)
class SavedRegression(ArrayRecord):
    """X ≈ (X[:, picks] − mean[picks]) · weights + mean, with X after the summary's steps."""

    picks: Array
    weights: Array
    mean: Array
    precision: Array
    """The inverse of the correlations among the picks' readings."""
    lengths: Array
    """What the readings are divided by for that."""
    is_noisy: bool

    @classmethod
    def of(cls, summary: Summary, picks: Array) -> SavedRegression:
        covariance, factor = summary.covariance, summary.factor
        known = covariance.is_candidate[picks] & (covariance.diagonal[picks] > 0)
        used, weights = picks[known], np.zeros((len(picks), len(factor)))
        weights[known] = covariance.regression(used)
        weights *= factor[picks, None] * reciprocal(factor)
        exact = np.flatnonzero(~known | (covariance.noise is None))
        weights[:, picks[exact]] = np.eye(len(picks))[:, exact]
        gram, ridge = covariance.of_readings(used), covariance.tolerance
        inverse = 1 / np.sqrt(gram.diagonal())
        correlations = gram * inverse * inverse[:, None] + ridge * np.eye(len(used))
        basis = orthonormaliser(correlations, np.zeros(len(used)))
        precision, lengths = np.eye(len(picks)), np.ones(len(picks))
        precision[np.ix_(known, known)] = basis @ basis.T + np.diag(basis.diagonal() == 0)
        lengths[known] = 1 / (inverse * factor[used])
        return cls(picks, weights, summary.mean, precision, lengths, covariance.noise is not None)

    def __call__(self, readings: Array) -> Array:
        """Return all columns. NaN is a missing reading."""
        centred = readings - self.mean[self.picks]
        if (gaps := np.isnan(centred)).any():
            centred[gaps] = 0
            self._fill(centred, gaps)
        rebuilt = centred @ self.weights
        rebuilt += self.mean
        return rebuilt

    def _fill(self, centred: Array, gaps: Array) -> None:
        """Put into each gap what the row's other readings predict.

        The weights of all picks then give what a regression on the others alone would give.
        """
        rows = np.flatnonzero(gaps.any(axis=1))
        patterns, kinds = np.unique(gaps[rows], axis=0, return_inverse=True)
        pulls = centred[rows] / self.lengths @ self.precision
        for kind, alike in places_by_value(kinds.ravel()).items():
            lost = np.flatnonzero(patterns[kind])
            among, pull = self.precision[np.ix_(lost, lost)], pulls[np.ix_(alike, lost)]
            estimates = -np.linalg.solve(among, pull.T).T
            centred[np.ix_(rows[alike], lost)] = estimates * self.lengths[lost]
