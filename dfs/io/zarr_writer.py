"""Writing a data set as a checksummed Zarr store.

Everything is first written to a draft folder inside the store. It is then moved into place, and the
manifest goes last. So an interrupted write never looks finished, and one that fails before the move
leaves an earlier store whole.
"""

import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from operator import getitem
from typing import Any
from uuid import uuid4

import numpy as np
import zarr
from dask.array.utils import meta_from_array
from scipy import sparse
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.errors import UnstableSpecificationWarning

from dfs.blocks.job import job, stage
from dfs.blocks.resources import MIB, rows_per_block
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Part, call, persist
from dfs.errors import InputError
from dfs.io.anndata import ANNDATA, CSR, DENSE, MAPPING
from dfs.io.arrays import cast_exactly
from dfs.io.dataset import MOST_ROWS, Dataset
from dfs.io.elements import write_annotations
from dfs.io.files import File, explained, one_by_one
from dfs.io.typed import Layout, layouts_of
from dfs.io.xarray_writer import consolidated, write_coordinates
from dfs.io.zarr import LABELS, MATRIX, NAMES, TYPED, Manifest, count_chunks, store_at
from dfs.parameters import listed
from dfs.types import Array, Block

OTHER_FORMATS = (".csv", ".tsv", ".gz", ".parquet", ".h5ad", ".npy", ".npz", ".mat", ".zip")

CHUNK_BYTES = 4 * MIB
ASSUMED_TEXT_BYTES = 64

Output = tuple[zarr.Array, Array]
"""An array, and the bounds between the blocks' shares of it."""

ROOT = "zarr.json"
DRAFT = re.compile(r"dfs-draft-[0-9a-f]{32}")
ZARR_FILE = re.compile(r"(.*/)?(zarr\.json|c(/\d+)*)")
REQUESTS_AT_ONCE = 16


def check_output(store: File, overwrite: bool) -> None:
    """What can be refused before the input is opened, which for a text file takes a pass."""
    if store.name.lower().endswith(OTHER_FORMATS):
        raise InputError(f"The output is a Zarr folder, so {store} would mislead. End it in .zarr.")
    with explained(f"write {store}"):
        check_writable(store, overwrite)


def write_store(dataset: Dataset, store: File, dtype: Any = None) -> None:
    """To a place that passed `check_output` and `check_apart`. A grid must have one dimension."""
    dtype, grid, names = np.dtype(dtype or dataset.X.dtype), dataset._grid, dataset.feature_names
    dims = None if grid is None else (grid.sample_dim, *grid.dims)
    with stage("writing"), explained(f"write {store}"), drafting(store) as draft:
        group = zarr.create_group(store_at(draft, read_only=False), zarr_format=3)
        described = write_coordinates(group, dataset, grid) if grid else {}
        _write_matrix(group, MATRIX, dataset, dtype, dims)
        if dataset._annotations is not None:
            _write_annotations(group, dataset._annotations())
            _write_layers(group, dataset._layers())
            labels, root = [], {"attributes": ANNDATA}
        else:
            labels, root = _write_labels(group, dataset), {}
            if dataset._named:
                new_array(group, NAMES, names.shape, names.dtype, dims and dims[1:])[:] = names
        if grid is not None:
            group[MATRIX].attrs.update(described)
            root = consolidated(group, draft)
        manifest = Manifest(shape=list(dataset.shape), dtype=str(dtype), labels=labels)
        publish(store, draft, manifest, root)


def _write_matrix(
    group: zarr.Group, name: str, dataset: Dataset, dtype: np.dtype[Any], dims: Any = None
) -> None:
    # Files that are decoded from their start are best read by one process, in order.
    blocks, width, sequential = dataset._blocks, dataset.shape[1], bool(dataset._sequential_bytes)
    if sparse.issparse(meta_from_array(dataset.X)):
        _write_csr(group.create_group(name), blocks, width, dtype, sequential)
    else:
        array = new_array(group, name, dataset.shape, dtype, dims)
        array.attrs.update(DENSE)
        fill([(array, blocks.bounds)], blocks.map(_dense_share, dtype), sequential)


def _write_layers(group: zarr.Group, layers: Mapping[str, Dataset]) -> None:
    if layers:
        folder = group.create_group("layers", attributes=MAPPING)
        for name, layer in layers.items():
            _write_matrix(folder, name, layer, layer.X.dtype)


def _write_labels(group: zarr.Group, dataset: Dataset) -> list[str]:
    """Lists of numbers are stored only as such, and not as text too."""
    sequential, layouts = bool(dataset._sequential_bytes), _write_typed(group, dataset)
    lists = {name for name, layout in layouts.items() if layout.row_shape}
    if names := [name for name in dataset.label_names if name not in lists]:
        blocks, dtypes = dataset._labels.read(names)
        outputs = [
            (new_array(group, f"{LABELS}/{index}", (blocks.n_rows,), dtype), blocks.bounds)
            for index, dtype in enumerate(dtypes)
        ]
        fill(outputs, blocks, sequential and blocks.streamed)
    return names


