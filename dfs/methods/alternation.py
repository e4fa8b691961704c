"""The minimisation of the BSFS objective on one graph, by turns in H, Y and W."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from dfs.blocks.progress import report_round
from dfs.blocks.rows import RowBlocks
from dfs.kernels.block import scale_rows, unit_rows
from dfs.kernels.draws import row_noise, sample_rows
from dfs.kernels.kmeans import nearest_centre
from dfs.methods.bsfs_options import USUAL_TOL, BalancedOptions
from dfs.methods.spaces import Space
from dfs.moments.gram import gram_among
from dfs.moments.scaled import Scaled
from dfs.records import Array, Convergence
from dfs.solver import balanced
from dfs.solver.irls import Design, SparseRegression, row_norms
from dfs.solver.orthogonal import inner, polar

SAMPLED_ROWS = 10_000
Y_STEPS = 3


@dataclass(frozen=True, eq=False)
class Clusters:
    labels: RowBlocks
    members: RowBlocks
    sizes: Array


class Alternation:
    """The state (H, Y, W), with one method to improve each part. None raises the objective."""

    def __init__(
        self, data: Scaled, space: Space, options: BalancedOptions, lengths: Array | None, seed: int
    ) -> None:
        """W starts along ZᵀY₀ or at random, with rows of these `lengths` if they are given."""
        self._space, self._options, self._n_rows = space, options, data.n_rows
        self._n_active = int(data.survey.active.sum())
        self._n_clusters = options.cluster_count(data.n_rows)
        self._sample = sample_rows(data.n_rows, max(SAMPLED_ROWS, 20 * self._n_clusters), seed)
        self._move_to(space.start)
        self.target = space.correlate(self.embedding)

        penalty = options.beta * 2 * row_norms(self.target).max()
        design = Design(
            data.n_rows, data.squared_lengths, partial(gram_among, data), data.gram_times
        )
        start = None if lengths is None else scale_rows(unit_rows(self.target), lengths)
        if options.init == "random":
            columns, count = np.arange(data.n_features), self.target.shape[1]
            start = scale_rows(
                row_noise(columns, count, seed, self.target.dtype), data.survey.active
            )
        self.regression = SparseRegression(design, self.target, penalty, options.ridge, start)
        self.regression.improve(self.target, options.tol)

        rows = space.rows(self.embedding)
        centres = balanced.first_centres(rows.take(self._sample), self._n_clusters, seed)
        self.clusters = self._clusters(rows.map(balanced.first_labels, centres))

    def objective(self) -> float:
        count, options = self.target.shape[1], self._options
        roughness = count - np.trace(self.embedding.reduce(inner, self._smoothed))
        fit = count + self.regression.cost(self.target)
        return float(options.alpha * roughness + fit + options.gamma * self._cost(self.clusters))

    def improve_clusters(self) -> None:
        rows, means = self._space.rows(self.embedding), self._means()
        weight = self._options.balance / self._n_rows
        prices = balanced.cluster_prices(rows.take(self._sample), means, weight)
        proposal = self._clusters(rows.map(nearest_centre, means, prices))
        self.clusters = min(self.clusters, proposal, key=self._cost)

    def improve_embedding(self) -> None:
        """Y ← polar(α·(I + S)·Y + ZW + γ·P_H·Y), which maximises a minorant of −objective."""
        options, predicted = self._options, self._space.predict(self.regression.weights)
        for _ in range(Y_STEPS):
            pulls = self._smoothed, predicted, self.clusters.members, options.gamma * self._means()
            self._move_to(
                polar(self.embedding.map(_pulled, *pulls, options.alpha), self._space.ones)
            )
        self.target = self._space.correlate(self.embedding)

    def improve_weights(self) -> None:
        self.regression.admit(self.target)
        self.regression.improve(self.target, self._options.tol)

    def nearness(self) -> Array:
        """‖g_j‖: how near a column at zero is to entering."""
        return row_norms(self.regression.gradient(self.target))

    def leaders(self) -> Array:
        """The best 30% of the columns that take part."""
        order = np.lexsort((self.nearness(), row_norms(self.regression.weights)))
        return order[-max(1, int(0.3 * self._n_active)) :]

    def _move_to(self, embedding: RowBlocks) -> None:
        self.embedding, self._smoothed = embedding, self._space.smooth(embedding).hold()

    def _clusters(self, labels: RowBlocks) -> Clusters:
        labels = labels.hold()
        return Clusters(labels, *self._space.members(labels, self._n_clusters))

    def _means(self) -> Array:
        sums = self.clusters.members.reduce(inner, self.embedding)
        return balanced.cluster_means(sums, self.clusters.sizes)

    def _cost(self, clusters: Clusters) -> float:
        sums = clusters.members.reduce(inner, self.embedding)
        return balanced.cluster_cost(sums, clusters.sizes, self._options.balance)


def alternate(state: Alternation, options: BalancedOptions) -> Convergence:
    """Stop when the objective settles or, at the usual tolerance, the leading columns do."""
    objective, leaders = state.objective(), state.leaders()
    history, steady_rounds = [], 0
    for _ in range(options.max_iter):
        state.improve_clusters()
        state.improve_embedding()
        state.improve_weights()
        earlier, objective = objective, state.objective()
        history.append(objective)
        report_round(f"objective {objective:.5g}")
        former, leaders = leaders, state.leaders()
        steady_rounds = steady_rounds + 1 if np.isin(leaders, former).mean() >= 0.99 else 0
        settled = abs(earlier - objective) <= options.tol * abs(earlier)
        if settled or (steady_rounds >= 2 and options.tol >= USUAL_TOL):
            return Convergence(True, tuple(history))
    return Convergence(False, tuple(history))


def _pulled(
    embedding: Array, smoothed: Array, predicted: Array, members: Array, means: Array, alpha: float
) -> Array:
    pulled = alpha * (embedding + smoothed) + predicted + members @ means
    return pulled.astype(embedding.dtype, copy=False)
