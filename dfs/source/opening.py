"""One way in for every kind of input."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import zarr

from dfs.errors import InputError, SelectionWarning
from dfs.source.arrays.in_memory import array_dataset
from dfs.source.dataset import Dataset
from dfs.source.files import File
from dfs.source.formats import open_files
from dfs.source.kinds import is_anndata_object, is_data_array, is_frame, is_xarray_dataset
from dfs.source.options import Reading
from dfs.source.stores.annotated import anndata_dataset
from dfs.source.stores.dimensioned import data_array_dataset, variables_dataset
from dfs.source.stores.zarr_store import origin_of, place_of, zarr_dataset
from dfs.source.tables.roles import described

Names = str | Iterable[str]


def open_dataset(
    path: Any,
    *,
    key: str | None = None,
    sample_dim: int | str | None = None,
    labels: Names = (),
    as_features: Names = (),
    missing_chunks: str = "warn",
    format: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    header: bool | None = None,
    missing_values: Names = (),
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Open a matrix with its feature names and labels, without loading it.

    Parameters
    ----------
    path : str, path-like, list of them, or an object
        A path or fsspec URL that every worker can reach: Zarr (plain, AnnData or xarray; a folder
        or a zip file), .h5ad, Parquet, CSV, TSV, .npy, .npz, .mat or IDX. Tables may be many
        files: a list, a folder or a pattern. Or any array, data frame, AnnData or xarray object.
    key : str, optional
        Which array to take where there are several. For AnnData: "X", "raw" or a layer's name.
    sample_dim : int or str, optional
        The dimension that holds the samples: 1 if the features come first. All other dimensions
        are flattened to features.
    labels : str or list of str
        Columns of a table that are not features. `Dataset.labels` reads them.
    as_features : str or list of str
        Numeric columns that are features, though named like a label or an identifier.
    missing_chunks : {"warn", "raise", "fill"}
        What to do if a Zarr store lacks chunks, which read as its fill value. A store that dfs
        wrote always raises.
    format : {"zarr", "h5ad", "csv", "tsv", "parquet", "npy", "npz", "mat", "idx"}, optional
        For a file whose name does not tell.
    separator, decimal, thousands : str, optional
        One character each. A separator of " " is any run of white space.
    encoding : str, default "utf-8"
    skip_rows : int, optional
        The lines above the header.
    header : bool, optional
        Whether the first row holds names. Like `separator`, `decimal` and `skip_rows`, it is
        taken from the file where that leaves no doubt.
    missing_values : str or list of str
        Cells that mean a missing value, besides the empty one, NA, NaN and their like.
    storage_options : mapping, optional
        For the URL's file system. They travel to the workers, so leave credentials to each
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
    reading = Reading(
        key=key,
        sample_dim=sample_dim,
        labels=_texts(labels),
        as_features=_texts(as_features),
        missing_chunks=missing_chunks,
        separator=separator,
        decimal=decimal,
        thousands=thousands,
        encoding=encoding,
        skip_rows=skip_rows,
        header=header,
        missing_values=_texts(missing_values),
    )
    if is_location(path):
        places = path if isinstance(path, list | tuple) else [path]
        dataset = open_files([File.at(place, storage_options) for place in places], format, reading)
    else:
        dataset = _of_object(path, reading)
    for name in reading.labels:
        dataset._check_label(name)
    return dataset


def is_location(data: Any) -> bool:
    places = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(place, str | os.PathLike) for place in places)


def reading_notes(dataset: Dataset) -> list[str]:
    """What the user should know of how the input was read."""
    if not dataset.set_aside:
        return list(dataset._notes)
    aside = (
        f"Set aside as not features: {described(dataset.set_aside)}. Column numbers count only "
        f"the {dataset.shape[1]:,} features. labels= and as_features= of open_dataset (--labels, "
        "--as-features) decide for a column."
    )
    return [*dataset._notes, aside]


def warn_of_reading(dataset: Dataset) -> None:
    for note in reading_notes(dataset):
        warnings.warn(note, SelectionWarning, stacklevel=3)


def _texts(names: Names | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, () if names is None else names))


def _of_object(data: Any, reading: Reading) -> Dataset:
    if isinstance(data, Dataset):
        reading.allow("a dataset that is already open")
        return data
    if isinstance(data, zarr.Array | zarr.Group):
        origin = origin_of(data)
        origin = origin and replace(origin, reading={**origin.reading, **reading.given()})
        return replace(zarr_dataset(data, reading, place_of(data)), _origin=origin)
    if is_anndata_object(data):
        if not data.isbacked:
            return anndata_dataset(data, reading)
        if data.is_view:
            raise InputError("This is a view of an AnnData file. Take its to_memory() first.")
        return anndata_dataset(data, reading, open_files([File.at(data.filename)], "h5ad", reading))
    if is_data_array(data):
        return data_array_dataset(data, reading)
    if is_xarray_dataset(data):
        return variables_dataset(data, reading)
    if hasattr(data, "to_pandas") and hasattr(data, "schema"):  # a table of Arrow or Polars
        data = data.to_pandas()
    if is_frame(data):
        from dfs.source.tables.frames import frame_dataset  # it imports pandas

        return frame_dataset(data, reading)
    reading.allow("an array", "sample_dim")
    return array_dataset(data, reading.sample_dim)
