"""The seven similarities between columns, and the two ways to compute them for all pairs.

Each `Measure` is sums over the rows and a last step. `SimilarityTiles` takes them in square tiles,
and `edges_by_stripes` in whole rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement, pairwise

import numpy as np

from dfs.blocks.checkpoint import column_panels
from dfs.blocks.exchange import visit_pairs
from dfs.blocks.resources import Resources, current_resources, even_bounds
from dfs.blocks.rows import RowBlocks, add_up
from dfs.blocks.tasks import Part, call, compute, shared
from dfs.kernels import similarity
from dfs.kernels.block import reciprocal, stack_rows, standardise, strips, weighted_sums
from dfs.kernels.similarity import (
    EdgeRule,
    TileSide,
    as_similarities,
    finished,
    products,
    thin_rows,
    thin_tile,
)
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.gram import TILE_COLUMNS
from dfs.types import Array, Block

FROM_GRAM = ("pearson", "euclidean", "gaussian")
SIDES = {"manhattan": 1024, "mutual_info": 256}
"""The columns along a tile, where that is not `TILE_COLUMNS`."""

STRIPE_VALUES = 2**20


@dataclass(frozen=True, eq=False)
class Measure:
    """A similarity as two steps and column `stats`, which `dfs.kernels.similarity` explains."""

    blocks: RowBlocks
    sums: Callable[[Block, Block, Array, Array], Array]
    finish: Callable[[Array, Array, Array], Array]
    stats: Array
    held: Array | None = None
    """The sums of all pairs, where the first pass gave them."""
    rounding: float = 0.0
    """A similarity below this is only rounding error."""

    @property
    def stays_sparse(self) -> bool:
        """Return whether its blocks are CSR for sparse input, even if that has batches."""
        return self.finish in (similarity.absolute_cosines, similarity.jaccard)


def tile_side(name: str) -> int:
    return SIDES.get(name, TILE_COLUMNS)


def _pearson(data: PreparedData, as_given: bool) -> Measure:
    inverse, between = reciprocal(np.sqrt(data.squared_lengths)), []
    if data.gram is None:
        data, between = data.sparse_part, list(np.vstack(data.between()))
    stats = np.column_stack([_uncentred(data), inverse, *between])
    steps = similarity.products, similarity.absolute_cosines
    return Measure(data.blocks, *steps, stats, data.gram, data.tolerance / 10)


def _cosine(data: PreparedData, as_given: bool) -> Measure:
    blocks, zeros = data.in_own_units, np.zeros(data.n_features)
    blocks = blocks.map(standardise, zeros, reciprocal(np.sqrt(blocks.reduce(_sums_of_squares))))
    steps = similarity.products, similarity.absolute_cosines
    return Measure(blocks, *steps, np.column_stack([zeros, zeros + 1]), None, data.tolerance / 10)


def _jaccard(data: PreparedData, as_given: bool) -> Measure:
    blocks = data.in_own_units.map(_pattern)
    counts = blocks.reduce(_sums_of_squares)
    return Measure(blocks, similarity.products, similarity.jaccard, counts[:, None])


def _gaussian(data: PreparedData, as_given: bool) -> Measure:
    levels = math.sqrt(data.n_rows) * _levels(data, as_given)
    stats = np.column_stack([_uncentred(data), data.squared_lengths, levels])
    return Measure(data.blocks, similarity.products, similarity.gaussian, stats, data.gram)


def _euclidean(data: PreparedData, as_given: bool) -> Measure:
    finish = partial(similarity.euclidean, unit=_unit(data, as_given))
    return replace(_gaussian(data, as_given), finish=finish)


def _manhattan(data: PreparedData, as_given: bool) -> Measure:
    finish = partial(similarity.manhattan, unit=_unit(data, as_given) / math.sqrt(data.n_rows))
    offset = data.offset - _levels(data, as_given)
    return Measure(data.blocks, similarity.absolute_differences, finish, offset[:, None])


def _mutual_info(data: PreparedData, as_given: bool) -> Measure:
    bins = binned_blocks(data)
    steps = similarity.joint_counts, similarity.normalised_information
    return Measure(bins, *steps, bins.reduce(similarity.bin_counts), rounding=1e-11)


def binned_blocks(data: PreparedData) -> RowBlocks:
    ranges = similarity.bin_ranges(data.stats.moments)
    return data.unscaled.map(similarity.binned, ranges)


def _uncentred(data: PreparedData) -> Array:
    """Return √n times the means that are still in the products. G has none."""
    return math.sqrt(data.n_rows) * data.offset * (data.gram is None)


def _levels(data: PreparedData, as_given: bool) -> Array:
    """Return the means to put back into Z.

    Only their differences matter, so they are kept small.
    """
    means = data.scaling.mean * data.scaling.factor * as_given
    return means - np.median(means)


def _unit(data: PreparedData, as_given: bool) -> float:
    """Return the factor from a column's length in Z to its root mean square in X, or else 1."""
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
"""Distances are between the columns of Z or, if `as_given`, between those of X."""


