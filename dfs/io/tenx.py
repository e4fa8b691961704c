"""What 10x Genomics' Cell Ranger writes: a folder of three files, or one HDF5 file.

Both hold a row for each gene. They open as scanpy reads them, with a row for each cell.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from fsspec.utils import infer_compression

from dfs.errors import InputError
from dfs.io.arrays import SPARSE_ARRAYS, StoredCsr, compressed_dataset
from dfs.io.dataset import TEXT, Columns, Dataset, Labels, label_values, named, with_columns
from dfs.io.files import File, explained, require
from dfs.io.hdf5 import Hdf5Array, open_hdf5, with_chunks_checked
from dfs.io.matrix_market import open_matrix_market
from dfs.io.obs import ROW_NAMES
from dfs.io.options import ReadOptions, choose_key
from dfs.parameters import listed

# GEO puts the sample's name in front of each of the three names.
MATRIX_NAME = re.compile(r"(?P<prefix>[^/]*)matrix\.mtx(\.gz)?")
GENES = "Gene Expression"

# scanpy's names for the columns of features.tsv, and for the arrays of an .h5 file.
FEATURE_COLUMNS = ("gene_ids", "name", "feature_types")
FEATURE_ARRAYS = {
    "features/id": "gene_ids",
    "features/name": "name",
    "features/feature_type": "feature_types",
    "features/genome": "genome",
    "genes": "gene_ids",
    "gene_names": "name",
}


@dataclass(frozen=True)
class Barcodes:
    """A fit needs only their number, so they are read when asked for."""

    count: int
    read: Callable[[], Any]

    def labels(self, names: Sequence[str]) -> Columns:
        return Labels.of({ROW_NAMES: label_values(self.read(), TEXT)}).read(names)

    def annotations(self, var: Any) -> dict[str, Any]:
        import pandas as pd

        return {"obs": pd.DataFrame(index=label_values(self.read(), TEXT)), "var": var}


def is_10x_folder(folder: File) -> bool:
    return _find(folder, "matrix.mtx") is not None


def has_10x_tables(matrix: File) -> bool:
    """Whether this is a Matrix Market file with its genes and barcodes beside it."""
    return MATRIX_NAME.fullmatch(matrix.name) is not None and all(_tables_beside(matrix))


def open_10x(place: File, reading: ReadOptions) -> Dataset:
    require("anndata", "anndata")
    reading.allow("10x input", "key", "sample_dim")
    if reading.sample_dim not in (None, 1):
        raise InputError(
            f"The cells of {place} are its columns, so leave out sample_dim= (--sample-dim). To "
            "read a .mtx file by itself, say format='mtx' (--format mtx)."
        )
    if MATRIX_NAME.fullmatch(place.name):
        return _from_tables(replace(place, compression=infer_compression(place.name)), reading)
    if matrix := _find(place, "matrix.mtx"):
        return _from_tables(matrix, reading)
    return _from_hdf5(place, reading)


def _find(folder: File, *names: str) -> File | None:
    files = (folder / f"{name}{ending}" for name in names for ending in (".gz", ""))
    found = next((file for file in files if file.kind() == "file"), None)
    return found and replace(found, compression=infer_compression(found.name))


def _tables_beside(matrix: File) -> tuple[File | None, File | None]:
    prefix = matrix.name.rpartition("matrix.mtx")[0]
    features = _find(matrix.parent, f"{prefix}features.tsv", f"{prefix}genes.tsv")
    return features, _find(matrix.parent, f"{prefix}barcodes.tsv")


def _from_tables(matrix: File, reading: ReadOptions) -> Dataset:
    features, barcodes = _tables_beside(matrix)
    if features is None or barcodes is None:
        lacking = "barcodes.tsv" if features else "features.tsv or genes.tsv"
        raise InputError(
            f"{matrix} has no {lacking} beside it. Restore that; or read the matrix without names, "
            "by its own path and with sample_dim=1 (--sample-dim 1)."
        )
    table = _read_table(features)
    columns = {name: table[at] for at, name in enumerate(FEATURE_COLUMNS) if at in table}
    dataset = open_matrix_market(matrix, ReadOptions(sample_dim=1))
    with explained(f"read {barcodes}"), barcodes.open() as stream:
        count = sum(1 for line in stream if line.strip())
    cells = Barcodes(count, partial(_first_column, barcodes))
    return _described(dataset, cells, columns, reading.key, matrix)


def _read_table(file: File) -> Any:
    import pandas as pd

    with explained(f"read {file}"), file.open() as stream:
        return pd.read_csv(stream, sep="\t", header=None, dtype=str, keep_default_na=False)


def _first_column(file: File) -> Any:
    return _read_table(file)[0]


def _from_hdf5(file: File, reading: ReadOptions) -> Dataset:
    with open_hdf5(file) as root:
        groups = [name for name in root if f"{name}/barcodes" in root and f"{name}/indptr" in root]
        if not groups:
            raise InputError(
                f"{file} is HDF5, but holds no matrix of Cell Ranger's. If it is AnnData, NetCDF "
                "or MATLAB's, say so with format= (--format): h5ad, netcdf or mat."
            )
        # Before version 3 each genome has a group, and all features are genes.
        is_old = groups != ["matrix"]
        group = root[choose_key(groups, groups, reading.key if is_old else None, file)]
        n_genes, n_cells = map(int, group["shape"][:])
        arrays = [group[name] for name in SPARSE_ARRAYS]
        data, indices, indptr = (Hdf5Array.of(file, array) for array in arrays)
        dataset = compressed_dataset(StoredCsr(data, indices, indptr, (n_cells, n_genes)), 0, file)
        dataset = with_chunks_checked(dataset, arrays, reading.missing_chunks, file)
        columns = {name: _texts(group[at]) for at, name in FEATURE_ARRAYS.items() if at in group}
        stored = Hdf5Array.of(file, group["barcodes"])
    barcodes = Barcodes(stored.shape[0], partial(stored.__getitem__, ()))
    return _described(dataset, barcodes, columns, None if is_old else reading.key, file)


def _texts(array: Any) -> Any:
    return array.asstr("utf-8")[:]


def _described(
    dataset: Dataset, barcodes: Barcodes, columns: dict[str, Any], key: str | None, place: File
) -> Dataset:
    """With names and annotations, and with the features of one type: genes, unless `key` says."""
    import pandas as pd
    from anndata.utils import make_index_unique

    var = pd.DataFrame(columns)
    if (barcodes.count, len(var)) != dataset.shape:
        raise InputError(
            f"{place} has {dataset.shape[1]:,} rows and {dataset.shape[0]:,} columns, but comes "
            f"with {len(var):,} features and {barcodes.count:,} barcodes. Each feature needs a "
            "row, and each barcode a column."
        )
    var.index = pd.Index(var.pop("name") if "name" in var else var["gene_ids"]).rename(None)
    var.index = make_index_unique(var.index)
    types = np.asarray(var.get("feature_types", [GENES] * len(var)), object)
    counts = dict(zip(*np.unique(types, return_counts=True), strict=True))
    chosen = choose_key(counts, [GENES] if GENES in counts else list(counts), key, place)
    if len(counts) > 1:
        kept = np.flatnonzero(types == chosen)
        dataset, var = with_columns(dataset, kept), var.iloc[kept]
    if len(counts) > 1 and key is None:
        others = [f"{count:,} of {name!r}" for name, count in counts.items() if name != chosen]
        note = f"Only genes were read, and not the {listed(others)}: key= (--key) takes those."
        dataset = replace(dataset, _notes=(note,))
    return replace(
        named(dataset, var.index),
        _labels=Labels((ROW_NAMES,), barcodes.labels),
        _annotations=partial(barcodes.annotations, var),
    )
