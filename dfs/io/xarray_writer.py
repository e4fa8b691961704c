"""The coordinates beside X, by which xarray opens a store that came from xarray."""

import json
import warnings
from typing import Any

import zarr

from dfs.io.dataset import Dataset, distinct_names
from dfs.io.files import File, require
from dfs.io.grid import Grid
from dfs.io.typed import row_coordinates
from dfs.io.zarr import LABELS, MATRIX, NAMES, TYPED


def write_coordinates(group: zarr.Group, dataset: Dataset, grid: Grid) -> dict[str, Any]:
    """For a grid of one dimension. Returns the attributes that X needs."""
    xarray = require("xarray", "xarray")
    own = {it.name: (it.dims, it.values, dict(it.attributes)) for it in grid.coordinates}
    found = {**row_coordinates(dataset, grid), **own}
    taken = [MATRIX, NAMES, LABELS, TYPED]
    names = distinct_names([*taken, *found])[len(taken) :].tolist()
    coordinates = {
        # Zarr specifies no text of a fixed width.
        name: (dims, values.astype(object) if values.dtype.kind == "U" else values, attributes)
        for name, (dims, values, attributes) in zip(names, found.values(), strict=True)
    }
    xarray.Dataset(coords=coordinates).to_zarr(group.store, mode="a", consolidated=False)
    others = [name for name in (*names, NAMES) if name not in (grid.sample_dim, *grid.dims)]
    described = {"long_name": grid.variable} if grid.variable else {}
    return {**described, **dict(grid.attributes), "coordinates": " ".join(others)}


def consolidated(group: zarr.Group, place: File) -> dict[str, Any]:
    """The entry of the root's metadata without which xarray warns."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        zarr.consolidate_metadata(group.store)
    with (place / "zarr.json").open() as stream:
        return {"consolidated_metadata": json.load(stream)["consolidated_metadata"]}
