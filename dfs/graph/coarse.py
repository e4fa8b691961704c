"""Guesses at a graph's leading eigenvectors, from a small graph between runs of its nodes.

An approximate search leaves near rows side by side, so a smooth vector varies little within a run.
Random vectors have a share of only 1/√n along an eigenvector, and need more products as n grows.
"""

import numpy as np
from scipy import linalg, sparse

from dfs.blocks.exchange import LocalRows
from dfs.blocks.rows import RowBlocks
from dfs.graph.graph import Adjacency
from dfs.kernels.block import entry_rows, reciprocal
from dfs.types import Array, Block

RUNS = 1024
FEWEST_ROWS_A_RUN = 20
FEWEST_RUNS_A_VECTOR = 4


def has_coarse_graph(graph: Adjacency, count: int) -> bool:
    """Whether the runs are compact, long enough to save work, and enough for so many vectors."""
    enough = graph.n_nodes - graph.n_isolated >= FEWEST_ROWS_A_RUN * RUNS
    return graph.layout.shuffled and enough and FEWEST_RUNS_A_VECTOR * count <= RUNS


def coarse_eigenvectors(graph: Adjacency, count: int, dtype: np.dtype) -> RowBlocks:
    """Of S, after the trivial one: the best vectors D^½·u whose u is constant on each run."""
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