def _write_typed(group: zarr.Group, dataset: Dataset) -> dict[str, Layout]:
    """The labels that `Dataset.labels` gives in another type than their own."""
    table = dataset._table
    names = [name for name in dataset.label_names if table and name in table.names]
    if table is None or table.is_plain or not names:
        return {}
    dtypes = dataset._labels.read(names)[1]
    inexact = [name for name, dtype in zip(names, dtypes, strict=True) if dtype.kind in "fO"]
    if layouts := layouts_of(table, inexact):
        folder = group.create_group(TYPED, attributes={"names": list(layouts)})
        frames, outputs = table.read(list(layouts)), []
        for index, layout in enumerate(layouts.values()):
            shape = (frames.n_rows, *layout.row_shape)
            values = new_array(folder, f"{index}/values", shape, layout.dtype)
            values.attrs.update({"timezone": layout.timezone} if layout.timezone else {})
            missing = new_array(folder, f"{index}/missing", shape[:1], np.dtype(bool))
            outputs += [(values, frames.bounds), (missing, frames.bounds)]
        sequential = bool(dataset._sequential_bytes) and frames.streamed
        fill(outputs, frames.map(_typed_shares, layouts), sequential)
    return layouts


def _typed_shares(frame: Any, layouts: Mapping[str, Layout]) -> tuple[Array, ...]:
    return tuple(array for name, layout in layouts.items() for array in layout.arrays(frame[name]))


def _write_annotations(group: zarr.Group, annotations: Mapping[str, Any]) -> None:
    import anndata

    with (
        anndata.settings.override(allow_write_nullable_strings=True),
        # anndata reopens each array to fill it, and so loses the array's own setting.
        zarr.config.set({"array.write_empty_chunks": True}),
        warnings.catch_warnings(),
    ):
        # Sharded or not, the arrays are checksummed; anndata warns that its default changes.
        warnings.filterwarnings("ignore", ".*shard")
        # scanpy leaves record arrays in `uns`, which format 3 does not yet specify.
        warnings.simplefilter("ignore", UnstableSpecificationWarning)
        write_annotations(group, annotations, new_array, **array_options())


def _write_csr(
    matrix: zarr.Group, blocks: RowBlocks, width: int, dtype: np.dtype[Any], sequential: bool
) -> None:
    """Tasks take two passes: a block's place in `data` depends on the entries of all before it."""
    matrix.attrs.update({**CSR, "shape": [blocks.n_rows, width]})
    indptr = new_array(matrix, "indptr", (blocks.n_rows + 1,), np.dtype(np.int64))
    pointer_bounds = np.append(0, blocks.bounds[1:] + 1)
    types = {"data": dtype, "indices": np.dtype(np.int32)}
    if sequential:
        data, indices = (new_array(matrix, name, (0,), types[name]) for name in types)
        for index, block in enumerate(one_by_one(blocks)):
            place = not index, data.shape[0], data.shape[0] + block.nnz
            values, columns, pointers = _csr_shares(block, place, dtype)
            data.append(values)
            indices.append(columns)
            _write(indptr, int(pointer_bounds[index]), pointers)
        return
    offsets = np.cumsum([0, *blocks.map(_entry_count).collect()])
    data, indices = (new_array(matrix, name, (int(offsets[-1]),), types[name]) for name in types)
    outputs = [(data, offsets), (indices, offsets), (indptr, pointer_bounds)]
    places = [(index == 0, *offsets[index : index + 2]) for index in range(len(blocks.parts))]
    fill(outputs, blocks.map(_csr_shares, blocks.with_parts(places), dtype), sequential)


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
    """LZ4 decodes fastest. With every chunk written, a missing one is known to be lost."""
    compressors = BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"), Crc32cCodec()
    return {"compressors": compressors, "config": {"write_empty_chunks": True}}


