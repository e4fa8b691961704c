"""The spectral embedding: the lowest eigenvectors of L = I − S, after the trivial D^½·1."""

from __future__ import annotations

from typing import Any

import numpy as np

from dfs.blocks.progress import report_round
from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError
from dfs.graph.adjacency import Adjacency
from dfs.kernels.draws import row_noise
from dfs.methods.outcome import warn_unless_converged
from dfs.records import Array
from dfs.solver.eigen import Eigenpairs, leading_eigenpairs

LIVE_ITERATES = 5


def most_components(graph: Adjacency) -> int:
    """Isolated nodes take no part, and one eigenvector is trivial."""
    if graph.n_nodes - graph.n_isolated < 2:
        raise InputError(
            "The graph has no edges between rows. Use more neighbours or a larger radius."
        )
    return graph.n_nodes - graph.n_isolated - 1


def placed_for(graph: Adjacency, width: int, dtype: Any) -> Adjacency:
    return graph.placed(LIVE_ITERATES * graph.n_nodes * width * np.dtype(dtype).itemsize)


def embed(
    graph: Adjacency, wanted: int, width: int, tol: float, dtype: Any, seed: int
) -> Eigenpairs[RowBlocks]:
    """`width` Ritz pairs of S, in the graph's order, of which the first `wanted` meet `tol`."""
    start = graph.layout.rows.map(_start, graph.degrees, width, seed, dtype)
    eps = float(np.finfo(dtype).eps)
    pairs = leading_eigenpairs(
        graph.normalised(),
        start,
        graph.degrees.map(np.sqrt).hold(),
        wanted=wanted,
        tol=max(tol, 100 * eps),
        eps=eps,
        observe=report_round,
    )
    warn_unless_converged(pairs.convergence, "The eigensolver", "Try more neighbours.")
    return pairs


def _start(rows: Array, degrees: Array, width: int, seed: int, dtype: Any) -> Array:
    return row_noise(rows, width, seed, dtype) * (degrees > 0)[:, None]
