"""The pass over X that compares classes of rows."""

from __future__ import annotations

from dask.utils import format_bytes

from dfs.blocks.resources import current_resources
from dfs.blocks.rows import RowBlocks
from dfs.dataset.target import Classes
from dfs.errors import TooLargeError
from dfs.kernels.moments import ClassMoments, block_class_moments

TABLES_A_THREAD = 4


def class_moments(blocks: RowBlocks, classes: Classes, width: int) -> ClassMoments:
    """Return each class's moments, from one pass. Rows without a label are left out."""
    check_table_fits(classes.count, 8 * width)
    return blocks.reduce(block_class_moments, classes.codes, classes.count)


def check_table_fits(n_classes: int, class_bytes: int, kind: str = "classes") -> None:
    resources, size = current_resources(), n_classes * class_bytes
    if size > (most := resources.room // resources.slots // TABLES_A_THREAD):
        raise TooLargeError(
            f"The statistics of {n_classes:,} {kind} take {format_bytes(size)}, and a task has "
            f"room for {format_bytes(most)}. Merge rare {kind}, or give the workers more memory."
        )
