"""The public calls that write a store."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dfs.blocks.folder import Location
from dfs.parameters import check_choice
from dfs.result.result import load_result, result_of
from dfs.source.checks import check_same_features
from dfs.source.dataset import Dataset, named
from dfs.source.files import File
from dfs.source.opening import is_location, open_dataset, warn_of_reading
from dfs.writing.inputs import check_outside
from dfs.writing.store import check_output, write_store

DTYPES = ("float32", "float64")


def convert(
    data: Any,
    path: Location,
    *,
    dtype: str | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Write any input as a checksummed Zarr store with good chunks, in bounded memory.

    Names and labels are kept, sparse input stays sparse, and AnnData gives AnnData.

    Parameters
    ----------
    data : path, URL, Dataset, array or data frame
        Whatever `open_dataset` takes. For its options, pass the dataset that it returns.
    path : str or path-like
        A new or empty folder, or a URL, that every worker can reach.
    dtype : {"float32", "float64"}, optional
        By default the input's. Text is read as float64, which float32 halves.
    overwrite : bool
        Replace an earlier store of dfs there. Nothing else is ever replaced, nor is the input.
    storage_options : mapping, optional
        For the file system of `path`.

    Returns
    -------
    Dataset
        The new store.
    """
    if dtype is not None:
        check_choice("dtype", getattr(dtype, "__name__", str(dtype)), DTYPES)
    store = File.at(path, storage_options)
    check_output(store, overwrite)
    dataset = open_dataset(data)
    warn_of_reading(dataset)
    write_store(dataset, store, None, dtype)
    return open_dataset(path, storage_options=storage_options)


def apply(
    result: Any,
    data: Any,
    path: Location,
    *,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Write the selected columns, in their order in the input, with their names and the labels.

    Parameters
    ----------
    result : Result, fitted selector, or the path of a saved result
    data, path, overwrite, storage_options
        As for `convert`. The data must have the columns that the fit had; its rows may be others.

    Returns
    -------
    Dataset
        The new store. From AnnData it is AnnData, with `obs`, `obsm`, `uns` and the kept `var`.
    """
    store = File.at(path, storage_options)
    if is_location(result):
        check_outside(store, File.at(result))
        result = load_result(result)
    result = result_of(result)
    check_output(store, overwrite)
    dataset = open_dataset(data)
    check_same_features(dataset.feature_names, result.feature_names)
    if not dataset._named:
        dataset = named(dataset, result.feature_names)
    write_store(dataset, store, np.sort(result.selected))
    return open_dataset(path, storage_options=storage_options)
