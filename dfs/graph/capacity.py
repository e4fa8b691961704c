"""Refusing a graph whose edges would not fit."""

from dask.utils import format_bytes

from dfs.blocks.settings import current_resources
from dfs.errors import TooLargeError

BYTES_AN_EDGE = 36  # two indices and a weight while it is collected, and then its place in CSR


def check_edges_fit(edges: float, cause: str, remedy: str) -> None:
    room = current_resources().room
    if edges * BYTES_AN_EDGE > room:
        raise TooLargeError(
            f"Judging by a sample, {cause} gives about {edges:,.0f} edges, which take "
            f"{format_bytes(int(edges * BYTES_AN_EDGE))}. The workers have room for "
            f"{format_bytes(room)}. {remedy}"
        )
