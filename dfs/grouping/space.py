"""The coordinates in which rows are grouped: principal components, or graph eigenvectors."""

from __future__ import annotations

import numpy as np

from dfs.blocks.resources import block_bounds
from dfs.blocks.rows import RowBlocks
from dfs.graph.embedding import Spectrum
from dfs.graph.graph import AnyGraph
from dfs.kernels.block import (
    unit_rows,
)
from dfs.kernels.groups import (
    SignalSpace,
    position_in,
)
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.gram import MOST_SIGNAL_COMPONENTS, signal_components
from dfs.types import Array

WHITENING = 0.25
"""A component is divided by this power of its variance: halfway to making all of them equal."""
EIGENVECTOR_TOLERANCE = 1e-3


def signal_space(data: PreparedData, most: int, seed: int) -> SignalSpace:
    """Return the components above the noise, if any.

    Groups cut along noise select noise columns.
    """
    vectors, values = signal_components(data, seed, least=MOST_SIGNAL_COMPONENTS)
    real = int((values > max(data.tolerance, 1e-8) * values[0]).sum())
    count = min(
        _count_shared(vectors, values, data.squared_lengths, data.n_rows) or real, real, most
    )
    weights = values[:count].astype(np.float64) ** -(0.5 if data.scale == "whiten" else WHITENING)
    return SignalSpace(data.scaling, np.ascontiguousarray(vectors[:, :count]), weights)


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
