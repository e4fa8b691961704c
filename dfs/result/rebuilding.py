"""All columns again from the picked ones, by the least squares that the summary holds."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from dfs.blocks.resources import aligned_bounds
from dfs.dataset.dataset import Dataset
from dfs.dataset.grid import Grid
from dfs.errors import InputError
from dfs.io.arrays import is_anndata_object, is_dask_frame, is_data_array, is_frame
from dfs.io.frames import column_naming
from dfs.io.opening import is_lazy_input, open_dataset, open_input
from dfs.io.xarray import row_coordinates, samples_of
from dfs.kernels.block import as_dense, take_columns, working_dtype
from dfs.preprocessing.steps import (
    AsNumbers,
    BlankEmpty,
    FillCodes,
    NormalizeCounts,
    Rank,
    UnitRows,
)
from dfs.result.matching import find_names, places_by_name, reading_like
from dfs.result.record import summary_of
from dfs.selection.regression import SavedRegression
from dfs.types import Array, Block

if TYPE_CHECKING:
    from dfs.result.result import Result

IRREVERSIBLE = {
    NormalizeCounts: "scaled each row to one total (normalize), and the picks do not tell a row's "
    "own. Fit with normalize=None",
    UnitRows: "scaled each row to length 1 (scale='l2', the default for sparse input), and the "
    "picks do not tell a row's own. Fit with scale='zscore' or 'center'",
    Rank: "replaced each value with its rank (scale='rank'). Fit with scale='zscore' or 'center'",
}


def _regression(result: Result) -> tuple[SavedRegression, FillCodes | None]:
    """Return the least squares on the picks in their order in X, and any step for their codes.

    Its mean is NaN for a column of which the fit saw no value.
    """
    summary, picks = summary_of(result).of_real_values, np.sort(result.selected)
    unknown, codes = summary.excluded, None
    for step in summary.steps:
        reason = IRREVERSIBLE.get(type(step))
        if isinstance(step, AsNumbers) and len(step.scored):
            reason = "had categories. Fit a ReconstructionSelector, with as_features= for them"
        if reason:
            raise InputError(f"The columns cannot be rebuilt in their own units: the fit {reason}.")
        if isinstance(step, BlankEmpty):
            unknown = unknown | step.mask
        if isinstance(step, FillCodes):  # or a code in one pick would spoil the other columns
            codes = step.of_columns(picks)
    mean = np.where(unknown, np.nan, summary.mean)
    return replace(SavedRegression.of(summary, picks), mean=mean), codes


def _rebuilt(picked: Block, regression: SavedRegression, codes: FillCodes | None) -> Array:
    picked, picks = as_dense(picked), regression.picks
    rebuilt = regression(codes(picked) if codes else picked)
    if not regression.is_noisy:
        rebuilt[:, picks] = np.where(np.isnan(picked), rebuilt[:, picks], picked)
    return rebuilt.astype(working_dtype(picked.dtype), copy=False)


def reconstructed(result: Result, X: Any) -> Any:
    decoder, picks, grid = _regression(result), np.sort(result.selected), result._record.grid
    is_gridded = grid is not None and len(grid.dims) > 1
    if is_frame(X) and not is_gridded:
        found = find_names(*column_naming(X.columns), result, picks)
        frame = X.iloc[:, _places(found, len(X.columns), len(picks)).tolist()]
        given = result.feature_names, *decoder
        if not is_dask_frame(frame):
            return _rebuilt_frame(frame, *given)
        return frame.map_partitions(
            _rebuilt_frame, *given, meta=_rebuilt_frame(frame._meta, *given)
        )
    dataset, width = opened(result, X), len(result.feature_names)
    places = _places(places_by_name(dataset, result, picks), dataset.n_features, len(picks))
    picked = dataset.blocks.map(take_columns, places)
    rows: Any
    if is_in_memory(X):
        rows = _rebuilt(picked.gather(), *decoder)
    else:  # a block of a few picks may be far too tall to hold with all columns
        picked = picked.reblock(aligned_bounds(picked.bounds, 8 * width))
        rows = picked.map(_rebuilt, *decoder).to_dask((width,), working_dtype(dataset.dtype))
    if grid is None or not (is_gridded or is_data_array(X)):
        return rows
    return grid.unflattened(rows, _row_coordinates(grid, X, dataset))


def opened(result: Result, X: Any) -> Dataset:
    if is_data_array(X):
        return open_dataset(X, sample_dim=samples_of(X, result._record.grid))
    is_known = is_frame(X) or is_lazy_input(X) or sparse.issparse(X)
    return open_input(X if is_known else np.asanyarray(X), reading_like(result))


def is_in_memory(X: Any) -> bool:
    if is_data_array(X):
        return X.variable._in_memory  # no public name tells one that is only opened
    if is_anndata_object(X):
        return not getattr(X, "isbacked", True) and not is_lazy_input(X.X)
    return not is_dask_frame(X) if is_frame(X) else not is_lazy_input(X)


def _places(by_name: Array | None, width: int, n_picks: int) -> Array:
    if by_name is None and width != n_picks:
        raise InputError(
            f"X_selected has {width} columns, and there are {n_picks} picks. Give it what "
            "transform or apply made: the picks, in their order in X."
        )
    return np.arange(width) if by_name is None else by_name


def _rebuilt_frame(
    picked: Any, names: Array, regression: SavedRegression, codes: FillCodes | None
) -> Any:
    values = picked.to_numpy(np.float64, na_value=np.nan)
    return pd.DataFrame(_rebuilt(values, regression, codes), picked.index, names)


def _row_coordinates(grid: Grid, X: Any, dataset: Dataset) -> dict[str, Any]:
    if not is_data_array(X):
        known = [it for it in dataset.label_names if it in dict(grid.label_attributes)]
        return row_coordinates(dataset.table.select(known), grid)
    samples = (samples_of(X, grid),)
    along = ((name, it) for name, it in X.coords.items() if it.dims == samples)
    return {name: (grid.sample_dim, it.data, it.attrs, it.encoding) for name, it in along}
