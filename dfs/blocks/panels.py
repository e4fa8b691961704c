"""A matrix as panels of columns, for work that needs all rows of a few columns at once."""

from collections.abc import Sequence

from dfs.blocks.exchange import exchange
from dfs.blocks.rows import RowBlocks
from dfs.blocks.running import hold
from dfs.blocks.settings import block_bytes, current_resources
from dfs.blocks.sizing import even_bounds
from dfs.kernels.block import take_columns
from dfs.records import Array


def column_panels(blocks: RowBlocks, panels: Sequence[Array], cell_bytes: float) -> list[RowBlocks]:
    """The given panels: held after one pass where they fit, and else read again at each use."""
    total = blocks.n_rows * sum(map(len, panels)) * cell_bytes
    if len(panels) == 1 or not blocks.is_lazy or total > current_resources().room:
        return [blocks.map(take_columns, columns) for columns in panels]
    bounds = even_bounds(blocks.n_rows, int(block_bytes() / (len(panels[0]) * cell_bytes)))
    pieces = exchange(blocks, take_columns, list(panels))
    joined = [blocks.with_parts(parts).reblock(bounds).parts for parts in pieces]
    held = iter(hold([part for parts in joined for part in parts]))
    return [RowBlocks([next(held) for _ in parts], bounds) for parts in joined]
