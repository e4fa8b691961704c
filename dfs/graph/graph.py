"""A weighted graph in sparse row blocks, its operators, and its stored format."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dfs.blocks.checkpoint import Bundle, digest_of_blocks, resumable
from dfs.blocks.exchange import Layout, LocalRows, SparseRows, transposed
from dfs.blocks.folder import Archive, Folder
from dfs.blocks.resources import (
    block_bounds,
    blocks_at_once,
    check_dense_fits,
    gather_limit,
    solving_limit,
    work_dir,
)
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe, evaluate
from dfs.errors import InputError
from dfs.files import Location
from dfs.graph.landmarks import LandmarkGraph
from dfs.kernels.block import as_dense, reciprocal, sample_rows, scale_rows, stack_rows
from dfs.kernels.compiling import summing_kernel
from dfs.kernels.intrinsics import EDGES_AHEAD, prefetch_row
from dfs.kernels.similarity import HISTOGRAM_BINS
from dfs.pickles import new_instance, stored_graph
from dfs.types import Array, ArrayRecord, Block, Product

ASYMMETRY_OF_ROUNDING = 1e-6

SAMPLED_NODES = 100_000
MOST_NODES_FOR_COMPONENTS = 2**22
"""Counting components takes a few numbers for every node, in each task and in the client."""
LISTED_COMPONENTS = 10

FORMAT_VERSION = 2
"""Version 2 added landmarks. Other graphs are written as version 1, which old releases read."""


@dataclass(frozen=True, eq=False)
class Adjacency:
    weights: SparseRows
    layout: Layout
    symmetric: bool
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def n_nodes(self) -> int:
        return self.weights.blocks.n_rows

    @property
    def nnz(self) -> int:
        return self.weights.nnz

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.weights.dtype

    @property
    def on_cluster(self) -> bool:
        return self.weights.blocks.on_cluster

    @cached_property
    def degrees(self) -> RowBlocks:
        return self.weights.blocks.map(_row_sums).persist()

    @cached_property
    def n_isolated(self) -> int:
        return self.n_nodes - int(self.degrees.reduce(np.count_nonzero))

    @cached_property
    def fingerprint(self) -> list[str]:
        """Return the key for checkpoints that depend on this graph."""
        return [digest_of_blocks(self.weights.in_full()), digest_of_blocks(self.layout.rows)]

    def check_has_edges(self) -> None:
        if self.n_nodes - self.n_isolated < 2:
            raise InputError(
                "The graph has no edges between rows. Use more neighbours or a larger radius."
            )

    @property
    def nbytes(self) -> int:
        return self.weights.nbytes

    def scaled(self, left: RowBlocks, right: RowBlocks, at_once: int = 0) -> Product[RowBlocks]:
        """Return the product of diag(left) · A · diag(right) with persisted vectors.

        They are in the graph's own order and chunks. Only `at_once` blocks fetch their halos.
        """
        weights, left = self.weights, left.persist()
        right = weights.with_halo(right.persist()).persist()

        def times(vectors: RowBlocks) -> RowBlocks:
            product = weights.blocks.map(_product, weights.with_halo(vectors, at_once), left, right)
            return product.persist(at_once) if 0 < at_once < len(product.parts) else product

        return times

    def times(self, vectors: RowBlocks) -> RowBlocks:
        ones = self.degrees.map(np.ones_like)
        return self.scaled(ones, ones)(vectors)

    def normalised(self, row_bytes: int) -> Product[RowBlocks]:
        """Return the product of S = D^-½ · A · D^-½ with a matrix of `row_bytes` a row."""
        scale = self.degrees.map(np.sqrt).map(reciprocal).persist()
        halos = self.weights.halos.counts.sum(axis=1) * row_bytes
        return self.scaled(scale, scale, blocks_at_once(halos) if halos.any() else 0)

    def to_scipy(self) -> sparse.csr_array:
        matrix = self.weights.in_full().gather()
        if not self.layout.shuffled:
            return matrix
        positions = np.argsort(self.layout.rows.gather())
        return matrix[positions][:, positions].sorted_indices()

    def reversed(self) -> Adjacency:
        if self.symmetric:
            return self
        return replace(self, weights=SparseRows.of(transposed(self.weights.in_full())))

    def placed(self, iterate_bytes: float | None = None) -> Adjacency:
        """Gather the graph if it is small, with any solver's vectors, and else distribute it."""
        limit = gather_limit() if iterate_bytes is None else solving_limit()
        if self.nbytes + (iterate_bytes or 0) >= limit:
            return self.spread()
        if not self.weights.blocks.is_lazy:
            return self
        whole = RowBlocks.of(self.weights.in_full().gather())
        return replace(self, weights=SparseRows.of(whole), layout=self.layout.gathered())

    def spread(self) -> Adjacency:
        """Return the graph in blocks on the workers."""
        if self.weights.blocks.is_lazy:
            return self
        bounds = block_bounds(self.n_nodes, self.nbytes / self.n_nodes)
        weights = RowBlocks.spread(self.weights.in_full().gather(), bounds)
        rows = RowBlocks.spread(self.layout.rows.gather(), bounds)
        return replace(self, weights=SparseRows.of(weights), layout=replace(self.layout, rows=rows))


