"""The seven similarities between columns, each as sums over the rows and a last step."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dfs.blocks.rows import RowBlocks
from dfs.kernels import information, similarity
from dfs.kernels.block import reciprocal, standardise, weighted_sums
from dfs.moments.classes import unscaled_blocks
from dfs.moments.gram import TILE_COLUMNS
from dfs.moments.scaled import Scaled
from dfs.records import Array, Block

FROM_GRAM = ("pearson", "euclidean", "gaussian")
SIDES = {"manhattan": 1024, "mutual_info": 256}
"""The columns along a tile, where that is not `TILE_COLUMNS`."""


@dataclass(frozen=True, eq=False)
class Measure:
    """See `dfs.kernels.similarity` for the two steps and their traits."""

    blocks: RowBlocks
    sums: Callable[[Block, Block, Array, Array], Array]
    finish: Callable[[Array, Array, Array], Array]
    traits: Array
    held: Array | None = None
    """The sums of all pairs, where the first pass gave them."""
    rounding: float = 0.0
    """A similarity below this is 0 but for rounding."""


def tile_side(name: str) -> int:
    return SIDES.get(name, TILE_COLUMNS)


def measure_of(name: str, data: Scaled, as_given: bool) -> Measure:
    """Distances are between the columns of Z or, if `as_given`, of the X that `data` centres."""
    return MEASURES[name](data, as_given)


def _pearson(data: Scaled, as_given: bool) -> Measure:
    traits = np.column_stack([_uncentred(data), reciprocal(np.sqrt(data.squared_lengths))])
    steps = similarity.products, similarity.absolute_cosines
    return Measure(data.blocks, *steps, traits, data.gram, data.tolerance / 10)


def _cosine(data: Scaled, as_given: bool) -> Measure:
    blocks, zeros = unscaled_blocks(data.survey), np.zeros(data.n_features)
    blocks = blocks.map(standardise, zeros, reciprocal(np.sqrt(blocks.reduce(_sums_of_squares))))
    steps = similarity.products, similarity.absolute_cosines
    return Measure(blocks, *steps, np.column_stack([zeros, zeros + 1]), None, data.tolerance / 10)


def _jaccard(data: Scaled, as_given: bool) -> Measure:
    blocks = unscaled_blocks(data.survey).map(_pattern)
    counts = blocks.reduce(_sums_of_squares)
    return Measure(blocks, similarity.products, similarity.jaccard, counts[:, None])


def _gaussian(data: Scaled, as_given: bool) -> Measure:
    levels = math.sqrt(data.n_rows) * _levels(data, as_given)
    traits = np.column_stack([_uncentred(data), data.squared_lengths, levels])
    return Measure(data.blocks, similarity.products, similarity.gaussian, traits, data.gram)


def _euclidean(data: Scaled, as_given: bool) -> Measure:
    finish = partial(similarity.euclidean, unit=_unit(data, as_given))
    return replace(_gaussian(data, as_given), finish=finish)


def _manhattan(data: Scaled, as_given: bool) -> Measure:
    finish = partial(similarity.manhattan, unit=_unit(data, as_given) / math.sqrt(data.n_rows))
    offset = data.offset - _levels(data, as_given)
    return Measure(data.blocks, similarity.absolute_differences, finish, offset[:, None])


def _mutual_info(data: Scaled, as_given: bool) -> Measure:
    bins, steps = (
        binned_blocks(data),
        (information.joint_counts, information.normalised_information),
    )
    return Measure(bins, *steps, bins.reduce(information.bin_counts), rounding=1e-11)


def binned_blocks(data: Scaled) -> RowBlocks:
    ranges = information.bin_ranges(data.survey.tally.moments)
    return data.survey.blocks.map(information.binned, ranges)


def _uncentred(data: Scaled) -> Array:
    """√n times the means that are still in the products. G has none."""
    return math.sqrt(data.n_rows) * data.offset * (data.gram is None)


def _levels(data: Scaled, as_given: bool) -> Array:
    """The means to put back into Z. Only their differences matter, so they are kept small."""
    means = data.scaling.mean * data.scaling.factor * as_given
    return means - np.median(means)


def _unit(data: Scaled, as_given: bool) -> float:
    """What turns the length of a column of Z into its root mean square, in X's unit or in none."""
    return 1 / (data.gain * math.sqrt(data.n_rows)) if as_given else 1.0


def _sums_of_squares(block: Block) -> Array:
    return weighted_sums(block, np.ones(block.shape[0]))[1]


def _pattern(block: Block) -> Block:
    return (block != 0).astype(block.dtype)


MEASURES = {
    "pearson": _pearson,
    "cosine": _cosine,
    "euclidean": _euclidean,
    "manhattan": _manhattan,
    "gaussian": _gaussian,
    "jaccard": _jaccard,
    "mutual_info": _mutual_info,
}
