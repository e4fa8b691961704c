"""Several features from one column of a table: one for each category, or each place in a list."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from dfs.blocks.job import stage
from dfs.blocks.resources import aligned_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import call
from dfs.errors import InputError
from dfs.io.dataset import Expansion, as_texts, label_values
from dfs.io.typed import Layout, Table, in_pandas_types, layout_of, plain_values, survey
from dfs.kernels.block import working_dtype
from dfs.parameters import listed
from dfs.types import Array

MOST_CATEGORIES = 1000
SCALARS = ("string", "categorical", "boolean", "integer", "floating")


def expanded_names(name: str, expansion: Expansion | None) -> list[str]:
    if expansion is None:
        return [name]
    if isinstance(expansion, int):
        return [f"{name}[{place}]" for place in range(expansion)]
    return [f"{name}={category}" for category in expansion]


def one_hot_groups(expanded: Mapping[str, Expansion]) -> dict[str, list[str]]:
    categories = {name: it for name, it in expanded.items() if not isinstance(it, int)}
    return {name: expanded_names(name, it) for name, it in categories.items()}


def find_expansions(
    table: Table, names: Sequence[str]
) -> tuple[dict[str, Expansion], np.dtype[Any]]:
    """In a pass over those columns. Also the floats that hold all their features."""
    with stage("scanning"):
        found = survey(table, names, _contents)
    dtypes = (it.dtype for contents in found.values() for it in contents if isinstance(it, Layout))
    dtype = working_dtype(np.result_type(bool, *dtypes))
    return {name: _expansion(name, contents) for name, contents in found.items()}, dtype


def _contents(present: pd.Series) -> set[Any]:
    """The layout of lists, the texts of categories, or None for anything else."""
    if (layout := layout_of(present)) is not None and layout.row_shape:
        return {layout}
    present = in_pandas_types(present)
    if pd.api.types.infer_dtype(present) not in SCALARS:
        return {None}
    return set(as_texts(present.unique()[: MOST_CATEGORIES + 2])) - {""}


def _expansion(name: str, contents: set[Any]) -> Expansion:
    kinds = {it.row_shape if isinstance(it, Layout) else type(it) for it in contents}
    if len(kinds) > 1 or None in contents:
        raise InputError(
            f"{name!r} cannot be a feature: it holds neither numbers, nor categories, nor lists of "
            "numbers that all have one length. Convert it, or leave it out of as_features=."
        )
    if len(contents) > MOST_CATEGORIES:
        raise InputError(
            f"{name!r} has more than {MOST_CATEGORIES:,} different values, each of which would be "
            "a feature. Merge the rare ones, or leave it out of as_features=."
        )
    return sorted(contents) if kinds <= {str} else next(iter(contents)).row_shape[0]


def expanded_blocks(
    table: Table, columns: Mapping[str, Expansion | None], dtype: np.dtype[Any]
) -> RowBlocks:
    """The features of these columns. One that has no expansion is a feature as it is."""
    width = sum(len(expanded_names(*column)) for column in columns.items())
    frames, parts, bounds = table.read(list(columns)), [], [0]
    wanted = aligned_bounds(frames.bounds, width * dtype.itemsize)
    for part, (start, stop) in zip(frames.parts, frames.spans, strict=True):
        cuts = [start, *wanted[(start < wanted) & (wanted < stop)].tolist(), stop]
        for low, high in pairwise(cuts):
            parts.append(call(_features, part, slice(low - start, high - start), columns, dtype))
            bounds.append(high)
    return RowBlocks(parts, np.array(bounds)).reblock(wanted)


def _features(
    frame: pd.DataFrame, rows: slice, columns: Mapping[str, Expansion | None], dtype: Any
) -> Array:
    frame = frame.iloc[rows]
    return np.column_stack([_values(frame[name], it, dtype) for name, it in columns.items()])


def expanded_frame(frame: pd.DataFrame, expanded: Mapping[str, Expansion]) -> pd.DataFrame:
    """With the features of each of those columns in its place."""
    parts = [
        pd.DataFrame(_values(column, it, np.float64), frame.index, expanded_names(str(name), it))
        if (it := expanded.get(str(name))) is not None
        else column
        for name, column in frame.items()
    ]
    return pd.concat(parts, axis=1)


def _values(column: pd.Series, expansion: Expansion | None, dtype: Any) -> Array:
    """A missing list is a row of NaN, and a missing or unknown category one of zeros."""
    if expansion is None:
        return label_values(in_pandas_types(column), np.dtype(dtype))
    if not isinstance(expansion, int):
        codes, distinct = pd.factorize(in_pandas_types(column))
        places = np.append(pd.Index(expansion).get_indexer(as_texts(distinct)), -1)
        return (places[codes, None] == np.arange(len(expansion))).astype(dtype)
    values, present = np.full((len(column), expansion), np.nan, dtype), column.notna().to_numpy()
    if present.any():
        lists = plain_values(column[present])
        if lists is None or lists.shape[1:] != (expansion,):
            raise InputError(f"Each row of {column.name!r} must be a list of {expansion} numbers.")
        values[present] = lists
    return values


def unknown_categories(name: str, found: Expansion, fitted: Expansion) -> list[str]:
    """A note, if there are any."""
    if isinstance(found, int) or isinstance(fitted, int) or not (new := set(found) - set(fitted)):
        return []
    return [f"The fit had no such {name!r} as {listed(sorted(new))}, so those rows have none."]