AnyGraph: TypeAlias = Adjacency | LandmarkGraph
Built = TypeVar("Built", bound=AnyGraph)


def resumable_graph(inputs: Callable[[], Any], build: Callable[[], Built]) -> Built:
    """Return the graph from `build`, or from a checkpoint with the same `inputs`."""

    def bundled() -> Bundle:
        blocks, content = _stored_form(graph := build())
        return {"content": content, "matrix": blocks, "order": graph.layout.rows}

    if work_dir() is None:
        return build()
    return cast(Built, _graph(**resumable("graph", lambda: ["stored", inputs()], bundled)))


def _row_sums(rows: LocalRows) -> Array:
    return rows.matrix @ np.ones(rows.matrix.shape[1])


def _product(rows: LocalRows, extended: Array, left: Array, right: Array) -> Array:
    """Return a block's rows of the product, in the precision of the vectors."""
    matrix, columns = rows.matrix, np.ascontiguousarray(extended).reshape(len(extended), -1)
    out = np.zeros((matrix.shape[0], columns.shape[1]), extended.dtype)
    _accumulate(matrix.indptr, matrix.indices, matrix.data, left, right, columns, out)
    return out.reshape(-1, *extended.shape[1:])


@summing_kernel
def _accumulate(
    indptr: Array, indices: Array, weights: Array, left: Array, right: Array, x: Array, out: Array
) -> None:
    for i in range(len(out)):
        for entry in range(indptr[i], indptr[i + 1]):
            later = indices[min(entry + EDGES_AHEAD, len(indices) - 1)]
            prefetch_row(x, later)
            prefetch_row(right, later)
            other = np.uint64(indices[entry])  # unsigned: no wrapping
            weight = out.dtype.type(left[i] * weights[entry] * right[other])
            for j in range(x.shape[1]):
                out[i, j] += weight * x[other, j]


