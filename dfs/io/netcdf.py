"""NetCDF 3 and 4, through xarray: one file, or several along the samples' dimension."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from dfs.dataset.dataset import Dataset
from dfs.errors import InputError, require
from dfs.files import File, natural_order
from dfs.io.arrays import dense_dataset
from dfs.io.joining import join_by_name, opening, source_names
from dfs.io.options import OF_ARRAYS, ReadOptions, check_fits_in_memory, choose_key
from dfs.io.xarray import (
    decoded,
    described_by_coordinates,
    likely_matrices,
    time_dims,
    units_of,
    with_station_coordinates,
    xarray_axis,
)
from dfs.types import Array

CLASSIC, WITH_64_BIT_DATA = (b"CDF\x01", b"CDF\x02"), b"CDF\x05"
DEFAULT_FILLS = {"i2": -32767, "i4": -2147483647} | dict.fromkeys(("f4", "f8"), 15 * 2.0**119)
"""What a value that was never written holds, where its variable names no `_FillValue`."""


@dataclass(frozen=True)
class NetcdfGroup:
    file: File
    path: str | None
    engine: str

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Yield its variables, not yet read, with the coordinates from the groups above it."""
        xarray = require("xarray", "netcdf")
        options = {"engine": self.engine, "cache": False, "decode_cf": False}
        if self.engine == "h5netcdf":
            require("h5netcdf", "netcdf")
            options["phony_dims"] = "sort"
        with ExitStack() as stack:

            def variables(path: str | None) -> Any:
                is_local = self.file.is_local
                source = (
                    self.file.system()[1] if is_local else stack.enter_context(self.file.open())
                )
                found = xarray.open_dataset(
                    source, group=path, create_default_indexes=False, **options
                )
                return stack.enter_context(found)

            raw = variables(self.path)
            for above in PurePosixPath("/", self.path or "").parents:
                raw = raw.assign(_inherited(raw, variables(str(above))))
            for variable in raw.data_vars.variables.values():
                fill = DEFAULT_FILLS.get(variable.dtype.str[1:])
                # Labels that are whole numbers stay so.
                if fill and (variable.ndim > 1 or variable.dtype.kind == "f"):
                    variable.attrs.setdefault("_FillValue", variable.dtype.type(fill))
            yield raw

    @property
    def is_loaded_whole(self) -> bool:
        """Whether SciPy loads the file, as it does one at a URL. One on a disk is mapped."""
        return self.engine == "scipy" and not self.file.is_local


def _inherited(own: Any, above: Any) -> dict[str, Any]:
    """Return the variables of a higher group that are coordinates of this group's."""
    named = " ".join(str(it.attrs.get("coordinates", "")) for it in own.variables.values())
    wanted = {*own.dims, *(name.rpartition("/")[2] for name in named.split())} - set(own.variables)
    found = ((name, it) for name, it in above.variables.items() if name in wanted)
    return {name: it for name, it in found if it.sizes.items() <= own.sizes.items()}


@dataclass(frozen=True)
class NetcdfArray:
    """A decoded variable that can be sent to workers, which open handles cannot."""

    group: NetcdfGroup
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...] | None

    @classmethod
    def of(cls, group: NetcdfGroup, name: str, variable: Any) -> NetcdfArray:
        chunks = variable.shape if group.is_loaded_whole else variable.encoding.get("chunksizes")
        return cls(group, name, variable.shape, variable.dtype, chunks)

    def __getitem__(self, index: Any) -> Array:
        with self.group.open() as raw:
            # Its times are decoded only if it is a label.
            return decoded(raw[[self.name]], times=len(self.shape) == 1)[self.name][index].values


@dataclass(frozen=True)
class Part:
    """What one file holds."""

    dataset: Dataset
    variable: str
    units: str | None
    ticks: dict[str, Array]
    """The coordinates along the dimensions that become features."""
    samples: Any
    """The coordinate along the samples, or None."""
    start: Any
    """Its first time, or None."""


def open_netcdf(files: Sequence[File], reading: ReadOptions, place: File) -> Dataset:
    reading.allow("NetCDF", *OF_ARRAYS)
    parts: list[Part] = []
    for file in files:
        with opening(file, len(files)):
            parts.append(_open_part(file, reading, parts[0] if parts else None))
    first = parts[0]
    if len(files) == 1:
        return first.dataset
    if reading.sample_dim is None and first.start is None:
        _check_other_samples(first, parts[1])
    for file, part in zip(files, parts, strict=True):
        _check_alike(part, file, first, files[0])
    order = list(range(len(parts)))
    with suppress(TypeError):  # no times, or those of different calendars
        order = sorted(order, key=lambda at: parts[at].start)
    sources = source_names(files)
    datasets = [parts[at].dataset for at in order]
    return join_by_name(datasets, [sources[at] for at in order], reading)


