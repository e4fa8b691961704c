"""Writing a dataset as a checksummed Zarr store."""

import json
import warnings
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import replace
from operator import getitem
from typing import Any

import numpy as np
import pyarrow as pa
import zarr
from scipy import sparse
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.errors import UnstableSpecificationWarning

from dfs.blocks.resources import MIB, rows_per_block
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Part, call, compute, persist
from dfs.dataset.columns import TEXT, as_labels, is_list_of_numbers, texts_of
from dfs.dataset.dataset import Dataset, cast_exactly, distinct_names, has_names
from dfs.dataset.grid import Grid
from dfs.dataset.table import Table
from dfs.errors import InputError, require
from dfs.files import File
from dfs.io.anndata_writer import encoding, write_annotations
from dfs.io.drafts import drafting, publish
from dfs.io.store import ARROW, GRID, LABELS, MATRIX, NAMES, Manifest
from dfs.io.xarray import row_coordinates
from dfs.io.zarr import count_chunks, store_at
from dfs.types import Array, Block

CHUNK_BYTES = 4 * MIB
ASSUMED_TEXT_BYTES = 64

Output = tuple[zarr.Array, Array]
"""An array, and the bounds between the blocks' shares of it."""


def write_store(dataset: Dataset, store: File, overwrite: bool) -> None:
    """Write to a place that has passed `check_writable`."""
    manifest = Manifest(shape=list(dataset.shape), dtype=str(dataset.dtype))
    with drafting(store, overwrite) as draft, warnings.catch_warnings():
        # Format 3 does not yet specify arrays of bytes, scanpy's records, or consolidated metadata.
        warnings.simplefilter("ignore", UnstableSpecificationWarning)
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        group = zarr.create_group(store_at(draft, read_only=False), zarr_format=3)
        if dataset.is_annotated:
            _Zarr().write_matrix(group, MATRIX, dataset)
            # anndata reopens each array to fill it, and so loses the array's own setting.
            with zarr.config.set({"array.write_empty_chunks": True}):
                write_annotations(group, dataset, _Zarr())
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
    _Zarr().write_matrix(group, MATRIX, dataset, dims)
    group[MATRIX].attrs.update(attributes)
    if has_names(dataset):
        new_array(group, NAMES, names.shape, names.dtype, dims and dims[1:])[:] = names
    labels = _write_labels(group, dataset.obs) if dataset.label_names else {}
    return labels | {"grid": grid and _write_grid(group, grid)}


def _write_labels(group: zarr.Group, table: Table) -> dict[str, Any]:
    """Write each label in Arrow's format, which dfs reads, and as a plain array for any reader."""
    blocks = table.read(table.names).as_tasks()
    shape = len(blocks.parts), len(table.names)
    cells = group.create_array(ARROW, shape=shape, chunks=(1, 1), dtype="bytes", **array_options())
    gaps = compute([call(_write_block, cells, *it) for it in enumerate(blocks.parts)])
    table = replace(table, gaps=dict(zip(table.names, np.any(gaps, axis=0), strict=True)))
    names = [name for name in table.names if not is_list_of_numbers(table.type_of(name))]
    if dtypes := tuple(map(table.label_dtype, names)):
        plain = table.read(names).map(_plain_labels, dtypes)
        arrays = (
            new_array(group, f"{LABELS}/{at}", (plain.n_rows,), it) for at, it in enumerate(dtypes)
        )
        _fill([(array, plain.bounds) for array in arrays], plain)
    _check_arrived([cells])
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
        dtype = str if values.dtype == TEXT else values.dtype
        array = group.create_array(
            f"{GRID}/{index}", shape=values.shape, dtype=dtype, **array_options()
        )
        array[...] = values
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
    with (place / "zarr.json").open() as stream:
        return {"consolidated_metadata": json.load(stream)["consolidated_metadata"]}


