"""The table of formats, and `open_dataset`, which finds an input's reader in it."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from glob import has_magic
from typing import Any

import zarr
from fsspec.utils import infer_compression

from dfs.errors import InputError, warn
from dfs.io.anndata import anndata_dataset, backed_dataset, open_h5ad
from dfs.io.arrays import (
    array_dataset,
    is_anndata_object,
    is_backed_sparse,
    is_data_array,
    is_frame,
    is_xarray_dataset,
)
from dfs.io.changes import stamped, up_to_date
from dfs.io.csv import open_delimited
from dfs.io.csv_transposed import open_transposed
from dfs.io.dataset import Dataset
from dfs.io.files import File, Origin, explained, natural_order
from dfs.io.frames import arrow_dataset, frame_dataset
from dfs.io.joining import join_by_name, open_and_join
from dfs.io.matlab import open_mat
from dfs.io.matrix_market import open_matrix_market
from dfs.io.netcdf import open_netcdf
from dfs.io.numpy import open_idx, open_npy, open_npz
from dfs.io.options import ReadOptions
from dfs.io.parquet import open_parquet
from dfs.io.tables import described
from dfs.io.tenx import MATRIX_NAME, has_10x_tables, is_10x_folder, open_10x
from dfs.io.xarray import data_array_dataset, variables_dataset
from dfs.io.zarr import is_zarr, open_node, open_zarr
from dfs.parameters import check_choice, listed

Names = str | Iterable[str]

TABLES = ("csv", "parquet")
SPREADSHEET = re.compile(r"(?i)\.(xls[xmb]?|ods|numbers)$")
HIDDEN = re.compile(r"(^|/)[._]")


@dataclass(frozen=True)
class Format:
    """How to tell that a path is of one format, and how to open it."""

    read: Callable[..., Dataset]
    """Takes a `File` and the `ReadOptions`. One that `joins` takes the files, the options, and
    the place that the user named."""
    ending: str
    """A regular expression for the end of its files' names, in lower case."""
    is_folder: Callable[[File], bool] | None = None
    """For a format that is a folder: whether this is one."""
    signature: bytes | None = None
    """The first bytes of its files, which tell where a name does not."""
    joins: bool = False
    """Whether several files make one input."""
    by_name: bool = False
    """Whether several, each read by itself, are joined by the names of their features."""
    compressible: bool = False
    """Whether a file may be packed as a whole, as in table.csv.gz."""


def _open_text(files: Sequence[File], reading: ReadOptions, place: File) -> Dataset:
    if reading.sample_dim in (1, -1):
        return open_transposed(files, reading)
    if reading.sample_dim not in (None, 0, -2):
        raise InputError(f"For a table, sample_dim must be 0 or 1; got {reading.sample_dim!r}.")
    return open_delimited(files, reading, place)


FORMATS = {
    "zarr": Format(open_zarr, r"\.(zarr|zip)", is_folder=is_zarr, by_name=True),
    "h5ad": Format(open_h5ad, r"\.h5ad", by_name=True),
    "10x": Format(open_10x, r"\.h5", is_folder=is_10x_folder, by_name=True),
    "mtx": Format(open_matrix_market, r"\.mtx", compressible=True),
    "netcdf": Format(open_netcdf, r"\.(nc[34]?|cdf|netcdf)", joins=True),
    "csv": Format(_open_text, r"\.(csv|tsv|tab|txt|data)", joins=True, compressible=True),
    "parquet": Format(open_parquet, r"\.(parquet|pq)", signature=b"PAR1", joins=True),
    "npy": Format(open_npy, r"\.npy", compressible=True),
    "npz": Format(open_npz, r"\.npz"),
    "idx": Format(open_idx, r"(\.idx|idx\d-\w+)", compressible=True),
    "mat": Format(open_mat, r"\.mat"),
}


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
        or a zip file), .h5ad, a 10x folder or .h5, .mtx, NetCDF, Parquet, CSV, TSV, .npy, .npz,
        .mat or IDX. Or any array, data frame, AnnData or xarray object. Tables, NetCDF, AnnData
        and 10x may be several: a list, a folder or a pattern.
    key : str, optional
        Which array to take where there are several. For AnnData: "X", "raw" or a layer's name.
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
        wrote always raises.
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
    reading = ReadOptions(
        key=key,
        sample_dim=sample_dim,
        labels=_texts(labels),
        as_features=_texts(as_features),
        missing_chunks=missing_chunks,
        join=join,
        separator=separator,
        decimal=decimal,
        thousands=thousands,
        encoding=encoding,
        skip_rows=skip_rows,
        comment=comment,
        header=header,
        missing_values=_texts(missing_values),
    )
    if is_location(path):
        places = path if isinstance(path, list | tuple) else [path]
        files = [File.at(place, storage_options) for place in places]
        dataset = stamped(partial(open_files, files, format, reading))
    elif is_list_of_inputs(path):
        dataset = _of_several(path, format, reading, storage_options)
    else:
        dataset = _opened_object(path, reading)
    for name in reading.labels:
        dataset._check_label(name)
    return dataset


