"""Unsupervised discriminative feature selection, of Yang, Shen, Ma, Huang and Zhou (2011).

With Z_i the rows of i's neighbourhood less their mean, and M = Σ_i Z_iᵀ·(Z_i·Z_iᵀ + λI)⁻¹·Z_i, it
minimises tr(WᵀMW) + γ·Σ_j ‖W_j‖ subject to WᵀW = I. Each round is an eigenproblem of size d.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.blocks.job import report_round, stage
from dfs.blocks.resources import Resources, current_resources
from dfs.blocks.rows import add_up
from dfs.blocks.tasks import compute, task
from dfs.errors import InputError, TooLargeError
from dfs.graph.graph import Adjacency
from dfs.graph.landmarks import LandmarkGraph
from dfs.graph.samples import SampleGraphOptions
from dfs.kernels.block import cross, entry_rows, sample_rows, stack_rows
from dfs.kernels.neighbors import pair_distances
from dfs.methods.base import ClusteringAlgorithm, FitContext, Solution
from dfs.methods.laplacian import LEAST_WEIGHT
from dfs.parameters import check_count, check_number
from dfs.plan.costs import COPIES_OF_A_BLOCK, Cost, GraphSize, Shape
from dfs.preprocessing.data import PreparedData
from dfs.selection.scores import FeatureScores
from dfs.solver.irls import row_norms
from dfs.types import Array, Block, Convergence

MOST_COLUMNS = 4096
SHORTEST_ROW = 1e-8
NUDGE = 1e-3
FADING = 0.03

GROUPS_AT_ONCE = 2048


@dataclass(frozen=True, eq=False)
class Udfs(ClusteringAlgorithm):
    gamma: float
    ridge: float
    max_neighborhoods: int | None
    tol: float
    max_iter: int
    neighborhood: SampleGraphOptions
    """Gives the size of a neighbourhood, also on a graph that the user gave."""

    def __post_init__(self) -> None:
        check_number("gamma", self.gamma, "(0, inf)")
        check_number("ridge", self.ridge, "(0, inf)")
        check_number("tol", self.tol, "[0, inf)")
        check_count("max_iter", self.max_iter)
        if self.max_neighborhoods is not None:
            check_count("max_neighborhoods", self.max_neighborhoods)

    def neighborhood_count(self, n_rows: int) -> int:
        return min(self.max_neighborhoods or n_rows, n_rows)

    def with_landmarks(self) -> None:
        return None

    def check(self, context: FitContext) -> None:
        n_features = context.dataset.n_features
        if n_features > MOST_COLUMNS:
            raise TooLargeError(
                f"UDFS solves a dense eigenproblem among all columns, so it takes at most "
                f"{MOST_COLUMNS:,}, and X has {n_features:,}. Narrow X with another selector "
                "first, or use NDFSSelector (--method ndfs)."
            )
        if isinstance(self.graph, LandmarkGraph) or (
            isinstance(self.graph, SampleGraphOptions) and self.graph.on_landmarks
        ):
            raise InputError(
                "UDFS needs each row's neighbours, and a graph through landmarks has none. Use "
                "neighbors='approximate', or NDFSSelector (--method ndfs)."
            )
        super().check(context)
        self.neighborhood.neighbor_count(context.dataset.n_rows, context.dataset.is_sparse)

    def fit(self, data: PreparedData, context: FitContext) -> Solution:
        graph, seed = self.sample_graph(data, context).placed(), context.seed
        assert isinstance(graph, Adjacency)
        graph.check_has_edges()
        k = self.neighborhood.neighbor_count(data.n_rows, data.dataset.is_sparse)
        centres = sample_rows(data.n_rows, self.neighborhood_count(data.n_rows), seed)
        found = resumable(
            "udfs",
            lambda: [data.fingerprint, graph.fingerprint, self.fingerprint, k, seed],
            lambda: self._minimise(data, graph, centres, k),
        )
        convergence, scores = Convergence.among(found), found["scores"]
        convergence.warn_unless_converged("UDFS", "Raise max_iter.")
        diagnostics, attributes = {"neighborhoods": len(centres)}, {"weights_": found["weights"]}
        features = FeatureScores(
            scores, weights=np.maximum(scores, LEAST_WEIGHT), tiebreak=found["calm"]
        )
        return Solution(features, graph, convergence, diagnostics, attributes)

    def _minimise(self, data: PreparedData, graph: Adjacency, centres: Array, k: int) -> Bundle:
        active = np.flatnonzero(data.active)
        count = min(self.cluster_count(data.n_rows), max(len(active) - 1, 1))
        with stage("neighbourhoods"):
            # Z has columns of length 1, which is a variance of 1/n.
            scatter = _scatter(data, graph, centres, k, self.ridge / data.n_rows)
            scatter = scatter[np.ix_(active, active)]
            scatter /= scatter.diagonal().mean() or 1
        with stage("reweighting"):
            weights = np.zeros((data.n_features, count))
            weights[active], convergence = _reweight(scatter, count, self)
        scores, calm = np.zeros((2, data.n_features))
        scores[active] = _lasting_norms(scatter, weights[active], self.gamma)
        calm[active] = 1 / (1 + scatter.diagonal())
        return {"weights": weights, "scores": scores, "calm": calm, **vars(convergence)}

    def costs_on(self, shape: Shape, graph: GraphSize) -> list[Cost]:
        degree, matrix = graph.nbytes / graph.n_nodes / (graph.itemsize + 4), 8 * shape.d**2
        fetched = self.neighborhood_count(shape.n) * (1 + degree)
        batching = Batching.of(
            shape.resources, shape.n, shape.row_bytes, fetched, not shape.in_process
        )
        batch = batching.rows * shape.row_bytes
        # Ω joins all members of a neighbourhood, so a sparse row of Ω·Z has the entries of many.
        joined = min(degree**2 / 4, batching.rows)
        in_float64 = batch * 8 / shape.itemsize
        product = min(8 * batching.rows * shape.d, joined * in_float64)
        summing = 2 * batch + in_float64 + 36 * batching.rows * joined + product + 3 * matrix
        neighborhoods = Cost(
            "neighbourhoods",
            math.ceil(batching.count / batching.a_pass),
            task=max(summing, COPIES_OF_A_BLOCK * shape.block_bytes),
            held=batching.a_pass * (batch + matrix),
            client=2 * matrix + 48 * fetched * batching.a_pass / batching.count,
        )
        return [neighborhoods, Cost("reweighting", client=3 * matrix)]


@dataclass(frozen=True)
class Batching:
    """A task fetches the rows of one batch of neighbourhoods, and a pass feeds a few tasks."""

    count: int
    a_pass: int
    rows: float
    """In each batch, at most."""

    @classmethod
    def of(
        cls, resources: Resources, n_rows: int, row_bytes: float, fetched: float, lazy: bool
    ) -> Batching:
        most = max(resources.block_bytes / row_bytes, 1)
        count = math.ceil(fetched / most) if lazy and n_rows > most else 1
        a_pass = max(resources.slots, resources.room // 2 // resources.block_bytes)
        return cls(count, min(a_pass, count), min(n_rows, fetched / count))


def _scatter(data: PreparedData, graph: Adjacency, centres: Array, k: int, ridge: float) -> Array:
    """Return M, over the neighbourhoods of the rows `centres`."""
    fetched = len(centres) * (1 + graph.weights.nnz / graph.n_nodes)
    row_bytes, lazy = data.cell_bytes * data.n_features, data.unscaled.is_lazy
    batching = Batching.of(current_resources(), data.n_rows, row_bytes, fetched, lazy)
    positions = graph.layout.positions_of(centres) if graph.layout.shuffled else centres
    batches = np.array_split(np.sort(positions), min(batching.count, len(centres)))
    total = np.zeros((data.n_features, data.n_features))
    for start in range(0, len(batches), batching.a_pass):
        blocks, sums = data.blocks.as_tasks(), []
        for batch in batches[start : start + batching.a_pass]:
            rows, nodes, links = _links(graph, batch)
            pieces = blocks.subset(rows).as_tasks().parts
            sums.append(task(local_scatter, pieces, nodes, links, k, ridge))
        total += compute([add_up(sums)])[0]
    return total


def _links(graph: Adjacency, positions: Array) -> tuple[Array, Array, Block]:
    """Return the rows of X that some nodes touch, and the nodes and their edges among those."""
    edges = graph.weights.in_full().take(positions)
    touched, places = np.unique(np.concatenate([positions, edges.indices]), return_inverse=True)
    rows, ranks = np.unique(graph.layout.rows.take(touched), return_inverse=True)
    centres, others = np.split(ranks[places], [len(positions)])
    entries = np.ones(len(others), bool), others, edges.indptr
    return rows, centres, sparse.csr_array(entries, shape=(len(centres), len(rows)))


def _reweight(scatter: Array, count: int, options: Udfs) -> tuple[Array, Convergence]:
    """Set W to the lowest eigenvectors of M + γ·diag(1 / 2‖W_j‖). The objective never rises."""
    # Where M is singular, a start from the identity would leave the first W to rounding.
    # This one leans toward columns of little scatter, and among equals toward the first.
    penalties = 1 + NUDGE * (scatter.diagonal() + np.linspace(0, 0.01, len(scatter)))
    history = []
    for _ in range(options.max_iter):
        system = scatter.copy()
        system.flat[:: len(system) + 1] += options.gamma * penalties
        weights = linalg.eigh(system.T, subset_by_index=(0, count - 1), overwrite_a=True)[1]
        norms = row_norms(weights)
        penalties = 0.5 / np.maximum(norms, SHORTEST_ROW)
        history.append(float(np.vdot(weights, scatter @ weights) + options.gamma * norms.sum()))
        report_round(f"objective {history[-1]:.5g}")
        if len(history) > 1 and abs(history[-2] - history[-1]) <= options.tol * history[-2]:
            return weights, Convergence(True, tuple(history))
    return weights, Convergence(False, tuple(history))


def _lasting_norms(scatter: Array, weights: Array, gamma: float) -> Array:
    """Return ‖W_j‖, or 0 for a short row whose optimum is 0. The rest of such a row is noise."""
    norms = row_norms(weights)
    pull = row_norms(scatter @ weights - scatter.diagonal()[:, None] * weights)
    return np.where((2 * pull <= gamma) & (norms < FADING * norms.max()), 0, norms)


def local_scatter(pieces: list[Block], centres: Array, links: Block, k: int, ridge: float) -> Array:
    """Return Σ_i Z_iᵀ·(Z_i·Z_iᵀ + ridge·I)⁻¹·Z_i, where Z_i is a centred group of rows.

    Group i is the row `centres[i]` of the stacked `pieces`, and the k nearest of those in row i of
    `links`. The sum is Zᵀ·Ω·Z for a sparse Ω that distances alone give, so CSR rows stay sparse.
    """
    rows = stack_rows(pieces)
    rows = rows.sorted_indices() if sparse.issparse(rows) else rows
    coupling = sparse.csr_array((rows.shape[0], rows.shape[0]))
    for start in range(0, len(centres), GROUPS_AT_ONCE):
        some = slice(start, start + GROUPS_AT_ONCE)
        coupling += _coupling(rows, *_neighborhoods(rows, centres[some], links[some], k), ridge)
    rows = rows.astype(np.float64, copy=False)
    return cross(rows, coupling @ rows)


def _neighborhoods(rows: Block, centres: Array, links: Block, k: int) -> tuple[Array, Array]:
    """Return the k + 1 members of each group, and a mask of those that are not padding."""
    group, others = entry_rows(links), links.indices
    apart = others != centres[group]
    group, others = group[apart], others[apart]
    # In single precision, rows at equal distances tie whatever the order of the arithmetic.
    distances = _distances(rows, centres[group], others).astype(np.float32)
    others = others[np.lexsort((others, distances, group))]
    place = 1 + np.arange(len(group)) - np.searchsorted(group, group)
    members, near = np.repeat(centres[:, None], k + 1, axis=1), place <= k
    members[group[near], place[near]] = others[near]
    return members, np.arange(k + 1) <= np.bincount(group, minlength=len(centres))[:, None]


def _coupling(rows: Block, members: Array, real: Array, ridge: float) -> Block:
    """Return Ω = Σ_i H·(Z_i·Z_iᵀ + ridge·I)⁻¹·H at the members' places, where H centres a group."""
    count, size = members.shape
    left, right = np.triu_indices(size, 1)
    distances = np.zeros((count, size, size))
    between = _distances(rows, members[:, left].ravel(), members[:, right].ravel())
    distances[:, left, right] = distances[:, right, left] = between.reshape(count, -1)
    centring = real[:, :, None] * (np.eye(size) - (real / real.sum(axis=1)[:, None])[:, None])
    products = -0.5 * centring @ distances @ centring
    values = centring @ np.linalg.solve(products + ridge * np.eye(size), centring)
    places = np.repeat(members, size, axis=1).ravel(), np.tile(members, size).ravel()
    return sparse.csr_array((values.ravel(), places), shape=(rows.shape[0], rows.shape[0]))


def _distances(rows: Block, left: Array, right: Array) -> Array:
    pairs = left.astype(np.int64), right.astype(np.int64)
    return pair_distances(rows, rows, *pairs, np.ones(rows.shape[1]))
