"""A prior from labels: how much each column alone tells of y. Rows without a label are left out."""

from __future__ import annotations

import numpy as np

from dfs.blocks.checkpoint import digest_of_blocks, resumable
from dfs.blocks.rows import RowBlocks
from dfs.dataset.target import Target
from dfs.errors import InputError
from dfs.graph.similarities import binned_blocks
from dfs.kernels.block import reciprocal, take_rows, weighted_sums
from dfs.kernels.moments import UNLABELLED, Moments, block_moments
from dfs.kernels.similarity import BINS, class_bin_counts, class_information
from dfs.plan.costs import Cost, Shape, summing_pass
from dfs.preprocessing.classes import check_table_fits, class_moments
from dfs.preprocessing.data import PreparedData
from dfs.types import Array, Block

ROUNDING = 1e-12
ASSUMED_CLASSES = 10
"""A plan sees no labels. The true number is checked before the pass."""


def f_statistic(data: PreparedData, target: Target) -> Array:
    """Return each column's F statistic, up to a factor that all columns share."""
    return class_moments(data.unscaled, target.classes, data.n_features).separation


def mutual_information(data: PreparedData, target: Target) -> Array:
    classes = target.classes
    check_table_fits(classes.count, 8 * BINS * data.n_features)
    counts = binned_blocks(data).reduce(class_bin_counts, classes.codes, classes.count)
    information = class_information(counts)
    return information * (information > ROUNDING)


def absolute_correlation(data: PreparedData, target: Target) -> Array:
    quantity = _quantity(target)
    parts = [part for part in quantity.map(_moments_of_known).collect() if part is not None]
    y = sum(parts[1:], parts[0]) if parts else None
    if y is None or y.low == y.high:
        raise InputError("y has fewer than 2 different values, so nothing correlates with it.")
    sums, squares, products = data.blocks.reduce(_sums_with, quantity, y.mean[0])
    scatter = squares - sums**2 / y.count
    varies = scatter > ROUNDING * squares  # a column may be constant on the labelled rows
    return np.abs(products) * reciprocal(np.sqrt(np.where(varies, scatter, 0) * y.scatter))


PRIORS = {
    "f_stat": f_statistic,
    "mutual_info": mutual_information,
    "correlation": absolute_correlation,
}


def prior_from_labels(name: str, data: PreparedData, target: Target) -> Array:
    def inputs() -> list[object]:
        labels = target.values if target.is_numeric else target.classes.codes
        return [data.fingerprint, name, digest_of_blocks(labels)]

    return resumable("prior", inputs, lambda: {"prior": PRIORS[name](data, target)})["prior"]


def prior_cost(shape: Shape, name: str) -> Cost:
    numbers = {"correlation": 3, "f_stat": ASSUMED_CLASSES, "mutual_info": ASSUMED_CLASSES * BINS}
    return summing_pass(shape, "prior", 8 * shape.d * numbers[name]).plus(held=8 * shape.n)


def _quantity(target: Target) -> RowBlocks:
    if target.holds_numbers:
        return target.quantity
    if target.classes.count > 2:
        raise InputError(
            f"prior='correlation' needs numbers or two classes, and y has {target.classes.count} "
            "classes of text. Use prior='f_stat'."
        )
    return target.classes.codes.map(_as_quantity)


def _as_quantity(codes: Array) -> Array:
    return np.where(codes == UNLABELLED, np.nan, codes)


def _moments_of_known(values: Array) -> Moments | None:
    known = values[~np.isnan(values)]
    return block_moments(known[:, None]) if len(known) else None


def _sums_with(block: Block, values: Array, mean: float) -> tuple[Array, Array, Array]:
    known = np.flatnonzero(~np.isnan(values))
    rows = take_rows(block, known)
    return *weighted_sums(rows, np.ones(len(known))), weighted_sums(rows, values[known] - mean)[0]
