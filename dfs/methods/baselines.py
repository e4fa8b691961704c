"""Scores that look at one column at a time, on its values as they were given."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from dfs.blocks.job import stage
from dfs.errors import InputError
from dfs.kernels.block import reciprocal
from dfs.kernels.moments import ClassMoments, block_moments
from dfs.methods.base import MethodResult
from dfs.parameters import listed
from dfs.preprocessing.classes import class_moments, unscaled_blocks
from dfs.preprocessing.data import PreparedData
from dfs.selection.rules import FeatureScores
from dfs.types import Array

if TYPE_CHECKING:  # a worker can do without it
    from dfs.io.target import Target


def variance(data: PreparedData) -> MethodResult:
    moments = data.survey.stats.moments
    if data.survey.unit:  # those are the moments of rescaled rows
        with stage("scores"):
            moments = unscaled_blocks(data.survey).reduce(block_moments)
    return _outcome(data, moments.scatter / moments.count)


def random(data: PreparedData, seed: int) -> MethodResult:
    return _outcome(data, 1 - np.random.default_rng(seed).random(data.n_features))


def fisher(data: PreparedData, target: Target) -> MethodResult:
    """Σ_k n_k·(μ_k − μ)² / Σ_k n_k·σ_k²."""
    return _outcome(data, _by_class(data, target).separation)


def chi_squared(data: PreparedData, target: Target) -> MethodResult:
    """Σ_k (O_k − E_k)² / E_k, for class sums O_k = n_k·μ_k and their expectations E_k = n_k·μ."""
    negative = data.survey.active & (data.survey.stats.low < 0)
    if negative.any():
        raise InputError(
            "Negative values in data: chi-squared is for counts and frequencies, and these columns "
            f"go below 0: {listed(data.survey.matrix.feature_names[negative])}. Exclude them, or "
            "use FisherSelector (--method fisher)."
        )
    classes = _by_class(data, target)
    mean = classes.sums.sum(axis=0) / classes.counts.sum()
    return _outcome(data, classes.between * reciprocal(mean))


def _by_class(data: PreparedData, target: Target) -> ClassMoments:
    with stage("scores"):
        return class_moments(unscaled_blocks(data.survey), target.classes, data.n_features)


def _outcome(data: PreparedData, scores: Array) -> MethodResult:
    scores = scores * data.survey.active
    return MethodResult(FeatureScores(scores, weights=scores / (scores.max() or 1)))
