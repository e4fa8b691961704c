"""A result's columns in an AnnData object, where scanpy finds them."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from dfs.errors import InputError
from dfs.io.dataset import distinct_names, match_by_position
from dfs.parameters import listed
from dfs.result.record import Record
from dfs.types import Array

ABSENT = -1


def annotate(result: Record, adata: Any, prefix: str, highly_variable: bool) -> None:
    if not hasattr(adata, "var_names"):
        raise InputError(f"annotate takes an AnnData object; got {type(adata).__name__}.")
    columns = _fitted_columns(distinct_names(adata.var_names), result.feature_names)
    if len(missing := result.selected[~np.isin(result.selected, columns)]):
        raise InputError(
            f"var_names lacks {len(missing):,} of the {len(result.selected):,} picks: "
            f"{listed(result.feature_names[missing])}. Name the genes as in the fit, or replace "
            "those picks with reselect(exclude=...)."
        )
    frame, picked = result.to_frame().reindex(columns), np.isin(columns, result.selected)
    for name in ("score", "rank"):
        adata.var[f"{prefix}_{name}"] = frame[name].to_numpy(copy=True)
    adata.var[f"{prefix}_selected"] = picked
    if highly_variable:
        adata.var["highly_variable"] = picked.copy()
    # HDF5 holds neither None in every release of anndata, nor lists of mixed types.
    plain = {
        name: value if isinstance(value, str | int | float) else json.dumps(value)
        for name, value in result.parameters.items()
    }
    adata.uns[prefix] = {"method": result.method, "params": plain}


def _fitted_columns(names: Array, fitted: Array) -> Array:
    """For each of the names, its column in the fit, or `ABSENT`."""
    if match_by_position(names, fitted):
        return np.arange(len(names))
    columns = {name: column for column, name in enumerate(fitted)}
    for column, name in enumerate(fitted):
        # The second "A" is "A.1" here, and "A-1" after AnnData's var_names_make_unique.
        stem, _, repeat = name.rpartition(".")
        if repeat.isdecimal() and stem in columns:
            columns.setdefault(f"{stem}-{repeat}", column)
    return np.array([columns.get(name, ABSENT) for name in names], np.int64)
