"""All columns again from the picked ones, by the least squares that the summary holds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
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
from dfs.types import Array, ArrayRecord, Block

if TYPE_CHECKING:
    from dfs.result.result import Result

IRREVERSIBLE = {
    NormalizeCounts: "scaled each row to one total (normalize), and the picks do not tell a row's "
    "own. Fit with normalize=None",
    UnitRows: "scaled each row to length 1 (scale='l2', the default for sparse input), and the "
    "picks do not tell a row's own. Fit with scale='zscore' or 'center'",
    Rank: "replaced each value with its rank (scale='rank'). Fit with scale='zscore' or 'center'",
}


@dataclass(frozen=True, eq=False)
class Decoder(ArrayRecord):
    """The picks are taken in their order in the fit's X."""

    picks: Array
    weights: Array
    mean: Array
    """NaN for a column of which the fit saw no value."""
    fills_missing: bool
    codes: FillCodes | None
    """The step for the picks, so that a code in one does not spoil the other columns."""

    @classmethod
    def of(cls, result: Result) -> Decoder:
        summary, picks = summary_of(result).of_real_values, np.sort(result.selected)
        unknown, codes = summary.excluded, None
        for step in summary.steps:
            if reason := IRREVERSIBLE.get(type(step)):
                raise InputError(
                    f"The columns cannot be rebuilt in their own units: the fit {reason}."
                )
            if isinstance(step, AsNumbers) and len(step.scored):
                raise InputError(
                    "The columns cannot be rebuilt in their own units: the fit had categories. "
                    "Fit a ReconstructionSelector, with as_features= for the categories."
                )
            if isinstance(step, BlankEmpty):
                unknown = unknown | step.mask
            if isinstance(step, FillCodes):
                codes = step.of_columns(picks)
        fills = result.parameters.get("nan_policy") == "mean"
        fills |= any(isinstance(step, AsNumbers) for step in summary.steps)
        mean = np.where(unknown, np.nan, summary.mean)
        return cls(picks, summary.decoder(picks)[0], mean, fills, codes)

    def __call__(self, picked: Block) -> Array:
        picked = as_dense(picked)
        centred = (self.codes(picked) if self.codes else picked) - self.mean[self.picks]
        is_blank = np.isnan(centred) & (self.fills_missing | np.isnan(self.mean[self.picks]))
        rebuilt = np.where(is_blank, 0, centred) @ self.weights
        rebuilt += self.mean
        rebuilt[:, self.picks] = np.where(is_blank, self.mean[self.picks], picked)
        return rebuilt.astype(working_dtype(picked.dtype), copy=False)


def reconstructed(result: Result, X: Any) -> Any:
    decoder, grid = Decoder.of(result), result._record.grid
    is_gridded = grid is not None and len(grid.dims) > 1
    if is_frame(X) and not is_gridded:
        return _frame(result, decoder, X)
    dataset = _opened(result, X)
    places = _places(places_by_name(dataset, result, decoder.picks), dataset.shape[1], decoder)
    width, picked = len(decoder.mean), dataset.blocks.map(take_columns, places)
    rows: Any
    if _is_in_memory(X):
        rows = decoder(picked.gather())
    else:  # a block of a few picks may be far too tall to hold with all columns
        picked = picked.reblock(aligned_bounds(picked.bounds, 8 * width))
        rows = picked.map(_decoded, decoder).to_dask((width,), working_dtype(dataset.dtype))
    if grid is None or not (is_gridded or is_data_array(X)):
        return rows
    return grid.unflattened(rows, _row_coordinates(grid, X, dataset))


def _opened(result: Result, X: Any) -> Dataset:
    if is_data_array(X):
        return open_dataset(X, sample_dim=samples_of(X, result._record.grid))
    return open_input(X if is_frame(X) or is_lazy_input(X) else _as_array(X), reading_like(result))


def _as_array(X: Any) -> Any:
    return X if sparse.issparse(X) else np.asanyarray(X)


def _is_in_memory(X: Any) -> bool:
    if is_data_array(X):
        return X.variable._in_memory  # no public name tells one that is only opened
    if is_anndata_object(X):
        return not getattr(X, "isbacked", True) and not is_lazy_input(X.X)
    return not is_dask_frame(X) if is_frame(X) else not is_lazy_input(X)


def _places(by_name: Array | None, width: int, decoder: Decoder) -> Array:
    if by_name is None and width != len(decoder.picks):
        raise InputError(
            f"X_selected has {width} columns, and there are {len(decoder.picks)} picks. Give it "
            "what transform or apply made: the picks, in their order in X."
        )
    return np.arange(width) if by_name is None else by_name


def _decoded(block: Block, decoder: Decoder) -> Array:
    return decoder(block)


def _frame(result: Result, decoder: Decoder, frame: Any) -> Any:
    found = find_names(*column_naming(frame.columns), result, decoder.picks)
    picked = frame.iloc[:, _places(found, len(frame.columns), decoder).tolist()]
    if is_dask_frame(frame):
        meta = _rebuilt_frame(picked._meta, decoder, result.feature_names)
        return picked.map_partitions(_rebuilt_frame, decoder, result.feature_names, meta=meta)
    return _rebuilt_frame(picked, decoder, result.feature_names)


def _rebuilt_frame(picked: Any, decoder: Decoder, names: Array) -> Any:
    import pandas as pd

    values = picked.to_numpy(np.float64, na_value=np.nan)
    return pd.DataFrame(decoder(values), picked.index, names)


def _row_coordinates(grid: Grid, X: Any, dataset: Dataset) -> dict[str, Any]:
    if not is_data_array(X):
        known = dict(grid.label_attributes)
        return row_coordinates(
            dataset.table.select([it for it in dataset.label_names if it in known]), grid
        )
    samples = (samples_of(X, grid),)
    along = ((name, it) for name, it in X.coords.items() if it.dims == samples)
    return {name: (grid.sample_dim, it.data, it.attrs, it.encoding) for name, it in along}
