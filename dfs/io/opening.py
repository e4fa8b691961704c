"""`open_dataset`, which opens whatever a user gives, and the same input as a fit needs it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import zarr
from sklearn.utils import check_array

from dfs.dataset.columns import as_arrow
from dfs.dataset.dataset import Dataset, check_label, check_matrix, named
from dfs.errors import warn
from dfs.io.anndata import anndata_dataset, backed_dataset
from dfs.io.arrays import (
    array_dataset,
    is_anndata_object,
    is_arrow_table,
    is_backed_sparse,
    is_dask_frame,
    is_data_array,
    is_frame,
    is_pandas_frame,
    is_xarray_dataset,
    plain_block,
)
from dfs.io.changes import checked_on_each_pass, is_loaded, stamped, up_to_date
from dfs.io.files import File
from dfs.io.formats import open_files
from dfs.io.frames import arrow_dataset, column_naming, frame_dataset, frame_roles
from dfs.io.joining import join_by_name
from dfs.io.options import ReadOptions
from dfs.io.roles import first_row_count, is_identifier, with_roles
from dfs.io.tables import described
from dfs.io.xarray import data_array_dataset, variables_dataset
from dfs.io.zarr import open_node
from dfs.kernels.block import as_float, working_dtype
from dfs.types import Block

Names = str | Iterable[str]

# Bad values are found in the first pass, which can name their columns.
IN_MEMORY_CHECKS: dict[str, Any] = {"accept_sparse": "csr", "ensure_all_finite": False}


def open_dataset(
    path: Any,
    *,
    key: str | None = None,
    sample_dim: int | str | None = None,
    labels: Names = (),
    as_features: Names = (),
    missing_chunks: str = "warn",
    join: str = "inner",
    format: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    comment: str | None = None,
    header: bool | None = None,
    missing_values: Names = (),
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Open a matrix with its feature names and labels, without loading it.

    Parameters
    ----------
    path : str, path-like, list of them, or an object
        A path or fsspec URL that every worker can reach: Zarr (plain, AnnData or xarray; a folder
        or a zip file), .h5ad, .h5mu, a 10x folder or .h5, .mtx, NetCDF, Parquet, CSV, TSV, .npy,
        .npz, .mat or IDX. Or any array, data frame, AnnData or xarray object. Tables, NetCDF,
        AnnData and 10x may be several: a list, a folder or a pattern.
    key : str, optional
        Which array to take where there are several. For AnnData: "X", "raw" or a layer's name.
        For MuData: a modality, as in "rna" or "rna/raw".
        For 10x: a feature type other than "Gene Expression".
    sample_dim : int or str, optional
        The dimension that holds the samples: 1 if the features come first, as in a text table
        with a row for each gene. All other dimensions are flattened to features. For NetCDF the
        default is time.
    labels : str or list of str
        Columns of a table that are not features. `Dataset.labels` reads them.
    as_features : str or list of str
        Columns of a table that would be set aside. Numbers stay as they are. A category or text
        gives a one-hot group, as in "city=Oslo", and lists of one length give "v[0]", "v[1]", ….
    missing_chunks : {"warn", "raise", "fill"}
        What to do if a Zarr store lacks chunks, which read as its fill value. A store that dfs
        wrote always raises, and so do `convert` and `apply` unless this is "fill".
    join : {"inner", "outer"}
        Several AnnData or 10x inputs are matched by feature name. "inner" keeps the features that
        all have, and "outer" fills the others with zeros. The label "source" tells them apart.
    format : str, optional
        For a file whose name does not tell: "zarr", "h5ad", "10x", "mtx", "netcdf", "csv", "tsv",
        "parquet", "npy", "npz", "mat" or "idx".
    separator, decimal, thousands : str, optional
        One character each. A separator of " " is any run of white space.
    encoding : str, default "utf-8"
    skip_rows : int, optional
        The lines above the header.
    comment : str, optional
        Lines that start with this are skipped, such as "!" in a GEO series matrix.
    header : bool, optional
        Whether the first row holds names. Like `separator`, `decimal` and `skip_rows`, it is
        taken from the file where that leaves no doubt.
    missing_values : str or list of str
        Cells that mean a missing value, besides the empty one, NA, NaN, ? and their like.
    storage_options : mapping, optional
        For the URL's file system. They are sent to the workers, so leave credentials to each
        worker's environment.

    Returns
    -------
    Dataset

    Examples
    --------
    >>> import pandas as pd
    >>> data = open_dataset(pd.DataFrame({"id": [7, 8], "mass": [1.5, 2.0], "kind": ["a", "b"]}))
    >>> data.feature_names.tolist(), data.label_names
    (['mass'], ('id', 'kind'))
    >>> data.labels("kind").compute().tolist()
    ['a', 'b']
    """
    options = dict(locals())
    return open_input(options.pop("path"), ReadOptions(**options))


def open_input(data: Any, reading: ReadOptions) -> Dataset:
    if is_location(data):
        places = data if isinstance(data, list | tuple) else [data]
        files = [File.at(place, reading.storage_options) for place in places]
        dataset = stamped(partial(open_files, files, reading))
    elif _is_list_of_inputs(data):  # an object's place in the list is its `source`
        datasets = [open_input(it, replace(reading, join="inner", labels=())) for it in data]
        dataset = join_by_name(datasets, list(map(str, range(len(data)))), reading)
    elif isinstance(data, Dataset):
        reading.allow("a dataset that is already open")
        dataset = up_to_date(data)
    else:
        dataset = stamped(partial(_of_object, data, reading))
    for name in reading.labels:
        check_label(dataset, name)
    return dataset


