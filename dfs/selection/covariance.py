"""The part of G = ZᵀZ that a fit keeps, and least squares on it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import linalg

from dfs.kernels.block import reciprocal
from dfs.types import Array

SYMMETRIC = {"symmetric": True}
"""Marks a record's field of which a saved result holds one triangle."""


@dataclass(frozen=True, eq=False)
class Covariance:
    """G among the `candidates` and, unless those are all columns, all of G for the `anchors`.

    The anchors are a few of the candidates, among them the fit's picks. What another candidate
    tells of the columns outside is estimated through them, as in Nyström's method.
    """

    candidates: Array
    """Ascending."""
    among: Array = field(metadata=SYMMETRIC)
    diagonal: Array
    """Of every column. It is 0 for one that takes no part."""
    tolerance: float
    """Values that differ by less than this share are equal but for rounding."""
    anchors: Array = field(default_factory=lambda: np.empty(0, np.int64))
    with_anchors: Array | None = None
    """Every column, down, with the anchors, across."""
    plain: Covariance | None = None
    """That of the same columns before their tails were compressed, if any were."""
    stretch: Array | None = None
    """Each column's variance in `plain`, as a multiple of that here, in its own unit."""

    @property
    def of_real_values(self) -> Covariance:
        """The covariance for least squares, which must predict the tails too."""
        return self.plain or self

    @property
    def views(self) -> list[Covariance]:
        return [self] if self.plain is None else [self, self.plain]

    def share_left(self, shares: Sequence[Array], columns: Any = slice(None)) -> Array:
        """Return 1 − R² of some columns, given that in each of the `views`.

        A few large values must not stand for all, so the compressed values count too. But they
        bend an exact relation, so it is enough if the real errors are small beside them.
        """
        if self.stretch is None:
            return shares[0]
        compressed, plain = shares
        beside_usual = (np.maximum(plain, 0) + self.tolerance / 100) * self.stretch[columns]
        return np.maximum(plain, np.minimum(compressed, beside_usual))

    @property
    def is_complete(self) -> bool:
        return len(self.candidates) == len(self.diagonal)

    @property
    def is_candidate(self) -> Array:
        mask = np.zeros(len(self.diagonal), bool)
        mask[self.candidates] = True
        return mask

    def places(self, columns: Array) -> Array:
        """Return the positions of some candidates among all of them."""
        return np.searchsorted(self.candidates, columns)

    def block(self, rows: Array, columns: Array) -> Array:
        return self.among[np.ix_(self.places(rows), self.places(columns))]

    def basis(self, columns: Array) -> Array:
        """Return the B for which Z[:, columns]·B is orthonormal, column by column."""
        least = self.tolerance * self.diagonal[columns]
        return orthonormaliser(self.block(columns, columns), least)

    def knows_all_about(self, columns: Array) -> bool:
        return self.is_complete or bool(np.isin(columns, self.anchors).all())

    def known_products(self, columns: Array) -> Array:
        """Return G[:, columns], with 0 for what was not measured."""
        among = self.among[self.places(columns)].T
        if self.is_complete:
            return among
        products = np.zeros((len(self.diagonal), len(columns)))
        if self.with_anchors is not None:
            _, here, there = np.intersect1d(columns, self.anchors, return_indices=True)
            products[:, here] = self.with_anchors[:, there]
        products[self.candidates] = among
        return products

    def correlations(self, columns: Array) -> Array:
        """Return Pearson's r of every column with some candidates, or 0 where it is unknown."""
        inverse = reciprocal(np.sqrt(self.diagonal))
        products = self.known_products(columns)
        matrix = np.multiply(products, inverse[:, None], out=np.empty(products.shape, np.float32))
        matrix *= inverse[columns]
        return np.clip(matrix, -1, 1, out=matrix)

    def through_anchors(self, columns: Array, anchors: Array) -> tuple[Array, Array]:
        """Return a and B, whose product estimates G[others, columns], for non-candidates."""
        basis = self.basis(anchors)
        others = self.known_products(anchors)[~self.is_candidate] @ basis
        return others, basis.T @ self.block(anchors, columns)

    def regression(self, picks: Array) -> Array:
        """Return the W for which Z[:, picks]·W is nearest to Z."""
        products = self.known_products(picks)
        if not self.knows_all_about(picks):
            products[~self.is_candidate] = np.matmul(*self.through_anchors(picks, self.anchors))
        basis = self.basis(picks)
        return basis @ (products @ basis).T

    def anchored_only_at(self, columns: Array) -> Covariance:
        assert self.with_anchors is not None
        stay = np.isin(self.anchors, columns)
        anchors, products = self.anchors[stay], self.with_anchors[:, stay]
        plain = self.plain and self.plain.anchored_only_at(columns)
        return replace(self, anchors=anchors, with_anchors=products, plain=plain)

    def with_candidates_of(self, other: Covariance) -> Covariance:
        plain = self.plain and self.plain.with_candidates_of(other.of_real_values)
        return replace(self, candidates=other.candidates, among=other.among, plain=plain)

    def rescaled(self, ratios: Array) -> Covariance:
        """Return the covariance of Z with each column multiplied by its ratio."""
        inner, with_anchors = ratios[self.candidates], self.with_anchors
        among = self.among * inner
        among *= inner[:, None]
        if with_anchors is not None:
            with_anchors = with_anchors * ratios[self.anchors] * ratios[:, None]
        diagonal = self.diagonal * ratios**2
        return replace(self, among=among, diagonal=diagonal, with_anchors=with_anchors)

    def merged(self, other: Covariance, shift: Array) -> Covariance:
        """Return that of the rows of both, by Chan's formula. `shift` is √(n₁n₂/n)·(μ₂ − μ₁)."""
        inner, with_anchors = shift[self.candidates], self.with_anchors
        among = np.outer(inner, inner)
        among += self.among
        among += other.among
        if with_anchors is not None:
            with_anchors = with_anchors + other.with_anchors + np.outer(shift, shift[self.anchors])
        diagonal = self.diagonal + other.diagonal + shift**2
        return replace(self, among=among, diagonal=diagonal, with_anchors=with_anchors)


