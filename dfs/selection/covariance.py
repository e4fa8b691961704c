"""The part of G = ZᵀZ that a fit keeps, and least squares on it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import linalg

from dfs.kernels.block import reciprocal
from dfs.kernels.halves import add_outer, compact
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
    """That of the real values, if tails were compressed or batches centred."""
    stretch: Array | None = None
    """Each column's variance in `plain`, as a multiple of that here, in its own unit."""
    halves: Halves | None = None
    """Only that of the real values has them, and only from format version 3 on."""
    noise: Array | None = None
    """What the noise in a column's readings adds to its `diagonal`, once it is a pick."""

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
        """Return G[rows, columns]. Unless the rows are candidates, the columns are anchors."""
        if self.is_complete or self.is_candidate[rows].all():
            return self.among[np.ix_(self.places(rows), self.places(columns))]
        if self.with_anchors is None:
            return np.empty((len(rows), 0))
        return self.with_anchors[np.ix_(rows, np.searchsorted(self.anchors, columns))]

    def of_readings(self, columns: Array) -> Array:
        """Return G among some candidates, as they are read: with any noise."""
        gram = self.block(columns, columns)
        if self.noise is not None:
            gram[np.diag_indices(len(gram))] += self.noise[columns]
        return gram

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
        """Return the W for which the picks' readings times W are nearest to Z."""
        products = self.known_products(picks)
        if not self.knows_all_about(picks):
            products[~self.is_candidate] = np.matmul(*self.through_anchors(picks, self.anchors))
        basis = orthonormaliser(self.of_readings(picks), self.tolerance * self.diagonal[picks])
        return basis @ (products @ basis).T

    def _changed(self, change: Callable[..., dict[str, Any]], *others: Covariance) -> Covariance:
        """Return it with the same change to its own fields, its `plain` and its `halves`."""
        plain, halves = self.plain, self.halves
        if plain is not None:
            plain = plain._changed(change, *(it.of_real_values for it in others))
        if halves is not None:
            more = [it.halves for it in others if it.halves]
            difference = halves.difference._changed(change, *(it.difference for it in more))
            # Only a pass with anchors has summed the columns that are no candidates.
            whole = next((it for it in more if len(it.difference.anchors)), halves)
            halves = whole.with_difference(replace(difference, diagonal=whole.difference.diagonal))
        return replace(self, plain=plain, halves=halves, **change(self, *others))

    def anchored_only_at(self, columns: Array) -> Covariance:
        stay = np.isin(self.anchors, columns)
        anchors = self.anchors[stay]
        return self._changed(
            lambda it: {"anchors": anchors, "with_anchors": it.with_anchors[:, stay]}
        )

    def with_anchors_of(self, other: Covariance) -> Covariance:
        """Return it with the other's anchors too, which must be new ones."""
        anchors = np.union1d(self.anchors, other.anchors)

        def joined(*both: Covariance) -> dict[str, Any]:
            parts = [(it.anchors, it.with_anchors) for it in both if it.with_anchors is not None]
            dtype = np.result_type(*(products for _, products in parts))
            joint = np.empty((len(self.diagonal), len(anchors)), dtype)
            for own, products in parts:
                joint[:, np.searchsorted(anchors, own)] = products
            return {"anchors": anchors, "with_anchors": joint}

        return self._changed(joined, other)

    def with_candidates_of(self, other: Covariance) -> Covariance:
        return self._changed(lambda _, it: {"candidates": it.candidates, "among": it.among}, other)

    def rescaled(self, ratios: Array) -> Covariance:
        """Return the covariance of Z with each column multiplied by its ratio."""
        inner, with_anchors = ratios[self.candidates], self.with_anchors
        among = self.among * inner
        among *= inner[:, None]
        if with_anchors is not None:
            with_anchors = with_anchors * ratios[self.anchors] * ratios[:, None]
        diagonal = self.diagonal * ratios**2
        return replace(self, among=among, diagonal=diagonal, with_anchors=with_anchors)

    def __add__(self, other: Covariance) -> Covariance:
        """Return the sums of the products of both, which must be taken about the same means."""
        tall = None if self.with_anchors is None else self.with_anchors + other.with_anchors
        among, diagonal = self.among + other.among, self.diagonal + other.diagonal
        return replace(self, among=among, diagonal=diagonal, with_anchors=tall)

    def add_products(self, left: Array, right: Array) -> None:
        """Add left·rightᵀ in place, as far as it is kept."""
        add_outer(self.among, left[self.candidates], right[self.candidates])
        self.diagonal[:] += left * right
        if self.with_anchors is not None:
            add_outer(self.with_anchors, left, right[self.anchors])

    def merged(self, other: Covariance, gap: Array, counts: tuple[int, int]) -> Covariance:
        """Return that of the rows of both, by Chan's formula. `gap` is μ₂ − μ₁."""
        whole, shift = self + other, gap * np.sqrt(counts[0] * counts[1] / sum(counts))
        whole.add_products(shift, shift)
        if self.halves is None or other.halves is None:
            return replace(whole, halves=None)
        inverse, step = reciprocal(np.sqrt(whole.diagonal)), gap / sum(counts)
        first = self.halves.moved(np.sqrt(self.diagonal) * inverse, -counts[1] * step * inverse)
        second = other.halves.moved(np.sqrt(other.diagonal) * inverse, counts[0] * step * inverse)
        return replace(whole, halves=first + second)


@dataclass(frozen=True, eq=False)
class Halves:
    """The sums over one half of the rows less those over the other, which `half_of` tells apart.

    They are of columns with mean 0 and length 1 over all rows, so no scaling changes them.
    """

    counts: Array
    sums: Array
    difference: Covariance

    @property
    def tolerance(self) -> float:
        """Return the `tolerance` of the difference, which is kept in float32 where it is large."""
        parts = self.difference.among, self.difference.with_anchors
        is_short = any(it is not None and it.dtype == np.float32 for it in parts)
        return max(self.difference.tolerance, 1e-6 * is_short)

    def with_difference(self, difference: Covariance) -> Halves:
        tall = None if difference.with_anchors is None else compact(difference.with_anchors)
        difference = replace(difference, among=compact(difference.among), with_anchors=tall)
        return replace(self, difference=difference)

    def moved(self, ratios: Array, shift: Array) -> Halves:
        """Return the sums for columns that are multiplied by `ratios`, and then shifted."""
        difference, surplus = self.difference.rescaled(ratios), self.counts[1] - self.counts[0]
        halfway = self.sums * ratios + surplus * shift / 2
        if shift.any():
            difference.add_products(halfway, shift)
            difference.add_products(shift, halfway)
        return replace(self, sums=halfway + surplus * shift / 2).with_difference(difference)

    def __add__(self, other: Halves) -> Halves:
        counts, sums = self.counts + other.counts, self.sums + other.sums
        return Halves(counts, sums, self.difference + other.difference)


def rebuilt_by(covariance: Covariance, picks: Array) -> tuple[Array, Array]:
    """Return, in sample, each column's R² or NaN, and the share of variance that each pick adds.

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

    def branch(self) -> Residual:
        """Return a copy to add picks to. It shares F, so only the latest branch may be used."""
        other = copy(self)
        other._factor, other.diagonal = copy(self._factor), self.diagonal.copy()
        return other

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
