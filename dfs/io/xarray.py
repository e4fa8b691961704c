"""xarray: one dimension holds the samples, and the others are flattened to features."""

import re
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any
from uuid import uuid4

import numpy as np

from dfs.blocks.resources import rows_per_block
from dfs.dataset.columns import objects_as_text, texts_of
from dfs.dataset.dataset import Dataset, named, with_labels
from dfs.dataset.grid import Grid
from dfs.dataset.table import Table
from dfs.errors import InputError, require
from dfs.io.arrays import array_dataset
from dfs.io.options import OF_ARRAYS, ReadOptions, choose_key, sample_axis
from dfs.parameters import listed
from dfs.types import Array

SCALING = ("scale_factor", "add_offset")
MARKS = ("missing_value", "_FillValue")
UNSIGNED = "_Unsigned"
PACKING = (*SCALING, *MARKS, UNSIGNED)
SAMPLE_DIMS = {"sample", "samples", "obs", "observation", "observations", "cell", "cells", "time"}
POSITIONS = {"lat", "latitude", "lon", "longitude", "station_id"}
DEGREES = re.compile(r"degrees?_?(north|east|N|E)")
"""The units by which the CF conventions mark a latitude or a longitude."""
FEATURE_DIMS = {"feature", "features", "var", "variable", "variables", "gene", "genes"}


def zarr_variables(group: Any, name: str) -> Any:
    """Return a Zarr group as an `xarray.Dataset`, with the coordinates of one variable."""
    raw = require("xarray", "xarray").open_zarr(
        group.store,
        group=group.path or None,
        chunks=None,
        decode_cf=False,
        consolidated=group.metadata.consolidated_metadata is not None,
        zarr_format=group.metadata.zarr_format,
        create_default_indexes=False,  # the one of the samples would be loaded whole
    )
    for variable in raw.variables.values():
        if group.metadata.zarr_format == 2 and is_default_fill(variable.attrs):
            del variable.attrs["_FillValue"]
    return with_station_coordinates(decoded(raw), name)


def is_default_fill(attributes: dict[str, Any]) -> bool:
    """Return whether the fill value of Zarr 2, which xarray takes as a mark, is only its default.

    Whoever packs values chooses that mark on purpose, even if it is 0.
    """
    return attributes.get("_FillValue") == 0 and attributes.keys().isdisjoint(SCALING)


def decoded(raw: Any, times: bool = True) -> Any:
    """Return the variables unpacked, with NaN for fill values. Undecodable times stay numbers."""
    xarray = require("xarray", "xarray")
    raw, decodable = raw.copy(), dict.fromkeys(raw.variables, False)
    with warnings.catch_warnings():
        # It warns when it masks two fill values, or takes cftime for distant dates.
        warnings.simplefilter("ignore", xarray.SerializationWarning)
        for name, variable in raw.variables.items():
            _round_marks(variable)
            if UNSIGNED in variable.attrs:  # xarray knows only "true", and netCDF4 also "True"
                variable.attrs[UNSIGNED] = str(variable.attrs[UNSIGNED]).lower()
            if times and variable.ndim == 1 and " since " in str(variable.attrs.get("units")):
                with suppress(ValueError, OverflowError):  # such as "months since"
                    xarray.decode_cf(xarray.Dataset({"times": variable}), decode_timedelta=False)
                    decodable[name] = True
        return xarray.decode_cf(raw, decode_times=decodable, decode_timedelta=False)


@np.errstate(over="ignore")
def _round_marks(variable: Any) -> None:
    """Round fill values to the variable's type. No float32 equals 1e20 in double precision."""
    for name in variable.attrs.keys() & MARKS:
        if variable.dtype.kind == "f" and np.asarray(variable.attrs[name]).dtype.kind in "iuf":
            variable.attrs[name] = variable.dtype.type(variable.attrs[name])


def with_station_coordinates(variables: Any, name: str) -> Any:
    """Return the variables with those that identify a place, such as a name, made coordinates."""

    def identifies(key: str, variable: Any) -> bool:
        if not set() < set(variable.dims) < set(variables[name].dims):
            return False
        is_position = variable.attrs.get("standard_name", key.lower()) in POSITIONS
        is_position |= bool(DEGREES.fullmatch(units_of(variable)))
        return is_position or variable.dtype.kind in "OSTU" or "cf_role" in variable.attrs

    found = variables.data_vars.variables
    return variables.set_coords([key for key in found if identifies(key, found[key])])


def likely_matrices(variables: Any) -> list[str]:
    """Return the variables of most dimensions, other than the bounds of a coordinate."""
    bounds = {
        {**variable.encoding, **variable.attrs}.get(attribute)
        for variable in variables.variables.values()
        for attribute in ("bounds", "climatology")
    }
    ranks = {
        str(name): array.ndim
        for name, array in variables.data_vars.items()
        if name not in bounds and array.dtype.kind in "biuf"
    }
    return [name for name, rank in ranks.items() if rank == max(2, *ranks.values())]


def variables_dataset(variables: Any, reading: ReadOptions) -> Dataset:
    """Return the dataset of one variable of an `xarray.Dataset`."""
    arrays = {str(name): array for name, array in variables.data_vars.items()}
    likely = [name for name, array in arrays.items() if array.ndim > 1]
    array = arrays[choose_key(arrays, likely, reading.key, "This xarray.Dataset")]
    columns = [name for name, column in variables.data_vars.items() if column.ndim == 1]
    array = variables.set_coords(columns)[array.name]
    return data_array_dataset(array, replace(reading, key=None))


