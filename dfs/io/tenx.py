"""What 10x Genomics' Cell Ranger writes: a folder of three files, or one HDF5 file.

Both hold a row for each gene. They open as scanpy reads them, with a row for each cell.
"""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dfs.dataset.dataset import Dataset
from dfs.dataset.table import ROW_NAMES, Table
from dfs.errors import InputError, explained, require
from dfs.files import File
from dfs.io.anndata import annotated
from dfs.io.arrays import SPARSE_ARRAYS
from dfs.io.hdf5 import check_intact, hdf5_dataset, lazy_array, open_hdf5
from dfs.io.matrix_market import open_matrix_market
from dfs.io.options import ReadOptions, choose_key
from dfs.io.staging import Staging
from dfs.parameters import listed

# GEO puts the sample's name in front of each of the three names.
MATRIX_NAME = re.compile(r"(?P<prefix>[^/]*)matrix\.mtx(\.gz)?")
FEATURES_NAME = re.compile(r"(?P<prefix>[^/]*)(features|genes)\.tsv(\.gz)?")
GENES = "Gene Expression"
BARCODES_A_BLOCK = 2**18

# scanpy's names for the columns of features.tsv, and for the arrays of an .h5 file.
FEATURE_COLUMNS = ("gene_ids", "name", "feature_types")
FEATURE_ARRAYS = {"id": "gene_ids", "feature_type": "feature_types"}
PROBE_ARRAYS = {**FEATURE_ARRAYS, "gene_id": "gene_ids", "id": "probe_ids"}


def is_10x_folder(folder: File) -> bool:
    return _find(folder, "matrix.mtx") is not None


def has_10x_tables(matrix: File) -> bool:
    """Return whether this is a Matrix Market file with its genes and barcodes in its folder."""
    return MATRIX_NAME.fullmatch(matrix.name) is not None and all(_tables_of(matrix))


def open_10x(place: File, reading: ReadOptions) -> Dataset:
    require("anndata", "anndata")
    reading.allow("10x input", "key", "sample_dim")
    if reading.sample_dim not in (None, 1):
        raise InputError(
            f"The cells of {place} are its columns, so leave out sample_dim= (--sample-dim). To "
            "read a .mtx file by itself, say format='mtx' (--format mtx)."
        )
    matrix = place.unpacked() if MATRIX_NAME.fullmatch(place.name) else _find(place, "matrix.mtx")
    return _from_tables(matrix, reading) if matrix else _from_hdf5(place, reading)


def _find(folder: File, *names: str) -> File | None:
    files = (folder / f"{name}{ending}" for name in names for ending in (".gz", ""))
    return next((file.unpacked() for file in files if file.kind() == "file"), None)


def _tables_of(matrix: File) -> tuple[File | None, File | None]:
    folder, prefix = matrix.parent, matrix.name.rpartition("matrix.mtx")[0]
    features = _find(folder, f"{prefix}features.tsv", f"{prefix}genes.tsv")
    barcodes = _find(folder, f"{prefix}barcodes.tsv")
    if barcodes and not features:  # a GEO series may list the genes once for all its samples
        names = folder.listing()
        samples = {found["prefix"] for found in map(MATRIX_NAME.fullmatch, names) if found}
        shared = [
            it[0]
            for it in map(FEATURES_NAME.fullmatch, names)
            if it and it["prefix"] not in samples
        ]
        features = _find(folder, *shared) if len(shared) == 1 else None
    return features, barcodes


def _from_tables(matrix: File, reading: ReadOptions) -> Dataset:
    features, barcodes = _tables_of(matrix)
    if features is None or barcodes is None:
        lacking = "barcodes.tsv" if features else "features.tsv or genes.tsv"
        raise InputError(
            f"{matrix} has no {lacking} in its folder. Restore that. Or read the matrix without "
            "names, by its own path and with sample_dim=1 (--sample-dim 1)."
        )

    options: Any = {"sep": "\t", "header": None, "dtype": object, "keep_default_na": False}
    with explained(f"read {features}"), features.open() as stream:
        table = pd.read_csv(stream, **options)
    with (
        explained(f"read {barcodes}"),
        barcodes.open() as stream,
        pd.read_csv(stream, chunksize=BARCODES_A_BLOCK, **options) as frames,
    ):
        schema = pa.schema({ROW_NAMES: pa.string()})
        blocks = (pa.table([frame[0]], schema=schema) for frame in frames)
        obs = Staging(reading.block_bytes).keep_table(blocks, schema)
    dataset = open_matrix_market(matrix, replace(reading, key=None, sample_dim=1))
    columns = {name: table[at] for at, name in enumerate(FEATURE_COLUMNS) if at in table}
    return _described(dataset, obs, columns, reading.key, matrix)


def _from_hdf5(file: File, reading: ReadOptions) -> Dataset:
    check_intact(file)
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
        dataset = hdf5_dataset(file, arrays, (n_cells, n_genes), 0, reading)
        labels = {"filtered_barcodes": "filtered_barcodes", ROW_NAMES: "barcodes"}
        obs = {name: lazy_array(file, group[key]) for name, key in labels.items() if key in group}
        columns = _feature_arrays(group)
    feature_type = None if is_old else reading.key
    return _described(dataset, Table.of_arrays(obs, file), columns, feature_type, file)


def _feature_arrays(group: Any) -> dict[str, Any]:
    features = group.get("features") or {"id": group["genes"], "name": group["gene_names"]}
    names = PROBE_ARRAYS if "gene_id" in features else FEATURE_ARRAYS
    return {
        names.get(key, key): array.asstr("utf-8")[:] if array.dtype.kind in "SO" else array[:]
        for key, array in features.items()
        if key != "_all_tag_keys" and getattr(array, "shape", None) == features["name"].shape
    }


def _described(
    dataset: Dataset, obs: Table, columns: dict[str, Any], key: str | None, place: File
) -> Dataset:
    """Return the dataset with names and barcodes, and only its genes unless `key` names others."""
    from anndata.utils import make_index_unique

    var, n_barcodes = pd.DataFrame(columns), obs.read([ROW_NAMES]).n_rows
    if (n_barcodes, len(var)) != dataset.shape:
        raise InputError(
            f"{place} has {dataset.n_features:,} rows and {dataset.n_rows:,} columns, but comes "
            f"with {len(var):,} features and {n_barcodes:,} barcodes. Each feature needs a "
            "row, and each barcode a column."
        )
    var.index = pd.Index(var.pop("name") if "name" in var else var["gene_ids"]).rename(None)
    var.index = make_index_unique(var.index)
    types = np.asarray(var.get("feature_types", [GENES] * len(var)), object)
    counts = Counter(types)
    chosen = choose_key(counts, [GENES] if GENES in counts else list(counts), key, place)
    obs = replace(obs, index=(ROW_NAMES, None), gaps=dict.fromkeys(obs.names, False))
    dataset = annotated(dataset, obs, var)
    if len(counts) == 1:
        return dataset
    others = [f"{count:,} of {name!r}" for name, count in counts.items() if name != chosen]
    note = f"Only genes were read, and not the {listed(others)}: key= (--key) takes those."
    return replace(
        dataset.take_columns(np.flatnonzero(types == chosen)), notes=() if key else (note,)
    )
