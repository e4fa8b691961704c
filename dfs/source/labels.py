"""Columns that describe the rows and are not features: classes, identifiers, dates."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from dfs.blocks.resources import even_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe, lazy
from dfs.source.files import explained
from dfs.types import Array

LABELS_A_BLOCK = 2**18
TEXT = np.dtype(object)

Columns = tuple[RowBlocks, list[np.dtype[Any]]]
"""Blocks that are tuples with one array for each column, and the types of those arrays."""


@dataclass(frozen=True)
class Labels:
    names: tuple[str, ...]
    read: Callable[[Sequence[str]], Columns]
    """Several columns at a time, since a text file takes as long to parse for one as for all."""

    @classmethod
    def of(cls, arrays: Mapping[str, Any], place: str = "the input") -> Labels:
        """From one-dimensional arrays: pandas' or NumPy's, or any that is read by slicing."""
        return cls(tuple(arrays), partial(_of_arrays, arrays, place))


def label_dtype(dtype: Any) -> np.dtype[Any]:
    """Numbers stay numbers, as floats where they may be missing. Anything else is text."""
    if isinstance(dtype, np.dtype):
        return dtype.newbyteorder("=") if dtype.kind in "biuf" else TEXT
    if (categories := getattr(dtype, "categories", None)) is not None:
        dtype = categories.dtype
    return np.dtype(float) if dtype.kind in "biuf" else TEXT


def label_values(values: Any, dtype: np.dtype[Any]) -> Array:
    """A column as `label_dtype` says. A missing value is NaN, or the empty text."""
    if hasattr(values, "isna"):
        if dtype == TEXT:
            return np.where(values.isna(), "", np.array([str(value) for value in values], TEXT))
        return values.to_numpy(dtype, **({"na_value": np.nan} if dtype.kind == "f" else {}))
    values = np.asarray(values)
    if values.dtype.kind == "S":
        values = np.strings.decode(values, "utf-8")
    elif values.dtype.kind == "O":  # such as the tuples of a stacked dimension
        values = np.array([str(value) for value in values], TEXT)
    elif dtype == TEXT and values.dtype.kind != "T":
        values = values.astype(str)
    return values.astype(dtype)


def _of_arrays(arrays: Mapping[str, Any], place: str, names: Sequence[str]) -> Columns:
    chosen = tuple(arrays[name] for name in names)
    bounds = even_bounds(chosen[0].shape[0], LABELS_A_BLOCK)
    spans = pairwise(bounds.tolist())
    if all(isinstance(array, np.ndarray) or hasattr(array, "isna") for array in chosen):
        parts: list[Any] = [lazy(_read(chosen, place, *span)) for span in spans]
    else:
        parts = [Recipe(_read, (chosen, place, *span)) for span in spans]
    return RowBlocks(parts, bounds), [label_dtype(array.dtype) for array in chosen]


def _read(arrays: tuple[Any, ...], place: str, start: int, stop: int) -> tuple[Array, ...]:
    with explained(f"read the labels of rows {start} to {stop - 1} of {place}"):
        return tuple(label_values(array[start:stop], label_dtype(array.dtype)) for array in arrays)


NO_LABELS = Labels.of({})
