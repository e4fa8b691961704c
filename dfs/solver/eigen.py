"""Power iteration: for the leading eigenvectors of S, and for a walk's stationary distribution.

Each product with S may be a round trip to the cluster, so the eigensolver works on a block of
vectors. Between two orthogonalisations by `polar`, it applies the Chebyshev polynomial that best
damps the unwanted spectrum (Zhou, Saad, Tiago and Chelikowsky, 2006).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import iadd
from typing import Generic

import numpy as np
from scipy import linalg

from dfs.kernels.block import strips, times
from dfs.kernels.compiling import kernel
from dfs.types import Array, Convergence, Product, T

HIGHEST_DEGREE = 32
MOST_PRODUCTS = 4000
WIDE_MARGIN = 0.02
STRIP_VALUES, LOWEST_STRIP = 15_000, 128
"""A strip under 128 kB also gets no fresh pages on Dask's workers."""


@dataclass(frozen=True, eq=False)
class Eigenpairs(Generic[T]):
    """The Ritz values of S, descending, and their vectors. The history is the largest residual."""

    values: Array
    vectors: T
    convergence: Convergence
    products: int


def leading_eigenpairs(
    matrix: Product[T],
    start: T,
    trivial: T,
    *,
    wanted: int,
    tol: float,
    eps: float,
    observe: Callable[[str], None],
    checkpoint: Callable[[T], T],
) -> Eigenpairs[T]:
    """Iterate until ‖Sv − θv‖ ≤ `tol` for the first `wanted` columns of the block `start`.

    S is symmetric with its spectrum in [−1, 1], and its eigenvector `trivial` is deflated. The
    spare columns speed up the wanted ones. `eps` is the precision of the block, and `checkpoint`
    may save the block between rounds.
    """
    vectors, products, widened = start.persist(), 0, False
    history: list[float] = []
    while True:
        vectors = polar(vectors, trivial, any_basis=True)
        values, vectors, images = _rayleigh_ritz(vectors, matrix(vectors).persist())
        history.append(math.sqrt(vectors.reduce(_residuals, images, values)[:wanted].max()))
        products += 1
        observe(f"residual {history[-1]:.1e}")
        if history[-1] <= tol or products >= MOST_PRODUCTS:
            ending = Convergence(history[-1] <= tol, tuple(history))
            return Eigenpairs(values, vectors, ending, products)

        # A block inside one multiple eigenvalue leaves no gap to the cut, and would stall.
        widened = not widened and len(history) > 1 and history[-1] > history[-2] / 2
        cut = max(min(values[-1], values[wanted - 1] - WIDE_MARGIN * widened, 1 - 1e-9), -0.99)
        degree = _degree(cut, values[wanted - 1], history[-1] / tol, eps)
        images = images.map(_recur, vectors, vectors, cut, 1, 0).persist()
        for _ in range(degree - 1):
            vectors, images = (
                images,
                matrix(images).map(_recur, images, vectors, cut, 2, 1).persist(),
            )
        vectors, products = images, products + degree - 1
        del images
        vectors = checkpoint(vectors)


def _rayleigh_ritz(vectors: T, images: T) -> tuple[Array, T, T]:
    projected, overlap = vectors.reduce(_projections, images)
    values, rotation = linalg.eigh(-projected, overlap)
    return -values, vectors.map(times, rotation).persist(), images.map(times, rotation)


def _degree(cut: float, last_wanted: float, excess: float, eps: float) -> int:
    """Return a filter degree high enough to converge, but too low to lose a vector to rounding."""

    def growth(value: float) -> float:
        return math.acosh(max((2 * value + 1 - cut) / (1 + cut), 1 + 1e-12))

    safe = math.acosh(min(1e-3 / eps, 1e6)) / growth(1.0)
    enough = math.acosh(2 * excess) / growth(last_wanted) + 1
    return int(max(2, min(safe, enough, HIGHEST_DEGREE)))


@kernel
def _recur(image: Array, now: Array, before: Array, cut: float, twice: int, past: int) -> Array:
    """Apply one step of T_k+1 = 2x·T_k − T_k−1, where x maps [−1, cut] to [−1, 1]."""
    scale, middle, following = twice * 2 / (1 + cut), (cut - 1) / 2, np.empty_like(image)
    for i in range(image.shape[0]):
        for j in range(image.shape[1]):
            following[i, j] = scale * (image[i, j] - middle * now[i, j]) - past * before[i, j]
    return following