def is_location(data: Any) -> bool:
    places = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(place, str | os.PathLike) for place in places)


def is_list_of_inputs(data: Any) -> bool:
    """Whether these are objects to join, and not the rows of a matrix."""
    items = data if isinstance(data, list | tuple) else ()
    return any(isinstance(item, Dataset) or is_anndata_object(item) for item in items)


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
        warn(note)


def _texts(names: Names | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, () if names is None else names))


def _of_several(
    items: Sequence[Any],
    format: str | None,
    reading: ReadOptions,
    storage_options: Mapping[str, Any] | None,
) -> Dataset:
    """An object's place in the list is its `source`."""
    each = replace(reading, join="inner")
    datasets = [
        stamped(partial(open_files, [File.at(item, storage_options)], format, each))
        if is_location(item)
        else _opened_object(item, each)
        for item in items
    ]
    return join_by_name(datasets, list(map(str, range(len(items)))), reading.join)


def _opened_object(data: Any, reading: ReadOptions) -> Dataset:
    if not isinstance(data, Dataset):
        return stamped(partial(_of_object, data, reading))
    reading.allow("a dataset that is already open")
    return up_to_date(data)


def _of_object(data: Any, reading: ReadOptions) -> Dataset:
    if isinstance(data, zarr.Array | zarr.Group):
        return open_node(data, reading)
    if is_backed_sparse(data):
        reading.allow("a backed matrix")
        return _of_anndata_matrix(reading.missing_chunks, data)
    if is_anndata_object(data):
        open_matrix = partial(_of_anndata_matrix, reading.missing_chunks)
        return anndata_dataset(data, reading, open_files, open_matrix)
    if is_data_array(data):
        return data_array_dataset(data, reading)
    if is_xarray_dataset(data):
        return variables_dataset(data, reading)
    if hasattr(data, "to_pandas") and hasattr(data, "schema"):  # a table of Arrow or Polars
        return arrow_dataset(data, reading)
    if is_frame(data):
        return frame_dataset(data, reading)
    reading.allow("an array", "sample_dim")
    return array_dataset(data, reading.sample_dim)


def _of_anndata_matrix(missing_chunks: str, matrix: Any) -> Dataset:
    """X or a layer, which `anndata.io.sparse_dataset` may have left in its file."""
    if not is_backed_sparse(matrix):
        return array_dataset(matrix)
    if isinstance(matrix.group, zarr.Group):
        return open_node(matrix.group, ReadOptions(missing_chunks=missing_chunks))
    return backed_dataset(matrix.group, missing_chunks)


def open_files(places: Sequence[File], format: str | None, reading: ReadOptions) -> Dataset:
    if format is not None:
        check_choice("format", format, (*FORMATS, "tsv"))
    place, format = places[0], "csv" if format == "tsv" else format
    files = [file for one in places for file in _existing(one, format)]
    with explained(f"open {place}"):
        names = {format or _format_of(file) for file in files}
        _check_joinable(names, files)
        kind = FORMATS[min(names)]
        if kind.compressible:
            files = [replace(file, compression=infer_compression(file.name)) for file in files]
        if kind.by_name:
            dataset = open_and_join(partial(_read_one, format), files, reading)
        elif kind.joins:
            dataset = kind.read(files, reading, place)
        else:
            dataset = kind.read(files[0], reading)
    choices = ({"format": min(names)} if len(names) == 1 else {}) | reading.given()
    origin = Origin(tuple(file.url for file in files), choices, place.storage_options)
    return replace(dataset, _origin=origin)


def _read_one(format: str | None, file: File, reading: ReadOptions) -> Dataset:
    return FORMATS[format or _format_of(file)].read(file, reading)


def _existing(place: File, format: str | None) -> list[File]:
    with explained(f"list {place}"):
        files = _expanded(place, format)
    if not files:
        raise FileNotFoundError(f"{place} was not found.")
    return files


