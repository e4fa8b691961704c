"""Opening the y or the batch of `fit`: an array, a series, or the name of a label."""

from numbers import Real
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa
import zarr
from dask import is_dask_collection

from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import call, chunks_of
from dfs.dataset.columns import as_arrow, is_number, value_type
from dfs.dataset.dataset import Dataset, check_label
from dfs.dataset.target import Target
from dfs.errors import InputError
from dfs.io.arrays import as_declared, with_known_chunks
from dfs.io.changes import shuffles_on_disk


def as_target(y: Any, dataset: Dataset, marker: Any = None, name: str = "y") -> Target:
    """Return the labels of the dataset's rows. A label that equals `marker` is missing."""
    if marker is not None and not isinstance(marker, str | Real):
        raise InputError(f"missing_label must be a number or a text; got {marker!r}.")
    if isinstance(y, str):
        check_label(dataset, y)
        holds_numbers = is_number(value_type(dataset.table.type_of(y)))
        return Target(dataset.table.read([y]), holds_numbers, marker)
    _check_order(y)
    labels = _as_array(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.shape != (dataset.n_rows,):
        raise InputError(
            f"{name} must have one label for each of the {dataset.n_rows} rows of X; got shape "
            f"{labels.shape}."
        )
    if not isinstance(labels, da.Array):
        block = _as_block(labels)
        return Target(RowBlocks.of(block), is_number(value_type(block.schema.types[0])), marker)
    chunks = zip(chunks_of(labels), labels.chunks[0], strict=True)
    parts = [call(as_declared, chunk, (height,)) for chunk, height in chunks if height]
    blocks = RowBlocks(parts, np.unique(np.cumsum([0, *labels.chunks[0]]))).map(_as_block)
    return Target(blocks, getattr(y, "dtype", labels.dtype).kind in "biuf", marker)


def _as_block(labels: Any) -> pa.Table:
    return pa.table([as_arrow(labels)], ["y"])


def _check_order(y: Any) -> None:
    """Refuse labels that are computed apart from X, and come in another order every time."""
    if not is_dask_collection(y) or not shuffles_on_disk(y.__dask_graph__()):
        return
    if not (getattr(y, "known_divisions", False) and y.map_partitions(_is_sorted).compute().all()):
        raise InputError(
            "y comes from a merge or a shuffle, whose rows come in another order each time, so "
            "they would not match those of X. Give the whole frame as X, and y as the name of "
            "its column. Or take both from the frame's persist()."
        )


def _is_sorted(partition: Any) -> bool:
    return partition.index.is_monotonic_increasing and partition.index.is_unique


def _as_array(y: Any) -> Any:
    if hasattr(y, "to_dask_array"):
        is_numpy = y.ndim > 1 or isinstance(y.dtype, np.dtype)
        y = (y if is_numpy else y.astype(object)).to_dask_array()
    if isinstance(y, zarr.Array):
        y = da.from_zarr(y)
    if isinstance(y, da.Array):
        return with_known_chunks(y)
    if hasattr(y, "isna") and y.ndim == 1:
        return y
    # Among texts, NumPy would turn a NaN into "nan". Beside a NaN, it would round long integers.
    return np.asanyarray(y, object if isinstance(y, list | tuple) or hasattr(y, "isna") else None)
