"""Split a matrix into panels of columns, for work that needs all rows of a few columns."""

from collections.abc import Sequence

import numpy as np

from dfs.blocks.checkpoint import spill
from dfs.blocks.job import job
from dfs.blocks.resources import current_resources
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import persist
from dfs.kernels.block import take_columns
from dfs.types import Array


def column_panels(blocks: RowBlocks, panels: Sequence[Array], cell_bytes: float) -> list[RowBlocks]:
    """Return the row blocks of each panel of columns, from one pass.

    The workers hold them if they have room. Else they go to the job's scratch folder or, on a
    cluster with no work directory, to wherever the workers spill.
    """
    if len(panels) == 1 or not blocks.is_lazy:
        return [blocks.map(take_columns, columns) for columns in panels]
    resources = current_resources()
    row_bytes, panel_row_bytes = sum(map(len, panels)) * cell_bytes, len(panels[0]) * cell_bytes
    with job() as running:
        if blocks.n_rows * row_bytes > resources.room and (folder := running.scratch()):
            spilled = spill(blocks, folder, take_columns, list(panels))
            return [panel.joined(panel_row_bytes, len(blocks.parts)) for panel in spilled]
    # The pieces that are joined into one block of each panel are all in memory at once.
    most_blocks = int(resources.room / 4 / row_bytes / blocks.most_rows)
    source = blocks.as_tasks()
    cut = (source.map(take_columns, columns).as_tasks() for columns in panels)
    joined = [pieces.joined(panel_row_bytes, most_blocks) for pieces in cut]
    bounds, grid = joined[0].bounds, np.array([panel.parts for panel in joined])
    runs = max(1, int(resources.room / 2 / (np.diff(bounds).max() * row_bytes)))
    held = np.array(persist(list(grid.T.flat), at_once=runs * len(panels)))
    return [RowBlocks(list(parts), bounds) for parts in held.reshape(-1, len(panels)).T]
