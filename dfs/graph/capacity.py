"""Refusing a graph or a matrix that would not fit."""

from dask.utils import format_bytes

from dfs.blocks.settings import current_resources, free_memory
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


def check_dense_fits(side: int, kind: str, remedy: str) -> None:
    if (size := 8 * side**2) > free_memory() / 2:
        raise TooLargeError(
            f"A dense {side} × {side} {kind} takes {format_bytes(size)}, and this process has "
            f"{format_bytes(free_memory())} free. {remedy}"
        )
