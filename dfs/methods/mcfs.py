"""Multi-cluster feature selection, of Cai, Zhang and He (2010).

Each of the K lowest solutions y of (D − A)·y = λ·D·y is regressed on Z by a lasso with m non-zero
coefficients. A column's score is its largest absolute coefficient.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.blocks.job import report_round, stage
from dfs.graph.embedding import Spectrum
from dfs.kernels.block import reciprocal, scale_rows
from dfs.methods.base import ClusteringAlgorithm, FitContext, Solution, embedding_cost
from dfs.plan.costs import Cost, GraphSize, Shape, cross_cost, gram_among_cost, holds_gram
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.gram import gram_among
from dfs.selection.scores import FeatureScores
from dfs.solver.lars import lasso_with
from dfs.types import Array, Convergence

WORKING_SET = 4096
MOST_ROUNDS = 20
EQUAL_EIGENVALUES = 1e-6
NO_SIGNAL = 1e-5


@dataclass(frozen=True, eq=False)
class Mcfs(ClusteringAlgorithm):
    n_nonzero: int

    def cardinality(self, n_rows: int, n_columns: int) -> int:
        """Return m. On wide data, all K lassos together may fill only half of the working set."""
        share = max(1, WORKING_SET // 2 // self.cluster_count(n_rows))
        return min(self.n_nonzero, n_rows - 1, n_columns if n_columns <= WORKING_SET else share)

    def fit(self, data: PreparedData, context: FitContext) -> Solution:
        graph = self.sample_graph(data, context)
        spectrum = Spectrum.of(graph, self.cluster_count(data.n_rows), context.seed)
        with stage("regression"):
            found = resumable(
                "mcfs",
                lambda: [data.fingerprint, graph.fingerprint, self.fingerprint, context.seed],
                lambda: self._regress(data, spectrum),
            )
        convergence, weights = Convergence.among(found), found["weights"]
        convergence.warn_unless_converged("MCFS", "Select fewer columns, or exclude some.")
        features = FeatureScores(
            np.abs(weights).max(axis=1), target=found["target"], tiebreak=found["nearness"]
        )
        diagnostics = {"eigenvalues": spectrum.values.tolist()}
        attributes = {"weights_": weights, "eigenvalues_": spectrum.values}
        return Solution(features, graph, convergence, diagnostics, attributes)

    def _regress(self, data: PreparedData, spectrum: Spectrum) -> Bundle:
        scale = spectrum.graph.degrees.map(np.sqrt).map(reciprocal)
        solutions = spectrum.vectors.map(scale_rows, scale)
        target = data.cross(spectrum.graph.layout.restore(solutions))
        target = _on_principal_axes(target, spectrum.values)
        # Of a y that no column goes with, only rounding is left, which a lasso would chase.
        target *= np.abs(target).max(axis=0) > NO_SIGNAL * np.abs(target).max()
        count = self.cardinality(data.n_rows, int(data.active.sum()))
        return {"target": target, **_lassos(data, target, count)}

    def costs_on(self, shape: Shape, graph: GraphSize) -> list[Cost]:
        count, working = self.cluster_count(shape.n), min(shape.d, WORKING_SET)
        paths = 32 * working * self.cardinality(shape.n, shape.d)
        lassos = gram_among_cost(shape, "regression", working, 8).plus(client=paths)
        cost = lassos.then(cross_cost(shape, "regression", count)).plus(client=40 * shape.d * count)
        if not holds_gram(shape):  # a round takes G among its columns, and then G·W
            cost = replace(cost, passes=cost.passes + 1, each_round=True)
        return [embedding_cost(shape, graph, count), cost]


def _on_principal_axes(target: Array, eigenvalues: Array) -> Array:
    """Rotate the vectors of a repeated eigenvalue by Zᵀ·Y, so that rounding does not decide."""
    cuts = 1 + np.flatnonzero(np.diff(eigenvalues) > EQUAL_EIGENVALUES)
    groups = np.split(target, cuts, axis=1)
    return np.hstack([group @ np.linalg.eigh(group.T @ group)[1] for group in groups])


def _lassos(data: PreparedData, target: Array, count: int) -> Bundle:
    """Solve on the columns nearest to entering, until none outside them should have entered.

    The history is the number of such columns.
    """
    active, history = np.flatnonzero(data.active), []
    weights, nearness = np.zeros_like(target), _nearness(target, np.abs(target).max(axis=0))
    claims, rounding = np.zeros(len(target)), 10 * data.tolerance * np.abs(target).max(axis=0)
    for _ in range(MOST_ROUNDS):
        # Earlier claims count too, or two working sets could take turns for ever.
        claims += weights.any(axis=1) | (nearness > 1)
        priority = np.where(weights.any(axis=1), np.inf, claims + nearness)[active]
        working = np.sort(active[np.argsort(-priority, kind="stable")[:WORKING_SET]])
        gram, weights, levels = gram_among(data, working), np.zeros_like(target), rounding.copy()
        for place, column in enumerate(target[working].T):
            weights[working, place], level = lasso_with(gram, column, count, data.tolerance)
            levels[place] += level
        del gram
        left = target - data.gram_times(weights)
        # Where y is explained, the level is 0 and only rounding is left of the correlations.
        nearness = _nearness(left * (np.abs(left) > rounding), levels)
        history.append(float((np.delete(nearness, working) > 1).sum()))
        report_round(f"{history[-1]:.0f} columns to admit")
        if not history[-1]:
            break
    ending = Convergence(not history[-1], tuple(history))
    return {"weights": weights, "nearness": nearness, **vars(ending)}


def _nearness(correlations: Array, levels: Array) -> Array:
    """Return a figure for each column that is 1 when it enters one of the lassos."""
    return (np.abs(correlations) * reciprocal(levels)).max(axis=1)
