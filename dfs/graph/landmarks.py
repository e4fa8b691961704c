"""The graph that joins rows through landmarks (Liu, He and Chang, 2010).

Row i of B has the weights of i's few nearest landmarks, which sum to 1. With Λ = diag(Bᵀ1), the
graph is A = B·Λ⁻¹·Bᵀ. Every degree is 1, so S = A; and all that a block needs of the others is a
sum with a row for each landmark. The landmarks are k-means centres of a sample of the rows.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dfs.blocks.checkpoint import digest_of_blocks
from dfs.blocks.exchange import Layout
from dfs.blocks.resources import Resources, block_bounds, check_edges_fit, gather_limit
from dfs.blocks.rows import FEWEST_TASKS, MOST_BLOCKS_A_TASK, RowBlocks
from dfs.errors import InputError
from dfs.kernels.block import as_dense, reciprocal, sample_rows, scale_rows, times
from dfs.kernels.cells import ROWS_PER_CENTRE, fit_centres
from dfs.kernels.kmeans import nearest_centre
from dfs.kernels.neighbors import LARGEST_EXPONENT, Points, SearchSpec, search_among
from dfs.types import Array, Block, Product, size_of

LEAST_EIGENVALUE = 1e-4
"""Smaller eigenvalues are dropped, since dividing by their root would amplify rounding."""

BYTES_A_GATHERED_ROW = 2048
"""The bytes of a row, with a solver's vectors. Gathering pays only for few rows."""


MOST_LANDMARKS, FEWEST_LANDMARKS = 512, 8
ROWS_PER_LANDMARK = 4
SAMPLED_ROWS = MOST_LANDMARKS * ROWS_PER_CENTRE
USUAL_LINKS = 5

LARGEST_HELD_SHARE = 1 / 8
"""Coordinates are kept only up to this share of X's size. Above it, X is read again."""
BYTES_A_ROW = 256
"""The bytes in a row of B, with the eigenvectors that a task makes from it."""


@dataclass(frozen=True, eq=False)
class LandmarkGraph:
    links: RowBlocks
    """B as persisted CSR blocks, in the order of X. A row without links is an isolated node."""
    overlap: Array
    """The small matrix BᵀB."""
    n_isolated: int
    nnz: int
    nbytes: int
    dtype: np.dtype[Any]
    facts: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, links: RowBlocks, facts: dict[str, Any]) -> LandmarkGraph:
        links = links.persist()
        overlap, isolated, nnz, nbytes, no_values = links.reduce(_totals)
        return cls(links, as_dense(overlap), isolated, nnz, nbytes, no_values.dtype, facts)

    @property
    def n_nodes(self) -> int:
        return self.links.n_rows

    @property
    def n_landmarks(self) -> int:
        return len(self.overlap)

    @property
    def on_cluster(self) -> bool:
        return self.links.on_cluster

    @property
    def masses(self) -> Array:
        """Return the diagonal of Λ."""
        return self.overlap.sum(axis=0)

    @property
    def layout(self) -> Layout:
        return Layout.natural(self.links)

    @property
    def degrees(self) -> RowBlocks:
        return self.links.map(_degrees)

    @cached_property
    def fingerprint(self) -> list[str]:
        return ["landmarks", digest_of_blocks(self.links)]

    @cached_property
    def spectrum(self) -> tuple[Array, Array]:
        """Return A's non-trivial eigenvalues, descending, and C. The eigenvectors are B·C."""
        roots = np.sqrt(self.masses)
        inverse, trivial = reciprocal(roots), roots / (np.linalg.norm(roots) or 1)
        small = self.overlap * inverse * inverse[:, None] - np.outer(trivial, trivial)
        values, vectors = np.linalg.eigh(small)
        kept = np.flatnonzero(values > LEAST_EIGENVALUE)[::-1]
        return values[kept], vectors[:, kept] * inverse[:, None] / np.sqrt(values[kept])

    def eigenpairs(self, count: int, dtype: Any) -> tuple[Array, RowBlocks]:
        """Return the leading eigenpairs.

        The vectors stay lazy, since they are far larger than B.
        """
        values, coefficients = self.spectrum
        return values[:count], self.links.map(_combined, coefficients[:, :count].astype(dtype))

    def check_has_edges(self) -> None:
        if not len(self.spectrum[0]):
            raise InputError(
                "All rows have the same weights on the landmarks, so the graph tells none apart. "
                "Use fewer neighbours, or a smaller bandwidth."
            )

    def component_sizes(self) -> Array:
        """Return the sizes of the connected components, without the isolated nodes."""
        sizes = np.bincount(connected_components(self.overlap > 0)[1], self.masses).round()
        return sizes[sizes > 0].astype(np.int64)

    def times(self, vectors: RowBlocks) -> RowBlocks:
        """Return A · vectors, for persisted vectors."""
        sums = scale_rows(self.links.reduce(_landmark_sums, vectors), reciprocal(self.masses))
        return self.links.map(_product, sums, vectors)

    def normalised(self, row_bytes: int) -> Product[RowBlocks]:
        return self.times

    def reversed(self) -> LandmarkGraph:
        return self

    def to_scipy(self) -> sparse.csr_array:
        links = self.links.gather().astype(np.float64)
        pairs = min(np.square(np.bincount(links.indices), dtype=float).sum(), self.n_nodes**2)
        check_edges_fit(pairs, "joining all rows that share a landmark", "Multiply with @ instead.")
        inverse = sparse.diags_array(reciprocal(self.masses))
        return sparse.csr_array(links @ inverse @ links.T).sorted_indices()

    def placed(self, iterate_bytes: float = 0) -> LandmarkGraph:
        """Gather the graph if it is small, and else distribute it."""
        if self.links.is_lazy and is_gathered(self.n_nodes, iterate_bytes):
            return replace(self, links=RowBlocks.of(self.links.gather()))
        if self.links.is_lazy or self.nbytes + iterate_bytes < gather_limit():
            return self
        bounds = block_bounds(self.n_nodes, BYTES_A_GATHERED_ROW)
        return replace(self, links=RowBlocks.spread(self.links.gather(), bounds))


