"""The part of G = ZᵀZ that a fit keeps, the passes that measure it, and least squares on it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from operator import add
from typing import Any

import numpy as np
from scipy import linalg

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.kernels.block import (
    Scaling,
    cross,
    float64_self_cross,
    reciprocal,
    self_cross,
    take_columns,
    unpacked_triangle,
    weighted_sums,
)
from dfs.kernels.moments import add_outer, compact, in_halves
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.steps import CompressTails
from dfs.types import Array, ArrayRecord, Block

SYMMETRIC = {"symmetric": True}
"""Marks a record's field of which a saved result holds one triangle."""
MOST_PRODUCTS = 2**23
NO_COLUMNS = np.empty(0, np.int64)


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

    def through_anchors(self, columns: Array, anchors: Array) -> tuple[Array, Array]:
        """Return a and B, whose product estimates G[others, columns], for non-candidates."""
        basis = self.basis(anchors)
        others = self.known_products(anchors)[~self.is_candidate] @ basis
        return others, basis.T @ self.block(anchors, columns)

    def targets(self, columns: Array, anchors: Array) -> Array:
        """Return G[columns, :] for some candidates, with the non-candidates rotated into a few.

        The rotation keeps the length of any combination of these rows.
        """
        whole = len(columns) == len(self.candidates) and (columns == self.candidates).all()
        direct = self.among if whole else self.among[self.places(columns)]
        if self.is_complete:
            return direct
        others, overlaps = self.through_anchors(columns, anchors)
        return np.hstack([direct, (np.linalg.qr(others, mode="r") @ overlaps).T])

    def regression(self, picks: Array) -> Array:
        """Return the W for which the picks' readings times W are nearest to Z."""
        products = self.known_products(picks)
        if not self.knows_all_about(picks):
            products[~self.is_candidate] = np.matmul(*self.through_anchors(picks, self.anchors))
        basis = orthonormaliser(self.of_readings(picks), self.tolerance * self.diagonal[picks])
        return basis @ (products @ basis).T

    def anchored_only_at(self, columns: Array) -> Covariance:
        stay, halves = np.isin(self.anchors, columns), self.halves
        assert self.with_anchors is not None
        plain = self.plain and self.plain.anchored_only_at(columns)
        halves = halves and halves.with_difference(halves.difference.anchored_only_at(columns))
        anchors, products = self.anchors[stay], self.with_anchors[:, stay]
        return replace(self, anchors=anchors, with_anchors=products, plain=plain, halves=halves)

    def extended_by(self, other: Covariance) -> Covariance:
        """Return it with the other's candidates if that has any, and else with its anchors too."""
        plain, halves = self.plain and self.plain.extended_by(other.of_real_values), self.halves
        if halves and other.halves:
            # Only a pass with anchors has summed the columns that are no candidates.
            whole = other.halves if len(other.anchors) else halves
            difference = halves.difference.extended_by(other.halves.difference)
            halves = whole.with_difference(replace(difference, diagonal=whole.difference.diagonal))
        extended = replace(self, plain=plain, halves=halves)
        if len(other.candidates):
            return replace(extended, candidates=other.candidates, among=other.among)
        anchors = np.union1d(self.anchors, other.anchors)
        parts = [
            (it.anchors, it.with_anchors) for it in (self, other) if it.with_anchors is not None
        ]
        joint = np.empty((len(self.diagonal), len(anchors)), parts[-1][1].dtype)
        for own, products in parts:
            joint[:, np.searchsorted(anchors, own)] = products
        return replace(extended, anchors=anchors, with_anchors=joint)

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


class GrowingRows:
    """A matrix that gains one row at a time."""

    def __init__(self, rows: Array) -> None:
        self.rows = self._buffer = rows

    def append(self, row: Array) -> None:
        count = len(self.rows)
        if count == len(self._buffer):
            self._buffer = np.empty((max(2 * count, 16), len(row)), self.rows.dtype)
            self._buffer[:count] = self.rows
        self._buffer[count] = row
        self.rows = self._buffer[: count + 1]