class SimilarityTiles:
    """The similarity matrix in tiles of `panels[i]` by `panels[j]`, from at most one pass."""

    def __init__(self, data: PreparedData, measure: Measure, columns: Array, side: int) -> None:
        self._measure, self._active = measure, data.active
        self.bounds = even_bounds(len(columns), side)
        self.panels = [columns[start:stop] for start, stop in pairwise(self.bounds)]
        if measure.held is None:
            cell_bytes = (data.sparse_part if measure.stays_sparse else data).cell_bytes
            self._blocks = column_panels(measure.blocks, self.panels, cell_bytes)
            if len(self.panels) == 1:  # each block, however few rows it has, costs a whole tile
                (only,) = self._blocks
                self._blocks = [only.joined(len(columns) * cell_bytes, len(only.parts))]

    def tile(self, i: int, j: int) -> Part:
        """Return a tile as a new array, with 0 for inactive columns."""
        left, right = self.panels[i], self.panels[j]
        stats = self._measure.stats[left], self._measure.stats[right]
        inactive = ~self._active[left], ~self._active[right]
        return call(finished, self._sums(i, j, stats), self._measure.finish, stats, inactive)

    def edges(self, every: TileSide, rule: EdgeRule) -> tuple[RowBlocks, RowBlocks]:
        """Return the edges that the rule keeps among all columns, and histograms to add up."""
        sides = [every[start:stop] for start, stop in pairwise(self.bounds.tolist())]

        def thinned(i: int, j: int) -> Part:
            return call(thin_tile, self.tile(i, j), sides[i], sides[j], rule)

        found, histograms = RowBlocks(visit_pairs(len(sides), thinned), self.bounds).unzip(2)
        return found.map(as_similarities, len(every.layers), rule.n_layers), histograms

    def all_pairs(self) -> Array:
        """Return the similarity of each pair of different columns, in this process."""
        pairs = combinations_with_replacement(range(len(self.panels)), 2)
        return np.concatenate(compute([call(_pairs, self.tile(i, j), i == j) for i, j in pairs]))

    def _sums(self, i: int, j: int, stats: tuple[Array, Array]) -> Part:
        measure = self._measure
        if measure.held is not None:
            return measure.held[np.ix_(self.panels[i], self.panels[j])]
        if i == j:
            sums = self._blocks[i].map(_with_itself, measure.sums, stats)
        else:
            sums = self._blocks[i].map(measure.sums, self._blocks[j], *stats)
        # The last step overwrites its input, which must not be what another task keeps.
        return sums.parts[0] if len(sums.parts) == 1 else call(np.copy, add_up(sums.partial_sums()))


def _with_itself(block: Block, sums: Callable[..., Array], stats: tuple[Array, Array]) -> Array:
    return sums(block, block, *stats)


def _pairs(tile: Array, diagonal: bool) -> Array:
    return tile[~np.tri(len(tile), dtype=bool)] if diagonal else tile.ravel()


def fits_each_worker(nbytes: float, resources: Resources) -> bool:
    return nbytes <= resources.room / resources.workers / 2


def suits_stripes(data: PreparedData, measure: Measure) -> bool:
    is_sparse = data.dataset.is_sparse if measure.stays_sparse else data.is_sparse
    sparse_products = is_sparse and measure.sums is products
    small = fits_each_worker(data.stats.nbytes_read, current_resources())
    return sparse_products and measure.held is None and small


def edges_by_stripes(
    data: PreparedData, measure: Measure, every: TileSide, rule: EdgeRule
) -> tuple[RowBlocks, RowBlocks]:
    """Return the edges that the rule keeps, and histograms, in one pass over a small sparse X.

    A square tile of sparse columns has few products in it, so its cost lies in finding each
    column's best edges again, tile after tile. Whole rows are thinned once, while in the cache.
    """
    whole = measure.blocks.as_tasks().reblock(np.array([0, data.n_rows])).persist()
    columns = [measure.stats, ~data.active, every]
    columns = [shared(value) for value in columns] if whole.is_lazy else columns
    bounds = even_bounds(data.n_features, TILE_COLUMNS)
    parts = [
        call(_thin_panel, whole.parts[0], slice(*span), measure.finish, *columns, rule)
        for span in pairwise(bounds.tolist())
    ]
    edges, histograms = RowBlocks(parts, bounds).persist().unzip(2)
    return edges, histograms


def _thin_panel(
    whole: Block,
    run: slice,
    finish: Callable[..., Array],
    stats: Array,
    inactive: Array,
    every: TileSide,
    rule: EdgeRule,
) -> tuple[Block, Array]:
    panel, width, stats = whole[:, run].tocsc(), whole.shape[1], np.asfortranarray(stats)
    blocks, histograms = [], []
    for stripe in strips(panel.shape[1], STRIPE_VALUES // width + 1):
        sides = (stats[run][stripe], stats), (inactive[run][stripe], inactive)
        tile = finished(products(panel[:, stripe], whole), finish, *sides)
        edges, counts = thin_rows(tile, every[run][stripe], every, rule)
        blocks.append(as_similarities(edges, width, rule.n_layers))
        histograms.append(counts)
    return stack_rows(blocks), np.sum(histograms, axis=0)
