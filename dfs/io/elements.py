"""AnnData's `obs` and `obsm`, copied from a file a run of rows at a time, and never held whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from dfs.blocks.resources import block_bytes, even_bounds
from dfs.io.arrays import ENCODING
from dfs.io.dataset import TEXT, label_values
from dfs.io.files import explained, require
from dfs.io.obs import Opener
from dfs.types import Array

# The groups in which every array, but for the categories, has a value for each row.
BY_ROWS = {
    ("dataframe", "0.2.0"),
    ("categorical", "0.2.0"),
    *((f"nullable-{kind}", "0.1.0") for kind in ("integer", "boolean", "string-array")),
}
TEXT_BYTES = 256
"""Of a short string, in its several copies on the way."""

NewArray = Callable[[Any, str, tuple[int, ...], np.dtype[Any]], Any]
"""Makes an array in a group of Zarr or HDF5, from its name, its shape and its type."""


@dataclass(frozen=True)
class StoredElement:
    opener: Opener
    path: str
    place: Any
    mask: Array | None = None
    """The rows to take, if not all."""

    def __getitem__(self, mask: Array) -> StoredElement:
        if self.mask is None:
            return replace(self, mask=mask)
        both = self.mask.copy()
        both[self.mask] = mask
        return replace(self, mask=both)

    def to_memory(self) -> Any:
        with explained(f"read {self.path} of {self.place}"), self.opener() as root:
            whole = read_element(root[self.path])
        return whole if self.mask is None else getattr(whole, "iloc", whole)[self.mask]


def read_element(node: Any) -> Any:
    return require("anndata.io", "anndata").read_elem(node)


def loaded(element: Any) -> Any:
    """Also for the stand-ins of data frames that anndata's `read_lazy` gives."""
    return element.to_memory() if hasattr(element, "to_memory") else element


def write_annotations(
    group: Any, annotations: Mapping[str, Any], new_array: NewArray, **options: Any
) -> None:
    """anndata writes what is in memory, with these `options` for its arrays."""
    for name, element in annotations.items():
        if isinstance(element, StoredElement):
            with element.opener() as root:
                if _is_by_rows(root[element.path]):
                    _copy(root[element.path], element, group, name, new_array)
                    continue
            element = element.to_memory()
        write = require("anndata.io", "anndata").write_elem
        write(group, name, {} if name == "obsm" else element, dataset_kwargs=options)
        if name == "obsm":
            write_annotations(group[name], element, new_array, **options)


def _is_by_rows(node: Any) -> bool:
    encoding = node.attrs.get(ENCODING), node.attrs.get("encoding-version")
    if hasattr(node, "dtype"):
        return node.size > 0 and (node.dtype.kind in "biuf" or encoding[0] == "string-array")
    return encoding in BY_ROWS and all(_is_by_rows(node[key]) for key in node)


def _copy(node: Any, element: StoredElement, group: Any, name: str, new_array: NewArray) -> None:
    if hasattr(node, "dtype"):
        dtype = node.dtype if node.dtype.kind in "biuf" else TEXT
        n_rows = node.shape[0] if element.mask is None else int(element.mask.sum())
        copy = new_array(group, name, (n_rows, *node.shape[1:]), dtype)
        _fill(copy, node, element, dtype)
    else:
        copy = group.create_group(name)
        for key in node:
            is_categories = (node.attrs[ENCODING], key) == ("categorical", "categories")
            rows = replace(element, mask=None) if is_categories else element
            _copy(node[key], rows, copy, key, new_array)
    copy.attrs.update({key: np.asarray(value).tolist() for key, value in node.attrs.items()})


def _fill(copy: Any, array: Any, element: StoredElement, dtype: np.dtype[Any]) -> None:
    row_bytes = math.prod(array.shape[1:]) * (TEXT_BYTES if dtype == TEXT else dtype.itemsize)
    done = 0
    for start, stop in pairwise(even_bounds(array.shape[0], block_bytes() // row_bytes).tolist()):
        with explained(f"read {element.path} of {element.place}"):
            values = array[start:stop]
        if len(values := values if element.mask is None else values[element.mask[start:stop]]):
            values = label_values(values.ravel(), dtype).reshape(values.shape)
            copy[done : done + len(values)] = values
            done += len(values)