class Residual:
    """C = G − FᵀF, for the Cholesky factor F of the picks, which grows by a row with each.

    F starts with any `removed` rows, and has their type. Without a ridge, a column that has less
    than `tolerance` of its variance left adds nothing.
    """

    def __init__(
        self, gram: Array, ridges: Any = 0.0, tolerance: float = 0.0, removed: Array | None = None
    ) -> None:
        removed = np.empty((0, len(gram))) if removed is None else removed
        self._gram, self._ridges, self._factor = gram, ridges, GrowingRows(removed)
        self.diagonal = gram.diagonal() - np.square(removed, dtype=np.float64).sum(axis=0)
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
        return self._gram[places] - self.factor[:, places].T @ self.factor

    def among(self, places: Array) -> Array:
        factor = self.factor[:, places]
        return self._gram[np.ix_(places, places)] - factor.T @ factor

    def next_row(self, pick: int) -> Array:
        pivot = self.pivots[pick]
        if pivot <= self._least_pivots[pick]:
            return np.zeros(len(self.diagonal))
        return self.rows(pick) / np.sqrt(pivot)

    def remove(self, row: Array) -> None:
        self._factor.append(row)
        self.diagonal -= row**2


def orthonormaliser(gram: Array, least_pivots: Array) -> Array:
    """Return an upper triangular B with BᵀGB = I, except for zeros where a column adds nothing.

    A column adds nothing if the earlier ones leave it no more than its entry of `least_pivots`.
    """
    with suppress(linalg.LinAlgError):
        factor = np.linalg.cholesky(gram.astype(np.float64, copy=False))
        if (factor.diagonal() ** 2 > least_pivots).all():
            return _inverse(factor.T)
    residual, adds = Residual(gram), np.zeros(len(gram), bool)
    for place, least in enumerate(least_pivots):
        if residual.diagonal[place] > least:
            adds[place] = True
            residual.remove(residual.next_row(place))
    basis = np.zeros(gram.shape)
    basis[np.ix_(adds, adds)] = _inverse(np.triu(residual.factor[:, adds]))
    return basis


def _inverse(upper: Array) -> Array:
    return linalg.lapack.dtrtri(upper)[0] if len(upper) else upper


def measure_covariance(
    data: PreparedData, candidates: Array, anchors: Array = NO_COLUMNS, name: str = "covariance"
) -> Covariance:
    """Return the covariance, from one pass unless G is in memory. Compressed tails take another."""
    anchors = NO_COLUMNS if len(candidates) == data.n_features else np.sort(anchors)
    real = _covariance(data.plain or data, candidates, anchors, name)
    if data.plain is None:
        return real
    is_compressed = len(data.preparation.changed_by(CompressTails))
    if data.gram is not None or is_compressed or data.centring_loses_digits:
        own = _covariance(data, candidates, anchors, name)
    else:
        among, tall = data.centred_products(real.among, *[real.candidates] * 2), real.with_anchors
        tall = None if tall is None else data.centred_products(tall, slice(None), anchors)
        own = replace(real, among=among, diagonal=data.squared_lengths, with_anchors=tall)
    return replace(own, plain=real, stretch=data.stretch, halves=None)


def anchored(data: PreparedData, covariance: Covariance, columns: Array, name: str) -> Covariance:
    """Return the covariance with these anchors too. Each pass adds as many as a task can hold."""
    if covariance.knows_all_about(columns):
        return covariance
    new = np.setdiff1d(columns, covariance.anchors)
    for some in np.array_split(new, anchoring_passes(data.n_features, len(new))):
        covariance = covariance.extended_by(measure_covariance(data, NO_COLUMNS, some, name))
    return covariance


