"""The spectral embedding of a graph: the lowest eigenvectors of L = I − S, after D^½·1.

Random start vectors have a share of only 1/√n along an eigenvector, and need more products as n
grows. An approximate search leaves near rows side by side, so the solver then starts from the
eigenvectors of a small graph between runs of nodes.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from dfs.blocks.checkpoint import Bundle, resumable, saved_to_scratch
from dfs.blocks.exchange import LocalRows
from dfs.blocks.job import report_round, stage
from dfs.blocks.rows import RowBlocks
from dfs.graph.graph import Adjacency, AnyGraph
from dfs.graph.landmarks import LandmarkGraph
from dfs.kernels.block import entry_rows, reciprocal, row_noise, take_columns
from dfs.solver.eigen import Eigenpairs, leading_eigenpairs
from dfs.types import Array, Block, Convergence

LIVE_ITERATES = 4
"""The number of blocks of vectors that the eigensolver holds at once."""

RUNS = 1024
FEWEST_ROWS_A_RUN = 20
FEWEST_RUNS_A_VECTOR = 4


def most_components(graph: AnyGraph) -> int:
    """Return the number of non-trivial eigenvectors, which isolated nodes do not add to."""
    graph.check_has_edges()
    if isinstance(graph, LandmarkGraph):
        return len(graph.spectrum[0])
    return graph.n_nodes - graph.n_isolated - 1


def with_spares(count: int) -> int:
    return count + max(8, count // 2)


def placed_for(graph: AnyGraph, width: int, dtype: Any) -> AnyGraph:
    return graph.placed(LIVE_ITERATES * graph.n_nodes * width * np.dtype(dtype).itemsize)


def embed(
    graph: AnyGraph, wanted: int, width: int, tol: float, dtype: Any, seed: int
) -> Eigenpairs[RowBlocks]:
    """Return `width` Ritz pairs of S, in the graph's order. The first `wanted` meet `tol`."""
    if isinstance(graph, LandmarkGraph):
        return Eigenpairs(*graph.eigenpairs(width, dtype), Convergence(True, ()), products=0)
    eps = float(np.finfo(dtype).eps)

    def solve() -> Bundle:
        if _has_coarse_graph(graph, width):
            start = _coarse_eigenvectors(graph, width, dtype)
        else:
            start = graph.layout.rows.map(_noise, graph.degrees, width, seed, dtype)
        pairs = leading_eigenpairs(
            graph.normalised(width * np.dtype(dtype).itemsize),
            start,
            graph.degrees.map(np.sqrt).persist(),
            wanted=wanted,
            tol=max(tol, 100 * eps),
            eps=eps,
            observe=report_round,
            checkpoint=saved_to_scratch,
        )
        found = {"values": pairs.values, "vectors": pairs.vectors, "products": pairs.products}
        return found | vars(pairs.convergence)

    settings = [graph.weights.blocks.is_lazy, wanted, width, tol, eps, seed]
    found = resumable("embedding", lambda: [graph.fingerprint, settings], solve)
    convergence = Convergence.among(found)
    convergence.warn_unless_converged("The eigensolver", "Try more neighbours.")
    return Eigenpairs(found["values"], found["vectors"], convergence, found["products"])


def _noise(rows: Array, degrees: Array, width: int, seed: int, dtype: Any) -> Array:
    return row_noise(rows, width, seed, dtype) * (degrees > 0)[:, None]


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The lowest eigenpairs of L after the trivial one, in the order and blocks of `graph`."""

    graph: AnyGraph
    values: Array
    vectors: RowBlocks

    @classmethod
    def of(
        cls, graph: AnyGraph, count: int, seed: int, tol: float | None = None, dtype: Any = None
    ) -> Spectrum:
        """Compute `count` eigenpairs, but at least one and no more than the graph has."""
        with stage("embedding"):
            most, dtype = most_components(graph), dtype or graph.dtype
            count = min(max(count, 1), most)
            width = min(with_spares(count), most)
            placed = placed_for(graph, width, dtype)
            tol = (1e-3 if dtype == np.float32 else 1e-6) if tol is None else tol
            pairs = embed(placed, count, width, tol, dtype, seed)
            vectors = pairs.vectors.map(take_columns, np.arange(count)).persist()
        return cls(placed, np.maximum(1 - pairs.values[:count], 0), vectors)


def _has_coarse_graph(graph: Adjacency, count: int) -> bool:
    """Return whether the runs are compact, long enough to save work, and enough for `count`."""
    enough = graph.n_nodes - graph.n_isolated >= FEWEST_ROWS_A_RUN * RUNS
    return graph.layout.shuffled and enough and FEWEST_RUNS_A_VECTOR * count <= RUNS


def _coarse_eigenvectors(graph: Adjacency, count: int, dtype: np.dtype) -> RowBlocks:
    """Approximate S's non-trivial eigenvectors by D^½·u, with u constant on each run."""
    weights = graph.weights.blocks.reduce(_between_runs, graph.n_nodes).toarray()
    roots = np.sqrt(weights.sum(axis=1))
    scale, trivial = reciprocal(roots), roots / np.linalg.norm(roots)
    deflated = scale[:, None] * weights * scale - 2 * np.outer(trivial, trivial)
    vectors = linalg.eigh(deflated, subset_by_index=(RUNS - count, RUNS - 1))[1]
    by_run = (scale[:, None] * vectors).astype(dtype)
    return graph.degrees.map(_on_nodes, graph.degrees.row_numbers(), by_run, graph.n_nodes)


def _run_of(positions: Array, n_nodes: int) -> Array:
    return positions * RUNS // n_nodes


def _between_runs(rows: LocalRows, n_nodes: int) -> Block:
    matrix = rows.matrix
    runs = _run_of(np.append(rows.start + np.arange(matrix.shape[0]), rows.halo), n_nodes)
    pairs = runs[entry_rows(matrix)] * RUNS + runs[matrix.indices]
    return sparse.csr_array(np.bincount(pairs, matrix.data, RUNS**2).reshape(RUNS, RUNS))


def _on_nodes(degrees: Array, positions: Array, by_run: Array, n_nodes: int) -> Array:
    return by_run[_run_of(positions, n_nodes)] * np.sqrt(degrees, dtype=by_run.dtype)[:, None]
