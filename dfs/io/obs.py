"""The columns of a stored `obs`, a run of rows at a time. anndata would read all of each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dfs.io.dataset import TEXT, Columns, Labels, label_values
from dfs.io.files import explained
from dfs.types import Array

ROW_NAMES = "obs_names"

Opener = Callable[[], AbstractContextManager[Any]]
"""Gives the root of a Zarr store or of an HDF5 file."""


def stored_labels(obs: Any, opener: Opener, place: Any) -> Labels:
    keys = {str(name): str(name) for name in obs.attrs["column-order"]}
    keys.setdefault(ROW_NAMES, obs.attrs["_index"])
    return Labels(tuple(keys), partial(_read_labels, keys, opener, place))


def _read_labels(keys: dict[str, str], opener: Opener, place: Any, names: Sequence[str]) -> Columns:
    with explained(f"read obs of {place}"), opener() as root:
        columns = {name: Column.of(root["obs"], keys[name], opener) for name in names}
    return Labels.of(columns, str(place)).read(names)


@dataclass(frozen=True)
class Column:
    """It can travel to workers. As in a frame's labels, numbers are floats."""

    opener: Opener
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, obs: Any, key: str, opener: Opener) -> Column:
        values, categories, _ = _arrays(obs, key)
        is_numbers = (values if categories is None else categories).dtype.kind in "biuf"
        return cls(opener, key, values.shape, np.dtype(float) if is_numbers else TEXT)

    def __getitem__(self, rows: slice) -> Array:
        missing = np.array([""], TEXT) if self.dtype == TEXT else np.array([np.nan])
        with self.opener() as root:
            values, categories, mask = _arrays(root["obs"], self.key)
            if categories is not None:  # a missing one has the code −1
                return np.append(label_values(categories[:], self.dtype), missing)[values[rows]]
            labels = label_values(values[rows], self.dtype)
            return labels if mask is None else np.where(mask[rows], missing, labels)


def _arrays(obs: Any, key: str) -> tuple[Any, Any, Any]:
    """A column's values or codes, its categories, and the mask of what is missing."""
    column = obs[key]
    if hasattr(column, "dtype"):  # anndata 0.7 keeps the categories elsewhere
        is_coded = "categories" in column.attrs
        return column, obs[column.attrs["categories"]] if is_coded else None, None
    if "codes" not in column:
        return column["values"], None, column["mask"]
    return column["codes"], _arrays(column, "categories")[0], None
