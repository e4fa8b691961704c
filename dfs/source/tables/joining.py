"""Several files, or pieces of them, as one table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dfs.blocks.resources import aligned_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe
from dfs.errors import InputError
from dfs.source.files import File


def joined(pieces: Sequence[Recipe], heights: Sequence[int], row_bytes: float) -> RowBlocks:
    """The pieces in order, with small ones merged."""
    blocks = RowBlocks(list(pieces), np.cumsum([0, *heights]))
    return blocks.reblock(aligned_bounds(blocks.bounds, row_bytes, whole_chunks=True))


def check_same_columns(files: Sequence[File], names: Sequence[Sequence[Any]]) -> None:
    for file, own in zip(files, names, strict=True):
        if list(own) != list(names[0]):
            pairs = enumerate(zip([*own, None], [*names[0], None], strict=False))
            column, (here, there) = next(pair for pair in pairs if pair[1][0] != pair[1][1])
            raise InputError(
                f"The files must have the same columns in the same order, but column {column + 1} "
                f"is {here!r} in {file} and {there!r} in {files[0]}."
            )