def is_gathered(n_nodes: int, iterate_bytes: float = 0) -> bool:
    return max(n_nodes * BYTES_A_GATHERED_ROW, iterate_bytes) < gather_limit()


def _totals(links: Block) -> tuple[Block, int, int, int, Array]:
    wide, isolated = links.astype(np.float64), int((np.diff(links.indptr) == 0).sum())
    return wide.T @ wide, isolated, links.nnz, size_of(links), np.empty(0, links.dtype)


def _degrees(links: Block) -> Array:
    return (np.diff(links.indptr) > 0).astype(np.float64)


def _combined(links: Block, coefficients: Array) -> Array:
    return times(links.astype(coefficients.dtype, copy=False), coefficients)


def _landmark_sums(links: Block, vectors: Array) -> Array:
    return links.T @ vectors.astype(np.float64, copy=False)


def _product(links: Block, sums: Array, vectors: Array) -> Array:
    return _combined(links, sums.astype(vectors.dtype))


def landmark_count(n_rows: int) -> int:
    return min(max(n_rows // ROWS_PER_LANDMARK, FEWEST_LANDMARKS), MOST_LANDMARKS, n_rows)


def link_count(n_neighbors: int | None, n_rows: int) -> int:
    most = landmark_count(n_rows) - 1
    if n_neighbors is not None and n_neighbors > most:
        raise InputError(
            f"With neighbors='landmarks', n_neighbors counts landmarks, and {n_rows} rows have "
            f"only {most + 1}. Ask for at most {most}, not {n_neighbors}."
        )
    return n_neighbors or min(USUAL_LINKS, most)


def holds_points(resources: Resources, nbytes: float, data_bytes: float) -> bool:
    """Return whether the coordinates are kept in memory between sampling and linking."""
    return nbytes <= min(LARGEST_HELD_SHARE * data_bytes, resources.room)


def most_block_rows(resources: Resources, n_blocks: int, block_rows: int, row_bytes: float) -> int:
    """Return the most rows in a block of B, which is a run of X's blocks so that neither moves."""
    run = min(n_blocks // FEWEST_TASKS, MOST_BLOCKS_A_TASK)
    fitting = resources.block_bytes / max(row_bytes, BYTES_A_ROW) // block_rows
    return block_rows * max(int(min(run, fitting)), 1)


def link_to_landmarks(
    points: RowBlocks, count: int, bandwidth: float | str, bandwidth_scale: float, seed: int
) -> tuple[RowBlocks, dict[str, Any]]:
    """Return B as lazy blocks, from blocks of `Points`, and the facts about it."""
    sample: Points = points.take(sample_rows(points.n_rows, SAMPLED_ROWS, seed))
    rows = sample.rows[sample.present | ~sample.present.any()]
    centres = fit_centres(rows, landmark_count(len(rows)), [seed])
    landmarks = centres[np.unique(nearest_centre(rows, centres))]
    count = max(min(count, len(landmarks) - 1), 1)  # copies of a row can leave too few

    sigma = {"local": None, "binary": np.inf}.get(bandwidth, bandwidth)  # type: ignore[arg-type]
    if bandwidth == "median":
        sigma = float(np.median(np.sqrt(_nearest_landmarks(rows, landmarks, count)[0])))
    facts = {"search": "landmarks", "landmarks": len(landmarks), "n_neighbors": count}
    return points.map(_link, landmarks, count, sigma, bandwidth_scale), facts


def _nearest_landmarks(rows: Array, landmarks: Array, count: int) -> tuple[Array, Array]:
    """Return each row's squared distances to its nearest landmarks, and their indices."""
    numbers = np.arange(len(landmarks))
    targets = Points(numbers, landmarks.astype(rows.dtype), np.ones(len(numbers), bool))
    queries = Points(np.full(len(rows), -1), rows, np.ones(len(rows), bool))  # none is a landmark
    found = search_among(targets, queries, SearchSpec(np.ones(rows.shape[1]), count))
    return found.costs, found.indices.astype(np.int32)


def _link(points: Points, landmarks: Array, count: int, sigma: float | None, scale: float) -> Block:
    """Return the rows of B: exp(−d²/σ²), summing to 1. The default σ is a row's largest d."""
    rows = points.rows if points.present.all() else points.rows[points.present]
    squares, numbers = _nearest_landmarks(rows, landmarks, count)
    spans = np.sqrt(squares[:, -1:]) if sigma is None else sigma
    with np.errstate(over="ignore"):
        spans = np.maximum(spans * scale, np.finfo(float).tiny)
        exponents = (squares - squares[:, :1]) / spans / spans
    weights = np.exp(-np.minimum(exponents, LARGEST_EXPONENT))
    weights /= weights.sum(axis=1, keepdims=True)
    starts = np.append(0, np.cumsum(points.present * count))
    entries = weights.astype(rows.dtype).ravel(), numbers.ravel(), starts.astype(np.int32)
    return sparse.csr_array(entries, shape=(len(points), len(landmarks))).sorted_indices()
