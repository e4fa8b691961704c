"""The similarities of a few columns with all others at a time, for a sparse X that is small.

A square tile of sparse columns has few products in it, so its cost lies in finding each column's
best edges again, tile after tile. Whole rows of similarities are thinned once, while in the cache.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from dfs.blocks.rows import RowBlocks
from dfs.blocks.settings import Resources, current_resources
from dfs.blocks.sizing import even_bounds
from dfs.blocks.tasks import call, shared
from dfs.graph.similarities import Measure
from dfs.kernels.block import stack_rows
from dfs.kernels.similarity import finished, products, strips
from dfs.kernels.strongest import Rule, Side, as_similarities, thin_rows
from dfs.moments.gram import TILE_COLUMNS
from dfs.moments.scaled import Scaled
from dfs.records import Array, Block

STRIPE_VALUES = 2**20


def fits_each_worker(nbytes: float, resources: Resources) -> bool:
    return nbytes <= resources.room / resources.workers / 2


def suits_stripes(data: Scaled, measure: Measure) -> bool:
    sparse_products = data.survey.matrix.is_sparse and measure.sums is products
    small = fits_each_worker(data.survey.tally.nbytes_read, current_resources())
    return sparse_products and measure.held is None and small


def edges_by_stripes(
    data: Scaled, measure: Measure, every: Side, rule: Rule
) -> tuple[RowBlocks, RowBlocks]:
    """The edges that the rule keeps, and histograms to add up. It takes one pass."""
    whole = measure.blocks.as_tasks().reblock(np.array([0, data.n_rows])).hold()
    columns = [measure.traits, ~data.survey.active, every]
    columns = [shared(value) for value in columns] if whole.is_lazy else columns
    bounds = even_bounds(data.n_features, TILE_COLUMNS)
    parts = [
        call(_thin_panel, whole.parts[0], slice(*span), measure.finish, *columns, rule)
        for span in pairwise(bounds.tolist())
    ]
    edges, histograms = RowBlocks(parts, bounds).hold().unzip(2)
    return edges, histograms


def _thin_panel(
    whole: Block,
    run: slice,
    finish: Callable[..., Array],
    traits: Array,
    idle: Array,
    every: Side,
    rule: Rule,
) -> tuple[Block, Array]:
    panel, width, traits = whole[:, run].tocsc(), whole.shape[1], np.asfortranarray(traits)
    blocks, histograms = [], []
    for stripe in strips(panel.shape[1], STRIPE_VALUES // width + 1):
        sides = (traits[run][stripe], traits), (idle[run][stripe], idle)
        tile = finished(products(panel[:, stripe], whole), finish, *sides)
        edges, counts = thin_rows(tile, every[run][stripe], every, rule)
        blocks.append(as_similarities(edges, width, rule.n_layers))
        histograms.append(counts)
    return stack_rows(blocks), np.sum(histograms, axis=0)
