"""The y of `fit(X, y)`: one label a row, of which any may be missing."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from numbers import Real
from typing import Any

import dask.array as da
import numpy as np
import zarr
from dask import is_dask_collection

from dfs.blocks.mask import RowMask
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import call, compute, lazy
from dfs.errors import InputError
from dfs.io.arrays import checked_chunks, with_known_chunks
from dfs.io.changes import shuffles_on_disk
from dfs.io.dataset import as_texts
from dfs.kernels.block import sample_rows
from dfs.kernels.moments import UNLABELLED, is_labelled
from dfs.types import Array

MOST_CLASSES = 10_000


@dataclass(frozen=True, eq=False)
class Classes:
    names: Array
    """The distinct labels, ascending."""
    codes: RowBlocks
    """Each row's place among `names`, or `UNLABELLED`."""

    @property
    def count(self) -> int:
        return len(self.names)


@dataclass(frozen=True, eq=False)
class Target:
    """Labels that are not yet read: floats with NaN for a missing one, or text with ""."""

    blocks: RowBlocks
    is_numeric: bool
    is_partial: bool = False
    """These rows are added to earlier ones, so they need not show two classes by themselves."""

    @cached_property
    def values(self) -> RowBlocks:
        """The labels, read once and held."""
        return self.blocks.persist()

    @cached_property
    def n_labelled(self) -> int:
        return int(self.values.reduce(_count_labelled))

    @cached_property
    def classes(self) -> Classes:
        names = np.unique(np.concatenate(self.values.map(_distinct).collect()))
        if len(names) < 2 and not self.is_partial:
            raise InputError(
                f"y has {len(names)} class{'es' * (len(names) != 1)} among its "
                f"{self.n_labelled:,} labelled rows, and at least 2 are needed."
            )
        if len(names) > MOST_CLASSES or (2 < len(names) == self.n_labelled and not self.is_partial):
            raise InputError(
                f"y has {len(names):,} different values in {self.n_labelled:,} labelled rows, so "
                f"it does not hold classes, of which there may be {MOST_CLASSES:,}. Bin it, or "
                "for a quantity use MarkovSelector's prior='correlation'."
            )
        return Classes(names, self.values.map(_codes, names))

    def beside(self, rows: RowBlocks) -> Target:
        """Labels from this process are cut like lazy blocks, so that a task gets only its own."""
        blocks = self.blocks
        if rows.is_lazy and not blocks.is_lazy:
            labels = blocks.gather()
            blocks = rows.with_parts([lazy(labels[start:stop]) for start, stop in rows.spans])
        return Target(blocks, self.is_numeric)

    def as_array(self) -> Any:
        """As `fit` takes y. Labels that are not in this process stay where they are."""
        dtype = float if self.is_numeric else object
        return self.blocks.to_dask((), dtype) if self.blocks.is_lazy else self.blocks.gather()

    def sample(self, size: int, seed: int) -> tuple[Array, Array]:
        """At most `size` of the rows that have a label, ascending; and their labels."""
        starts = np.cumsum([0, *self.values.map(_count_labelled).collect()])
        ranks = sample_rows(int(starts[-1]), size, seed)
        shares = np.split(ranks, np.searchsorted(ranks, starts[1:-1]))
        blocks = zip(self.values.parts, self.values.bounds, shares, starts, strict=False)
        found = compute([call(_labelled, *given, share - start) for *given, share, start in blocks])
        rows, labels = map(np.concatenate, zip(*found, strict=True))
        return rows, labels

    def subset(self, rows: Array) -> Target:
        return Target(self.blocks.subset(rows), self.is_numeric)

    def masked(self, mask: RowMask) -> Target:
        return replace(self, blocks=mask.take(self.blocks))