def anchoring_passes(n_features: int, n_anchors: int) -> int:
    return math.ceil(n_anchors / max(1, MOST_PRODUCTS // n_features))


def _covariance(data: PreparedData, candidates: Array, anchors: Array, name: str) -> Covariance:
    diagonal, tolerance = data.squared_lengths, data.tolerance
    if data.gram is not None:
        whole = Covariance(np.arange(data.n_features), data.gram, diagonal, tolerance)
        if (sums := data.halves) is None:
            return whole
        difference = replace(whole, among=sums.products, diagonal=sums.products.diagonal().copy())
        return replace(whole, halves=Halves(sums.counts, sums.sums, difference))

    def key() -> list[object]:
        return [data.fingerprint, data.centring is None, "halves", candidates, anchors]

    found = resumable(name, key, lambda: _read(data, candidates, anchors))
    whole = Covariance(candidates, found["among"], diagonal, tolerance, anchors, found["tall"])
    offset, (left, right) = data.sparse_part.offset, data.between()
    if offset.any():
        root = np.sqrt(data.n_rows) * offset
        add_outer(found["among"], -root[candidates], root[candidates])
        add_outer(found["tall"], -root, root[anchors])
    if len(left):
        found["among"] -= left[:, candidates].T @ right[:, candidates]
        found["tall"] -= left.T @ right[:, anchors]
    if data.centring is not None:
        return whole
    among, squares, tall = (found[f"signed_{name}"] for name in ("among", "squares", "tall"))
    difference = replace(whole, among=among, diagonal=squares, with_anchors=tall)
    halves = Halves(found["counts"], found["signed_sums"], difference)
    inverse = reciprocal(np.sqrt(diagonal))
    shift = -offset * inverse * (whole.is_candidate | bool(len(anchors)))
    return replace(whole, halves=halves.moved(inverse, shift))


@dataclass(frozen=True, eq=False)
class _Products(ArrayRecord):
    """The sums over the rows of one half. Each is a plain 0 while there is no such row."""

    count: int = 0
    sums: Any = 0
    squares: Any = 0
    among: Any = 0
    """Its lower triangle."""
    tall: Any = 0

    def __add__(self, other: _Products) -> _Products:
        if not (self.count and other.count):
            return self if self.count else other
        return _Products(*map(add, vars(self).values(), vars(other).values()))


def _read(data: PreparedData, candidates: Array, anchors: Array) -> Bundle:
    """Return the sums over all rows, and the signed ones. Only anchors need the other columns."""
    sparse, scaling = data.sparse_part, data.scaling
    blocks, read, among = sparse.unscaled, np.arange(data.n_features), candidates
    if not len(anchors) and len(candidates) < data.n_features:
        blocks, read = sparse.narrowed(candidates).unscaled, candidates
        scaling, among = Scaling(scaling.mean[read], scaling.factor[read]), np.arange(len(read))
    blocks = blocks.joined(sparse.row_bytes_of(read))  # each costs a whole G
    arguments = data.first_row, scaling, among, anchors, data.float64_gram
    first, second = blocks.reduce(_products, blocks.row_numbers(), *arguments)
    bundle: Bundle = {"counts": np.array([first.count, second.count])}
    for name in ("sums", "squares", "among", "tall"):
        for title, combine in ((name, np.add), (f"signed_{name}", np.subtract)):
            values = combine(getattr(second, name), getattr(first, name), dtype=np.float64)
            if name == "among":
                values = unpacked_triangle(values)
            elif len(read) < data.n_features:
                values, of_read = np.zeros((data.n_features, *values.shape[1:])), values
                values[read] = of_read
            bundle[title] = values
    return bundle


def _products(
    block: Block,
    rows: Array,
    first_row: int,
    scaling: Scaling,
    candidates: Array,
    anchors: Array,
    in_float64: bool,
) -> tuple[_Products, ...]:
    halves = [_Products(), _Products()]
    for half, part in in_halves(block, rows + first_row):
        scaled, count = scaling.apply(part), part.shape[0]
        tall = np.empty((part.shape[1], 0))
        if len(anchors):
            among = self_cross(take_columns(scaled, candidates), packed=True)
            tall = cross(scaled, take_columns(scaled, anchors))
        elif in_float64 and part.dtype != np.float64:
            among = float64_self_cross(part, scaling, True)
        else:
            among = self_cross(scaled, packed=True)
        halves[half] = _Products(count, *weighted_sums(scaled, np.ones(count)), among, tall)
    return tuple(halves)
