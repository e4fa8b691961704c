"""The coordinates in which rows are grouped: principal components, or graph eigenvectors."""

from __future__ import annotations

import numpy as np
from scipy import linalg

from dfs.blocks.resources import block_bounds
from dfs.blocks.rows import RowBlocks
from dfs.graph.embedding import Spectrum
from dfs.graph.graph import AnyGraph
from dfs.kernels.block import unit_rows
from dfs.kernels.groups import SignalSpace, position_in
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.gram import (
    LANCZOS_ROUNDS,
    MOST_SIGNAL_COMPONENTS,
    block_lanczos,
    signal_components,
)
from dfs.types import Array

WHITENING = 0.25
"""A component is divided by this power of its variance: halfway to making all of them equal."""
EIGENVECTOR_TOLERANCE = 1e-3

GENE_COMPONENTS = 40
GENES_WHITENING = 0.33
"""More than for other data, since subtypes lie in components far weaker than the first."""
NOISE_OF_THE_LAST = 0.7
"""This share of the last component's variance is taken to be noise in every component."""
CHANCE_CORRELATION = 2.0
"""In standard errors: so much is taken off each correlation before modules are sought."""
MODULES_SOUGHT = 20
MODULE_MARGIN = 2.0
"""A module's eigenvalue is this many times the last of those sought, which stands for noise."""


def signal_space(data: PreparedData, seed: int) -> SignalSpace:
    """Return the components above the noise, if any.

    Groups cut along noise select noise columns.
    """
    vectors, values = signal_components(data, seed, least=MOST_SIGNAL_COMPONENTS)
    real = int(_are_real(values, data).sum())
    count = _count_shared(vectors, values[:real], data.squared_lengths, data.n_rows) or real
    weights = values[:count].astype(np.float64) ** -(0.5 if data.scale == "whiten" else WHITENING)
    return SignalSpace(data.scaling, np.ascontiguousarray(vectors[:, :count]), weights)


def gene_space(data: PreparedData, seed: int) -> SignalSpace:
    """Return the components above the noise, and the modules of genes that they miss.

    G must be near a correlation matrix.
    """
    assert data.gram is not None
    vectors, values = _leading(data.gram, GENE_COMPONENTS, seed)
    values = values[_are_real(values, data)]
    count = _count_shared(vectors, values, data.squared_lengths, data.n_rows)
    left = (vectors[:, :count] * -values[:count]) @ vectors[:, :count].T
    left += data.gram
    found = np.hstack([vectors[:, :count], _modules(left, data.n_rows, seed)])
    if found.size:  # or else all the components serve
        vectors = linalg.qr(found, mode="economic")[0]
    variances = (vectors * (data.gram @ vectors)).sum(axis=0)
    real, signal_shares = _are_real(variances, data), np.ones(len(variances))
    # Shallow cells are noisier than the rest, and give dozens of components just above the edge.
    signal_shares[:count] -= NOISE_OF_THE_LAST * values[-1] / values[:count]
    weights = np.sqrt(signal_shares[real]) * variances[real] ** -GENES_WHITENING
    return SignalSpace(data.scaling, np.ascontiguousarray(vectors[:, real]), weights)


def _modules(correlations: Array, n_rows: int, seed: int) -> Array:
    """Return the directions of small sets of correlated columns. The matrix is overwritten.

    A rare type with ten faint markers raises no eigenvalue above the noise of 2,000 genes. It does
    once the correlations that chance gives are gone (Deshpande and Montanari, 2016).
    """
    chance = CHANCE_CORRELATION / np.sqrt(n_rows)
    for row in correlations:
        row -= row.clip(-chance, chance)
    np.fill_diagonal(correlations, 0)
    vectors, values = _leading(correlations, MODULES_SOUGHT, seed)
    return vectors[:, values > MODULE_MARGIN * max(values[-1], chance)]


def _leading(matrix: Array, count: int, seed: int) -> tuple[Array, Array]:
    """Return a symmetric matrix's leading eigenvectors and eigenvalues, largest first."""
    if len(matrix) > 2 * LANCZOS_ROUNDS * count:
        vectors, values = block_lanczos(matrix, count, seed)
    else:
        values, vectors = linalg.eigh(matrix)
    return vectors[:, ::-1][:, :count], values[::-1][:count]


def _are_real(variances: Array, data: PreparedData) -> Array:
    return variances > max(data.tolerance, 1e-8) * variances.max()


def _count_shared(vectors: Array, values: Array, variances: Array, n_rows: int) -> int:
    """Count the leading components that independent columns of any variances could not give.

    With v what the earlier components leave of those, noise reaches (√max v + √(Σv / n))².
    """
    margin = 1 + 3 * n_rows ** (-2 / 3)  # noise scatters about its edge, by the Tracy–Widom law
    for count, value in enumerate(values):
        edge = (np.sqrt(variances.max()) + np.sqrt(variances.sum() / (n_rows - count))) ** 2
        if value <= margin * edge:
            return count
        variances = np.maximum(variances - value * vectors[:, count] ** 2, 0)
    return len(values)


def locate(data: PreparedData, space: SignalSpace) -> RowBlocks:
    """Return each row's position in the space, persisted, from one pass."""
    rows, batches, shifts = data.before_centring
    located = rows.map(position_in, space, batches, shifts)
    if located.is_lazy:
        located = located.as_tasks().reblock(block_bounds(rows.n_rows, 4 * len(space.weights) + 4))
    return located.persist()


def spectral_coordinates(graph: AnyGraph, count: int, seed: int) -> RowBlocks:
    """Return the unit rows of the graph's lowest eigenvectors, the trivial one included."""
    spectrum = Spectrum.of(graph, count - 1, seed, EIGENVECTOR_TOLERANCE)
    degrees = spectrum.graph.degrees
    rows = spectrum.vectors.map(_with_trivial, degrees, degrees.reduce(np.sum))
    return spectrum.graph.layout.restore(rows).persist()


def _with_trivial(vectors: Array, degrees: Array, total: float) -> Array:
    return unit_rows(np.column_stack([np.sqrt(degrees / total), vectors]))