def new_array(
    group: zarr.Group, name: str, shape: tuple[int, ...], dtype: Any, dims: Any = None
) -> zarr.Array:
    """Its chunks are runs of whole rows. One without rows gets those for an array that grows."""
    is_text = np.dtype(dtype) == object
    row_bytes = int(np.prod(shape[1:])) * (ASSUMED_TEXT_BYTES if is_text else dtype.itemsize)
    rows = max(1, min(CHUNK_BYTES // row_bytes, rows_per_block(shape[0] or MOST_ROWS, row_bytes)))
    return group.create_array(
        name,
        shape=shape,
        chunks=(rows, *shape[1:]),
        dtype=str if is_text else dtype,
        dimension_names=dims,
        **array_options(),
    )


def fill(outputs: Sequence[Output], blocks: RowBlocks, sequential: bool) -> None:
    """Each block is a tuple with its share of each target, and is computed once."""
    if sequential:
        for index, shares in enumerate(one_by_one(blocks)):
            for (array, bounds), share in zip(outputs, shares, strict=True):
                _write(array, int(bounds[index]), share)
        return
    shared = blocks.as_tasks()
    persist(
        [
            writer
            for item, (array, bounds) in enumerate(outputs)
            for writer in _writers(array, shared.map(getitem, item).parts, bounds)
        ]
    )
    if any(count_chunks(array)[0] for array, _ in outputs):
        raise OSError(
            "what the workers wrote did not arrive there. Name a folder that they share with "
            "this machine, or a bucket."
        )


def _writers(array: zarr.Array, parts: list[Part], bounds: Array) -> list[Part]:
    """Two tasks that wrote to one chunk would lose each other's values."""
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


def check_writable(store: File, overwrite: bool) -> None:
    """Refuse a place that holds anything but a store of dfs, or a finished one unless told."""
    store.check_bucket()
    if store.kind() == "file":
        raise InputError(f"{store} is a file. Name a new or empty folder.")
    manifest = _manifest_of(store)
    if foreign := [name for name in _top(store) if not _is_ours(name, manifest)] or [
        path for path in store.contents() if not (DRAFT.match(path) or ZARR_FILE.fullmatch(path))
    ]:
        raise InputError(
            f"{store} holds files that are no part of a store that dfs wrote: {listed(foreign)}. "
            "Name a new or empty folder."
        )
    if manifest is not None and manifest.finished and not overwrite:
        raise InputError(
            f"{store} already holds a store. Name another folder, or replace it with "
            "overwrite=True (--overwrite on the command line)."
        )


@contextmanager
def drafting(store: File) -> Iterator[File]:
    """A fresh folder to write in, which is removed in the end."""
    is_new, was_absent = _manifest_of(store) is None, store.kind() is None
    if is_new:
        _write_root(store, Manifest().attributes())
    draft = store / f"dfs-draft-{uuid4().hex}"
    try:
        yield draft
    except BaseException:
        with suppress(OSError):  # the first error is the one to report
            _remove(draft)
            if is_new and _top(store) == [ROOT]:
                _remove(store if was_absent else store / ROOT)
        raise
    _remove(draft)


def publish(store: File, draft: File, manifest: Manifest, root: Mapping[str, Any]) -> None:
    """Put what the draft holds in place of what the store held. `root` has further metadata."""
    with job() as running:
        running.check_inputs()
    earlier, members = (
        _manifest_of(store) or Manifest(),
        [name for name in _top(draft) if name != ROOT],
    )
    _write_root(store, Manifest(members=sorted({*earlier.members, *members})).attributes())
    for name in _top(store):
        if name not in (ROOT, draft.name) and _is_ours(name, earlier):
            _remove(store / name)
    for name in members:
        _move(draft / name, store / name)
    _write_root(store, replace(manifest, finished=True, members=members).attributes(), root)


def _is_ours(name: str, manifest: Manifest | None) -> bool:
    return manifest is not None and (
        name in (ROOT, *manifest.members) or bool(DRAFT.fullmatch(name))
    )


def _top(folder: File) -> list[str]:
    files, root = folder.system()
    paths = files.ls(root, detail=False) if folder.kind() == "directory" else []
    return sorted({path.removeprefix(root).strip("/") for path in paths} - {""})


def _manifest_of(store: File) -> Manifest | None:
    if (store / ROOT).kind() != "file":
        return None
    files, root = store.system()
    try:
        attributes = dict(json.loads(files.cat_file(f"{root}/{ROOT}"))["attributes"])
    except (ValueError, LookupError, TypeError):
        return None
    return Manifest.read(attributes, store)


def _write_root(store: File, attributes: Mapping[str, Any], root: Any = ()) -> None:
    document = {"zarr_format": 3, "node_type": "group", "attributes": {}, **dict(root)}
    document["attributes"] = {**document["attributes"], **attributes}
    (store / ROOT).write(json.dumps(document, indent=1).encode())


# In a bucket these two go file by file: fsspec's own `rm` and `mv` expand any * or [ in a name.
def _remove(place: File) -> None:
    files, root = place.system()
    if not place.is_local:
        _for_each(files.rm_file, (f"{root}/{path}".rstrip("/") for path in place.contents()))
    elif place.kind() is not None:
        files.rm(root, recursive=True)


def _move(folder: File, target: File) -> None:
    (files, old), (_, new) = folder.system(), target.system()
    if folder.is_local:
        files.mv(old, new)
        return
    paths = folder.contents()
    # Without its metadata, a half-copied array is no array to any reader.
    for is_metadata in (False, True):
        some = (path for path in paths if path.endswith(ROOT) == is_metadata)
        _for_each(lambda path: files.cp_file(f"{old}/{path}", f"{new}/{path}"), some)


def _for_each(action: Any, paths: Iterable[str]) -> None:
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        list(pool.map(action, paths))
