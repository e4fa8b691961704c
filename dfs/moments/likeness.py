"""The correlations that tell about a selection: from G where it is held, and else in one pass."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.blocks.progress import stage
from dfs.kernels.block import cross, reciprocal, take_columns
from dfs.kernels.scaling import gram_tile, self_cross
from dfs.moments.scaled import Scaled
from dfs.records import Array, Block

MOST_PRODUCTS = 2**23
MOST_PICKS = 2000
MOST_PICKS_IN_A_PASS = 256


@dataclass(frozen=True, eq=False)
class Likeness:
    """Pearson's r, which is 0 for a column that takes no part."""

    with_picks: Array
    """Of every column, down, with the first picks, across."""
    among_others: Array


def described_picks(count: int, n_features: int, holds_gram: bool) -> int:
    """How many of the picks are compared with every column."""
    most = MOST_PICKS if holds_gram else MOST_PICKS_IN_A_PASS
    return min(count, most, max(1, MOST_PRODUCTS // n_features))


def likeness(data: Scaled, picks: Array, others: Array) -> Likeness:
    picks = picks[: described_picks(len(picks), data.n_features, data.gram is not None)]
    if data.gram is not None:
        with_picks, among = data.gram[:, picks], data.gram[np.ix_(others, others)]
    else:
        with stage("diagnostics"):
            found = resumable(
                "diagnostics",
                lambda: [data.identity, picks, others],
                lambda: _in_one_pass(data, picks, others),
            )
        with_picks, among = found["with_picks"], found["among"]
    inverse = reciprocal(np.sqrt(data.squared_lengths))
    return Likeness(
        _correlation(with_picks, inverse, inverse[picks]),
        _correlation(among, inverse[others], inverse[others]),
    )


def _in_one_pass(data: Scaled, picks: Array, others: Array) -> Bundle:
    (with_picks, among), offset = data.blocks.reduce(_products, picks, others), data.offset
    return {
        "with_picks": gram_tile(with_picks, offset, offset[picks], data.n_rows),
        "among": gram_tile(among, offset[others], offset[others], data.n_rows),
    }


def _products(block: Block, picks: Array, others: Array) -> tuple[Array, Array]:
    return cross(block, take_columns(block, picks)), self_cross(take_columns(block, others))


def _correlation(products: Array, left: Array, right: Array) -> Array:
    matrix = np.multiply(products, left[:, None], out=np.empty(products.shape, np.float32))
    matrix *= right
    return np.clip(matrix, -1, 1, out=matrix)