def rebuilt_by(covariance: Covariance, picks: Array) -> tuple[Array, Array]:
    """Return each column's R² from the picks, or NaN, and the share of variance each pick adds.

    A pick adds a direction q that is orthogonal to the earlier ones, and explains ‖Zᵀq‖².
    """
    diagonal, knows_all = covariance.diagonal, covariance.knows_all_about(picks)
    least = covariance.tolerance * diagonal[picks]
    adds, factor = independent_factor(covariance.block(picks, picks), least)
    directions = picks[adds]
    known = np.arange(len(diagonal)) if knows_all else covariance.candidates
    rest = np.setdiff1d(known, directions)
    if knows_all:
        products = covariance.known_products(directions)[rest]
    else:
        products = covariance.block(rest, directions)
    squares = np.square(divided(products, factor))
    rebuilt, shares = np.full(len(diagonal), np.nan), np.zeros(len(picks))
    rebuilt[rest], rebuilt[directions] = squares.sum(axis=1), diagonal[directions]
    shares[adds] = squares.sum(axis=0) + np.square(factor).sum(axis=1)
    if not knows_all:
        others, overlaps = covariance.through_anchors(directions, covariance.anchors)
        overlaps = divided(overlaps, factor)
        shares[adds] += (overlaps * (others.T @ others @ overlaps)).sum(axis=0)
    r2 = np.where(diagonal > 0, np.minimum(rebuilt * reciprocal(diagonal), 1), np.nan)
    return r2, shares / (diagonal.sum() or 1)


def least_r2(covariance: Covariance, picks: Array) -> Array:
    """Return each column's R², of its tails and of its usual values."""
    if covariance.plain is None:
        return rebuilt_by(covariance, picks)[0]
    return 1 - covariance.share_left([1 - rebuilt_by(it, picks)[0] for it in covariance.views])


class GrowingRows:
    """A matrix that gains one row at a time."""

    def __init__(self, width: int) -> None:
        self._buffer = np.empty((16, width))
        self.rows = self._buffer[:0]

    def append(self, row: Array) -> None:
        count = len(self.rows)
        if count == len(self._buffer):
            self._buffer = np.empty((2 * count, len(row)))
            self._buffer[:count] = self.rows
        self._buffer[count] = row
        self.rows = self._buffer[: count + 1]


class Residual:
    """C = G − FᵀF, for the Cholesky factor F of the picks, which grows by a row with each.

    Without a ridge, a column that has less than `tolerance` of its variance left adds nothing.
    """

    def __init__(self, gram: Array, ridges: Any = 0.0, tolerance: float = 0.0) -> None:
        self._gram, self._ridges, self._factor = gram, ridges, GrowingRows(len(gram))
        self.diagonal = gram.diagonal().astype(np.float64)
        self._least_pivots = tolerance * self.diagonal

    @property
    def factor(self) -> Array:
        return self._factor.rows

    @property
    def pivots(self) -> Array:
        return self.diagonal + self._ridges

    def rows(self, places: Any) -> Array:
        return self._gram[places] - self._factor.rows[:, places].T @ self._factor.rows

    def among(self, places: Array) -> Array:
        factor = self._factor.rows[:, places]
        return self._gram[np.ix_(places, places)] - factor.T @ factor

    def next_row(self, pick: int) -> Array:
        pivot = self.pivots[pick]
        if pivot <= self._least_pivots[pick]:
            return np.zeros(len(self.diagonal))
        return self.rows(pick) / np.sqrt(pivot)

    def remove(self, row: Array) -> None:
        self._factor.append(row)
        self.diagonal -= row**2


def independent_factor(gram: Array, least_pivots: Array) -> tuple[Array, Array]:
    """Return the places of the independent columns, and the upper Cholesky factor of their G.

    A column adds nothing if the earlier ones leave it no more than its entry of `least_pivots`.
    """
    gram = gram.astype(np.float64, copy=False)
    with suppress(linalg.LinAlgError):
        factor = np.linalg.cholesky(gram)
        if (factor.diagonal() ** 2 > least_pivots).all():
            return np.arange(len(gram)), factor.T
    residual, independent = Residual(gram), []
    for place, least in enumerate(least_pivots):
        if residual.diagonal[place] > least:
            independent.append(place)
            residual.remove(residual.next_row(place))
    return np.array(independent, np.int64), np.triu(residual.factor[:, independent])


def divided(rows: Array, factor: Array) -> Array:
    """Return rows · factor⁻¹, for an upper triangular factor."""
    if not rows.size:  # the oldest SciPy solves no empty system
        return rows
    return linalg.solve_triangular(factor, rows.T, trans="T", check_finite=False).T


def orthonormaliser(gram: Array, least_pivots: Array) -> Array:
    """Return a triangular B with BᵀGB = I, except for zeros where a column adds nothing."""
    independent, factor = independent_factor(gram, least_pivots)
    basis = np.zeros(gram.shape)
    basis[np.ix_(independent, independent)] = divided(np.eye(len(factor)), factor)
    return basis
