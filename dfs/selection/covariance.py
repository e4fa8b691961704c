"""The part of G = ZᵀZ that a fit keeps, and least squares on it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from dfs.kernels.block import reciprocal
from dfs.selection.residual import orthonormaliser
from dfs.types import Array

SYMMETRIC = {"symmetric": True}
"""Marks a record's field of which a saved result holds one triangle."""


@dataclass(frozen=True, eq=False)
class Covariance:
    """G among the `candidates`. If those are not all columns, also all of G for the `anchors`.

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

    @property
    def is_complete(self) -> bool:
        return len(self.candidates) == len(self.diagonal)

    @property
    def is_candidate(self) -> Array:
        mask = np.zeros(len(self.diagonal), bool)
        mask[self.candidates] = True
        return mask

    def places(self, columns: Array) -> Array:
        """Where some of the candidates are among them all."""
        return np.searchsorted(self.candidates, columns)

    def block(self, rows: Array, columns: Array) -> Array:
        return self.among[np.ix_(self.places(rows), self.places(columns))]

    def basis(self, columns: Array) -> Array:
        """The B for which Z[:, columns]·B is orthonormal, column by column."""
        least = self.tolerance * self.diagonal[columns]
        return orthonormaliser(self.block(columns, columns), least)

    def knows_all_about(self, columns: Array) -> bool:
        return self.is_complete or bool(np.isin(columns, self.anchors).all())

    def known_products(self, columns: Array) -> Array:
        """G[:, columns], with 0 for what was not measured."""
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
        """Pearson's r of every column, down, with some candidates. It is 0 where not known."""
        inverse = reciprocal(np.sqrt(self.diagonal))
        products = self.known_products(columns)
        matrix = np.multiply(products, inverse[:, None], out=np.empty(products.shape, np.float32))
        matrix *= inverse[columns]
        return np.clip(matrix, -1, 1, out=matrix)

    def through_anchors(self, columns: Array, anchors: Array) -> tuple[Array, Array]:
        """A and B, whose product estimates G[others, columns], for the columns not candidates."""
        basis = self.basis(anchors)
        others = self.known_products(anchors)[~self.is_candidate] @ basis
        return others, basis.T @ self.block(anchors, columns)

    def regression(self, picks: Array) -> Array:
        """The W for which Z[:, picks]·W is nearest to Z."""
        products = self.known_products(picks)
        if not self.knows_all_about(picks):
            products[~self.is_candidate] = np.matmul(*self.through_anchors(picks, self.anchors))
        basis = self.basis(picks)
        return basis @ (products @ basis).T

    def anchored_only_at(self, columns: Array) -> Covariance:
        assert self.with_anchors is not None
        stay = np.isin(self.anchors, columns)
        return replace(self, anchors=self.anchors[stay], with_anchors=self.with_anchors[:, stay])

    def rescaled(self, ratios: Array) -> Covariance:
        """For Z with each column multiplied by its ratio."""
        inner, with_anchors = ratios[self.candidates], self.with_anchors
        among = self.among * inner
        among *= inner[:, None]
        if with_anchors is not None:
            with_anchors = with_anchors * ratios[self.anchors] * ratios[:, None]
        diagonal = self.diagonal * ratios**2
        return replace(self, among=among, diagonal=diagonal, with_anchors=with_anchors)

    def merged(self, other: Covariance, shift: Array) -> Covariance:
        """Of the rows of both, by Chan's formula. `shift` is √(n₁n₂/n) times the means' gap."""
        inner, with_anchors = shift[self.candidates], self.with_anchors
        among = np.outer(inner, inner)
        among += self.among
        among += other.among
        if with_anchors is not None:
            with_anchors = with_anchors + other.with_anchors + np.outer(shift, shift[self.anchors])
        diagonal = self.diagonal + other.diagonal + shift**2
        return replace(self, among=among, diagonal=diagonal, with_anchors=with_anchors)