def _open_part(file: File, reading: ReadOptions, first: Part | None) -> Part:
    path, _, key = (reading.key or "").strip("/").rpartition("/")
    group = NetcdfGroup(file, path or None, _engine(file))
    if group.is_loaded_whole:
        files, location = file.system()
        check_fits_in_memory(files.size(location), file, "Copy it to a disk.")
    with group.open() as raw:
        return _part(group, decoded(raw), key or None, reading, first)


def _engine(file: File) -> str:
    with file.open() as stream:
        signature = stream.read(4)
    if signature == WITH_64_BIT_DATA:
        raise InputError(
            f"{file} is NetCDF's 64-bit data variant (CDF-5), which SciPy does not read. Copy it "
            "with: nccopy -k nc4"
        )
    return "scipy" if signature in CLASSIC else "h5netcdf"


def _part(
    group: NetcdfGroup, variables: Any, key: str | None, reading: ReadOptions, first: Part | None
) -> Part:
    if not variables.data_vars and group.engine == "h5netcdf":
        raise InputError(
            f"{group.file} has no variables in the group {group.path or '/'}. Name one in another "
            "group with key= (--key), as in group/variable."
        )
    name = choose_key(list(variables.data_vars), likely_matrices(variables), key, group.file)
    variables, sample_dim = with_station_coordinates(variables, name), reading.sample_dim
    array = variables[name]
    times = time_dims(array)
    axis = xarray_axis(array, times[0] if sample_dim is None and len(times) == 1 else sample_dim)
    samples = array.dims[axis]
    values = NetcdfArray.of(group, name, array)
    if first is not None and array.nbytes <= reading.block_bytes:
        values = replace(values, chunks=values.shape)  # so that a pass opens it only once
    dataset = dense_dataset(values, axis, reading.block_bytes, group.file)
    ticks = {dim: array[dim].values for dim in array.dims if dim != samples}
    if first is not None and _same_ticks(ticks, first.ticks):  # naming a large grid takes a while
        dataset = replace(dataset, var=first.dataset.var, naming=first.dataset.naming)
    labels = {
        label: NetcdfArray.of(group, label, column)
        for label, column in variables.variables.items()
        if column.dims == (samples,)
    }
    dataset = described_by_coordinates(dataset, array, axis, labels)
    rows = array[samples].load() if samples in array.coords else None
    start = _start(rows) if rows is not None and samples in times else None
    return Part(dataset, name, array.attrs.get("units"), ticks, rows, start)


def _start(times: Any) -> Any:
    """Return the first time. Undecoded months compare first by the date that they count from."""
    first = times[0].values[()]
    return (natural_order(units_of(times)), first) if times.dtype.kind in "iuf" else first


def _same_ticks(one: dict[str, Array], other: dict[str, Array]) -> bool:
    return list(one) == list(other) and all(np.array_equal(one[dim], other[dim]) for dim in one)


def _check_other_samples(first: Part, second: Part) -> None:
    """Refuse files that are each one map without a time, whose latitudes would pass for samples."""
    if first.samples is not None and np.array_equal(first.samples, second.samples):
        raise InputError(
            f"The files have no dimension of time, and the same {first.samples.name!r}. If that "
            "holds the samples, say so with sample_dim= (--sample-dim). If each file is one "
            "sample, join them with xarray.concat."
        )


def _check_alike(part: Part, file: File, first: Part, first_file: File) -> None:
    if (part.variable, part.units) != (first.variable, first.units):
        here, there = (f"{one.variable!r} in {one.units or 'no units'}" for one in (part, first))
        raise InputError(
            f"{file} has {here}, and {first_file} has {there}. Several files must hold one "
            "variable, in the same units: name only those."
        )
    own, expected = part.dataset, first.dataset
    if own.var is not expected.var and (
        differing := {*own.feature_names} ^ {*expected.feature_names}
    ):
        raise InputError(
            f"{file} and {first_file} have different grids: only one has {min(differing)!r}. Put "
            "them on one grid, as xarray's interp or reindex does."
        )
