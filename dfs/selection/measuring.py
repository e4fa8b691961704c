"""The passes that measure a part of G, and its difference between the halves of the rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import reduce
from operator import add, iadd

import numpy as np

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
from dfs.kernels.moments import SIGNS, add_outer, in_halves
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.steps import CompressTails
from dfs.selection.covariance import Covariance, Halves
from dfs.types import Array, ArrayRecord, Block

MOST_PRODUCTS = 2**23
NO_COLUMNS = np.empty(0, np.int64)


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
    signed = (
        found["signed_among"],
        found["signed_squares"],
        tolerance,
        anchors,
        found["signed_tall"],
    )
    halves = Halves(found["counts"], found["signed_sums"], Covariance(candidates, *signed))
    inverse = reciprocal(np.sqrt(diagonal))
    shift = -offset * inverse * (whole.is_candidate | bool(len(anchors)))
    return replace(whole, halves=halves.moved(inverse, shift))


@dataclass(frozen=True, eq=False)
class _Products(ArrayRecord):
    """The sums over the rows of one half."""

    count: int
    sums: Array
    squares: Array
    among: Array
    """Its lower triangle."""
    tall: Array

    def __add__(self, other: _Products) -> _Products:
        return _Products(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True, eq=False)
class _ByHalf(ArrayRecord):
    first: _Products | None = None
    second: _Products | None = None

    def __add__(self, other: _ByHalf) -> _ByHalf:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return _ByHalf(
            *(left + right if left and right else left or right for left, right in pairs)
        )


def _read(data: PreparedData, candidates: Array, anchors: Array) -> Bundle:
    """Return the sums over all rows, and the signed ones. Only anchors need the other columns."""
    sparse, scaling = data.sparse_part, data.scaling
    blocks, read, among = sparse.unscaled, np.arange(data.n_features), candidates
    if not len(anchors) and len(candidates) < data.n_features:
        blocks, read = sparse.narrowed(candidates).unscaled, candidates
        scaling, among = Scaling(scaling.mean[read], scaling.factor[read]), np.arange(len(read))
    blocks = blocks.joined(sparse.row_bytes_of(read))  # each costs a whole G
    arguments = data.first_row, scaling, among, anchors, data.float64_gram
    found = blocks.reduce(_products, blocks.row_numbers(), *arguments)
    halves = [found.first, found.second]
    bundle: Bundle = {"counts": np.array([it.count if it else 0 for it in halves])}
    for name in ("sums", "squares", "among", "tall"):
        parts = [getattr(it, name) for it in halves if it]
        total = reduce(iadd, parts[1:], parts[0].astype(np.float64))
        signed = parts[-1].astype(np.float64, copy=False)
        signed *= 2
        signed -= total
        signed *= SIGNS[found.second is not None]
        if name == "among":
            signed, total = unpacked_triangle(signed), unpacked_triangle(total)
        bundle[f"signed_{name}"], bundle[name] = signed, total
    if len(read) < data.n_features:
        for name in ("signed_sums", "signed_squares", "signed_tall", "tall"):
            of_read = bundle[name]
            bundle[name] = np.zeros((data.n_features, *of_read.shape[1:]))
            bundle[name][read] = of_read
    return bundle


def _products(
    block: Block,
    rows: Array,
    first_row: int,
    scaling: Scaling,
    candidates: Array,
    anchors: Array,
    in_float64: bool,
) -> _ByHalf:
    halves: list[_Products | None] = [None, None]
    for half, part in in_halves(block, rows + first_row):
        scaled, count = scaling.apply(part), part.shape[0]
        if len(anchors):
            among = self_cross(take_columns(scaled, candidates), packed=True)
            tall = cross(scaled, take_columns(scaled, anchors))
        else:
            is_short = in_float64 and part.dtype != np.float64
            among = (
                float64_self_cross(part, scaling, True) if is_short else self_cross(scaled, True)
            )
            tall = np.empty((part.shape[1], 0))
        halves[half] = _Products(count, *weighted_sums(scaled, np.ones(count)), among, tall)
    return _ByHalf(*halves)