def _expanded(place: File, format: str | None) -> list[File]:
    kind = place.kind()
    if kind == "file" or _by_contents(place):
        return [place]
    if kind == "directory":
        parts = _in_folder(place, format)
        if not parts or format == "zarr":
            raise InputError(
                f"{place} is not a Zarr store or a 10x folder, and holds no CSV, Parquet, .h5ad "
                "or NetCDF files."
            )
    else:
        parts = _matching(place, format) if has_magic(str(place)) else []
    return sorted(set(parts), key=lambda file: natural_order(file.url))


def _in_folder(folder: File, format: str | None) -> list[File]:
    """As Arrow takes them: links are followed, and names such as _SUCCESS or .crc passed over."""
    names = [name for name in folder.contents(follow_links=True) if not HIDDEN.search(name)]
    return [folder / name for name in _inputs_among(names, format, folder)]


def _matching(pattern: File, format: str | None) -> list[File]:
    """No wildcard stands for a folder such as _temporary, or for a file such as _SUCCESS."""
    fixed = re.split(r"[*?[]", pattern.url)[0].rpartition("/")[0]
    spelled_out = HIDDEN.search(pattern.url.removeprefix(fixed))
    parts = []
    for match in pattern.matches():
        is_data = match.name.startswith("_") and _by_name(match.name)
        below = (match.parent if is_data else match).url[len(fixed) :]
        if spelled_out or not HIDDEN.search(below):
            is_whole = match.kind() != "directory" or _by_contents(match)
            parts += [match] if is_whole else _in_folder(match, format)
    return parts


def _inputs_among(names: list[str], format: str | None, folder: File) -> list[str]:
    """Of the files below a folder: the parts of a table, or else the inputs right inside it."""
    matrices = [name for name in names if MATRIX_NAME.fullmatch(name.rpartition("/")[2])]
    inside = [name for name in names if "/" not in name]
    if matrices and format in (None, "10x"):
        # Cell Ranger's own folder has the same cells twice, so no guess would be safe.
        if deeper := [name.rpartition("/")[0] for name in matrices if "/" in name]:
            raise InputError(
                f"{folder} holds 10x folders: {listed(deeper)}. Name one, or several as a list or "
                "a pattern."
            )
        return matrices
    parts = [name for name in names if format or _recognised(folder / name) in TABLES]
    if parts and (
        numbered := sorted(
            name for name in {*names} - {*parts} if name[-1].isdigit() and not _by_name(name)
        )
    ):
        warn(
            f"Passed over files of no known format in {folder}: {listed(numbered)}. If they are "
            "parts of the input, name their format with format= (--format)."
        )
    return parts or [name for name in inside if _by_name(name) in ("h5ad", "10x", "netcdf")]


def _by_name(name: str) -> str | None:
    unpacked = name.rpartition(".")[0] if infer_compression(name) else None
    attempts = [(key, unpacked) for key, kind in FORMATS.items() if unpacked and kind.compressible]
    attempts += [(key, name) for key in FORMATS]
    return next(
        (key for key, text in attempts if re.search(f"{FORMATS[key].ending}$", text.lower())), None
    )


def _by_contents(folder: File) -> str | None:
    return next(
        (key for key, kind in FORMATS.items() if kind.is_folder and kind.is_folder(folder)), None
    )


def _recognised(file: File) -> str | None:
    """By its name, or else by its first bytes."""
    marked = (
        key for key, kind in FORMATS.items() if kind.signature and file.starts_with(kind.signature)
    )
    return _by_name(file.name) or next(marked, None)


def _format_of(file: File) -> str:
    kind = "10x" if has_10x_tables(file) else _by_name(file.name) or _by_contents(file)
    kind = kind or _recognised(file)
    if kind is None:
        advice = " Save a spreadsheet as CSV first." if SPREADSHEET.search(file.name) else ""
        raise InputError(
            f"The name of {file} tells no format that dfs reads. If it is in one of these, say so "
            f"with format= (--format): {', '.join(FORMATS)}.{advice}"
        )
    return kind


def _check_joinable(kinds: set[str], files: Sequence[File]) -> None:
    are_parts = len(kinds) == 1 and FORMATS[min(kinds)].joins
    if len(files) > 1 and not are_parts and not all(FORMATS[kind].by_name for kind in kinds):
        raise InputError(
            "Several files must be all CSV, all Parquet, all NetCDF, or AnnData and 10x; and these "
            f"are {' and '.join(sorted(kinds))}: {listed([file.name for file in files])}."
        )
