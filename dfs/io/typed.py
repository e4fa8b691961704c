"""Columns in the types that they came in, and the plain arrays that can hold some of those."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from dfs.blocks.resources import block_bytes, even_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe
from dfs.io.dataset import Dataset, Labels
from dfs.io.elements import loaded
from dfs.io.grid import Grid
from dfs.types import Array

CELL_BYTES = 8


@dataclass(frozen=True)
class Table:
    """An input's labels and, if it is a table, its other columns too."""

    names: tuple[str, ...]
    read: Callable[[Sequence[str]], RowBlocks]
    """Blocks that are pandas frames."""
    sources: tuple[str | None, ...] = ()
    """The column that each feature is, or None for one that was made from a column."""
    schema: Callable[[Sequence[str]], Any] | None = None
    """Arrow's, where the input has one."""
    index: str | None = None
    """The name of the frames' index, if it belongs to the rows."""
    is_plain: bool = False
    """Whether all columns are just numbers or text, as `Dataset.labels` gives them."""

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, index: str | None = None) -> Table:
        return cls(tuple(frame.columns), partial(_of_frame, frame), index=index)

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, Any]) -> Table:
        """From any that are read by slicing."""
        return cls(tuple(arrays), partial(_of_arrays, arrays))

    @classmethod
    def of_labels(cls, labels: Labels) -> Table:
        return cls(labels.names, partial(_of_labels, labels), is_plain=True)

    def with_rows(self, take: Callable[[RowBlocks], RowBlocks]) -> Table:
        return replace(self, read=lambda names: take(self.read(names)))

    def gather(self, names: Sequence[str]) -> pd.DataFrame:
        return pd.concat(self.read(names).collect()) if names else pd.DataFrame()


def label_tables(dataset: Dataset, also: Collection[str] = ()) -> Iterator[tuple[Table, list[str]]]:
    """The labels, each from where its type is best known; and `also` these columns of a table."""
    table, labels = dataset._table, dataset.label_names
    if dataset._annotations is not None:
        obs = loaded(dataset._annotations()["obs"]).rename(columns=str)
        table = Table.of_frame(obs.assign(**{it: obs.index for it in labels if it not in obs}))
    known, wanted = table.names if table else (), {*labels, *also}
    if table and (names := [name for name in known if name in wanted]):
        yield table, names
    if others := [name for name in labels if name not in known]:
        yield Table.of_labels(dataset._labels), others


def row_coordinates(dataset: Dataset, grid: Grid) -> dict[str, tuple[Any, ...]]:
    """The labels, as xarray's coordinates along the samples."""
    known = {name: dict(attributes) for name, attributes in grid.label_attributes}
    return {
        str(name): (grid.sample_dim, column.to_numpy(), known.get(str(name)))
        for table, names in label_tables(dataset)
        for name, column in table.gather(names).items()
        if not _is_list(column.iloc[0])  # as are the ticks of a stacked dimension
    }


def _of_labels(labels: Labels, names: Sequence[str]) -> RowBlocks:
    return labels.read(names)[0].map(_as_frame, tuple(names))


def _as_frame(columns: tuple[Array, ...], names: tuple[str, ...]) -> pd.DataFrame:
    """Among labels, the empty text is a missing one."""
    return pd.DataFrame(
        {
            name: pd.array(np.where(it == "", None, it), "string") if it.dtype == object else it  # type: ignore[call-overload]
            for name, it in zip(names, columns, strict=True)
        }
    )


def _of_frame(frame: pd.DataFrame, names: Sequence[str]) -> RowBlocks:
    chosen = frame[list(names)]
    cells = sum(len(cell) if _is_list(cell) else 1 for cell in chosen.iloc[0])
    spans = _spans(len(chosen), cells)
    parts = [Recipe(pd.DataFrame, (chosen.iloc[start:stop],)) for start, stop in pairwise(spans)]
    return RowBlocks(list(parts), spans)


def _of_arrays(arrays: Mapping[str, Any], names: Sequence[str]) -> RowBlocks:
    chosen = {name: arrays[name] for name in names}
    cells = sum(int(np.prod(array.shape[1:])) for array in chosen.values())
    spans = _spans(chosen[names[0]].shape[0], cells)
    return RowBlocks([Recipe(_sliced, (chosen, *span)) for span in pairwise(spans.tolist())], spans)


