"""Balanced spectral feature selection.

Over an embedding Y with YᵀY = I and 1ᵀY = 0, weights W and K clusters H, it minimises

    α·tr(YᵀLY) + ‖Y − ZW‖² + ε‖W‖² + β·β_max·Σ_j ‖W_j‖ + γ·(‖Y − P_H·Y‖² + b·Σ_k p_k·ln(K·p_k))

by turns in H, Y and W. The name and the entropy term are from Zhou, Chen, Du and Li (2023), who
use discrete labels, an ℓ2,0 constraint and ADMM. This is an ℓ2,1 relaxation.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.blocks.progress import report_round, stage
from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError
from dfs.graph.adjacency import Adjacency
from dfs.kernels.draws import sample_rows
from dfs.kernels.kmeans import nearest_centre
from dfs.methods.embedding import embed, most_components, placed_for, with_spares
from dfs.methods.outcome import Outcome, per_row_array, warn_unless_converged
from dfs.methods.spaces import FullSpace, Space, Subspace
from dfs.moments.gram import gram_among
from dfs.moments.scaled import Scaled
from dfs.parameters import check_count, check_number, is_auto
from dfs.records import Array, Convergence
from dfs.selection.choose import Merits
from dfs.solver import balanced
from dfs.solver.irls import Design, SparseRegression, row_norms
from dfs.solver.orthogonal import inner, polar

USUAL_CLUSTERS = 10
USUAL_TOL = 1e-4
MOST_ROWS_IN_FULL_SPACE = 20_000
SAMPLED_ROWS = 10_000
Y_STEPS = 3


@dataclass(frozen=True)
class BalancedOptions:
    n_clusters: int = USUAL_CLUSTERS
    alpha: float = 10.0
    beta: float = 0.3
    gamma: float = 5.0
    balance: float = 5.0
    ridge: float = 1e-4
    subspace: bool | str = "auto"
    tol: float = USUAL_TOL
    max_iter: int = 30

    def __post_init__(self) -> None:
        check_count("n_clusters", self.n_clusters)
        check_count("max_iter", self.max_iter)
        check_number("alpha", self.alpha, "(0, inf)")
        check_number("beta", self.beta, "(0, 1)")
        for name in ("gamma", "balance", "ridge", "tol"):
            check_number(name, getattr(self, name), "[0, inf)")
        if not is_auto(self.subspace) and not isinstance(self.subspace, bool | np.bool_):
            raise InputError(f"subspace must be 'auto', True or False; got {self.subspace!r}.")

    def cluster_count(self, n_rows: int) -> int:
        if self.n_clusters > n_rows and self.n_clusters != USUAL_CLUSTERS:
            raise InputError(f"n_clusters={self.n_clusters} is more than n_samples={n_rows}.")
        return min(self.n_clusters, n_rows)

    def embedding_widths(self, n_rows: int, most: int) -> tuple[int, int]:
        """The columns of Y, and those of the block that the eigensolver works on."""
        count = min(max(self.cluster_count(n_rows) - 1, 4), most)
        return count, min(3 * count if self.in_subspace(n_rows) else with_spares(count), most)

    def in_subspace(self, n_rows: int) -> bool:
        return n_rows > MOST_ROWS_IN_FULL_SPACE if is_auto(self.subspace) else bool(self.subspace)


@dataclass(frozen=True, eq=False)
class Clusters:
    labels: RowBlocks
    members: RowBlocks
    sizes: Array


class Alternation:
    """The state (H, Y, W), with one method to improve each part. None raises the objective."""

    def __init__(self, data: Scaled, space: Space, options: BalancedOptions, seed: int) -> None:
        self._space, self._options, self._n_rows = space, options, data.n_rows
        self._n_clusters = options.cluster_count(data.n_rows)
        self._sample = sample_rows(data.n_rows, max(SAMPLED_ROWS, 20 * self._n_clusters), seed)
        self._move_to(space.start)
        self.target = space.correlate(self.embedding)

        penalty = options.beta * 2 * row_norms(self.target).max()
        design = Design(
            data.n_rows, data.squared_lengths, partial(gram_among, data), data.gram_times
        )
        self.regression = SparseRegression(design, self.target, penalty, options.ridge)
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

    def merits(self) -> Merits:
        """The score is ‖W_j‖, and columns at zero are ordered by how near they are to entering."""
        nearness = row_norms(self.regression.gradient(self.target))
        return Merits(row_norms(self.regression.weights), target=self.target, tiebreak=nearness)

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


def bsfs(data: Scaled, graph: Adjacency, options: BalancedOptions, seed: int) -> Outcome:
    with stage("embedding"):
        most = most_components(graph)
        count, width = options.embedding_widths(data.n_rows, most)
        in_subspace = options.in_subspace(data.n_rows)
        dtype = graph.weights.dtype
        tol = 1e-3 if dtype == np.float32 else 1e-5
        solving = placed_for(graph, width, dtype)
        pairs = embed(solving, count, width, tol, dtype, seed)

    def minimise() -> Bundle:
        space = (Subspace if in_subspace else FullSpace)(data, solving, pairs.vectors, count)
        state = Alternation(data, space, options, seed)
        convergence, merits = _alternate(state, options), state.merits()
        return {
            **vars(convergence),
            **{name: getattr(merits, name) for name in ("scores", "target", "tiebreak")},
            "weights": state.regression.weights,
            "embedding": solving.layout.restore(space.rows(state.embedding)),
            "labels": solving.layout.restore(state.clusters.labels),
            "cluster_sizes": state.clusters.sizes.tolist(),
        }

    with stage("alternation"):
        found = resumable(
            "alternation", lambda: [data.identity, solving.identity, options, seed], minimise
        )
        eigenvalues = np.maximum(1 - pairs.values[:count], 0)
        attributes = {
            "eigenvalues_": eigenvalues,
            "weights_": found["weights"],
            "embedding_": per_row_array(found["embedding"], (count,), dtype),
            "labels_": per_row_array(found["labels"], (), np.int32),
        }
    convergence = Convergence.among(found)
    warn_unless_converged(convergence, "BSFS", "Raise max_iter.")
    diagnostics = {
        "eigenvalues": eigenvalues.tolist(),
        "eigensolver_products": pairs.products,
        "cluster_sizes": found["cluster_sizes"],
        "subspace": in_subspace,
    }
    merits = Merits(found["scores"], target=found["target"], tiebreak=found["tiebreak"])
    return Outcome(merits, graph, convergence, diagnostics, attributes)


def _alternate(state: Alternation, options: BalancedOptions) -> Convergence:
    """Stop when the objective settles or, at the usual tolerance, the leading columns do."""
    objective, leaders = state.objective(), _leaders(state.merits())
    history, steady_rounds = [], 0
    for _ in range(options.max_iter):
        state.improve_clusters()
        state.improve_embedding()
        state.improve_weights()
        earlier, objective = objective, state.objective()
        history.append(objective)
        report_round(f"objective {objective:.5g}")
        former, leaders = leaders, _leaders(state.merits())
        steady_rounds = steady_rounds + 1 if np.isin(leaders, former).mean() >= 0.99 else 0
        settled = abs(earlier - objective) <= options.tol * abs(earlier)
        if settled or (steady_rounds >= 2 and options.tol >= USUAL_TOL):
            return Convergence(True, tuple(history))
    return Convergence(False, tuple(history))


def _leaders(merits: Merits) -> Array:
    order = np.lexsort((np.asarray(merits.tiebreak), merits.scores))
    return order[-max(1, int(0.3 * len(order))) :]


def _pulled(
    embedding: Array, smoothed: Array, predicted: Array, members: Array, means: Array, alpha: float
) -> Array:
    pulled = alpha * (embedding + smoothed) + predicted + members @ means
    return pulled.astype(embedding.dtype, copy=False)
