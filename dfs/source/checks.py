"""What every input must be: a two-dimensional matrix of real numbers."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from dask.utils import format_bytes

from dfs.blocks.resources import block_bytes
from dfs.errors import InputError, TooLargeError
from dfs.types import Array

MOST_ROWS = 2**31 - 1
MOST_FEATURES = 10_000_000
MOST_BLOCKS = 1_000_000


def check_matrix(shape: tuple[Any, ...], dtype: Any, may_be_empty: bool = False) -> None:
    if len(shape) != 2:
        raise InputError(
            f"Expected a 2D array of samples by features, got shape {shape}. Reshape your data so "
            "that each row is a sample."
        )
    if np.dtype(dtype).kind not in "biuf":
        raise InputError(f"Expected real numbers, got values of type {dtype}. Convert them first.")
    if 0 in shape and not may_be_empty:
        raise InputError(f"The input is empty: its shape is {shape}.")
    if shape[0] > MOST_ROWS or shape[1] > MOST_FEATURES:
        raise TooLargeError(
            f"The input has {shape[0]:,} rows and {shape[1]:,} columns, and the limits are "
            f"{MOST_ROWS:,} and {MOST_FEATURES:,}. Take a part of it; or, if its features come "
            "first, say where the samples are with sample_dim= (--sample-dim)."
        )


def check_size(size: int, place: Any) -> None:
    """Every block is a task, and merely listing too many would exhaust this process."""
    if size > MOST_BLOCKS * block_bytes():
        raise TooLargeError(
            f"{place} has {format_bytes(size)} of values, and the limit is {MOST_BLOCKS:,} blocks "
            f"of {format_bytes(block_bytes())}. Take a part of it, or raise dfs.block-size."
        )


def check_two_rows(n_rows: int) -> None:
    if n_rows < 2:
        raise InputError(f"Comparing columns takes at least 2 rows, got n_samples={n_rows}.")


def default_names(n_features: int) -> Array:
    """The names that scikit-learn gives to unnamed columns."""
    return np.array([f"x{column}" for column in range(n_features)], dtype=object)


def distinct_names(names: Iterable[Any]) -> Array:
    """The names as text. A second "a" becomes "a.1", as it does in pandas."""
    texts = [str(name) for name in names]
    taken, repeats = set(texts), dict.fromkeys(texts, -1)
    for place, name in enumerate(texts):
        repeats[name] += 1
        if repeats[name]:
            while f"{name}.{repeats[name]}" in taken:
                repeats[name] += 1
            texts[place] = f"{name}.{repeats[name]}"
            taken.add(texts[place])
    return np.array(texts, dtype=object)


def check_same_features(names: Array, fitted: Array) -> None:
    """Require the columns that a fit had. Where either side names none, only their number."""
    if len(names) != len(fitted):
        raise InputError(
            f"The input has {len(names)} features, but the selection was made among {len(fitted)}. "
            "Give it the columns that the fit had, read with the same options."
        )
    unnamed = default_names(len(names))
    if (names != fitted).any() and (names != unnamed).any() and (fitted != unnamed).any():
        column = int((names != fitted).argmax())
        raise InputError(
            "The feature names should match those that were passed during fit. Column "
            f"{column} is {names[column]!r}, and was {fitted[column]!r}."
        )
