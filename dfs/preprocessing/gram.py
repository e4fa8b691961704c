"""G = ZᵀZ among some columns, tile by tile, and its leading eigenvectors."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import combinations_with_replacement, pairwise
from operator import getitem
from typing import Any

import numpy as np
from scipy import linalg

from dfs.blocks.resources import Resources, current_resources, even_bounds
from dfs.blocks.tasks import call, compute, one_blas_thread
from dfs.kernels.block import (
    gram_tile,
    panel_cross,
    reciprocal,
    sample_rows,
    self_cross,
    take_columns,
)
from dfs.preprocessing.data import WIDEST_HELD_GRAM, PreparedData
from dfs.types import Array

TILE_COLUMNS = 2048
STRIPE_ROWS = 512
"""The rows of a tile that are fetched at once. A transfer copies each value several times."""

ROUGH_VALUES = 2**22
SKETCH_PASSES = 3
SKETCH_SPARE = 8
WIDEST_FULL_EIGENPROBLEM = 1024
ROUNDS_ON_HELD_GRAM = 12
LANCZOS_ROUNDS = 8

FEWEST_SIGNAL_COMPONENTS, MOST_SIGNAL_COMPONENTS = 4, 64
NOISIEST_BULK = 4
"""An eigenvalue above this many times the mean of those that remain is always signal."""


def gram_among(data: PreparedData, columns: Array, dtype: Any = np.float64) -> Array:
    """Return the dense G of some columns, in this process.

    A few tiles of it may each take a pass.
    """
    if data.gram is not None:
        return data.gram[np.ix_(columns, columns)].astype(dtype, copy=False)
    if data.is_low_rank:
        gram, shifts = gram_among(data.sparse_part, columns, dtype), data.between(columns)
        for span in pairwise(even_bounds(len(columns), STRIPE_ROWS)):
            gram[slice(*span)] -= shifts[0][:, slice(*span)].T @ shifts[1]
        return gram
    resources, row_bytes = current_resources(), len(columns) * data.cell_bytes
    side = gathered_tile_columns(resources, data.itemsize)
    places = [slice(*span) for span in pairwise(even_bounds(len(columns), side))]
    narrow = data.blocks.map(take_columns, columns)
    narrow = narrow.joined(row_bytes, len(narrow.parts))
    if len(places) > 1 and data.n_rows * row_bytes <= resources.room / 2:
        narrow = narrow.persist()
    gram, offset = np.empty((len(columns), len(columns)), dtype), data.offset[columns]
    for left, right in combinations_with_replacement(places, 2):
        products = narrow.map(panel_cross, left, right).total()
        for span in pairwise(even_bounds(left.stop - left.start, STRIPE_ROWS)):
            stripe = slice(*span)
            (fetched,) = compute([call(getitem, products, stripe)])
            offsets = offset[left][stripe], offset[right]
            gram[left, right][stripe] = gram_tile(fetched, *offsets, data.n_rows)
        del products
        if left != right:
            gram[right, left] = gram[left, right].T
    return gram


def gathered_tile_columns(resources: Resources, itemsize: int) -> int:
    """Return the width of a tile of G, which may take the memory of two blocks."""
    return max(TILE_COLUMNS // 2, min(math.isqrt(2 * resources.block_bytes // itemsize), 4096))


def correlation_among(data: PreparedData, columns: Array, dtype: Any = np.float64) -> Array:
    """Return Pearson's r between some columns. It is 0 for an inactive column."""
    inverse = reciprocal(np.sqrt(data.squared_lengths[columns]))
    matrix = gram_among(data, columns, dtype)
    matrix *= inverse[:, None]
    matrix *= inverse
    np.fill_diagonal(matrix, inverse > 0)
    return np.clip(matrix, -1, 1, out=matrix)


def principal_components(data: PreparedData, count: int, seed: int) -> tuple[Array, Array]:
    """Return G's leading eigenvectors and eigenvalues, from a random sketch unless G is small."""
    width = data.n_features
    if data.gram is not None and width <= WIDEST_FULL_EIGENPROBLEM:
        values, vectors = linalg.eigh(data.gram, subset_by_index=(width - count, width - 1))
        return vectors, np.maximum(values, 0)
    image = np.random.default_rng(seed).standard_normal((width, count + SKETCH_SPARE), np.float32)
    for _ in range(SKETCH_PASSES if data.gram is None else ROUNDS_ON_HELD_GRAM):
        image = data.gram_times(linalg.qr(image, mode="economic")[0]).astype(np.float32)
    vectors, values, _ = linalg.svd(image, full_matrices=False)
    return np.ascontiguousarray(vectors[:, :count]), values[:count]


