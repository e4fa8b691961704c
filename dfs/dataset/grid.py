"""Where the columns lie, if they are the flattened dimensions of an xarray variable."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfs.errors import require
from dfs.types import Array

Attributes = tuple[tuple[str, str], ...]

FEATURE = "feature"
"""The dimension along which picked cells lie."""
DESCRIPTIVE = ("units", "long_name", "standard_name", "calendar", "axis", "positive")


@dataclass(frozen=True, eq=False)
class Coordinate:
    name: str
    dims: tuple[str, ...]
    values: Array
    attributes: Attributes = ()


@dataclass(frozen=True, eq=False)
class Grid:
    """Column j is the cell `numpy.unravel_index(j, shape)`."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coordinates: tuple[Coordinate, ...]
    """Each lies along some of `dims`: a curvilinear latitude along two, a level along none."""
    sample_dim: str
    sample_axis: int
    variable: str | None = None
    attributes: Attributes = ()
    label_attributes: tuple[tuple[str, Attributes], ...] = ()
    """Those of the coordinates along the samples. A time that is a number needs its units."""

    @classmethod
    def of(cls, array: Any, axis: int) -> Grid:
        samples = array.dims[axis]
        sizes = {str(dim): size for dim, size in array.sizes.items() if dim != samples}
        coordinates = tuple(
            Coordinate(str(name), tuple(map(str, it.dims)), _storable(it.values), _described(it))
            for name, it in array.coords.items()
            if samples not in it.dims
        )
        labels = ((str(name), it) for name, it in array.coords.items() if it.dims == (samples,))
        return cls(
            dims=tuple(sizes),
            shape=tuple(sizes.values()),
            coordinates=coordinates,
            sample_dim=str(samples),
            sample_axis=axis,
            variable=None if array.name is None else str(array.name),
            attributes=_described(array),
            label_attributes=tuple((name, _described(it)) for name, it in labels),
        )

    def places(self, columns: Array) -> dict[str, Array]:
        """Return each coordinate at these columns. A grid's dimension without one is numbered."""
        cells = dict(zip(self.dims, np.unravel_index(columns, self.shape), strict=True))
        found = {it.name: it.values[tuple(map(cells.get, it.dims))] for it in self.coordinates}
        found = {name: at for name, at in found.items() if np.ndim(at)}
        return (cells if len(self.dims) > 1 else {}) | found

    def narrowed(self, columns: Array, names: Array) -> Grid:
        """Return the grid of only these columns, which has one dimension."""
        known, places = {it.name: it.attributes for it in self.coordinates}, self.places(columns)
        dims = self.dims
        if len(dims) > 1:
            dims, places = (FEATURE,), {**places, FEATURE: names}
        found = [Coordinate(name, dims, at, known.get(name, ())) for name, at in places.items()]
        found += [it for it in self.coordinates if not it.dims]
        return replace(self, dims=dims, shape=(len(columns),), coordinates=tuple(found))

    def unflattened(self, rows: Any, labels: Mapping[str, Any]) -> Any:
        """Return a matrix of all columns as a `DataArray`, with `labels` along its rows."""
        own = {it.name: (it.dims, it.values, dict(it.attributes)) for it in self.coordinates}
        array = require("xarray", "xarray", "A grid").DataArray(
            rows.reshape(rows.shape[0], *self.shape),
            {**labels, **own},
            (self.sample_dim, *self.dims),
            self.variable,
            dict(self.attributes),
        )
        axis = self.sample_axis
        return array.transpose(*self.dims[:axis], self.sample_dim, *self.dims[axis:])


def _described(variable: Any) -> Attributes:
    found = dict(variable.attrs)
    if variable.dtype == object and variable.size:
        first = variable[(0,) * variable.ndim].item()
        found |= {"calendar": first.calendar} if hasattr(first, "calendar") else {}
    return tuple((key, str(found[key])) for key in DESCRIPTIVE if key in found)


def _storable(values: Array) -> Array:
    """Return the values in a type that a saved result can hold, which has no objects."""
    if values.dtype.kind in "biufMmU":
        return values.astype(values.dtype.newbyteorder("="))
    if values.dtype.kind == "S":
        return np.asarray(np.strings.decode(values, "utf-8"))
    return np.vectorize(str, "U")(values)
