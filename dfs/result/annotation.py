"""A result's columns in an AnnData object, where scanpy finds them."""

from __future__ import annotations

import json
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dfs.blocks.job import job
from dfs.dataset.dataset import distinct_names
from dfs.errors import InputError, warn
from dfs.io.opening import open_input
from dfs.kernels.counts import holds_counts
from dfs.parameters import listed
from dfs.result.groups import verdict_of
from dfs.result.matching import (
    ABSENT,
    check_repeats,
    distinct_as_in_fit,
    fitted_names,
    match_by_position,
    names_as_in_fit,
    reading_like,
)
from dfs.result.prediction import picked_blocks, predictions
from dfs.types import Array, Block

if TYPE_CHECKING:
    from dfs.result.result import Result


def annotate(result: Result, adata: Any, prefix: str, highly_variable: bool) -> None:
    if not hasattr(adata, "var_names"):
        raise InputError(f"annotate takes an AnnData object; got {type(adata).__name__}.")
    columns = _fitted_columns(names_as_in_fit(result, adata.var), result)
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
    if result._verdict is not None:
        annotate_groups(result, adata, f"{prefix}_group")


def _fitted_columns(given: list[str], result: Result) -> Array:
    """Return each name's column in the fit, or `ABSENT`."""
    from anndata.utils import make_index_unique

    fitted = result.feature_names
    if match_by_position(distinct_names(given), fitted):
        return np.arange(len(given))
    columns = {name: column for column, name in enumerate(fitted)}
    # The second "A" is "A.1" here. AnnData's var_names_make_unique calls it "A-1", if that is free.
    stems = (name.rpartition(".") for name in fitted)
    own = [
        stem if end.isdecimal() and stem in columns else stem + dot + end
        for stem, dot, end in stems
    ]
    if result._record.repeated_names:  # else they may have been made distinct before the fit
        own = fitted_names(result)
    with warnings.catch_warnings(action="ignore"):  # of a name that is not free
        aliases = dict(zip(make_index_unique(pd.Index(own, object)), fitted, strict=True))
    given = [name if name in columns else aliases.get(name, name) for name in given]
    check_repeats(given, result, result.selected)
    return np.array([columns.get(it, ABSENT) for it in distinct_as_in_fit(given, result)], np.int64)


def annotate_groups(result: Result, adata: Any, column: str) -> None:
    verdict = verdict_of(result)
    of_counts, fitted = verdict.classifier.features.of_counts, result._record.layer
    keys = [fitted or "X", *(["X", "counts", "raw"] if of_counts else [])]
    reasons = []
    for key in dict.fromkeys(keys):
        try:
            codes = _groups(result, adata, key)
        except InputError as error:
            reasons.append(str(error))
        else:  # scanpy wants text, and no category without cells
            groups = pd.Categorical.from_codes(codes, list(map(str, verdict.labels)))
            adata.obs[column] = groups.remove_unused_categories()
            return
    reason = "The fit had raw counts, and neither X, layers['counts'] nor raw has the picks'."
    earlier = " The one that is there is from an earlier call." * (column in adata.obs)
    warn(f"obs[{column!r}] was not written. {reason if of_counts else reasons[0]}{earlier}")


@job()
def _groups(result: Result, adata: Any, key: str) -> Array:
    dataset = open_input(adata, replace(reading_like(result), key=key))
    # Counts that were only scaled to one total would pass the check of `predictions`.
    is_whole = verdict_of(result).classifier.features.of_counts
    if is_whole and picked_blocks(result, dataset).reduce(_has_other_values):
        raise InputError(f"{key} does not hold raw counts.")
    return predictions(result, dataset).gather()["group"]


def _has_other_values(block: Block) -> int:
    return int(not holds_counts(block))