def data_array_dataset(array: Any, reading: ReadOptions) -> Dataset:
    reading.allow("a DataArray", *OF_ARRAYS[1:])
    axis = xarray_axis(array, reading.sample_dim)
    variable = _unpacked(array.variable)
    if variable.chunks is None:  # its values may still be in a file, which `.data` would load
        n_rows = max(array.shape[axis], 1)
        rows = rows_per_block(n_rows, variable.nbytes / n_rows, reading.block_bytes)
        variable = variable.chunk({array.dims[axis]: rows}, name=f"xarray-{uuid4().hex}")
    dataset = array_dataset(variable.data, reading.block_bytes, axis)
    return with_coordinates(dataset, array, axis, array.coords.variables)


def xarray_axis(array: Any, sample_dim: Any) -> int:
    if sample_dim is None and array.ndim == 2:
        first, second = (str(dim).lower() for dim in array.dims)
        if first not in SAMPLE_DIMS and (first in FEATURE_DIMS or second in SAMPLE_DIMS):
            return 1
    elif sample_dim is None and len(times := time_dims(array)) == 1:
        sample_dim = times[0]
    return sample_axis(array.shape, sample_dim, array.dims)


def samples_of(array: Any, fitted: Grid | None) -> Any:
    """Return the dimension that holds the samples, in data that is like a fit's."""
    if fitted is not None:
        others = [dim for dim in array.dims if dim not in fitted.dims]
        if not others:
            raise InputError(
                f"This DataArray has no dimension for the samples, only {listed(array.dims)}. For "
                f"a single one, add it with expand_dims({fitted.sample_dim!r})."
            )
        if fitted.sample_dim in array.dims or len(others) == 1:
            return fitted.sample_dim if fitted.sample_dim in array.dims else others[0]
    return array.dims[xarray_axis(array, None)]


def time_dims(array: Any) -> list[Any]:
    return [
        dim
        for dim in array.dims
        if str(dim).lower() == "time"
        or array[dim].dtype.kind == "M"
        or " since " in units_of(array[dim])
    ]


def units_of(coordinate: Any) -> str:
    return str({**coordinate.encoding, **coordinate.attrs}.get("units", ""))


def with_coordinates(
    dataset: Dataset, array: Any, axis: int, variables: Any, lazy: Any = None, like: Any = None
) -> Dataset:
    """Return the dataset with the array's names and grid. `variables` along its rows are labels.

    `lazy` takes a label's name, and returns what tasks slice in its place. The names come from the
    dataset `like` if they are the same, since naming a large grid takes a while.
    """
    grid = Grid.of(array, axis)
    if like is not None and _axes(like.grid) == _axes(grid):
        dataset = replace(dataset, var=like.var, naming=like.naming)
    else:
        dataset = named(dataset, _feature_names(array, axis))
    along = {name: it for name, it in variables.items() if it.dims == (array.dims[axis],)}
    table = Table.of_arrays({str(name): lazy(name) if lazy else it for name, it in along.items()})
    return replace(with_labels(dataset, table), grid=grid)


def _axes(grid: Grid) -> tuple[Any, ...]:
    ticks = {it.name: it.values.tolist() for it in grid.coordinates if it.name in grid.dims}
    return grid.dims, grid.shape, ticks


def row_coordinates(labels: Table, grid: Grid) -> dict[str, tuple[Any, ...]]:
    """Return the labels as xarray's coordinates along the samples."""
    known, coordinates = dict(grid.label_attributes), {}
    frame = labels.select([it.name for it in labels.schema if not it.type.num_fields]).compute()
    for name, column in frame.items():
        values, attributes = np.asarray(column), dict(known.get(name, ()))
        # Arrow has no type for the dates of a model's calendar, so the table holds them as text.
        if values.dtype == object and (calendar := attributes.pop("calendar", None)):
            date = partial(require("cftime", "netcdf").datetime, calendar=calendar)
            values = np.array([date(*map(int, re.findall(r"^-?\d+|\d+", it))) for it in values])
        coordinates[name] = grid.sample_dim, values, attributes
    return coordinates


def _feature_names(array: Any, axis: int) -> list[str] | None:
    dims = [dim for dim in array.dims if dim != array.dims[axis]]
    if len(dims) == 1:
        return _ticks(array, dims[0]) if dims[0] in array.coords else None
    ticks = ([f"{dim}={tick}" for tick in _ticks(array, dim)] for dim in dims)
    return [",".join(parts) for parts in product(*ticks)]


def _ticks(array: Any, dim: Any) -> list[str]:
    ticks = array[dim].values
    if ticks.dtype.kind in "biufMm":  # saved results hold this spelling
        return ticks.astype(str).tolist()
    return texts_of(objects_as_text(ticks)).tolist()


def unpacked_values(stored: Any, packing: dict[str, Any], index: Any) -> Array:
    """Return a slice of an array that xarray did not open, decoded by these attributes."""
    xarray = require("xarray", "xarray", f"An array with the attribute {min(packing)}")
    values = stored[index]
    return _unpacked(xarray.Variable("value", values.ravel(), packing)).values.reshape(values.shape)


def _unpacked(variable: Any) -> Any:
    """Return the variable decoded, unless xarray has done so and removed those attributes."""
    if variable.attrs.keys().isdisjoint(PACKING):
        return variable
    raw = require("xarray", "xarray").Dataset({"packed": variable})
    return decoded(raw, times=False).variables["packed"]
