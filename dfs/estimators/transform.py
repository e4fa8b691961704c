"""Transforms that return the kind of thing they were given, and leave lazy input lazy."""

from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
from dask.array.utils import meta_from_array
from scipy import sparse
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_array, get_tags
from sklearn.utils.validation import check_is_fitted

from dfs.dataset.dataset import Dataset, check_matrix
from dfs.dataset.grid import FEATURE
from dfs.errors import InputError
from dfs.io.arrays import (
    is_anndata_object,
    is_arrow_table,
    is_dask_frame,
    is_data_array,
    is_frame,
    is_pandas_frame,
    is_sparse,
)
from dfs.io.frames import column_naming, expanded_frame, frame_roles
from dfs.io.opening import is_lazy_input, is_location, open_dataset, open_input
from dfs.io.roles import with_categories
from dfs.io.xarray import samples_of
from dfs.result.matching import check_same_features, columns_in, find_names, reading_like
from dfs.result.result import Result
from dfs.types import Array, Block


class LazyTransforms:
    """The transforms that replace `SelectorMixin`'s, which would load X whole."""

    def transform(self: Any, X: Any) -> Any:
        """Return the selected columns of X, in the order that they had in the fit's X.

        An array, frame, AnnData or DataArray comes back as the same kind, and a grid as samples by
        "feature". A Zarr array, dataset or path comes back as a Dask array, or as a Dask frame if a
        category is picked. The picks are found by name; but as scikit-learn asks, a frame of
        numbers whose names are strings needs the fit's columns.
        """
        check_is_fitted(self)
        result, columns = self.result_, self.get_support(indices=True)
        categories, names = result._record.categories, result.feature_names[columns].tolist()
        if is_frame(X):
            return _frame_columns(self, X, columns)
        if categories and is_arrow_table(X):
            return X.select(names)
        if not set(names).isdisjoint(categories):
            return _as_dask_frame(open_input(X, reading_like(result)), result, columns)
        if is_data_array(X):
            return _data_array_columns(self, X, columns)
        if isinstance(X, da.Array | np.ma.MaskedArray):  # scikit-learn would drop the mask
            return _narrowed(_checked(self, X, self.n_features_in_), columns)
        if not is_lazy_input(X):
            reduced = _by_scikit_learn(self, X)
            became_csr = sparse.issparse(X) and X.format in ("csc", "coo")
            return reduced.asformat(X.format) if became_csr else reduced
        dataset = open_input(X, reading_like(result))
        places = columns_in(dataset, result, columns)
        if is_anndata_object(X):
            return X[:, places] if getattr(X, "isbacked", True) else X[:, places].copy()
        return _narrowed(dataset.X, places)

    def fit_transform(self: Any, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """Fit, with parameters such as `batch`, and return the selected columns of X."""
        X = self._as_table(X, y, fit_params.get("batch"), None) if is_location(X) else X
        return self.fit(X, y, **fit_params).transform(X)

    def inverse_transform(self: Any, X: Any) -> Any:
        """Put the selected columns back in their places, among columns of zeros."""
        if not is_lazy_input(X) or is_pandas_frame(X):
            return SelectorMixin.inverse_transform(self, X)
        support, array = self.get_support(), X.to_dask_array() if is_dask_frame(X) else X
        if not isinstance(array, da.Array):  # opening one would compute any unknown chunk sizes
            array = open_dataset(array).X
        return _by_rows(_checked(self, array, support.sum()), len(support), _widened, support)

    def get_feature_names_out(self: Any, input_features: Any = None) -> Array:
        """Return the names of the selected columns, in their order in X."""
        # A pipeline passes the names of a frame's other columns too.
        if input_features is not None and hasattr(self, "feature_names_in_"):
            fitted = set(self.feature_names_in_)
            input_features = [name for name in input_features if name in fitted] or input_features
        if input_features is None and self.__sklearn_is_fitted__():
            return self.result_.feature_names[self.get_support()]
        return SelectorMixin.get_feature_names_out(self, input_features)


def _as_dask_frame(dataset: Dataset, result: Result, columns: Array) -> Any:
    """Return the picks as a lazy frame, in which a table's own columns keep their types."""
    import dask.dataframe as dd

    dataset = with_categories(dataset, result._record.categories)
    picked, table = dataset.take_columns(columns_in(dataset, result, columns)), dataset.table
    names = tuple(picked.feature_names)
    typed = table.select([name for name in names if name in table.names])
    frames = table.read(typed.names)
    if len(typed.names) < len(names):
        frames = frames.map(_with_numbers, picked.blocks, names)
    empty = _with_numbers(typed.schema.empty_table(), np.empty((0, len(names))), names)
    # Pandas' own types would differ among blocks with and without missing values.
    to_frame = partial(pa.Table.to_pandas, types_mapper=pd.ArrowDtype, ignore_metadata=True)
    parts = frames.map(to_frame).to_dask((), object).to_delayed(optimize_graph=False)
    return dd.from_delayed(list(parts), to_frame(empty), verify_meta=False)


def _with_numbers(typed: pa.Table, values: Array, names: tuple[str, ...]) -> pa.Table:
    own = typed.column_names
    return pa.table({it: typed[it] if it in own else values[:, at] for at, it in enumerate(names)})


def _by_scikit_learn(selector: Any, X: Any) -> Any:
    reduced = SelectorMixin.transform(selector, X)
    if is_pandas_frame(reduced):  # scikit-learn checks a frame only if it makes an array
        check_array(X, dtype=None, ensure_all_finite=not get_tags(selector).input_tags.allow_nan)
    return reduced


def _frame_columns(selector: Any, frame: Any, columns: Array) -> Any:
    """Return the picks of a pandas or Dask frame, named as `get_feature_names_out` names them."""
    result, fitted = selector.result_, getattr(selector, "feature_names_in_", None)
    if expanded := result._record.expanded:
        each_part = frame.map_partitions if is_dask_frame(frame) else frame.pipe
        frame = each_part(expanded_frame, expanded)
    if expanded or result._record.categories:
        places = find_names(list(map(str, frame.columns)), "named", result, columns)
        return frame.iloc[:, np.asarray(places).tolist()]
    reading, features = reading_like(result), np.arange(frame.shape[1])
    if has_roles := is_lazy_input(frame, reading):
        used = () if fitted is None else tuple(frame.columns.intersection(fitted))
        features = np.array(frame_roles(frame, replace(reading, as_features=used)).features)
    names, naming = column_naming(frame.columns[features])
    is_by_strings = all(isinstance(name, str) for name in frame.columns)
    if not is_by_strings and (places := find_names(names, naming, result, columns)) is not None:
        return frame.iloc[:, features[places].tolist()]  # such as wavelengths
    if has_roles:
        _check_width(selector, len(features), selector.n_features_in_)
        if is_by_strings and fitted is not None:
            check_same_features(names, fitted)
    elif not isinstance(reduced := _by_scikit_learn(selector, frame), np.ndarray):
        return reduced  # as `set_output` asks
    reduced = frame.iloc[:, features[columns].tolist()]
    if is_by_strings and (fitted is None or frame.columns.has_duplicates):
        reduced.columns = selector.get_feature_names_out().tolist()
    return reduced


def _data_array_columns(selector: Any, array: Any, columns: Array) -> Any:
    import xarray

    fitted = selector.result_._record.grid
    samples = samples_of(array, fitted)
    dims = [dim for dim in array.dims if dim != samples]
    dataset = open_dataset(array.transpose(samples, *dims), sample_dim=samples)
    places = columns_in(dataset, selector.result_, columns)
    if len(dims) == 1:
        return array.isel({dims[0]: places})
    cells = np.unravel_index(places, [array.sizes[dim] for dim in dims])
    points = {dim: xarray.Variable(FEATURE, at) for dim, at in zip(dims, cells, strict=True)}
    picked = array.isel(points).transpose(samples, FEATURE)
    return picked.assign_coords({FEATURE: selector.result_.feature_names[columns]})


def _checked(selector: Any, array: Any, width: int) -> Any:
    check_matrix(array.shape, array.dtype, may_be_empty=True)
    _check_width(selector, array.shape[1], width)
    return array


def _check_width(selector: Any, width: int, expected: int) -> None:
    if width != expected:
        raise InputError(
            f"X has {width} features, but {type(selector).__name__} is expecting {expected} "
            "features as input."
        )


def _by_rows(array: da.Array, width: int, function: Any, argument: Array) -> da.Array:
    whole_rows = array if array.numblocks[1] == 1 else array.rechunk({1: -1})
    chunks = whole_rows.chunks[0], (width,)
    return whole_rows.map_blocks(
        function, columns=argument, chunks=chunks, meta=meta_from_array(array)
    )


def _narrowed(array: Any, columns: Array) -> Any:
    if isinstance(array, da.Array):
        return _by_rows(array, len(columns), _narrowed, columns)
    if sparse.issparse(array):
        return array.tocsr()[:, columns].asformat(array.format)
    return array[:, columns]


def _widened(block: Block, columns: Array) -> Block:
    if is_sparse(block):
        rows = block.tocsr()
        entries = rows.data, np.flatnonzero(columns)[rows.indices], rows.indptr
        return type(rows)(entries, shape=(rows.shape[0], len(columns))).asformat(block.format)
    wide = np.zeros((len(block), len(columns)), block.dtype)
    wide[:, columns] = block
    return wide