def is_location(data: Any) -> bool:
    places = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(place, str | os.PathLike) for place in places)


def _is_list_of_inputs(data: Any) -> bool:
    items: Sequence[Any] = data if isinstance(data, list | tuple) else ()
    return any(isinstance(item, Dataset) or is_anndata_object(item) for item in items)


def _of_object(data: Any, reading: ReadOptions) -> Dataset:
    if isinstance(data, zarr.Array | zarr.Group):
        return open_node(data, reading)
    if is_backed_sparse(data):  # which `anndata.io.sparse_dataset` has left in its file
        reading.allow("a backed matrix")
        return (open_node if isinstance(data.group, zarr.Group) else backed_dataset)(
            data.group, reading
        )
    if is_anndata_object(data):
        return anndata_dataset(
            data, reading, partial(_of_object, reading=replace(reading, key=None))
        )
    if is_data_array(data):
        return data_array_dataset(data, reading)
    if is_xarray_dataset(data):
        return variables_dataset(data, reading)
    if is_arrow_table(data):
        return arrow_dataset(data, reading)
    if is_frame(data):
        return frame_dataset(data, reading)
    reading.allow("an array", "sample_dim")
    return array_dataset(data, reading.block_bytes, reading.sample_dim)


def reading_notes(dataset: Dataset) -> list[str]:
    """Return what the user should know of how the input was read."""
    if not dataset.set_aside:
        return list(dataset.notes)
    aside = (
        f"Set aside as not features: {described(dataset.set_aside)}. Column numbers count only "
        f"the {dataset.n_features:,} features. labels= and as_features= of open_dataset (--labels, "
        "--as-features) decide for a column."
    )
    return [*dataset.notes, aside]


def warn_of_reading(dataset: Dataset) -> None:
    for note in reading_notes(dataset):
        warn(note)


def is_lazy_input(data: Any, reading: ReadOptions | None = None) -> bool:
    """Return whether dfs opens this input itself. scikit-learn validates any other."""
    if is_pandas_frame(data):
        return not data.empty and (
            data.columns.has_duplicates or bool(frame_roles(data, reading or ReadOptions()).labels)
        )
    return (
        isinstance(data, Dataset | zarr.Array | zarr.Group | da.Array)
        or is_location(data)
        or _is_list_of_inputs(data)
        or is_dask_frame(data)
        or is_anndata_object(data)
        or is_backed_sparse(data)
        or is_data_array(data)
        or is_xarray_dataset(data)
    )


def as_table(X: Any, y: Any, batch: Any, reading: ReadOptions | None, **roles: bool) -> Any:
    """Return X opened, with the `roles` of `with_roles`. An array in memory is returned as it is.

    So is a frame of numbers that are all features, which scikit-learn then validates.
    """
    reading, named = reading or ReadOptions(), {it for it in (y, batch) if isinstance(it, str)}
    known = replace(reading.known, labels={*reading.known.labels, *named})
    reading = replace(reading, known=replace(known, needs_numbers=not roles["categories"]))
    if is_lazy_input(X, reading) or (is_arrow_table(X) and (named or roles["categories"])):
        return with_roles(open_input(X, reading), y, batch, **roles)
    if roles["identifiers"] and is_pandas_frame(X) and not X.empty and _has_identifier(X):
        return with_roles(open_input(X, reading), y, batch, **roles)
    return X


def _has_identifier(frame: Any) -> bool:
    columns = frame.iloc[: first_row_count(frame.shape)].select_dtypes("number").items()
    return any(
        isinstance(name, str) and it.dtype.kind != "c" and is_identifier(name, as_arrow(it))
        for name, it in columns
    )


def open_floats(
    data: Any, reading: ReadOptions | None = None, validate: Any = check_array
) -> Dataset:
    """Open an input for a fit: as blocks of floats, and with warnings of how it was read.

    An array in memory goes through `validate`, which is one of scikit-learn's checks.
    """
    reading = reading or ReadOptions()
    if is_lazy_input(data, reading):
        warn_of_reading(dataset := open_input(data, reading))
    else:
        given = plain_block(data, False) if np.ma.is_masked(data) else data  # checks drop a mask
        dataset = _with_names_of(data, validate(given, **IN_MEMORY_CHECKS), reading)
    check_matrix(dataset.shape, dataset.dtype)
    blocks = dataset.blocks.map(as_float)
    if not (
        is_loaded(blocks) or dataset.storage.is_staged or (dataset.origin and dataset.origin.stamps)
    ):
        blocks = checked_on_each_pass(blocks)
    return replace(dataset, blocks=blocks, dtype=working_dtype(dataset.dtype))


def _with_names_of(given: Any, values: Block, reading: ReadOptions) -> Dataset:
    dataset = array_dataset(values, reading.block_bytes)
    columns = getattr(given, "column_names", getattr(given, "columns", None))  # Arrow's first
    if columns is None:
        return dataset
    names, naming = column_naming(columns)
    return named(dataset, names) if naming == "named" else replace(dataset, naming=naming)