def _spans(n_rows: int, cells: int) -> Array:
    return even_bounds(n_rows, max(1, block_bytes() // (CELL_BYTES * max(cells, 1))))


def _sliced(arrays: Mapping[str, Any], start: int, stop: int) -> pd.DataFrame:
    cut = {name: array[start:stop] for name, array in arrays.items()}
    return pd.DataFrame(
        {name: it if hasattr(it, "isna") else _native(it) for name, it in cut.items()}
    )


def _native(values: Any) -> Array:
    values = np.asarray(values)
    if values.dtype.kind in "ST":
        return (values.astype(str) if values.dtype.kind == "S" else values).astype(object)
    return values.astype(values.dtype.newbyteorder("="), copy=False)


@dataclass(frozen=True)
class Layout:
    """The plain array for a column of whole numbers, of times, or of lists of one length."""

    dtype: np.dtype[Any]
    row_shape: tuple[int, ...]
    timezone: str | None = None

    def arrays(self, column: pd.Series) -> tuple[Array, Array]:
        """The values, and the mask of the rows that have none."""
        missing = column.isna().to_numpy()
        blank = {"f": np.nan, "M": "NaT", "m": "NaT"}.get(self.dtype.kind, 0)
        values = np.full((len(column), *self.row_shape), blank, self.dtype)
        if not missing.all():
            values[~missing] = plain_values(column[~missing])
        return values, missing

    def column(self, values: Array, missing: Array) -> pd.Series:
        if self.row_shape:
            rows = [None if absent else row for row, absent in zip(values, missing, strict=True)]
            return pd.Series(rows, dtype=object)
        if self.dtype == "datetime64[D]":
            return pd.Series(values.astype(object))
        if self.dtype.kind in "Mm":
            times = pd.Series(values)
            return (
                times.dt.tz_localize("UTC").dt.tz_convert(self.timezone) if self.timezone else times
            )
        kind = pd.arrays.BooleanArray if self.dtype == bool else pd.arrays.IntegerArray
        return pd.Series(kind(values, missing))


def layouts_of(table: Table, names: Sequence[str]) -> dict[str, Layout]:
    """Of those of these columns that have one. It takes a pass over them."""
    found = survey(table, names, _layouts) if names and not table.is_plain else {}
    merged = {name: _merged(layouts) for name, layouts in found.items()}
    return {name: layout for name, layout in merged.items() if layout is not None}


def survey(
    table: Table, names: Sequence[str], find: Callable[[pd.Series], set[Any]]
) -> dict[str, set[Any]]:
    """For each column, all that `find` finds among the values that are not missing."""
    found = table.read(names).map(_found, find).collect()
    return {name: set().union(*(block[name] for block in found)) for name in names}


def _found(frame: pd.DataFrame, find: Callable[[pd.Series], set[Any]]) -> dict[str, set[Any]]:
    present = {str(name): column.dropna() for name, column in frame.items()}
    return {name: find(column) if len(column) else set() for name, column in present.items()}


def _layouts(present: pd.Series) -> set[Layout | None]:
    return {layout_of(present)}


def layout_of(present: pd.Series) -> Layout | None:
    values = plain_values(present)
    if values is None or values.dtype.kind not in ("biuMm" if values.ndim == 1 else "biuf"):
        return None
    zone = getattr(getattr(present.dtype, "pyarrow_dtype", present.dtype), "tz", None)
    return Layout(values.dtype, values.shape[1:], zone and _zone_name(zone))


def _zone_name(zone: Any) -> str:
    """A name such as Europe/Oslo, or else the offset from UTC."""
    name = zone if isinstance(zone, str) else getattr(zone, "key", getattr(zone, "zone", None))
    offset = pd.Timestamp(0, tz=zone).isoformat()[-6:]
    return name or ("UTC" if offset == "+00:00" else offset)


def _merged(layouts: set[Any]) -> Layout | None:
    if None in layouts or len({(it.row_shape, it.timezone) for it in layouts}) != 1:
        return None
    dtype = reduce(np.promote_types, (layout.dtype for layout in layouts))
    layout = replace(next(iter(layouts)), dtype=dtype)
    return layout if layout.row_shape or dtype.kind != "f" else None


def plain_values(present: pd.Series) -> Array | None:
    """A column without missing values as one array, with a row for each list. Times are in UTC."""
    if isinstance(present.dtype, pd.ArrowDtype):
        return _of_arrow(present.array.__arrow_array__().combine_chunks())
    if isinstance(present.dtype, pd.DatetimeTZDtype):
        return present.dt.tz_convert(None).to_numpy()
    if present.dtype != object:
        is_plain = present.dtype.kind in "biufMm"
        return present.to_numpy(getattr(present.dtype, "numpy_dtype", None)) if is_plain else None
    kind = pd.api.types.infer_dtype(present)
    if kind == "date":
        return present.to_numpy("datetime64[D]")
    if kind in ("integer", "boolean") or _is_list(present.iloc[0]):
        with suppress(ValueError):  # lists of several lengths
            values = np.array(present.tolist())
            return values if values.ndim <= 2 and values.size else None
    return None


def _of_arrow(array: Any) -> Array | None:
    from pyarrow import types

    kind = array.type
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        lengths = np.asarray(array.value_lengths())
        if lengths.min() == lengths.max() > 0 and types.is_primitive(kind.value_type):
            return array.flatten().to_numpy(zero_copy_only=False).reshape(len(array), -1)
    return array.to_numpy(zero_copy_only=False) if types.is_primitive(kind) else None


def _is_list(cell: Any) -> bool:
    return isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.ndim > 0)


def in_pandas_types(column: pd.Series) -> pd.Series:
    """Arrow's whole numbers stay whole, though some are missing."""
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column
    array = column.array.__arrow_array__()
    if array.null_count and column.dtype.kind in "biu":
        nullable = pd.array(np.zeros(0, column.dtype.numpy_dtype)).dtype
        return array.to_pandas(types_mapper={array.type: nullable}.get).set_axis(column.index)
    return array.to_pandas().set_axis(column.index)


@dataclass(frozen=True)
class StoredColumn:
    """A column that is read by slicing the two arrays of its layout."""

    layout: Layout
    values: Any
    missing: Any
    dtype = np.dtype(object)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    def __getitem__(self, rows: slice) -> pd.Series:
        return self.layout.column(self.values[rows], self.missing[rows])
