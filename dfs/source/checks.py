"""What every input must be: a two-dimensional matrix of real numbers."""

from typing import Any

import numpy as np

from dfs.errors import InputError
from dfs.records import Array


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


def check_two_rows(n_rows: int) -> None:
    if n_rows < 2:
        raise InputError(f"Comparing columns takes at least 2 rows, got n_samples={n_rows}.")


def default_names(n_features: int) -> Array:
    """The names that scikit-learn gives to unnamed columns."""
    return np.array([f"x{column}" for column in range(n_features)], dtype=object)