def as_target(y: Any, n_rows: int, marker: Any = None, name: str = "y") -> Target:
    """From an array or a series, of NumPy, pandas, Dask or Zarr. `marker` also means missing."""
    if marker is not None and not isinstance(marker, str | Real):
        raise InputError(f"missing_label must be a number or a text; got {marker!r}.")
    _check_order(y)
    labels = _as_array(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.shape != (n_rows,):
        raise InputError(
            f"{name} must have one label for each of the {n_rows} rows of X; got shape "
            f"{labels.shape}."
        )
    if isinstance(labels, da.Array):
        bounds = np.cumsum([0, *labels.chunks[0]])
        filled = [stop > start for start, stop in pairwise(bounds)]
        blocks = RowBlocks(list(checked_chunks(labels)[filled]), np.unique(bounds))
        is_numeric = labels.dtype.kind in "biuf"
    else:
        blocks, is_numeric = RowBlocks.of(labels), _holds_numbers(labels)
    return Target(blocks.map(_as_numbers if is_numeric else _as_text, marker), is_numeric)


def _check_order(y: Any) -> None:
    """Labels that are computed apart from X must come in the same order every time."""
    if not is_dask_collection(y) or not shuffles_on_disk(y.__dask_graph__()):
        return
    if not (getattr(y, "known_divisions", False) and y.map_partitions(_is_sorted).compute().all()):
        raise InputError(
            "y comes from a merge or a shuffle, whose rows come in another order each time, so "
            "they would not match those of X. Give the whole frame as X, and y as the name of "
            "its column; or take both from the frame's persist()."
        )


def _is_sorted(partition: Any) -> bool:
    return partition.index.is_monotonic_increasing and partition.index.is_unique


def _as_array(y: Any) -> Any:
    if hasattr(y, "to_dask_array"):
        if y.ndim == 1 and not isinstance(y.dtype, np.dtype):
            y = y.astype(float if y.dtype.kind in "biuf" else object)
        y = y.to_dask_array()
    if isinstance(y, zarr.Array):
        y = da.from_zarr(y)
    if isinstance(y, da.Array):
        return with_known_chunks(y)
    if isinstance(y, np.ma.MaskedArray) and y.mask.any():  # pandas has masks too
        return np.where(y.mask, np.array(None), y.data)
    # Among texts, NumPy would turn a NaN into "nan".
    return np.asarray(y, object if isinstance(y, list | tuple) or hasattr(y, "cat") else None)


def _is_missing(labels: Array) -> Array:
    import pandas as pd  # for None, NaN, NaT and its own NA

    return pd.isna(labels)


def _holds_numbers(labels: Array) -> bool:
    if labels.dtype != object:
        return labels.dtype.kind in "biuf"
    return all(isinstance(label, Real | np.bool_) for label in labels[~_is_missing(labels)])


def _as_numbers(labels: Array, marker: Any) -> Array:
    if labels.dtype == object:
        labels = np.where(_is_missing(labels), np.nan, labels)
    numbers = labels.astype(np.float64)
    if np.isinf(numbers).any():
        raise InputError("y has infinity. Mark a missing label with NaN.")
    return np.where(labels == marker, np.nan, numbers) if isinstance(marker, Real) else numbers


def _as_text(labels: Array, marker: Any) -> Array:
    texts = as_texts(labels)
    if marker is not None:
        texts[np.isin(texts, [str(marker), *as_texts(np.array([marker], object))])] = ""
    return texts


def _count_labelled(labels: Array) -> int:
    return int(np.count_nonzero(is_labelled(labels)))


def _labelled(labels: Array, first_row: int, ranks: Array) -> tuple[Array, Array]:
    rows = np.flatnonzero(is_labelled(labels))[ranks]
    return first_row + rows, labels[rows]


def _distinct(labels: Array) -> Array:
    return np.unique(labels[is_labelled(labels)])[: MOST_CLASSES + 1]


def _codes(labels: Array, names: Array) -> Array:
    return np.where(is_labelled(labels), np.searchsorted(names, labels), UNLABELLED)
