"""What is wrong with a data set, and what to do about it."""

from functools import reduce
from operator import add

import numpy as np

from dfs.blocks.job import stage
from dfs.errors import InputError
from dfs.io.dataset import Dataset
from dfs.io.files import one_by_one
from dfs.kernels.block import as_float
from dfs.kernels.moments import ColumnStats, block_stats
from dfs.parameters import listed
from dfs.types import Block


def storage_problems(dataset: Dataset) -> list[str]:
    """Those that are known without reading the values."""
    problems = list(dataset._problems)
    if dataset._sequential_bytes:
        problems.append(
            "The input can only be read from its start (it is compressed, stored by columns, or "
            "in large row groups), so each block decodes more than its own rows. `dfs convert` "
            "writes a copy that is read in blocks."
        )
    return problems


def value_problems(dataset: Dataset) -> list[str]:
    """Those that one pass finds."""
    try:
        with stage("reading"):
            stats = _stats(dataset)
    except InputError as error:
        return [f"{error} Restore the input, or write it again."]
    names, problems = dataset.feature_names, []
    if stats.missing.any():
        problems.append(
            f"Missing values: {stats.missing.sum():,}, in {listed(names[stats.missing > 0])}. "
            "--nan-policy mean fills each with its column's mean; --exclude leaves columns out."
        )
    if stats.infinite.any():
        problems.append(
            f"Infinite values: {stats.infinite.sum():,}, in {listed(names[stats.infinite > 0])}. "
            "Replace them, or leave the columns out with --exclude."
        )
    if (constant := ~(stats.low < stats.high)).any():
        problems.append(
            f"Constant columns: {constant.sum():,}, namely {listed(names[constant])}. They are "
            f"ranked last, so keep -k at or below the {(~constant).sum():,} that vary."
        )
    return problems


def _stats(dataset: Dataset) -> ColumnStats:
    if dataset._sequential_bytes:
        return reduce(add, one_by_one(dataset._blocks.map(_stats_of)))
    return dataset._blocks.reduce(_stats_of)


def _stats_of(block: Block) -> ColumnStats:
    rows = np.arange(block.shape[0])
    return block_stats(as_float(block), rows, rows[:0], unit=False, with_comoment=False)
