"""A weighted graph in sparse row blocks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dfs.blocks.folder import Location
from dfs.blocks.layout import Layout
from dfs.blocks.rows import RowBlocks
from dfs.blocks.sparse import SparseRows
from dfs.errors import InputError
from dfs.graph.adjacency import Adjacency
from dfs.graph.operator import GraphOperator
from dfs.graph.storage import load_graph, save_graph
from dfs.kernels.block import reciprocal

ASYMMETRY_OF_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Non-negative weights A between n nodes, in sparse row blocks.

    A large graph stays on the workers that built it. One below ``dfs.gather-limit`` is in this
    process. `sample_graph`, `feature_graph`, `Graph.from_scipy` and `Graph.load` make graphs.

    Examples
    --------
    >>> path = Graph.from_scipy([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
    >>> path.transition().to_scipy().toarray()[1]
    array([0.5, 0. , 0.5])
    """

    _adjacency: Adjacency

    def __post_init__(self) -> None:
        # Were they first computed by a later job, its failure would release them.
        self._adjacency.degrees  # noqa: B018

    @classmethod
    def from_scipy(cls, weights: Any) -> Graph:
        """The graph of a square sparse or dense matrix, with its diagonal kept."""
        matrix = checked_weights(weights)
        symmetric = abs(matrix - matrix.T).max() <= ASYMMETRY_OF_ROUNDING * matrix.max()
        rows = RowBlocks.of(matrix)
        return cls(Adjacency(SparseRows.of(rows), Layout.natural(rows), bool(symmetric)).placed())

    @classmethod
    def load(cls, path: Location) -> Graph:
        """Read a graph that `save` wrote. On a cluster, the workers read the blocks."""
        return cls(load_graph(path).placed())

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write the graph to a folder that the workers can reach.

        `overwrite` replaces an earlier graph there, and nothing else.
        """
        save_graph(self._adjacency, path, overwrite)

    @property
    def shape(self) -> tuple[int, int]:
        return self._adjacency.n_nodes, self._adjacency.n_nodes

    @property
    def nnz(self) -> int:
        """The number of stored weights, which counts an undirected edge twice."""
        return self._adjacency.weights.nnz

    @property
    def diagnostics(self) -> dict[str, Any]:
        """How the graph was built: the search and its recall, the neighbours, the threshold."""
        return dict(self._adjacency.facts)

    def to_scipy(self) -> sparse.csr_array:
        """All of A, in this process."""
        return self._adjacency.layout.restore_square(self._adjacency.weights.in_full().gather())

    def transition(self) -> GraphOperator:
        """P = D⁻¹·A, where D holds the degrees. A node without edges has a row of zeros."""
        return self._adjacency.operator(left=self._adjacency.degrees.map(reciprocal))

    def laplacian(self) -> GraphOperator:
        """L = I − S, where S = D^-½·A·D^-½. An isolated node has a row of zeros in S."""
        scale = self._adjacency.inverse_root_degrees()
        return self._adjacency.operator(scale.map(np.negative), scale, shift=1.0)

    def __repr__(self) -> str:
        on_cluster = self._adjacency.weights.blocks.on_cluster
        place = "in blocks on the workers" if on_cluster else "in this process"
        return f"<dfs.Graph: {self.shape[0]:,} nodes, {self.nnz:,} weights, {place}>"

    def __deepcopy__(self, memo: Any) -> Graph:
        return self  # it is immutable, and scikit-learn's clone copies every parameter


def adjacency_of(graph: Any, n_nodes: int | None = None, nodes: str = "") -> Adjacency:
    """What is inside a user's `Graph` or matrix, which must have one node for each of `nodes`."""
    adjacency = (graph if isinstance(graph, Graph) else Graph.from_scipy(graph))._adjacency
    if n_nodes is not None and adjacency.n_nodes != n_nodes:
        raise InputError(
            f"The graph has the wrong size: it has {adjacency.n_nodes} nodes, and needs one for "
            f"each of the {n_nodes} {nodes}."
        )
    return adjacency


def check_symmetric(adjacency: Adjacency) -> None:
    if not adjacency.symmetric:
        raise InputError("The graph is asymmetric. Make it symmetric first: A.maximum(A.T).")


def checked_weights(weights: Any) -> sparse.csr_array:
    weights = weights if sparse.issparse(weights) else np.asarray(weights)
    if weights.ndim != 2 or weights.shape[0] != weights.shape[1] or not weights.shape[0]:
        raise InputError(f"A graph must be a square matrix, got shape {weights.shape}.")
    if weights.dtype.kind not in "biuf":
        raise InputError(f"A graph's weights must be real numbers, got type {weights.dtype}.")
    matrix = sparse.csr_array(weights, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    if not np.isfinite(matrix.data).all():
        raise InputError("The graph has NaN or infinite weights. Replace or remove them.")
    if (matrix.data < 0).any():
        raise InputError("The graph has negative weights. Take absolute values, or drop them.")
    matrix.eliminate_zeros()
    return matrix
