"""The conversions of one column: into Arrow, between Arrow's types, and back into NumPy.

Every reader and writer uses these, so that a value means the same on each route.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from dfs.types import Array

TEXT = np.dtype(object)
LONGEST_IN_FLOAT = 2**53
"""From this whole number on, float64 can no longer tell neighbours apart."""

VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
"""Few of Arrow's functions take a view."""
Column: TypeAlias = pa.Array | pa.ChunkedArray


def value_type(kind: pa.DataType) -> pa.DataType:
    """Return the type of a category's values, and any other type as it is."""
    return kind.value_type if types.is_dictionary(kind) else kind


def is_whole(kind: pa.DataType) -> bool:
    return types.is_integer(kind) or (types.is_decimal(kind) and kind.scale <= 0)


def is_number(kind: pa.DataType) -> bool:
    tests = types.is_integer, types.is_floating, types.is_boolean, types.is_decimal
    return any(test(kind) for test in tests)


def is_text(kind: pa.DataType) -> bool:
    return types.is_string(kind) or types.is_large_string(kind)


def is_list_of_numbers(kind: pa.DataType) -> bool:
    is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    return is_list and is_number(kind.value_type)


def number_dtype(kind: pa.DataType) -> np.dtype[Any]:
    return np.dtype(np.float64 if types.is_decimal(kind) else kind.to_pandas_dtype())


def arrow_type(dtype: np.dtype[Any]) -> pa.DataType:
    """Return Arrow's type for an array of NumPy's. Anything but numbers and times is text."""
    with suppress(pa.ArrowException):  # such as times in whole hours
        if dtype.kind in "biufMm":
            return pa.from_numpy_dtype(dtype.newbyteorder("="))
    return pa.string()


def as_arrow(values: Any) -> Column:
    """Return an array or series as Arrow's. Values that have no common type become text."""
    if isinstance(values, Column):
        return values.cast(VIEWS[values.type]) if values.type in list(VIEWS) else values
    import pandas as pd

    if isinstance(getattr(values, "dtype", None), pd.SparseDtype) or not hasattr(values, "isna"):
        values = np.asanyarray(values)
        native = object if values.dtype.kind in "ST" else values.dtype.newbyteorder("=")
        values = values.astype(native, copy=False)
    elif isinstance(getattr(values.dtype, "categories", None), pd.IntervalIndex):
        values = pd.Categorical(values).rename_categories(str)  # Parquet has no such category
    try:
        return as_arrow(pa.array(values, from_pandas=True))
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        return objects_as_text(values)


def as_sliceable(values: Any) -> Any:
    """Return a series without its index. Objects become Arrow's, since only they tell its type."""
    if hasattr(values, "isna"):
        is_plain = isinstance(values.dtype, np.dtype)
        values = values.to_numpy() if is_plain else getattr(values, "array", values)
    return as_arrow(values) if isinstance(values, np.ndarray) and values.dtype == TEXT else values


def objects_as_text(values: Any) -> pa.Array:
    import pandas as pd

    values = np.asarray(values, object)
    return pa.array(list(map(_text, values)), pa.string(), mask=pd.isna(values))


def as_text(column: Column) -> Column:
    """Return each value as text, in full. The number 1.0 becomes "1"."""
    column = decoded(column)
    kind = column.type
    if is_text(kind) or types.is_null(kind) or is_whole(kind):
        return column.cast(pa.string())
    if types.is_floating(kind):  # NumPy prints the fewest digits that tell a float32 apart
        return objects_as_text(list(column.to_numpy(zero_copy_only=False)))
    if types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        values = column.to_pylist() if types.is_nested(kind) else column.to_pandas().tolist()
        return pa.array(list(map(_text, values)), pa.string(), mask=np.array(column.is_null()))
    distinct = column.drop_null().unique()
    texts = pa.array(list(map(_text, distinct.to_pylist())), pa.string())
    return texts.take(pc.index_in(column, distinct))


def _text(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value.tolist() if isinstance(value, np.ndarray) else value)


def decoded(column: Column) -> Column:
    """Return a category's values in place of their codes, and any other column as it is."""
    return column.cast(column.type.value_type) if types.is_dictionary(column.type) else column


def common_type(kinds: Sequence[pa.DataType]) -> pa.DataType:
    """Return the type that holds the values of all these types: text, if no other does."""
    distinct = [kind for kind in dict.fromkeys(kinds) if not types.is_null(kind)]
    if len(distinct) < 2:
        return distinct[0] if distinct else pa.null()
    if any(map(types.is_dictionary, distinct)):
        values = common_type(list(map(value_type, distinct)))
        are_all = all(map(types.is_dictionary, distinct))
        return pa.dictionary(pa.int32(), values, distinct[0].ordered) if are_all else values
    if all(map(is_number, distinct)):
        distinct = [pa.uint8() if types.is_boolean(kind) else kind for kind in distinct]
    try:
        schemas = [pa.schema({"": kind}) for kind in distinct]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()


def as_type(column: Column, kind: pa.DataType) -> Column:
    """Return the column in another type. Arrow raises an error if a value would change."""
    if column.type == kind:
        return column
    if types.is_null(column.type):
        return pa.nulls(len(column), kind)
    return (as_text(column) if is_text(kind) else column).cast(kind)


def as_numbers(column: Column, dtype: Any = np.float64) -> Array:
    """Return the numbers in a type of NumPy's, with NaN for a missing one. Floats may round."""
    numbers = decoded(column).cast(pa.from_numpy_dtype(dtype), safe=False)
    return numbers.to_numpy(zero_copy_only=False)


def exceeds_floats(column: Column) -> bool:
    """Return whether the column has whole numbers that float64 might round."""
    is_whole_column = is_whole(value_type(column.type))
    return is_whole_column and bool((np.abs(as_numbers(column)) >= LONGEST_IN_FLOAT).any())


def as_labels(column: Column, dtype: np.dtype[Any]) -> Array:
    """Return a column as `Dataset.labels` does: a missing number is NaN, and a missing text ""."""
    if dtype != TEXT:
        return as_numbers(column, dtype)
    if is_number(value_type(column.type)):  # Python's own integers may be of any length
        return np.array([np.nan if it is None else int(it) for it in column.to_pylist()], object)
    return texts_of(column)


def texts_of(column: Column) -> Array:
    """Return an array of `str`, with "" for a missing value."""
    texts = as_text(column).fill_null("")
    distinct = texts.unique()  # so that the rows of a class share one string
    return distinct.to_numpy(zero_copy_only=False)[np.asarray(pc.index_in(texts, distinct))]


def list_lengths(column: Column) -> list[int]:
    return pc.list_value_length(column).drop_null().unique().to_pylist()
