"""The spectral embedding: the lowest eigenvectors of L = I − S, after the trivial D^½·1."""

from __future__ import annotations

from typing import Any

import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.blocks.progress import report_round
from dfs.blocks.rows import RowBlocks
from dfs.blocks.scratch import anchored
from dfs.graph.adjacency import Adjacency
from dfs.kernels.draws import row_noise
from dfs.methods.outcome import warn_unless_converged
from dfs.records import Array, Convergence
from dfs.solver.eigen import Eigenpairs, leading_eigenpairs

LIVE_ITERATES = 4


def most_components(graph: Adjacency) -> int:
    """Isolated nodes take no part, and one eigenvector is trivial."""
    graph.check_has_edges()
    return graph.n_nodes - graph.n_isolated - 1


def with_spares(count: int) -> int:
    return count + max(8, count // 2)


def placed_for(graph: Adjacency, width: int, dtype: Any) -> Adjacency:
    return graph.placed(LIVE_ITERATES * graph.n_nodes * width * np.dtype(dtype).itemsize)


def embed(
    graph: Adjacency, wanted: int, width: int, tol: float, dtype: Any, seed: int
) -> Eigenpairs[RowBlocks]:
    """`width` Ritz pairs of S, in the graph's order, of which the first `wanted` meet `tol`."""
    eps = float(np.finfo(dtype).eps)

    def solve() -> Bundle:
        pairs = leading_eigenpairs(
            graph.normalised(width * np.dtype(dtype).itemsize),
            graph.layout.rows.map(_start, graph.degrees, width, seed, dtype),
            graph.degrees.map(np.sqrt).hold(),
            wanted=wanted,
            tol=max(tol, 100 * eps),
            eps=eps,
            observe=report_round,
            anchor=anchored,
        )
        found = {"values": pairs.values, "vectors": pairs.vectors, "products": pairs.products}
        return found | vars(pairs.convergence)

    settings = [graph.weights.blocks.is_lazy, wanted, width, tol, eps, seed]
    found = resumable("embedding", lambda: [graph.identity, settings], solve)
    convergence = Convergence.among(found)
    warn_unless_converged(convergence, "The eigensolver", "Try more neighbours.")
    return Eigenpairs(found["values"], found["vectors"], convergence, found["products"])


def _start(rows: Array, degrees: Array, width: int, seed: int, dtype: Any) -> Array:
    return row_noise(rows, width, seed, dtype) * (degrees > 0)[:, None]
