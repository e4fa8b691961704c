"""Writing the columns that a result selected."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dfs.blocks.folder import Location
from dfs.blocks.job import job
from dfs.io.dataset import Dataset, check_same_features, named
from dfs.io.files import File
from dfs.io.formats import is_location, open_dataset
from dfs.io.writing import check_apart, check_outside
from dfs.io.zarr_writer import check_output, write_store
from dfs.result.result import load_result, result_of


@job()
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
    check_apart(dataset, store)
    write_store(dataset, store, np.sort(result.selected))
    return open_dataset(path, storage_options=storage_options)
