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
from dfs.blocks.progress import report_round, stage
from dfs.blocks.rows import RowBlocks, add_up
from dfs.blocks.running import compute
from dfs.blocks.settings import Resources, current_resources
from dfs.blocks.tasks import Part, task
from dfs.errors import TooLargeError
from dfs.graph.adjacency import Adjacency
from dfs.kernels.draws import sample_rows
from dfs.kernels.neighborhoods import local_scatter
from dfs.methods.clusters import ClusterOptions
from dfs.methods.laplacian import LEAST_WEIGHT
from dfs.methods.outcome import Outcome, warn_unless_converged
from dfs.moments.scaled import Scaled
from dfs.parameters import check_count, check_number
from dfs.records import Array, Block, Convergence
from dfs.selection.choose import Merits
from dfs.solver.irls import row_norms

MOST_COLUMNS = 4096
SHORTEST_ROW = 1e-8
NUDGE = 1e-3
FADING = 0.03


@dataclass(frozen=True)
class UdfsOptions(ClusterOptions):
    gamma: float
    ridge: float
    max_neighborhoods: int | None
    tol: float
    max_iter: int

    def __post_init__(self) -> None:
        check_number("gamma", self.gamma, "(0, inf)")
        check_number("ridge", self.ridge, "(0, inf)")
        check_number("tol", self.tol, "[0, inf)")
        check_count("max_iter", self.max_iter)
        if self.max_neighborhoods is not None:
            check_count("max_neighborhoods", self.max_neighborhoods)

    def neighborhood_count(self, n_rows: int) -> int:
        return min(self.max_neighborhoods or n_rows, n_rows)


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


def check_narrow(n_features: int) -> None:
    if n_features > MOST_COLUMNS:
        raise TooLargeError(
            f"UDFS solves a dense eigenproblem among all columns, so it takes at most "
            f"{MOST_COLUMNS:,}, and X has {n_features:,}. Narrow X with another selector first, "
            "or use NDFSSelector (--method ndfs)."
        )


def udfs(data: Scaled, graph: Adjacency, options: UdfsOptions, k: int, seed: int) -> Outcome:
    graph.check_has_edges()
    active = np.flatnonzero(data.survey.active)
    count = min(options.cluster_count(data.n_rows), max(len(active) - 1, 1))
    centres = sample_rows(data.n_rows, options.neighborhood_count(data.n_rows), seed)

    def minimise() -> Bundle:
        with stage("neighbourhoods"):
            # Z has columns of length 1, which is a variance of 1/n.
            scatter = _scatter(data, graph, centres, k, options.ridge / data.n_rows)
            scatter = scatter[np.ix_(active, active)]
            scatter /= scatter.diagonal().mean() or 1
        with stage("reweighting"):
            weights = np.zeros((data.n_features, count))
            weights[active], convergence = _reweight(scatter, count, options)
        scores, calm = np.zeros((2, data.n_features))
        scores[active] = _lasting_norms(scatter, weights[active], options.gamma)
        calm[active] = 1 / (1 + scatter.diagonal())
        return {"weights": weights, "scores": scores, "calm": calm, **vars(convergence)}

    found = resumable("udfs", lambda: [data.identity, graph.identity, options, k, seed], minimise)
    convergence, scores = Convergence.among(found), found["scores"]
    warn_unless_converged(convergence, "UDFS", "Raise max_iter.")
    diagnostics, attributes = {"neighborhoods": len(centres)}, {"weights_": found["weights"]}
    merits = Merits(scores, weights=np.maximum(scores, LEAST_WEIGHT), tiebreak=found["calm"])
    return Outcome(merits, graph, convergence, diagnostics, attributes)


def _scatter(data: Scaled, graph: Adjacency, centres: Array, k: int, ridge: float) -> Array:
    """M, over the neighbourhoods of the rows `centres`."""
    fetched = len(centres) * (1 + graph.weights.nnz / graph.n_nodes)
    row_bytes, lazy = data.cell_bytes * data.n_features, data.survey.blocks.is_lazy
    batching = Batching.of(current_resources(), data.n_rows, row_bytes, fetched, lazy)
    positions = graph.layout.positions_of(centres) if graph.layout.shuffled else centres
    batches = np.array_split(np.sort(positions), min(batching.count, len(centres)))
    total = np.zeros((data.n_features, data.n_features))
    for start in range(0, len(batches), batching.a_pass):
        blocks = data.blocks.as_tasks()
        sums = [
            _batch_scatter(blocks, *_links(graph, batch), k, ridge)
            for batch in batches[start : start + batching.a_pass]
        ]
        total += compute([add_up(sums)])[0]
    return total


def _links(graph: Adjacency, positions: Array) -> tuple[Array, Array, Block]:
    """The rows of X that some nodes touch, and in terms of those, the nodes and their edges."""
    edges = graph.weights.in_full().take(positions)
    touched, places = np.unique(np.concatenate([positions, edges.indices]), return_inverse=True)
    rows, ranks = np.unique(graph.layout.rows.take(touched), return_inverse=True)
    centres, others = np.split(ranks[places], [len(positions)])
    entries = np.ones(len(others), bool), others, edges.indptr
    return rows, centres, sparse.csr_array(entries, shape=(len(centres), len(rows)))


def _batch_scatter(
    blocks: RowBlocks, rows: Array, centres: Array, links: Block, k: int, ridge: float
) -> Part:
    pieces = blocks.subset(rows).as_tasks().parts
    return task(local_scatter, pieces, centres, links, k, ridge)


def _reweight(scatter: Array, count: int, options: UdfsOptions) -> tuple[Array, Convergence]:
    """W ← the lowest eigenvectors of M + γ·diag(1 / 2‖W_j‖), which never raises the objective."""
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
    """‖W_j‖, but 0 for a short row whose optimum is 0. What is left of such a row is noise."""
    norms = row_norms(weights)
    pull = row_norms(scatter @ weights - scatter.diagonal()[:, None] * weights)
    return np.where((2 * pull <= gamma) & (norms < FADING * norms.max()), 0, norms)