def _in_float64(*blocks: Array) -> Iterator[list[Array]]:
    """Yield the same few rows of each block in float64, so that no copy leaves the cache."""
    height = max(STRIP_VALUES // max(block[:1].size for block in blocks), LOWEST_STRIP)
    for strip in strips(len(blocks[0]), height):
        yield [block[strip].astype(np.float64, copy=False) for block in blocks]


def inner(left: Array, right: Array) -> Array:
    """Return leftᵀ · right in float64, whatever the blocks' precision."""
    return reduce(iadd, (ours.T @ theirs for ours, theirs in _in_float64(left, right)))


def _projections(vectors: Array, images: Array) -> tuple[Array, Array]:
    return inner(vectors, images), inner(vectors, vectors)


def _residuals(vectors: Array, images: Array, values: Array) -> Array:
    residuals = (image - now * values for now, image in _in_float64(vectors, images))
    return reduce(iadd, (np.einsum("ij,ij->j", rows, rows) for rows in residuals))


def _inverse_root(gram: Array) -> Array:
    values, vectors = np.linalg.eigh(gram)
    floor = max(values[-1] * np.finfo(float).eps, np.finfo(float).tiny)
    return (vectors / np.sqrt(np.maximum(values, floor))) @ vectors.T


def polar(matrix: T, against: T, *, any_basis: bool = False) -> T:
    """Return the nearest orthonormal matrix, M · (MᵀM)^-½, after projecting out `against`.

    Where `any_basis` of the span will do, columns are equalised first, which is more accurate.
    """
    gram, overlap, length = matrix.reduce(_products, against)
    along = overlap / length if length else overlap
    gram = gram - np.outer(along, overlap)
    scale = np.ones(len(gram))
    if any_basis:
        scale /= np.sqrt(np.maximum(np.diag(gram), np.finfo(float).tiny))
    rotation = scale[:, None] * _inverse_root(gram * scale * scale[:, None])
    return matrix.map(_deflated, against, along, rotation).persist()


def _products(matrix: Array, against: Array) -> tuple[Array, Array, float]:
    return inner(matrix, matrix), inner(against, matrix), float(inner(against, against))


def _deflated(matrix: Array, against: Array, along: Array, rotation: Array) -> Array:
    pieces = _in_float64(matrix, against)
    rotated = (
        ((rows - np.outer(own, along)) @ rotation).astype(matrix.dtype) for rows, own in pieces
    )
    return np.concatenate(list(rotated))


def power_iteration(
    step: Product[T],
    restart: T,
    dangling: T,
    *,
    damping: float,
    tol: float,
    max_iter: int,
    observe: Callable[[str], None],
) -> tuple[T, Convergence]:
    """Iterate π ← damping · Pᵀπ + (1 − damping) · restart, until the L1 change is under `tol`.

    `step` is Pᵀ, and `dangling` marks the nodes that hand their mass to `restart`. Without
    damping the walk is made lazy, (I + P) / 2, or it would oscillate on a bipartite graph.
    """
    stay = 0.5 if damping == 1 else 0.0
    mass, history = restart, []
    _, dangling_mass = mass.reduce(_change_and_dangling_mass, mass, dangling)
    for _ in range(max_iter):
        restarting = 1 - damping + damping * dangling_mass
        moved = step(mass).map(_mix, mass, restart, damping, restarting, stay).persist()
        change, dangling_mass = moved.reduce(_change_and_dangling_mass, mass, dangling)
        mass = moved
        history.append(change)
        observe(f"change {change:.1e}")
        if change < tol:
            break
    return mass, Convergence(history[-1] < tol, tuple(history))


def _mix(
    walked: Array, mass: Array, restart: Array, damping: float, restarting: float, stay: float
) -> Array:
    return (1 - stay) * (damping * walked + restarting * restart) + stay * mass


def _change_and_dangling_mass(mass: Array, earlier: Array, dangling: Array) -> tuple[float, float]:
    return float(np.abs(mass - earlier).sum()), float(mass[dangling].sum())
