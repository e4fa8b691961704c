"""Scores that look at one column at a time, on its values as they were given."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dfs.blocks.job import stage
from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError
from dfs.kernels.block import reciprocal
from dfs.kernels.moments import ClassMoments, block_moments
from dfs.methods.base import Algorithm, FitContext, MethodResult
from dfs.parameters import listed
from dfs.plan.costs import (
    Cost,
    Shape,
    summing_pass,
)
from dfs.preprocessing.classes import class_moments
from dfs.preprocessing.data import PreparedData, resolve_scale
from dfs.preprocessing.repairs import Repairs
from dfs.selection.rules import FeatureScores
from dfs.types import Array

ASSUMED_CLASSES = 32
"""A plan reads no labels. A table of classes that does not fit is refused once they are read."""


@dataclass(frozen=True)
class ByColumn(Algorithm):
    needs_gram = needs_scale = False

    def repairs(self, context: FitContext) -> Repairs:
        """Copies are weights in these scores, and no column can disturb another's."""
        return Repairs(duplicates=False, nearly_constant=False)


class Variance(ByColumn):
    def fit(self, data: PreparedData, context: FitContext) -> MethodResult:
        moments = data.stats.moments
        if data.unit:  # those are the moments of rescaled rows
            with stage("scores"):
                moments = data.centred_in_own_units.reduce(block_moments)
        return _result(data, moments.scatter / moments.count)

    def costs(self, shape: Shape, context: FitContext, selection: Cost) -> list[Cost]:
        """The first pass gives the variances, unless it rescales the rows."""
        unit = resolve_scale(context.scale, shape.is_sparse) == "l2"
        rereads = unit and context.rule.compares_columns
        return super().costs(shape, context, selection) if rereads else [selection]


class Random(ByColumn):
    def fit(self, data: PreparedData, context: FitContext) -> MethodResult:
        return _result(data, 1 - np.random.default_rng(context.seed).random(data.n_features))

    def costs(self, shape: Shape, context: FitContext, selection: Cost) -> list[Cost]:
        return [selection]


class ByClass(ByColumn):
    def moments(self, blocks: RowBlocks, context: FitContext) -> ClassMoments:
        with stage("scores"):
            return class_moments(blocks, context.labels.classes, context.matrix.n_features)

    def costs(self, shape: Shape, context: FitContext, selection: Cost) -> list[Cost]:
        return [summing_pass(shape, "scores", 8 * ASSUMED_CLASSES * shape.d), selection]


class Fisher(ByClass):
    def fit(self, data: PreparedData, context: FitContext) -> MethodResult:
        """Σ_k n_k·(μ_k − μ)² / Σ_k n_k·σ_k²."""
        return _result(data, self.moments(data.centred_in_own_units, context).separation)


class ChiSquared(ByClass):
    def fit(self, data: PreparedData, context: FitContext) -> MethodResult:
        """Σ_k (O_k − E_k)² / E_k, for class sums O_k = n_k·μ_k that chance puts at E_k = n_k·μ."""
        negative = data.active & (data.stats.low < 0)
        if negative.any():
            raise InputError(
                "Negative values in data: chi-squared is for counts and frequencies, and these "
                f"columns go below 0: {listed(data.matrix.feature_names[negative])}. Exclude "
                "them, or use FisherSelector (--method fisher)."
            )
        classes = self.moments(data.in_own_units, context)
        mean = classes.sums.sum(axis=0) / classes.counts.sum()
        return _result(data, classes.between * reciprocal(mean))


def _result(data: PreparedData, scores: Array) -> MethodResult:
    scores = scores * data.active
    return MethodResult(FeatureScores(scores, weights=scores / (scores.max() or 1)))
