"""Files of several named arrays: one is the matrix, and vectors as long as it are labels."""

from collections.abc import Mapping
from typing import Any

from dask.utils import format_bytes

from dfs.blocks.resources import free_memory
from dfs.errors import TooLargeError
from dfs.source.arrays.choice import choose_key

USUAL_NAMES = ("X", "x", "data", "fea")
COPIES_WHILE_LOADING = 4


def choose_variable(shapes: Mapping[str, tuple[int, ...]], key: str | None, place: Any) -> str:
    matrices = [name for name, shape in shapes.items() if sum(size > 1 for size in shape) > 1]
    usual = [name for name in matrices if name in USUAL_NAMES]
    return choose_key(shapes, usual or matrices or list(shapes), key, place)


def vectors_among(shapes: Mapping[str, tuple[int, ...]], matrix: str, length: int) -> list[str]:
    fitting = (length,), (length, 1), (1, length)
    return [name for name, shape in shapes.items() if shape in fitting and name != matrix]


def check_fits_in_memory(size: int, place: Any, remedy: str) -> None:
    if size * COPIES_WHILE_LOADING > free_memory():
        raise TooLargeError(
            f"{place} can only be loaded whole, which takes up to "
            f"{format_bytes(size * COPIES_WHILE_LOADING)}, and {format_bytes(free_memory())} are "
            f"free. {remedy}"
        )
