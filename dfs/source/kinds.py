"""Telling objects of optional or slow libraries, without importing those libraries."""

import sys
from typing import Any


def _is_a(data: Any, module: str, name: str) -> bool:
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def is_pandas_frame(data: Any) -> bool:
    return _is_a(data, "pandas", "DataFrame")


def is_dask_frame(data: Any) -> bool:
    return _is_a(data, "dask.dataframe", "DataFrame")


def is_frame(data: Any) -> bool:
    return is_pandas_frame(data) or is_dask_frame(data)


def is_anndata_object(data: Any) -> bool:
    return _is_a(data, "anndata", "AnnData")


def is_data_array(data: Any) -> bool:
    return _is_a(data, "xarray", "DataArray")


def is_xarray_dataset(data: Any) -> bool:
    return _is_a(data, "xarray", "Dataset")
