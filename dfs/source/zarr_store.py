"""Zarr arrays, read in blocks that line up with their chunks or shards."""

import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import zarr
from zarr.errors import NodeNotFoundError

from dfs.blocks.folder import Location, absolute
from dfs.blocks.rows import RowBlocks
from dfs.blocks.sizing import aligned_bounds
from dfs.blocks.tasks import Recipe
from dfs.errors import InputError
from dfs.kernels.block import working_dtype
from dfs.parameters import listed
from dfs.records import Array
from dfs.source.checks import check_matrix, default_names
from dfs.source.dataset import Dataset
from dfs.source.origin import Origin

NAMES_ATTRIBUTE = "feature_names"


def open_dataset(
    path: Location, *, key: str | None = None, storage_options: Mapping[str, Any] | None = None
) -> Dataset:
    """Open a two-dimensional Zarr array, without reading its values.

    Parameters
    ----------
    path : str or path-like
        A folder or an fsspec URL that every worker can reach.
    key : str, optional
        Which array to take from a group that has several.
    storage_options : mapping, optional
        For the URL's file system. They travel to the workers, so leave credentials to each
        worker's environment.

    Returns
    -------
    Dataset
        Its names are the array's ``feature_names`` attribute, if it has one.
    """
    url = absolute(path)
    options = dict(storage_options) if storage_options else None
    try:
        node = zarr.open(url, mode="r", storage_options=options)
    except (FileNotFoundError, NodeNotFoundError, NotADirectoryError) as error:
        if os.path.exists(url):
            raise InputError(f"{url} is not a Zarr store.") from error
        raise FileNotFoundError(f"{url} was not found, or is not a Zarr store.") from error
    array = _choose_array(node, key, url)
    origin = Origin((f"{url}/{array.path}".rstrip("/"),), storage_options=options or {})
    return replace(zarr_dataset(array), _origin=origin)


def zarr_dataset(array: zarr.Array) -> Dataset:
    check_matrix(array.shape, array.dtype)
    n_rows, n_features = array.shape
    stored_rows = (array.shards or array.chunks)[0]
    row_bytes = n_features * working_dtype(array.dtype).itemsize
    bounds = aligned_bounds(np.append(np.arange(0, n_rows, stored_rows), n_rows), row_bytes)
    parts = [Recipe(read_rows, (array, *span)) for span in pairwise(bounds.tolist())]
    blocks = RowBlocks(parts, bounds)
    names = _stored_names(array)
    return Dataset(
        blocks.to_dask((n_features,), array.dtype),
        default_names(n_features) if names is None else names,
        blocks,
        names is not None,
    )


def read_rows(array: zarr.Array, start: int, stop: int) -> Array:
    try:
        return np.asarray(array[start:stop])
    except MemoryError:
        raise
    except Exception as error:  # each codec and each store has exceptions of its own
        raise InputError(
            f"Could not read rows {start} to {stop - 1} of {array.store_path}: {error}"
        ) from error


def _choose_array(node: zarr.Array | zarr.Group, key: str | None, url: str) -> zarr.Array:
    if isinstance(node, zarr.Array):
        if key is not None:
            raise InputError(
                f"{url} is a single array, so key={key!r} names nothing. Leave it out."
            )
        return node
    if key is not None and isinstance(member := node.get(key), zarr.Array):
        return member
    members = node.members(max_depth=None)
    arrays = {name: member for name, member in members if isinstance(member, zarr.Array)}
    if key is None and len(arrays) == 1:
        return next(iter(arrays.values()))
    if not arrays:
        raise InputError(f"{url} is a Zarr group with no arrays.")
    problem = "has several arrays" if key is None else f"has no array {key!r}"
    raise InputError(
        f"{url} {problem}. Choose one with key= (--key on the command line): "
        f"{listed(sorted(arrays), most=30)}."
    )


def _stored_names(array: zarr.Array) -> Array | None:
    names = array.attrs.get(NAMES_ATTRIBUTE)
    if names is None:
        return None
    if not isinstance(names, list | tuple) or len(names) != array.shape[1]:
        raise InputError(
            f"The {NAMES_ATTRIBUTE} attribute of {array.store_path} must list one name for each of "
            f"its {array.shape[1]} columns."
        )
    return np.array([str(name) for name in names], dtype=object)
