"""Transforms that leave lazy input lazy."""

from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted

from dfs.errors import InputError
from dfs.records import Array, Block
from dfs.source.checks import check_matrix
from dfs.source.dask_array import is_sparse
from dfs.source.dataset import Dataset
from dfs.source.matrix import column_names, is_dask_frame, is_lazy_input, opened


class LazyTransforms:
    """Comes before `SelectorMixin`, whose transforms and pandas output would load X whole."""

    def transform(self: Any, X: Any) -> Any:
        """The selected columns of X, in their order in X.

        An array or frame comes back as the same kind. A Zarr array, dataset or path comes back as
        a Dask array. Of lazy input nothing is read: only its shape and names are checked.
        """
        check_is_fitted(self)
        if not is_lazy_input(X):
            reduced = SelectorMixin.transform(self, X)
            if sparse.issparse(X) and X.format in ("csc", "coo"):  # scikit-learn made it CSR
                return reduced.asformat(X.format)
            as_frame = isinstance(X, pd.DataFrame) and isinstance(reduced, np.ndarray)
            return _frame_columns(self, X) if as_frame else reduced
        X = opened(X)
        columns = self.get_support(indices=True)
        array = X.X if isinstance(X, Dataset) else X
        _check_width(self, array, self.n_features_in_)
        _check_names(column_names(X), getattr(self, "feature_names_in_", None))
        if is_dask_frame(X):
            return X.iloc[:, columns.tolist()]
        return _by_rows(array, len(columns), _narrowed, columns)

    def fit_transform(self: Any, X: Any, y: Any = None) -> Any:
        """Fit, and return the selected columns of X."""
        X = opened(X)
        return self.fit(X, y).transform(X)

    def inverse_transform(self: Any, X: Any) -> Any:
        """Put the selected columns back in their places, among columns of zeros."""
        if not is_lazy_input(X):
            return SelectorMixin.inverse_transform(self, X)
        X, support = opened(X), self.get_support()
        array = X.X if isinstance(X, Dataset) else X.to_dask_array() if is_dask_frame(X) else X
        _check_width(self, array, support.sum())
        return _by_rows(array, len(support), _widened, support)


def _frame_columns(selector: Any, frame: pd.DataFrame) -> pd.DataFrame:
    """Names agree with `get_feature_names_out`, even after a fit on unnamed columns."""
    reduced = frame.iloc[:, selector.get_support()]
    renamed = column_names(frame) is not None and not hasattr(selector, "feature_names_in_")
    return reduced.set_axis(selector.get_feature_names_out(), axis=1) if renamed else reduced


def _check_width(selector: Any, array: Any, expected: int) -> None:
    if not is_dask_frame(array):
        check_matrix(array.shape, array.dtype, may_be_empty=True)
    width = len(array.columns) if is_dask_frame(array) else array.shape[1]
    if width != expected:
        raise InputError(
            f"X has {width} features, but {type(selector).__name__} is expecting {expected} "
            "features as input."
        )


def _check_names(names: Array | None, fitted: Array | None) -> None:
    if names is not None and fitted is not None and (names != fitted).any():
        column = int((names != fitted).argmax())
        raise InputError(
            "The feature names should match those that were passed during fit. Column "
            f"{column} is {names[column]!r}, and was {fitted[column]!r}."
        )


def _by_rows(array: da.Array, width: int, function: Any, argument: Array) -> da.Array:
    whole_rows = array if array.numblocks[1] == 1 else array.rechunk({1: -1})
    chunks = whole_rows.chunks[0], (width,)
    return whole_rows.map_blocks(function, columns=argument, chunks=chunks, meta=array._meta)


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