def rough_components(data: PreparedData, count: int, seed: int) -> tuple[Array, Array]:
    """Return principal components good enough to sort rows into cells, from a sample if narrow."""
    if data.n_features > WIDEST_HELD_GRAM:
        return principal_components(data, count, seed)
    rows = data.blocks.take(sample_rows(data.n_rows, ROUGH_VALUES // data.n_features, seed))
    gram = gram_tile(self_cross(rows), data.offset, data.offset, rows.shape[0])
    return principal_components(replace(data, gram=gram), count, seed)


def signal_components(
    data: PreparedData, seed: int, least: int = FEWEST_SIGNAL_COMPONENTS
) -> tuple[Array, Array]:
    """Return G's eigenvectors and eigenvalues that are above those of noise, largest first."""
    n_active = int(data.active.sum())
    count = max(min(MOST_SIGNAL_COMPONENTS, n_active, data.n_rows - 1), 1)
    if data.gram is not None and data.n_features > WIDEST_FULL_EIGENPROBLEM:
        gram = data.gram if data.float64_gram else data.gram.astype(np.float32)
        vectors, values = block_lanczos(gram, count, seed)
    else:
        vectors, values = principal_components(data, count, seed)
    order = np.argsort(-values, kind="stable")
    vectors, values, active = vectors[:, order], values[order], data.active
    rows, diagonal = vectors[active], data.squared_lengths[active]
    above = count_above_noise(rows, values, diagonal, data.n_rows)
    kept = max(count_shared(rows, values[:above], diagonal, data.n_rows), least)
    return np.ascontiguousarray(vectors[:, :kept]), values[:kept]


@one_blas_thread()  # NumPy's and SciPy's threads would take turns, and wait for each other
def block_lanczos(gram: Array, count: int, seed: int) -> tuple[Array, Array]:
    """Return leading eigenpairs. Unlike power iteration, it tells a rare group from the noise."""
    block = np.random.default_rng(seed).standard_normal((len(gram), count), np.float32)
    block = block.astype(gram.dtype)
    basis = images = block[:, :0]
    for _ in range(LANCZOS_ROUNDS):
        for _ in range(2):  # the second time removes what rounding left
            block = linalg.qr(block - basis @ (basis.T @ block), mode="economic")[0]
        basis, block = np.hstack([basis, block]), gram @ block
        images = np.hstack([images, block])
    size = basis.shape[1]
    values, vectors = linalg.eigh(basis.T @ images, subset_by_index=(size - count, size - 1))
    return basis @ vectors, np.maximum(values, 0)


def count_above_noise(vectors: Array, leading: Array, diagonal: Array, n: int) -> int:
    """Return how many `leading` eigenvalues are above the Marchenko–Pastur edge, σ²·(1 + √(d/n))².

    Scaling leaves the signal's columns less noise than the rest. So d counts each column by the
    variance that it has left, and σ² is that which puts an eigenvalue of the bulk where it is seen.
    """
    left, angles = diagonal.astype(np.float64), np.linspace(0, np.pi, 2049)[:-1]
    for count, value in enumerate(leading):
        if not left.any():
            return count
        d, variance = left.sum() ** 2 / (left @ left), left.sum() / (len(left) - count)
        law = 1 + d / n + 2 * math.sqrt(d / n) * np.cos(angles)
        rank = min(n - 1 - count, d)
        if (anchor := min(len(leading) - 1, count + int(rank / 2))) > count:
            share_above = np.cumsum(np.sin(angles) ** 2 / law)
            place = (anchor - count + 0.5) / rank * share_above[-1]
            seen = leading[anchor] / np.interp(place, share_above, law)
            variance = max(variance, min(seen, NOISIEST_BULK * variance, left.max()))
        if value <= variance * law[0]:
            return count
        left = np.maximum(left - value * vectors[:, count] ** 2, 0)
    return len(leading)


def count_shared(vectors: Array, leading: Array, diagonal: Array, n: int) -> int:
    """Return how many `leading` eigenvalues there are up to the last that needs correlated columns.

    Where columns differ in their noise, the noisiest alone give eigenvalues above the bulk's edge.
    Once components with leverage h are removed, a column keeps at least (1 − h)² of its noise.
    """
    left, leverage, count = diagonal.astype(np.float64), np.zeros(len(diagonal)), 0
    for place, value in enumerate(leading):
        shares, d = vectors[:, place] ** 2, left.sum() ** 2 / (left @ left or 1)
        noise = min(shares @ (left * reciprocal((1 - leverage) ** 2)), NOISIEST_BULK * left.mean())
        if value > noise * (1 + math.sqrt(d / n)) ** 2:
            left, leverage, count = (
                np.maximum(left - value * shares, 0),
                leverage + shares,
                place + 1,
            )
    return count
