"""Writing a dataset as a checksummed Zarr store."""

import json
import warnings
from base64 import b64encode
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import zarr
from zarr.errors import UnstableSpecificationWarning

from dfs.blocks.tasks import call, compute
from dfs.dataset.columns import TEXT, as_labels, is_list_of_numbers, texts_of
from dfs.dataset.dataset import Dataset, distinct_names, has_names, typed_features
from dfs.dataset.grid import Grid
from dfs.dataset.table import Table
from dfs.errors import require
from dfs.files import File
from dfs.io.anndata_writer import write_anndata
from dfs.io.array_writer import ZARR_OPTIONS, check_arrived, encoding, fill, new_array, write_matrix
from dfs.io.drafts import drafting, publish
from dfs.io.store import ARROW, GRID, LABELS, MATRIX, NAMES, Manifest
from dfs.io.xarray import row_coordinates
from dfs.io.zarr import store_at
from dfs.types import Array


def write_store(dataset: Dataset, store: File, overwrite: bool) -> None:
    """Write to a place that has passed `check_writable`."""
    manifest = Manifest(shape=list(dataset.shape), dtype=str(dataset.dtype))
    with drafting(store, overwrite) as draft, warnings.catch_warnings():
        # Format 3 does not yet specify arrays of bytes, scanpy's records, or consolidated metadata.
        warnings.simplefilter("ignore", UnstableSpecificationWarning)
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        group = zarr.create_group(store_at(draft, read_only=False), zarr_format=3)
        if dataset.is_annotated:
            # anndata reopens each array to fill it, and so loses the array's own setting.
            with zarr.config.set({"array.write_empty_chunks": True}):
                write_anndata(group, dataset)
            root = {"attributes": encoding("anndata")}
        else:
            described = _write_plain(group, dataset)
            manifest = replace(manifest, naming=dataset.naming, **described)
            root = _consolidated(group, draft) if dataset.grid else {}
        publish(store, draft, manifest, root, overwrite)


def _write_plain(group: zarr.Group, dataset: Dataset) -> dict[str, Any]:
    """Write a dataset that is not AnnData, and return what the manifest says of it."""
    grid, names, dims, attributes = dataset.grid, dataset.feature_names, None, {}
    if grid is not None:
        flat = grid.narrowed(np.arange(len(names)), names)
        dims, attributes = (flat.sample_dim, *flat.dims), _write_coordinates(group, dataset, flat)
    write_matrix(group, MATRIX, dataset, dims)
    group[MATRIX].attrs.update(attributes)
    if has_names(dataset):
        new_array(group, NAMES, names.shape, names.dtype, dims and dims[1:])[:] = names
    labels = _write_labels(group, dataset.obs) if dataset.label_names else {}
    if has_names(dataset) and typed_features(dataset):
        labels["set_aside"] = {
            name: why for name, why in dataset.set_aside.items() if name in dataset.label_names
        }
    return labels | {"grid": grid and _write_grid(group, grid)}


def _write_labels(group: zarr.Group, table: Table) -> dict[str, Any]:
    """Write each label in Arrow's format, which dfs reads, and as a plain array for any reader."""
    blocks = table.read(table.names).as_tasks()
    shape = len(blocks.parts), len(table.names)
    cells = group.create_array(ARROW, shape=shape, chunks=(1, 1), dtype="bytes", **ZARR_OPTIONS)
    gaps = compute([call(_write_block, cells, *it) for it in enumerate(blocks.parts)])
    table = replace(table, gaps=dict(zip(table.names, np.any(gaps, axis=0), strict=True)))
    names = [name for name in table.names if not is_list_of_numbers(table.type_of(name))]
    if dtypes := tuple(map(table.label_dtype, names)):
        plain = table.read(names).map(_plain_labels, dtypes)
        arrays = (
            new_array(group, f"{LABELS}/{at}", (plain.n_rows,), it) for at, it in enumerate(dtypes)
        )
        fill([(array, plain.bounds) for array in arrays], plain)
    check_arrived([cells])
    return {
        "labels": names,
        "schema": b64encode(table.schema.serialize()).decode(),
        "bounds": blocks.bounds.tolist(),
        "gaps": sorted(table.with_gaps(table.names)),
    }


def _write_block(cells: zarr.Array, index: int, block: pa.Table) -> list[bool]:
    streams = np.empty(block.num_columns, object)
    for column in range(block.num_columns):
        sink, one = pa.BufferOutputStream(), block.select([column])
        with pa.ipc.new_stream(sink, one.schema) as writer:
            writer.write_table(one)
        streams[column] = sink.getvalue().to_pybytes()
    cells[index] = streams
    return [column.null_count > 0 for column in block.columns]


def _plain_labels(block: pa.Table, dtypes: tuple[np.dtype[Any], ...]) -> tuple[Array, ...]:
    columns = zip(block.columns, dtypes, strict=True)
    return tuple(texts_of(it) if dtype == TEXT else as_labels(it, dtype) for it, dtype in columns)


def _write_grid(group: zarr.Group, grid: Grid) -> dict[str, Any]:
    for index, values in enumerate(_portable(it.values) for it in grid.coordinates):
        new_array(group, f"{GRID}/{index}", values.shape, values.dtype)[...] = values
    return vars(grid) | {
        "coordinates": [(it.name, it.dims, it.attributes) for it in grid.coordinates]
    }


def _portable(values: Array) -> Array:
    return values.astype(object) if values.dtype.kind == "U" else values  # Zarr has no fixed width


def _write_coordinates(group: zarr.Group, dataset: Dataset, flat: Grid) -> dict[str, Any]:
    """Write the coordinates by which xarray opens the store, and return the attributes of X."""
    own = {it.name: (it.dims, it.values, dict(it.attributes)) for it in flat.coordinates}
    found, taken = {**row_coordinates(dataset.obs, flat), **own}, [MATRIX, NAMES, LABELS, GRID]
    names = distinct_names([*taken, *found])[len(taken) :].tolist()
    coordinates = {
        name: (dims, _portable(values), attributes)
        for name, (dims, values, attributes) in zip(names, found.values(), strict=True)
    }
    variables = require("xarray", "xarray").Dataset(coords=coordinates)
    variables.to_zarr(group.store, mode="a", consolidated=False)
    others = [name for name in (*names, NAMES) if name not in (flat.sample_dim, *flat.dims)]
    described = {"long_name": flat.variable} if flat.variable else {}
    return {**described, **dict(flat.attributes), "coordinates": " ".join(others)}


def _consolidated(group: zarr.Group, place: File) -> dict[str, Any]:
    """Return the entry of the root's metadata without which xarray warns."""
    zarr.consolidate_metadata(group.store)
    document = json.loads((place / "zarr.json").read())
    return {"consolidated_metadata": document["consolidated_metadata"]}
