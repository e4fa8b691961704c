"""The table of formats, and finding the files of an input and their reader."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from glob import has_magic

from fsspec.utils import infer_compression

from dfs.dataset.dataset import Dataset, Origin
from dfs.errors import InputError, explained, warn
from dfs.io.anndata import open_h5ad
from dfs.io.csv import open_delimited
from dfs.io.files import File, natural_order
from dfs.io.joining import join_by_name, opening, source_names
from dfs.io.matlab import open_mat
from dfs.io.matrix_market import open_matrix_market
from dfs.io.netcdf import open_netcdf
from dfs.io.numpy import open_idx, open_npy, open_npz
from dfs.io.options import ReadOptions
from dfs.io.parquet import open_parquet
from dfs.io.tenx import MATRIX_NAME, has_10x_tables, is_10x_folder, open_10x
from dfs.io.zarr import is_zarr, open_zarr
from dfs.parameters import check_choice, listed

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


FORMATS = {
    "zarr": Format(open_zarr, r"\.(zarr|zip)", is_folder=is_zarr, by_name=True),
    "h5ad": Format(open_h5ad, r"\.(h5ad|h5mu)", by_name=True),
    "10x": Format(open_10x, r"\.h5", is_folder=is_10x_folder, by_name=True),
    "mtx": Format(open_matrix_market, r"\.mtx", compressible=True),
    "netcdf": Format(open_netcdf, r"\.(nc[34]?|cdf|netcdf)", joins=True),
    "csv": Format(open_delimited, r"\.(csv|tsv|tab|txt|data)", joins=True, compressible=True),
    "parquet": Format(open_parquet, r"\.(parquet|pq)", signature=b"PAR1", joins=True),
    "npy": Format(open_npy, r"\.npy", compressible=True),
    "npz": Format(open_npz, r"\.npz"),
    "idx": Format(open_idx, r"(\.idx|idx\d-\w+)", compressible=True),
    "mat": Format(open_mat, r"\.mat"),
}


def open_files(places: Sequence[File], reading: ReadOptions) -> Dataset:
    if reading.format is not None:
        check_choice("format", reading.format, (*FORMATS, "tsv"))
    place, format = places[0], "csv" if reading.format == "tsv" else reading.format
    files = [file for one in places for file in _existing(one, format)]
    with explained(f"open {place}"):
        names = [format or _format_of(file) for file in files]
        _check_joinable(set(names), files)
        kind = FORMATS[names[0]]
        if kind.compressible:
            files = [replace(file, compression=infer_compression(file.name)) for file in files]
        if kind.joins:
            dataset = kind.read(files, reading, place)
        else:
            datasets, each = [], replace(reading, join="inner") if kind.by_name else reading
            for name, file in zip(names, files, strict=True):
                with opening(file, len(files)):
                    datasets.append(FORMATS[name].read(file, each))
            dataset = join_by_name(datasets, source_names(files), reading)
    choices = replace(reading, format=names[0] if len(set(names)) == 1 else None).given()
    origin = Origin(tuple(file.url for file in files), choices, place.storage_options)
    return replace(dataset, origin=origin)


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
    """Return a folder's inputs. As in Arrow, links are followed and _SUCCESS or .crc is skipped."""
    names = [name for name in folder.contents(follow_links=True) if not HIDDEN.search(name)]
    return [folder / name for name in _inputs_among(names, format, folder)]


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


def _inputs_among(names: list[str], format: str | None, folder: File) -> list[str]:
    """Return the parts of a table below a folder, or else the inputs right inside it."""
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
            f"Skipped files of no known format in {folder}: {listed(numbered)}. If they are "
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
    """Return a file's format by its name, or else by its first bytes."""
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
            "Several files must be all CSV, all Parquet, all NetCDF, or AnnData and 10x. These "
            f"are {' and '.join(sorted(kinds))}: {listed([file.name for file in files])}."
        )