@dataclass(frozen=True, eq=False, repr=False)
class GraphOperator:
    """The matrix shift · I + diag(left) · A · diag(right), which is not formed.

    Multiply it with ``@``, from either side, or bring it into this process with `to_scipy`.
    ``np.asarray`` makes it dense, if that fits.
    """

    _graph: AnyGraph
    _left: Array
    _right: Array
    _shift: float = 0.0

    __array_ufunc__ = None  # so that NumPy leaves `vector @ self` to `__rmatmul__`

    @property
    def shape(self) -> tuple[int, int]:
        return self._graph.n_nodes, self._graph.n_nodes

    def to_scipy(self) -> sparse.csr_array:
        """Return the whole matrix, in this process."""
        left, right = sparse.diags_array(self._left), sparse.diags_array(self._right)
        matrix = left @ self._graph.to_scipy() @ right
        return sparse.csr_array(matrix + self._shift * sparse.eye_array(self.shape[0]))

    def __matmul__(self, vectors: Any) -> Array:
        """Return the product with a vector or a matrix, as a NumPy array."""
        values, layout = np.asarray(as_dense(vectors), np.float64), self._graph.layout
        if values.ndim not in (1, 2) or len(values) != self.shape[1]:
            raise InputError(f"Cannot multiply shape {self.shape} by shape {values.shape}.")
        product = self._graph.times(layout.arrange(RowBlocks.of(scale_rows(values, self._right))))
        return scale_rows(layout.restore(product).gather(), self._left) + self._shift * values

    def __rmatmul__(self, vectors: Any) -> Array:
        values = np.asarray(as_dense(vectors), np.float64)
        if values.ndim not in (1, 2) or values.shape[-1] != self.shape[0]:
            raise InputError(f"Cannot multiply shape {values.shape} by shape {self.shape}.")
        transpose = GraphOperator(self._graph.reversed(), self._right, self._left, self._shift)
        return (transpose @ values.T).T

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        check_dense_fits(self.shape[0], "matrix", "Multiply it with @, or use to_scipy().")
        return np.asarray(self.to_scipy().toarray(), dtype)

    def __repr__(self) -> str:
        return f"<operator of a dfs.Graph: {self.shape[0]:,} × {self.shape[1]:,}>"


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Non-negative weights A between n nodes, in sparse row blocks.

    A large graph stays on the workers that built it. One below ``dfs.gather-limit`` is in this
    process. `sample_graph`, `feature_graph`, `Graph.from_scipy` and `Graph.load` make graphs.
    One through landmarks stores only each row's weights on them, from which `to_scipy` forms A.

    Examples
    --------
    >>> path = Graph.from_scipy([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
    >>> path.transition().to_scipy().toarray()[1]
    array([0.5, 0. , 0.5])
    """

    _adjacency: AnyGraph

    def __post_init__(self) -> None:
        if self._adjacency.on_cluster:
            # Were they first computed by a later job, its failure would release them.
            self._adjacency.degrees  # noqa: B018

    @classmethod
    def from_scipy(cls, weights: Any) -> Graph:
        """Return the graph of a square sparse or dense matrix, with its diagonal kept."""
        matrix = checked_weights(weights)
        symmetric = abs(matrix - matrix.T).max() <= ASYMMETRY_OF_ROUNDING * matrix.max()
        rows = RowBlocks.of(matrix)
        return cls(Adjacency(SparseRows.of(rows), Layout.natural(rows), bool(symmetric)).placed())

    @classmethod
    def load(cls, path: Location) -> Graph:
        """Read a graph that `save` wrote. On a cluster, the workers read the blocks."""
        folder = Folder.at(path, "graph", FORMAT_VERSION)
        content, archives = folder.open()
        bounds = np.array(content["bounds"])
        width = content.get("landmarks", bounds[-1])
        parts = [Recipe(_read_block, (folder, archive, width)) for archive in archives]
        if 12 * content["nnz"] < gather_limit():  # then the workers need not reach the folder
            blocks = zip(*map(evaluate, parts), strict=True)
            matrix, order = (RowBlocks.of(stack_rows(it)) for it in blocks)
        else:
            matrix, order = RowBlocks(parts, bounds).as_tasks().unzip(2)
        return cls(_graph(content, matrix, order).placed())

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write the graph to a folder that the workers can reach.

        `overwrite` replaces an earlier graph there, and nothing else.
        """
        blocks, content = _stored_form(self._adjacency)
        folder = Folder.at(path, "graph", FORMAT_VERSION if "landmarks" in content else 1)
        folder.check_writable(overwrite)
        archives = blocks.map(_write_block, self._adjacency.layout.rows, folder).collect()
        folder.commit(content | {"bounds": blocks.bounds.tolist()}, archives)

    @property
    def shape(self) -> tuple[int, int]:
        return self._adjacency.n_nodes, self._adjacency.n_nodes

    @property
    def nnz(self) -> int:
        """Return the number of stored weights, which counts an undirected edge twice."""
        return self._adjacency.nnz

    @property
    def diagnostics(self) -> dict[str, Any]:
        """Return how the graph was built: search, recall, neighbours and threshold."""
        return dict(self._adjacency.facts)

    def to_scipy(self) -> sparse.csr_array:
        """Return all of A as a CSR matrix in this process."""
        return self._adjacency.to_scipy()

    def transition(self) -> GraphOperator:
        """Return P = D⁻¹·A, where D holds the degrees. A node without edges has a row of zeros."""
        return GraphOperator(self._adjacency, reciprocal(self._degrees()), np.ones(self.shape[0]))

    def laplacian(self) -> GraphOperator:
        """Return L = I − S, where S = D^-½·A·D^-½. An isolated node has a row of zeros in S."""
        scale = reciprocal(np.sqrt(self._degrees()))
        return GraphOperator(self._adjacency, -scale, scale, 1.0)

    def _degrees(self) -> Array:
        return self._adjacency.layout.restore(self._adjacency.degrees).gather()

    def __repr__(self) -> str:
        place = "in blocks on the workers" if self._adjacency.on_cluster else "in this process"
        return f"<dfs.Graph: {self.shape[0]:,} nodes, {self.nnz:,} weights, {place}>"

    def __reduce__(self) -> tuple[Any, ...]:
        blocks, content = _stored_form(self._adjacency)
        arrays = _arrays(blocks.gather(), self._adjacency.layout.rows.gather())
        state = {"version": FORMAT_VERSION, "content": content, "arrays": arrays}
        return new_instance, ("Graph",), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = stored_graph(state, FORMAT_VERSION)
        content, arrays = state["content"], state["arrays"]
        matrix, order = _block(arrays, content.get("landmarks", len(arrays["rows"])))
        vars(self).update(vars(Graph(_graph(content, RowBlocks.of(matrix), RowBlocks.of(order)))))

    def __deepcopy__(self, memo: Any) -> Graph:
        return self  # it is immutable, and scikit-learn's clone copies every parameter


def adjacency_of(graph: Any, n_nodes: int | None = None, nodes: str = "") -> Adjacency:
    """Return `graph_of(graph)`, but raise for a landmark graph, which stores no edges."""
    adjacency = graph_of(graph, n_nodes, nodes)
    if isinstance(adjacency, LandmarkGraph):
        raise InputError(
            "A graph through landmarks stores no edges between rows, and this needs them. Build "
            "it with neighbors='approximate' or, if it is small, pass its to_scipy()."
        )
    return adjacency


def graph_of(graph: Any, n_nodes: int | None = None, nodes: str = "") -> AnyGraph:
    """Return the internal form of a user's `Graph` or matrix, after checking its size."""
    if isinstance(graph, str):
        raise InputError(f"graph must be a Graph or a matrix, and is {graph!r}. See Graph.load.")
    adjacency = (graph if isinstance(graph, Graph) else Graph.from_scipy(graph))._adjacency
    if n_nodes is not None and adjacency.n_nodes != n_nodes:
        raise InputError(
            f"The graph has the wrong size: it has {adjacency.n_nodes} nodes, and needs one for "
            f"each of the {n_nodes} {nodes}."
        )
    return adjacency


def check_symmetric(graph: AnyGraph) -> None:
    if isinstance(graph, Adjacency) and not graph.symmetric:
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


def _stored_form(graph: AnyGraph) -> tuple[RowBlocks, dict[str, Any]]:
    content = {"nnz": graph.nnz, "diagnostics": graph.facts}
    if isinstance(graph, LandmarkGraph):
        return graph.links, content | {"landmarks": graph.n_landmarks}
    content |= {"shuffled": graph.layout.shuffled, "symmetric": graph.symmetric}
    return graph.weights.in_full(), content


def _graph(content: dict[str, Any], matrix: RowBlocks, order: RowBlocks) -> AnyGraph:
    if "landmarks" in content:
        return LandmarkGraph.of(matrix, content["diagnostics"])
    layout = Layout(order.persist(), content["shuffled"])
    return Adjacency(SparseRows.of(matrix), layout, content["symmetric"], content["diagnostics"])


def _write_block(block: Block, rows: Array, folder: Folder) -> Archive:
    return folder.write_arrays(_arrays(block, rows))


def _read_block(folder: Folder, archive: Archive, n: int) -> tuple[Block, Array]:
    return _block(folder.read_arrays(archive), n)


def _arrays(block: Block, rows: Array) -> dict[str, Array]:
    return {"data": block.data, "indices": block.indices, "indptr": block.indptr, "rows": rows}


def _block(arrays: dict[str, Array], n: int) -> tuple[Block, Array]:
    entries = arrays["data"], arrays["indices"], arrays["indptr"]
    block = sparse.csr_array(entries, shape=(len(arrays["rows"]), n))
    block.check_format()
    return block, arrays["rows"]


@dataclass(frozen=True)
class Components(ArrayRecord):
    """Each node's component, given some edges. Adding two gives those of both sets of edges."""

    labels: Array

    def __add__(self, other: Components) -> Components:
        n = len(self.labels)
        links = np.ones(n, bool), (self.labels, n + other.labels)
        joined = connected_components(sparse.csr_array(links, shape=(2 * n, 2 * n)))[1]
        return Components(_numbered(joined[self.labels]))


def component_labels(graph: Adjacency) -> Array:
    """Return each node's component, from 0, in the graph's order.

    Edges count in both directions.
    """
    return graph.weights.blocks.reduce(_block_components, graph.n_nodes).labels


def _block_components(rows: LocalRows, n_nodes: int) -> Components:
    edges = rows.in_full(n_nodes)
    indptr = np.pad(edges.indptr, (rows.start, n_nodes - rows.start - edges.shape[0]), "edge")
    square = sparse.csr_array((edges.data, edges.indices, indptr), shape=(n_nodes, n_nodes))
    return Components(connected_components(square)[1])


def _numbered(labels: Array) -> Array:
    """Renumber labels so that no number is left out."""
    return (np.cumsum(np.bincount(labels) > 0, dtype=np.int32) - 1)[labels]


def graph_diagnostics(graph: AnyGraph, seed: int) -> dict[str, Any]:
    """Return the sizes, degrees, weights and components of a graph, as plain values."""
    degrees = graph.degrees.take(sample_rows(graph.n_nodes, SAMPLED_NODES, seed))
    sizes = {"nodes": graph.n_nodes, "weights": graph.nnz, "isolated": graph.n_isolated}
    profile = sizes | graph.facts
    profile["degree_deciles"] = np.quantile(degrees, np.arange(11) / 10).tolist()
    if isinstance(graph, LandmarkGraph):
        weights = graph.links.map(attrgetter("data")).reduce(histogram)
        profile |= _components(graph.component_sizes(), graph.n_isolated)
    else:
        weights = graph.weights.blocks.map(attrgetter("matrix.data")).reduce(histogram)
        if graph.n_nodes <= MOST_NODES_FOR_COMPONENTS:
            profile |= _components(np.bincount(component_labels(graph)))
    return profile | {"weight_histogram": weights.tolist()}


def _components(sizes: Array, n_single: int = 0) -> dict[str, Any]:
    largest = [*np.sort(sizes)[::-1][:LISTED_COMPONENTS].tolist(), *[1] * LISTED_COMPONENTS]
    count = len(sizes) + n_single
    return {
        "connected_components": count,
        "component_sizes": largest[: min(count, LISTED_COMPONENTS)],
    }


def histogram(similarities: Array) -> Array:
    """Counts in equal bins from 0 to 1. The last also has whatever is larger."""
    bins = (np.minimum(similarities, 1) * HISTOGRAM_BINS).astype(np.uint8)
    return np.bincount(np.minimum(bins, HISTOGRAM_BINS - 1), minlength=HISTOGRAM_BINS)
