"""Scores that need no graph: those of one column at a time, and a user's `score_features`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import dask.array as da
import numpy as np

from dfs.blocks.job import stage
from dfs.blocks.resources import block_bounds
from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError
from dfs.kernels.block import Scaling, as_dense, reciprocal
from dfs.kernels.moments import ClassMoments, block_moments
from dfs.methods.base import Algorithm, FitContext, Solution
from dfs.parameters import listed
from dfs.plan.costs import Cost, Shape, summing_pass
from dfs.preprocessing.classes import class_moments
from dfs.preprocessing.data import PreparedData, resolve_scale
from dfs.preprocessing.repairs import Repairs
from dfs.preprocessing.steps import Standardise
from dfs.selection.scores import FeatureScores
from dfs.selection.summary import Summary
from dfs.types import Array

ASSUMED_CLASSES = 32
"""A plan reads no labels. A table of classes that does not fit is refused once they are read."""


@dataclass(frozen=True)
class ByColumn(Algorithm):
    """A score that looks at one column at a time, in its own unit."""

    needs_gram = needs_scale = False
    compresses_tails: ClassVar[bool] = False

    def repairs(self, context: FitContext) -> Repairs:
        """Keep duplicates, which act as weights. Each column is scored alone."""
        return Repairs(tails=self.compresses_tails, duplicates=False, nearly_constant=False)


class Variance(ByColumn):
    def fit(self, data: PreparedData, context: FitContext) -> Solution:
        return self.update(data, context, None)

    def update(self, data: PreparedData, context: FitContext, earlier: Summary | None) -> Solution:
        if not data.unit:
            return _result(data, data.stats.moments.scatter / data.stats.moments.count)
        with stage("scores"):  # the first pass has the moments of rescaled rows
            moments = data.centred_in_own_units.reduce(block_moments)
        moments = moments if earlier is None else earlier.method_state + moments
        return _result(data, moments.scatter / moments.count, moments)

    def costs(self, shape: Shape, context: FitContext, selection: Cost) -> list[Cost]:
        """Return the costs. The first pass gives the variances, unless it rescales the rows."""
        unit = resolve_scale(context.scale, shape.is_sparse) == "l2"
        rereads = unit and context.compares_columns
        return super().costs(shape, context, selection) if rereads else [selection]


class Random(ByColumn):
    def fit(self, data: PreparedData, context: FitContext) -> Solution:
        return _result(data, 1 - np.random.default_rng(context.seed).random(data.n_features))

    def costs(self, shape: Shape, context: FitContext, selection: Cost) -> list[Cost]:
        return [selection]


class ByClass(ByColumn):
    @abstractmethod
    def values(self, data: PreparedData) -> RowBlocks: ...

    @abstractmethod
    def scores(self, classes: ClassMoments) -> Array: ...

    def fit(self, data: PreparedData, context: FitContext) -> Solution:
        return self.update(data, context, None)

    def update(self, data: PreparedData, context: FitContext, earlier: Summary | None) -> Solution:
        with stage("scores"):
            blocks, classes = self.values(data), context.labels.classes
            names, moments = classes.names, class_moments(blocks, classes, data.n_features)
        if earlier is not None:
            names, moments = _with_earlier(names, moments, earlier, data.active)
        return _result(data, self.scores(moments), (names, moments))

    def costs(self, shape: Shape, context: FitContext, selection: Cost) -> list[Cost]:
        return [summing_pass(shape, "scores", 8 * ASSUMED_CLASSES * shape.d), selection]


class Fisher(ByClass):
    compresses_tails = True

    def values(self, data: PreparedData) -> RowBlocks:
        return data.centred_in_own_units

    def scores(self, classes: ClassMoments) -> Array:
        """Return Σ_k n_k·(μ_k − μ)² / Σ_k n_k·σ_k²."""
        return classes.separation


class ChiSquared(ByClass):
    def values(self, data: PreparedData) -> RowBlocks:
        negative = data.active & (data.stats.low < 0)
        if negative.any():
            raise InputError(
                "Negative values in data: chi-squared is for counts and frequencies, and these "
                f"columns go below 0: {listed(data.dataset.feature_names[negative])}. Exclude "
                "them, or use FisherSelector (--method fisher)."
            )
        return data.in_own_units

    def scores(self, classes: ClassMoments) -> Array:
        """Return Σ_k (O_k − E_k)² / E_k, for the class sums O_k = n_k·μ_k and E_k = n_k·μ."""
        return classes.between * reciprocal(classes.sums.sum(axis=0) / classes.counts.sum())


def _with_earlier(
    names: Array, moments: ClassMoments, earlier: Summary, active: Array
) -> tuple[Array, ClassMoments]:
    earlier_names, before = earlier.method_state
    if len(names) and (names.dtype == object) != (earlier_names.dtype == object):
        raise InputError("The labels of one fit must be all numbers or all text.")
    # A column that was constant was read as 0.
    means = np.where(active & (earlier.factor == 0), earlier.low, before.means)
    every = np.union1d(earlier_names, names.astype(earlier_names.dtype))

    def among_all(part: ClassMoments, own: Array) -> ClassMoments:
        counts, table = np.zeros(len(every)), np.zeros((len(every), len(active)))
        places = np.searchsorted(every, own)
        counts[places], table[places] = part.counts, part.means
        return ClassMoments(counts, table, part.within)

    return every, among_all(replace(before, means=means), earlier_names) + among_all(moments, names)


def _result(data: PreparedData, scores: Array, state: Any = None) -> Solution:
    scores = scores * data.active
    return Solution(FeatureScores(scores, weights=scores / (scores.max() or 1)), state=state)


@dataclass(frozen=True, eq=False)
class CustomScore(Algorithm):
    score_features: Callable[[da.Array, da.Array | None], Any]

    needs_gram = False

    def fit(self, data: PreparedData, context: FitContext) -> Solution:
        blocks, width, labels = data.unscaled, data.n_features, None
        if data.is_sparse:  # Dask's operations fail on CSR blocks
            blocks = blocks.as_tasks().reblock(block_bounds(data.n_rows, 8 * width)).map(as_dense)
        blocks = Standardise(Scaling(data.scaling.mean, data.factor)).apply(blocks)
        if (target := context.target) is not None:
            dtype = np.float64 if target.is_numeric else object
            labels = target.values.reblock(blocks.bounds).to_dask((), dtype)
        with stage("scores"):
            values = blocks.to_dask((width,), f"f{data.itemsize}")
            scores = np.asarray(self.score_features(values, labels), np.float64)
        if scores.shape != (width,) or not np.isfinite(scores[data.active]).all():
            raise InputError(
                f"score_features must return a finite number for each of the {width} columns; got "
                f"shape {scores.shape}, with {np.sum(~np.isfinite(scores))} that are not finite."
            )
        lowest = min(scores[data.active].min(), 0)
        scores = np.where(data.active, scores, lowest)
        weights = (scores - lowest) / (scores.max() - lowest or 1)
        return Solution(FeatureScores(scores, weights))
