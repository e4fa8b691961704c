"""From a path, a pattern or a folder to files of one format, and to the reader of that format."""

import re
from collections.abc import Sequence
from dataclasses import replace
from glob import has_magic
from importlib import import_module
from typing import Any

from fsspec.utils import infer_compression

from dfs.errors import InputError
from dfs.parameters import check_choice, listed
from dfs.source.dataset import Dataset
from dfs.source.files import File, explained
from dfs.source.options import Reading
from dfs.source.origin import Origin
from dfs.source.stores.zarr_store import is_zarr

# Imported on use: most need pandas, or an extra.
READERS = {
    "zarr": ("stores.zarr_store", "open_zarr"),
    "h5ad": ("stores.annotated", "open_h5ad"),
    "csv": ("tables.text", "open_delimited"),
    "parquet": ("tables.parquet", "open_parquet"),
    "npy": ("arrays.numpy_files", "open_npy"),
    "npz": ("arrays.numpy_files", "open_npz"),
    "idx": ("arrays.numpy_files", "open_idx"),
    "mat": ("arrays.matlab", "open_mat"),
}
SYNONYMS = {"tsv": "csv", "tab": "csv", "txt": "csv", "data": "csv", "pq": "parquet"}
TABLES = ("csv", "parquet")
COMPRESSIBLE = ("csv", "npy", "idx")
TABLE_LOG = re.compile(r"_delta_log/|\.hoodie/|metadata/.*\.metadata\.json$")
IDX_NAME = re.compile(r"idx\d-\w+$")


def open_files(places: Sequence[File], format: str | None, reading: Reading) -> Dataset:
    if format is not None:
        check_choice("format", format, (*READERS, "tsv"))
    place = places[0]
    files = [file for one in places for file in _existing(one, format)]
    with explained(f"open {place}"):
        kinds = {SYNONYMS.get(format, format) if format else _format_of(file) for file in files}
        kind = _only_format(kinds, files)
        if kind in COMPRESSIBLE:
            files = [replace(file, compression=infer_compression(file.name)) for file in files]
        module, name = READERS[kind]
        read: Any = getattr(import_module(f"dfs.source.{module}"), name)
        dataset = read(files, reading, place) if kind in TABLES else read(files[0], reading)
    choices = {"format": kind, **reading.given()}
    origin = Origin(tuple(file.url for file in files), choices, place.storage_options)
    return replace(dataset, _origin=origin)


def _existing(place: File, format: str | None) -> list[File]:
    with explained(f"list {place}"):
        files = _expanded(place, format)
    if not files:
        raise FileNotFoundError(f"{place} was not found.")
    return files


def _expanded(place: File, format: str | None) -> list[File]:
    kind = place.kind()
    if kind == "file" or is_zarr(place):
        return [place]
    files, path = place.system()
    if kind == "directory":
        contents = place.contents()
        if any(map(TABLE_LOG.match, contents)):
            raise InputError(
                f"{place} is a Delta, Hudi or Iceberg table, whose files may hold rows that were "
                "since changed or deleted. Export it as plain Parquet."
            )
        # Spark and Arrow leave files such as _SUCCESS and .part-0.crc beside the parts.
        names = [name for name in contents if not re.search(r"(^|/)[._]", name)]
        parts = [place / name for name in names if format or _by_name(name) in TABLES]
        if not parts or format == "zarr":
            raise InputError(f"{place} is not a Zarr store, and holds no CSV or Parquet files.")
    else:
        prefix = place.url.removesuffix(path)
        matches = files.glob(path) if has_magic(str(place)) else []
        parts = [replace(place, url=f"{prefix}{match}") for match in matches]
    return sorted(parts, key=_natural_order)


def _natural_order(file: File) -> list[Any]:
    """part-2 comes before part-10."""
    runs = re.split(r"([0-9]+)", file.url)
    return [int(run) if index % 2 else run for index, run in enumerate(runs)]


def _by_name(name: str) -> str | None:
    stem, _, ending = name.lower().rpartition(".")
    if infer_compression(name) is not None:
        inner = _by_name(stem)
        return inner if inner in COMPRESSIBLE else "zarr" if ending == "zip" else None
    if IDX_NAME.search(name.lower()):
        return "idx"
    ending = SYNONYMS.get(ending, ending)
    return ending if stem and ending in READERS else None


def _format_of(file: File) -> str:
    kind = _by_name(file.name)
    if kind is None and not is_zarr(file):
        raise InputError(
            f"{file} is not a Zarr store, and its name tells no other format. Name one with "
            f"format= (--format): {', '.join(READERS)}. Save a spreadsheet as CSV first."
        )
    return kind or "zarr"


def _only_format(kinds: set[str], files: Sequence[File]) -> str:
    kind = min(kinds)
    if len(kinds) > 1 or (len(files) > 1 and kind not in TABLES):
        raise InputError(
            "Several files must be all CSV or all Parquet, and these are "
            f"{' and '.join(sorted(kinds))}: {listed([file.name for file in files])}."
        )
    return kind
