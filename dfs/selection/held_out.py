"""Least squares from one half of the rows, tested on the other half.

All of it comes from G and the difference between the halves, for columns of length 1.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfs.kernels.block import reciprocal
from dfs.kernels.moments import SIGNS
from dfs.selection.covariance import Covariance, Halves, orthonormaliser
from dfs.types import Array

ROWS_A_PICK, SPARE_ROWS = 1.25, 3
"""With fewer rows in a half, its error is mostly that of fitting so few."""
AMPLE_ROWS_A_PICK = 5
"""Where not all picks can be tested, the first are, as far as a half has so many rows for each."""
LEAST_RIDGE = 1e-9
STRIPE_VALUES = 2**19


def most_testable_picks(halves: Halves) -> int:
    return max(math.floor((halves.counts.min() - SPARE_ROWS) / ROWS_A_PICK), 0)


@dataclass(frozen=True, eq=False)
class Fold:
    """One `half` to learn from, and the other to test on. Both are centred on the first's mean."""

    covariance: Covariance
    halves: Halves
    half: int

    @classmethod
    def both(cls, covariance: Covariance) -> list[Fold]:
        assert covariance.halves is not None
        return [cls(covariance, covariance.halves, half) for half in (0, 1)]

    @cached_property
    def _inverse_lengths(self) -> Array:
        return reciprocal(np.sqrt(self.covariance.diagonal))

    @cached_property
    def _varies(self) -> Array:
        return self.covariance.diagonal > 0

    @cached_property
    def _mean(self) -> Array:
        count = self.halves.counts[self.half]
        return SIGNS[self.half] * self.halves.sums * self._varies / (2 * count)

    @property
    def _offset_weight(self) -> float:
        return self.halves.counts.sum() + self.halves.counts[self.half]

    @cached_property
    def scatter(self) -> Array:
        """Return the share of each column's variance that lies in the tested rows."""
        return self._varies * (1 - SIGNS[self.half] * self.halves.difference.diagonal) / 2

    @cached_property
    def errors_without_picks(self) -> Array:
        return self.scatter + self._offset_weight * self._mean**2

    def products(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        """Return those of the half to learn from, and those of the half to test on."""
        inverse, mean = self._inverse_lengths, self._mean
        whole = self.covariance.block(rows, columns) * np.outer(inverse[rows], inverse[columns] / 2)
        signed = np.outer(self._varies[rows], self._varies[columns] * SIGNS[self.half] / 2)
        signed *= self.halves.difference.block(rows, columns)
        means = np.outer(mean[rows], mean[columns])
        learnt = whole + signed - self.halves.counts[self.half] * means
        return learnt, whole - signed + self._offset_weight * means

    def of_readings(self, picks: Array) -> tuple[Array, Array]:
        """Return the basis that is orthonormal where it is learnt, and the tested products.

        A trace of a ridge settles the weights of picks that are constant or alike in one half.
        """
        (learnt, tested), noise = self.products(picks, picks), self.covariance.noise
        if noise is not None:
            each_row = np.diag((noise * self._inverse_lengths**2)[picks] / self.halves.counts.sum())
            learnt += self.halves.counts[self.half] * each_row
            tested += self.halves.counts[1 - self.half] * each_row
        return self._basis(learnt), tested

    def _basis(self, gram: Array) -> Array:
        ridge = max(self.halves.tolerance / 10, LEAST_RIDGE)
        return orthonormaliser(gram + ridge * np.eye(len(gram)), np.full(len(gram), ridge / 2))

    def _from_anchors(self, picks: Array) -> list[Array]:
        """Return what turns products with the anchors into those with the picks, in each half."""
        anchors, maps = self.covariance.anchors, []
        is_anchor, same = np.isin(picks, anchors), np.equal.outer(anchors, picks)
        among, across = self.products(anchors, anchors), self.products(anchors, picks)
        for gram, products in zip(among, across, strict=True):
            basis = self._basis(gram)
            maps.append(np.where(is_anchor, same, basis @ (basis.T @ products)))
        return maps

    def errors(self, picks: Array, everywhere: bool) -> tuple[Array, Array]:
        """Return each column's squared error, and the sum over Z's columns after each pick.

        A column that is no candidate is seen through the anchors, or else is left as it is.
        """
        covariance, (basis, tested) = self.covariance, self.of_readings(picks)
        overlaps = basis.T @ tested @ basis
        overlaps = np.triu(overlaps) + np.triu(overlaps, 1)
        errors, totals = self.errors_without_picks.copy(), np.zeros(len(picks))
        turns = np.full(len(errors), len(picks))
        if covariance.noise is None:  # a pick is then known exactly
            turns[picks] = np.arange(len(picks))
        parts = [(covariance.candidates, picks, [basis, basis])]
        if everywhere and not covariance.is_complete:
            others, maps = np.flatnonzero(~covariance.is_candidate), self._from_anchors(picks)
            parts.append((others, covariance.anchors, [it @ basis for it in maps]))
        for all_rows, columns, (to_weights, to_seen) in parts:
            to_overlaps = to_weights @ overlaps  # which is narrow, if it starts from a few anchors
            step = STRIPE_VALUES // max(len(picks), len(columns)) + 1
            for rows in np.split(all_rows, np.arange(step, len(all_rows), step)):
                learnt, seen = self.products(rows, columns)
                changes = (learnt @ to_weights) * (learnt @ to_overlaps - 2 * seen @ to_seen)
                path = np.cumsum(changes, axis=1)
                path = np.maximum(path + errors[rows, None], 0)
                path *= np.arange(len(picks)) < turns[rows, None]
                errors[rows] = path[:, -1]
                totals += covariance.diagonal[rows] @ path
        return errors, totals


@dataclass(frozen=True, eq=False)
class Figures:
    """How well some picks rebuild the real values. NaN stands for what cannot be told."""

    r2: Array
    explained: Array
    """The share of all variance, after each pick."""
    assured_r2: Array
    """The R² on the worse half, or that of the usual values if it is lower."""
    usual_r2: Array
    """In sample, with tails compressed and batches centred. It is 1 where nothing was changed."""


def figures_of(covariance: Covariance, picks: Array, everywhere: bool = True) -> Figures:
    """Return the held-out figures, or those in sample for a summary that has no halves."""
    real, usual = covariance.of_real_values, np.ones(len(covariance.diagonal))
    if covariance.plain is not None:
        usual = 1 - covariance.share_left([1 - _r2_in_sample(it, picks) for it in covariance.views])
    if real.halves is None:
        r2 = np.minimum(_r2_in_sample(real, picks), usual)
        gains = np.square(real.basis(picks).T @ real.targets(picks, real.anchors)).sum(axis=1)
        return Figures(r2, np.minimum(np.cumsum(gains) / (real.diagonal.sum() or 1), 1), r2, usual)
    r2, worse = np.full((2, len(usual)), np.nan)
    explained, most = np.full(len(picks), np.nan), most_testable_picks(real.halves)
    tested = picks if len(picks) <= most else picks[: real.halves.counts.min() // AMPLE_ROWS_A_PICK]
    if len(tested) and (everywhere or len(tested) == len(picks)):
        folds = Fold.both(real)
        errors, totals = zip(*(fold.errors(tested, everywhere) for fold in folds), strict=True)
        explained[: len(tested)] = 1 - sum(totals) / (real.diagonal.sum() or 1)
        if len(tested) == len(picks):
            known = real.is_candidate | (everywhere and real.knows_all_about(picks))
            known &= real.diagonal > 0
            r2[known] = 1 - np.add(*errors)[known]
            worse[known] = 1 - worse_share(folds, errors)[known]
    return Figures(r2, explained, np.minimum(worse, usual), usual)


def _r2_in_sample(covariance: Covariance, picks: Array) -> Array:
    """Return each column's R², or NaN if it is constant or was not compared with the picks."""
    diagonal, r2 = covariance.diagonal, np.full(len(covariance.diagonal), np.nan)
    known = np.flatnonzero(covariance.is_candidate | covariance.knows_all_about(picks))
    rest = np.setdiff1d(known, picks)
    rebuilt = np.square(covariance.block(rest, picks) @ covariance.basis(picks)).sum(axis=1)
    r2[picks], r2[rest] = 1, np.minimum(rebuilt * reciprocal(diagonal[rest]), 1)
    return np.where(diagonal > 0, r2, np.nan)


def worse_share(folds: list[Fold], errors: list[Array] | tuple[Array, ...]) -> Array:
    """Return 1 − R² on the half where it is larger. Errors within rounding do not count."""
    rounding = max(folds[0].halves.tolerance, LEAST_RIDGE)
    shares = [
        np.maximum(error - rounding, 0) / np.maximum(fold.scatter, rounding)
        for fold, error in zip(folds, errors, strict=True)
    ]
    return np.maximum(*shares)
