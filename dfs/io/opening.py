"""`open_dataset`: the table of formats, and finding the reader for whatever a user gives."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from glob import has_magic
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import zarr
from fsspec.utils import infer_compression
from sklearn.utils import check_array

from dfs.dataset.columns import as_arrow
from dfs.dataset.dataset import Dataset, Origin, check_label, check_matrix, named
from dfs.dataset.names import named_by
from dfs.errors import InputError, explained, warn
from dfs.files import File, natural_order
from dfs.io.anndata import anndata_dataset, backed_dataset, open_h5ad
from dfs.io.array_files import open_idx, open_mat, open_npy, open_npz
from dfs.io.arrays import (
    array_dataset,
    is_a,
    is_anndata_object,
    is_arrow_table,
    is_data_array,
    is_frame,
    is_pandas_frame,
    plain_block,
)
from dfs.io.changes import checked_on_each_pass, stamped, up_to_date
from dfs.io.csv import open_delimited
from dfs.io.frames import arrow_dataset, column_naming, frame_dataset, frame_roles
from dfs.io.joining import join_by_name, opening, source_names
from dfs.io.matrix_market import open_matrix_market
from dfs.io.netcdf import open_netcdf
from dfs.io.options import ReadOptions
from dfs.io.parquet import open_parquet
from dfs.io.roles import first_row_count, is_identifier, sources_of, with_roles
from dfs.io.tables import described
from dfs.io.tenx import MATRIX_NAME, has_10x_tables, is_10x_folder, open_10x
from dfs.io.xarray import data_array_dataset, variables_dataset
from dfs.io.zarr import is_zarr, open_node, open_zarr
from dfs.kernels.block import as_float, working_dtype
from dfs.parameters import check_choice, listed
from dfs.types import Block

Names = str | Iterable[str]

# Bad values are found in the first pass, which can name their columns.
IN_MEMORY_CHECKS: dict[str, Any] = {"accept_sparse": "csr", "ensure_all_finite": False}

BACKED_MATRICES = ("anndata.abc.CSRDataset", "anndata.abc.CSCDataset")
LAZY_OBJECTS = (
    *("dask.array.Array", "dask.dataframe.DataFrame", "zarr.Array", "zarr.Group"),
    *("anndata.AnnData", "anndata.Raw", *BACKED_MATRICES, "xarray.DataArray", "xarray.Dataset"),
)
SPREADSHEET = re.compile(r"(?i)\.(xls[xmb]?|ods|numbers)$")
COMMIT_LOG = re.compile(r"(.*/|)_(started|committed)_(\w+)")
HIDDEN = re.compile(r"(^|/)[._]")


@dataclass(frozen=True)
class Format:
    """How to open a file, and how the names of such files end."""

    read: Callable[..., Dataset]
    """Takes a `File` and the `ReadOptions`. For parts, it takes the files, the options, and the
    place that the user named."""
    ending: str
    """A regular expression, in lower case."""
    several: Literal["parts", "by name"] | None = None
    """Whether several files are parts of one input, or are joined by their features' names."""
    compressible: bool = False
    """Whether a file may be packed as a whole, as in table.csv.gz."""


FORMATS = {
    "zarr": Format(open_zarr, r"\.(zarr|zip)", "by name"),
    "h5ad": Format(open_h5ad, r"\.(h5ad|h5mu)", "by name"),
    "10x": Format(open_10x, r"\.h5", "by name"),
    "mtx": Format(open_matrix_market, r"\.mtx", compressible=True),
    "netcdf": Format(open_netcdf, r"\.(nc[34]?|cdf|netcdf)", "parts"),
    "csv": Format(open_delimited, r"\.(csv|tsv|tab|txt|data)", "parts", compressible=True),
    "parquet": Format(open_parquet, r"\.(parquet|pq)", "parts"),
    "npy": Format(open_npy, r"\.npy", compressible=True),
    "npz": Format(open_npz, r"\.npz"),
    "idx": Format(open_idx, r"(\.idx|idx\d-\w+)", compressible=True),
    "mat": Format(open_mat, r"\.mat"),
}


