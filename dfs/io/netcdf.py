"""NetCDF 3 and 4, through xarray: one file, or several along the samples' dimension."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from dfs.dataset.dataset import Dataset
from dfs.errors import InputError, require
from dfs.files import File, natural_order
from dfs.io.arrays import LazyArray, dense_dataset
from dfs.io.joining import join_by_name, opening, source_names
from dfs.io.options import OF_ARRAYS, ReadOptions, check_fits_in_memory, choose_key
from dfs.io.xarray import (
    decoded,
    likely_matrices,
    time_dims,
    units_of,
    with_coordinates,
    with_station_coordinates,
    xarray_axis,
)
from dfs.types import Array

CLASSIC, WITH_64_BIT_DATA = b"CDF", b"CDF\x05"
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

    def read(self, name: str, index: Any) -> Array:
        with self.open() as raw:
            # Its times are decoded only if it is a label.
            return decoded(raw[[name]], times=raw[name].ndim == 1)[name][index].values


def _inherited(own: Any, above: Any) -> dict[str, Any]:
    """Return the variables of a higher group that are coordinates of this group's."""
    named = " ".join(str(it.attrs.get("coordinates", "")) for it in own.variables.values())
    wanted = {*own.dims, *(name.rpartition("/")[2] for name in named.split())} - set(own.variables)
    found = ((name, it) for name, it in above.variables.items() if name in wanted)
    return {name: it for name, it in found if it.sizes.items() <= own.sizes.items()}


def open_netcdf(files: Sequence[File], reading: ReadOptions, place: File) -> Dataset:
    reading.allow("NetCDF", *OF_ARRAYS)
    datasets: list[Dataset] = []
    samples = []
    for file in files:
        with opening(file, len(files)):
            dataset, coordinate = _open_part(file, reading, datasets[0] if datasets else None)
        datasets.append(dataset)
        samples.append(coordinate)
    starts = list(map(_start, samples))
    may_be_maps = reading.sample_dim is None and starts[0] is None and samples[0] is not None
    # Of files that are each one map, the latitudes would pass for samples.
    if len(files) > 1 and may_be_maps and np.array_equal(samples[0], samples[1]):
        raise InputError(
            f"The files have no dimension of time, and the same {samples[0].name!r}. If that holds "
            "the samples, say so with sample_dim= (--sample-dim). If each file is one sample, join "
            "them with xarray.concat."
        )
    for file, dataset in zip(files, datasets, strict=True):
        _check_alike(dataset, file, datasets[0], files[0])
    order, sources = list(range(len(files))), source_names(files)
    with suppress(TypeError):  # no times, or those of different calendars
        order = sorted(order, key=starts.__getitem__)
    return join_by_name([datasets[at] for at in order], [sources[at] for at in order], reading)


def _open_part(file: File, reading: ReadOptions, first: Dataset | None) -> tuple[Dataset, Any]:
    """Return a file's dataset, and its coordinate along the samples or None."""
    if file.starts_with(WITH_64_BIT_DATA):
        raise InputError(
            f"{file} is NetCDF's 64-bit data variant (CDF-5), which SciPy does not read. Copy it "
            "with: nccopy -k nc4"
        )
    path, _, key = (reading.key or "").strip("/").rpartition("/")
    group = NetcdfGroup(file, path or None, "scipy" if file.starts_with(CLASSIC) else "h5netcdf")
    if is_loaded_whole := group.engine == "scipy" and not file.is_local:  # on a disk it is mapped
        files, location = file.system()
        check_fits_in_memory(files.size(location), file, "Copy it to a disk.")

    def lazy(name: str) -> LazyArray:
        variable = variables.variables[name]
        # A pass then opens a small file only once.
        is_one_chunk = is_loaded_whole or (first and variable.nbytes <= reading.block_bytes)
        chunks = variable.shape if is_one_chunk else variable.encoding.get("chunksizes")
        return LazyArray(partial(group.read, name), variable.shape, variable.dtype, chunks)

    with group.open() as raw:
        if not (variables := decoded(raw)).data_vars and group.engine == "h5netcdf":
            raise InputError(
                f"{file} has no variables in the group {path or '/'}. Name one in another group "
                "with key= (--key), as in group/variable."
            )
        name = choose_key(list(variables.data_vars), likely_matrices(variables), key or None, file)
        array, sample_dim = with_station_coordinates(variables, name)[name], reading.sample_dim
        if sample_dim is None and len(times := time_dims(array)) == 1:
            sample_dim = times[0]
        samples = array.dims[axis := xarray_axis(array, sample_dim)]
        dataset = dense_dataset(lazy(name), axis, reading.block_bytes, file)
        dataset = with_coordinates(dataset, array, axis, variables.variables, lazy, first)
        return dataset, array[samples].load() if samples in array.coords else None


def _start(samples: Any) -> Any:
    """Return the first time, if any. Undecoded months compare by the date that they count from."""
    if samples is None or not time_dims(samples):
        return None
    first = samples[0].values[()]
    return (natural_order(units_of(samples)), first) if samples.dtype.kind in "iuf" else first


def _check_alike(own: Dataset, file: File, first: Dataset, first_file: File) -> None:
    here, there = (
        f"{grid.variable!r} in {dict(grid.attributes).get('units') or 'no units'}"
        for grid in filter(None, (own.grid, first.grid))
    )
    if here != there:
        raise InputError(
            f"{file} has {here}, and {first_file} has {there}. Several files must hold one "
            "variable, in the same units: name only those."
        )
    if own.var is not first.var and (differing := {*own.feature_names} ^ {*first.feature_names}):
        raise InputError(
            f"{file} and {first_file} have different grids: only one has {min(differing)!r}. Put "
            "them on one grid, as xarray's interp or reindex does."
        )