class _Zarr:
    """The workers write a matrix to Zarr in parallel."""

    def __init__(self) -> None:
        self.array_options = array_options()

    def new_array(self, group: Any, name: str, shape: tuple[int, ...], dtype: Any) -> Any:
        return new_array(group, name, shape, dtype)

    def write_matrix(self, group: Any, name: str, dataset: Dataset, dims: Any = None) -> None:
        blocks, dtype = dataset.blocks, dataset.dtype
        if not dataset.is_sparse:
            array = new_array(group, name, dataset.shape, dtype, dims)
            array.attrs.update(encoding("array"))
            _fill([(array, blocks.bounds)], blocks.map(_dense_share, dtype))
            return
        # This takes two passes, since a block's place depends on the entries of all before it.
        matrix = group.create_group(
            name, attributes={**encoding("csr_matrix"), "shape": dataset.shape}
        )
        offsets = np.cumsum([0, *blocks.map(_entry_count).collect()])
        outputs = [
            (new_array(matrix, part, (int(bounds[-1]),), np.dtype(kind)), bounds)
            for part, kind, bounds in (
                ("data", dtype, offsets),
                ("indices", np.int32, offsets),
                ("indptr", np.int64, np.append(0, blocks.bounds[1:] + 1)),
            )
        ]
        places = [(index == 0, *offsets[index : index + 2]) for index in range(len(blocks.parts))]
        _fill(outputs, blocks.map(_csr_shares, blocks.with_parts(places), dtype))


def _dense_share(block: Array, dtype: np.dtype[Any]) -> tuple[Array]:
    return (cast_exactly(block, dtype),)


def _entry_count(block: Block) -> int:
    return int(block.nnz)


def _csr_shares(
    block: Block, place: tuple[bool, int, int], dtype: np.dtype[Any]
) -> tuple[Array, Array, Array]:
    is_first, start, stop = place
    if block.nnz != stop - start:
        raise InputError("The input changed between two readings, so it was not written.")
    rows = sparse.csr_array(block if block.has_sorted_indices else block.sorted_indices())
    pointers = rows.indptr[0 if is_first else 1 :].astype(np.int64) + start
    return cast_exactly(rows.data[: rows.nnz], dtype), rows.indices[: rows.nnz], pointers


def array_options() -> dict[str, Any]:
    """Return codecs that decode fast. With every chunk written, a missing one is known as lost."""
    compressors = BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"), Crc32cCodec()
    return {"compressors": compressors, "config": {"write_empty_chunks": True}}


def new_array(
    group: zarr.Group, name: str, shape: tuple[int, ...], dtype: Any, dims: Any = None
) -> zarr.Array:
    """Create an array whose chunks are runs of whole rows."""
    is_text = np.dtype(dtype) == object
    row_bytes = int(np.prod(shape[1:])) * (ASSUMED_TEXT_BYTES if is_text else dtype.itemsize)
    rows = max(1, min(CHUNK_BYTES // row_bytes, rows_per_block(shape[0], row_bytes)))
    return group.create_array(
        name,
        shape=shape,
        chunks=(rows, *shape[1:]),
        dtype=str if is_text else dtype,
        dimension_names=dims,
        **array_options(),
    )


def _fill(outputs: Sequence[Output], blocks: RowBlocks) -> None:
    """Write blocks that are tuples with a share of each output. Each is computed once."""
    shared = blocks.as_tasks()
    persist(
        [
            writer
            for item, (array, bounds) in enumerate(outputs)
            for writer in _writers(array, shared.map(getitem, item).parts, bounds)
        ]
    )
    _check_arrived([array for array, _ in outputs])


def _check_arrived(arrays: Sequence[zarr.Array]) -> None:
    if any(count_chunks(array)[0] for array in arrays):
        raise OSError(
            "what the workers wrote did not arrive there. Name a folder that they share with "
            "this machine, or a bucket."
        )


def _writers(array: zarr.Array, parts: list[Part], bounds: Array) -> list[Part]:
    """Return tasks that write whole chunks, since two that shared one would lose values."""
    filled = [part for part, size in zip(parts, np.diff(bounds), strict=True) if size]
    if not filled:
        return []
    step = array.chunks[0]
    aligned = np.unique(np.append(bounds[:-1] // step * step, bounds[-1]))
    runs = RowBlocks(filled, np.unique(bounds)).reblock(aligned)
    starts = aligned.tolist()
    return [call(_write, array, start, run) for start, run in zip(starts, runs.parts, strict=False)]


def _write(array: zarr.Array, start: int, values: Array) -> None:
    if len(values):
        array[start : start + len(values)] = values
