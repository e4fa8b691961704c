"""The method of a selector that supplies only `score_features`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from dfs.blocks.job import stage
from dfs.blocks.resources import block_bounds
from dfs.errors import InputError
from dfs.kernels.block import Scaling, as_dense
from dfs.methods.base import Algorithm, FitContext, Solution
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.steps import Standardise
from dfs.selection.scores import FeatureScores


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