def open_dataset(
    path: Any,
    *,
    key: str | None = None,
    names: str | None = None,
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
    names : str, optional
        The column of `var` that names the features, such as "gene_symbols". The index stays as
        their id. A feature without a name has its id for one, and those that share one "name_id".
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
    if reading.names is not None:
        return named_by(open_input(data, replace(reading, names=None)), reading.names)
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
    if is_a(data, *BACKED_MATRICES):  # which `anndata.io.sparse_dataset` has left in its file
        reading.allow("a backed matrix")
        read = open_node if isinstance(data.group, zarr.Group) else backed_dataset
        return read(data.group, reading)
    if is_anndata_object(data):
        open_matrix = partial(_of_object, reading=replace(reading, key=None))
        return anndata_dataset(data, reading, open_matrix)
    if is_data_array(data):
        return data_array_dataset(data, reading)
    if is_a(data, "xarray.Dataset"):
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
    is_opened_here = isinstance(data, Dataset) or is_a(data, *LAZY_OBJECTS)
    return is_opened_here or is_location(data) or _is_list_of_inputs(data)


def as_table(X: Any, y: Any, batch: Any, reading: ReadOptions | None, **roles: bool) -> Any:
    """Return X opened, with the `roles` of `with_roles`. An array in memory is returned as it is.

    So is a frame of numbers that are all features, which scikit-learn then validates.
    """
    reading, named = reading or ReadOptions(), {it for it in (y, batch) if isinstance(it, str)}
    known = replace(reading.known, labels={*reading.known.labels, *named})
    reading = replace(reading, known=replace(known, needs_numbers=not roles["categories"]))
    is_opened = is_lazy_input(X, reading) or (is_arrow_table(X) and (named or roles["categories"]))
    if is_opened or (roles["identifiers"] and is_pandas_frame(X) and _needs_roles(X, y, batch)):
        X = open_input(X, reading)
        if X.table.schema or X.set_aside:  # a bare matrix has no roles
            return with_roles(X, y, batch, **roles)
    return X


def _needs_roles(frame: Any, y: Any, batch: Any) -> bool:
    """Return whether a frame of numbers has an identifier, or the column of y or the batch."""
    columns = frame.iloc[: first_row_count(frame.shape)].select_dtypes(["number", "bool"]).items()
    real = ((name, it) for name, it in columns if isinstance(name, str) and it.dtype.kind != "c")
    first = pa.table({name: as_arrow(it) for name, it in real if len(it)})
    has_identifier = any(map(is_identifier, first.column_names, first.columns))
    return has_identifier or bool(sources_of(y, first) + sources_of(batch, first))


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
    is_stamped = dataset.origin and dataset.origin.stamps
    if not (is_stamped or dataset.storage.is_staged or blocks.is_loaded):
        blocks = checked_on_each_pass(blocks)
    return replace(dataset, blocks=blocks, dtype=working_dtype(dataset.dtype))


def _with_names_of(given: Any, values: Block, reading: ReadOptions) -> Dataset:
    dataset = array_dataset(values, reading.block_bytes)
    columns = getattr(given, "column_names", getattr(given, "columns", None))  # Arrow's first
    if columns is None:
        return dataset
    names, naming = column_naming(columns)
    return named(dataset, names) if naming == "named" else replace(dataset, naming=naming)


def open_files(places: Sequence[File], reading: ReadOptions) -> Dataset:
    if reading.format is not None:
        check_choice("format", reading.format, (*FORMATS, "tsv"))
    place, format = places[0], "csv" if reading.format == "tsv" else reading.format
    files = []
    for one in places:
        with explained(f"list {one}"):
            files += (found := _expanded(one, format))
        if not found:
            raise FileNotFoundError(f"{one} was not found.")
    with explained(f"open {files[0] if len(files) == 1 else place}"):
        names = [format or _format_of(file) for file in files]
        _check_joinable(set(names), files)
        kind = FORMATS[names[0]]
        files = [file.unpacked() if kind.compressible else file for file in files]
        each = replace(reading, join="inner") if kind.several else reading
        if kind.several == "parts":
            dataset = kind.read(files, reading, place)
        elif len(files) == 1:
            dataset = kind.read(files[0], each)
        else:
            datasets = []
            for name, file in zip(names, files, strict=True):
                with opening(file, len(files)):
                    datasets.append(FORMATS[name].read(file, each))
            dataset = join_by_name(datasets, source_names(files), reading)
    choices = replace(reading, format=names[0] if len(set(names)) == 1 else None).given()
    origin = Origin(tuple(file.url for file in files), choices, place.storage_options)
    return replace(dataset, origin=origin)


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


def _matching(pattern: File, format: str | None) -> list[File]:
    """Return a pattern's inputs. No wildcard matches a name such as _temporary or _SUCCESS."""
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


def _in_folder(folder: File, format: str | None) -> list[File]:
    """Return the parts of a table below a folder, or else the inputs right inside it."""
    # As in Arrow, links are followed, and _SUCCESS or .crc is skipped.
    _check_committed(folder, contents := folder.contents(follow_links=True))
    names = [name for name in contents if not HIDDEN.search(name)]
    matrices = [name for name in names if MATRIX_NAME.fullmatch(name.rpartition("/")[2])]
    if matrices and format in (None, "10x"):
        # Cell Ranger's own folder has the same cells twice, so no guess would be safe.
        if deeper := [name.rpartition("/")[0] for name in matrices if "/" in name]:
            raise InputError(
                f"{folder} holds 10x folders: {listed(deeper)}. Name one, or several as a list or "
                "a pattern."
            )
        return [folder / name for name in matrices]
    parts = [name for name in names if format or _recognised(folder / name) in ("csv", "parquet")]
    numbered = sorted(it for it in {*names} - {*parts} if it[-1].isdigit() and not _by_name(it))
    if parts and numbered:
        warn(
            f"Skipped files of no known format in {folder}: {listed(numbered)}. If they are "
            "parts of the input, name their format with format= (--format)."
        )
    inside = (it for it in names if "/" not in it and _by_name(it) in ("h5ad", "10x", "netcdf"))
    return [folder / name for name in parts or inside]


def _check_committed(folder: File, names: list[str]) -> None:
    """Refuse the parts that Databricks has replaced or never committed, and not yet deleted."""
    present = set(names)
    stale: list[str] = []
    for log in filter(None, map(COMMIT_LOG.fullmatch, names)):
        above, state, job = log.groups()
        if state == "committed":
            with explained(f"read {folder / log[0]}"):
                removed = json.loads((folder / log[0]).read() or "{}").get("removed", ())
            stale += present.intersection(above + name for name in removed)
        elif f"{above}_committed_{job}" not in present:
            stale += (name for name in names if name.startswith(above) and f"-tid-{job}-" in name)
    if stale:
        raise InputError(
            f"By its commit logs, {folder} holds parts that were replaced or never committed: "
            f"{listed(sorted(set(stale)))}. Run VACUUM on it, or name the right parts in a list."
        )


def _by_name(name: str) -> str | None:
    """Return the format that a name tells. A table.csv.zip is text, and any other .zip is Zarr."""
    unpacked = name.rpartition(".")[0] if infer_compression(name) else name
    for key, kind in sorted(FORMATS.items(), key=lambda item: not item[1].compressible):
        if re.search(f"{kind.ending}$", (unpacked if kind.compressible else name).lower()):
            return key
    return None


def _by_contents(folder: File) -> str | None:
    return "zarr" if is_zarr(folder) else "10x" if is_10x_folder(folder) else None


def _recognised(file: File) -> str | None:
    """Return a file's format by its name. Hive gives its Parquet files no ending."""
    return _by_name(file.name) or ("parquet" if file.starts_with(b"PAR1") else None)


def _format_of(file: File) -> str:
    kind = _by_name(file.name) or _by_contents(file) or _recognised(file)
    if kind == "mtx" and has_10x_tables(file):
        return "10x"
    if kind is None:
        advice = " Save a spreadsheet as CSV first." if SPREADSHEET.search(file.name) else ""
        raise InputError(
            f"The name of {file} tells no format that dfs reads. If it is in one of these, say so "
            f"with format= (--format): {', '.join(FORMATS)}.{advice}"
        )
    return kind


def _check_joinable(kinds: set[str], files: Sequence[File]) -> None:
    ways = [FORMATS[kind].several for kind in kinds]
    if len(files) > 1 and ways != ["parts"] and set(ways) != {"by name"}:
        raise InputError(
            "Several files must be all CSV, all Parquet, all NetCDF, or AnnData and 10x. These "
            f"are {' and '.join(sorted(kinds))}: {listed([file.name for file in files])}."
        )
