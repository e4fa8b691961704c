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

from dfs.dataset.dataset import Dataset, check_matrix, distinct_names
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
from dfs.io.options import ReadOptions
from dfs.io.roles import with_categories
from dfs.io.xarray import samples_of
from dfs.result.matching import (
    check_same_features,
    columns_in,
    find_names,
    places_by_name,
    reading_like,
)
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
        columns = self.get_support(indices=True)
        record, names = self.result_._record, self.result_.feature_names[columns]
        if record.categories and is_arrow_table(X):
            return X.select(names.tolist())
        if not is_frame(X) and not set(names).isdisjoint(record.categories):
            return _as_dask_frame(open_input(X, reading_like(self.result_)), self.result_, columns)
        if is_frame(X) and (record.expanded or record.categories):
            if expanded := record.expanded:
                X = (X.map_partitions if is_dask_frame(X) else X.pipe)(expanded_frame, expanded)
            places = find_names(list(map(str, X.columns)), "named", self.result_, columns)
            return X.iloc[:, np.asarray(places).tolist()]
        if np.ma.isMaskedArray(X):  # scikit-learn would drop the mask
            check_matrix(X.shape, X.dtype)
            _check_width(self, X.shape[1], self.n_features_in_)
            return X[:, columns]
        if (places := _by_other_names(self, X, columns)) is not None:
            return X.iloc[:, places.tolist()]
        if not is_lazy_input(X, reading_like(self.result_)):
            reduced = SelectorMixin.transform(self, X)
            if is_pandas_frame(reduced):  # scikit-learn checks a frame only if it makes an array
                finite = not get_tags(self).input_tags.allow_nan
                check_array(X, dtype=None, ensure_all_finite=finite)
            if sparse.issparse(X) and X.format in ("csc", "coo"):  # scikit-learn made it CSR
                return reduced.asformat(X.format)
            as_frame = is_pandas_frame(X) and isinstance(reduced, np.ndarray)
            return _frame_columns(self, X, columns) if as_frame else reduced
        if is_frame(X):
            return _frame_columns(self, X, _features_of(self, X)[columns])
        if is_data_array(X):
            return _data_array_columns(self, X, columns)
        array, columns = _array_and_places(self, X, columns)
        if is_anndata_object(X):
            return X[:, columns] if getattr(X, "isbacked", True) else X[:, columns].copy()
        return _by_rows(array, len(columns), _narrowed, columns)

    def fit_transform(self: Any, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """Fit, with parameters such as `batch`, and return the selected columns of X."""
        X = self._as_table(X, y, fit_params.get("batch"), None) if is_location(X) else X
        return self.fit(X, y, **fit_params).transform(X)

    def inverse_transform(self: Any, X: Any) -> Any:
        """Put the selected columns back in their places, among columns of zeros."""
        if not is_lazy_input(X) or is_pandas_frame(X):
            return SelectorMixin.inverse_transform(self, X)
        support = self.get_support()
        array = _as_array(X.to_dask_array() if is_dask_frame(X) else X)
        _check_width(self, array.shape[1], support.sum())
        return _by_rows(array, len(support), _widened, support)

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


def _has_string_names(columns: Any) -> bool:
    """Return whether scikit-learn takes a frame's column labels for names."""
    return len(columns) > 0 and all(isinstance(name, str) for name in columns)


def _as_array(X: Any) -> da.Array:
    if not isinstance(X, da.Array):  # opening one would compute any unknown chunk sizes
        return open_dataset(X).X
    check_matrix(X.shape, X.dtype, may_be_empty=True)
    return X


def _array_and_places(selector: Any, X: Any, columns: Array) -> tuple[da.Array, Array]:
    dataset = None if isinstance(X, da.Array) else open_input(X, reading_like(selector.result_))
    array = _as_array(X if dataset is None else dataset.X)
    places = None if dataset is None else places_by_name(dataset, selector.result_, columns)
    if places is None:
        _check_width(selector, array.shape[1], selector.n_features_in_)
    return array, columns if places is None else places


def _by_other_names(selector: Any, X: Any, columns: Array) -> Array | None:
    """Return the picks' places in a frame whose names are not strings, such as wavelengths."""
    if not is_frame(X) or _has_string_names(X.columns) or not len(X.columns):
        return None
    features = np.array(frame_roles(X, ReadOptions()).features)
    places = find_names(*column_naming(X.columns[features]), selector.result_, columns)
    return None if places is None else features[places]


def _data_array_columns(selector: Any, array: Any, columns: Array) -> Any:
    import xarray

    fitted = selector.result_._record.grid
    samples = samples_of(array, fitted)
    dims = [dim for dim in array.dims if dim != samples]
    dataset = open_dataset(array.transpose(samples, *dims), sample_dim=samples)
    _, places = _array_and_places(selector, dataset, columns)
    if len(dims) == 1:
        return array.isel({dims[0]: places})
    cells = np.unravel_index(places, [array.sizes[dim] for dim in dims])
    points = {dim: xarray.Variable(FEATURE, at) for dim, at in zip(dims, cells, strict=True)}
    picked = array.isel(points).transpose(samples, FEATURE)
    return picked.assign_coords({FEATURE: selector.result_.feature_names[columns]})


def _features_of(selector: Any, frame: Any) -> Array:
    """Return the places of a frame's features, which include any that the fit used."""
    fitted = set(getattr(selector, "feature_names_in_", ()))
    used = tuple(name for name in frame.columns if name in fitted)
    features = frame_roles(
        frame, replace(reading_like(selector.result_), as_features=used)
    ).features
    is_named = _has_string_names(frame.columns[features])
    names = distinct_names(frame.columns)[features] if is_named else None
    _check_columns(selector, len(features), names)
    return np.array(features)


def _frame_columns(selector: Any, frame: Any, columns: Array) -> Any:
    """Return a frame's columns, named as `get_feature_names_out` names them."""
    reduced = frame.iloc[:, columns.tolist()]
    differ = frame.columns.has_duplicates or not hasattr(selector, "feature_names_in_")
    if differ and _has_string_names(frame.columns):
        reduced.columns = selector.get_feature_names_out().tolist()
    return reduced


def _check_columns(selector: Any, width: int, names: Array | None) -> None:
    _check_width(selector, width, selector.n_features_in_)
    if names is not None and hasattr(selector, "feature_names_in_"):
        check_same_features(names, selector.feature_names_in_)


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


def _narrowed(block: Block, columns: Array) -> Block:
    return (
        block.tocsr()[:, columns].asformat(block.format)
        if sparse.issparse(block)
        else block[:, columns]
    )


def _widened(block: Block, columns: Array) -> Block:
    if is_sparse(block):
        rows = block.tocsr()
        entries = rows.data, np.flatnonzero(columns)[rows.indices], rows.indptr
        return type(rows)(entries, shape=(rows.shape[0], len(columns))).asformat(block.format)
    wide = np.zeros((len(block), len(columns)), block.dtype)
    wide[:, columns] = block
    return wide
