"""What is wrong with a data set, and what to do about it."""

from functools import reduce
from operator import add

import numpy as np

from dfs.blocks.progress import stage
from dfs.errors import InputError
from dfs.kernels.block import as_float
from dfs.kernels.tally import Tally, tally_block
from dfs.parameters import listed
from dfs.records import Block
from dfs.source.cursors import one_by_one
from dfs.source.dataset import Dataset


def storage_problems(dataset: Dataset) -> list[str]:
    """Those that are known without reading the values."""
    problems = list(dataset._problems)
    if dataset._undivided:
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
            tally = _tally(dataset)
    except InputError as error:
        return [f"{error} Restore the input, or write it again."]
    names, problems = dataset.feature_names, []
    if tally.missing.any():
        problems.append(
            f"Missing values: {tally.missing.sum():,}, in {listed(names[tally.missing > 0])}. "
            "--nan-policy mean fills each with its column's mean; --exclude leaves columns out."
        )
    if tally.infinite.any():
        problems.append(
            f"Infinite values: {tally.infinite.sum():,}, in {listed(names[tally.infinite > 0])}. "
            "Replace them, or leave the columns out with --exclude."
        )
    if (constant := ~(tally.low < tally.high)).any():
        problems.append(
            f"Constant columns: {constant.sum():,}, namely {listed(names[constant])}. They are "
            f"ranked last, so keep -k at or below the {(~constant).sum():,} that vary."
        )
    return problems


def _tally(dataset: Dataset) -> Tally:
    if dataset._undivided:
        return reduce(add, one_by_one(dataset._blocks.map(_tally_of)))
    return dataset._blocks.reduce(_tally_of)


def _tally_of(block: Block) -> Tally:
    rows = np.arange(block.shape[0])
    return tally_block(as_float(block), rows, rows[:0], unit=False, with_comoment=False)
