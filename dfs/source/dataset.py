"""Input that has been opened, and not yet read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from scipy import sparse

from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError
from dfs.parameters import listed
from dfs.source.checks import check_matrix, default_names, distinct_names
from dfs.source.labels import NO_LABELS, Labels
from dfs.source.origin import Origin
from dfs.source.view import as_html
from dfs.types import Array


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A matrix that has been opened and not yet read. `open_dataset` makes one.

    Give a selector the dataset itself, not its `X`: it then knows the names, and its tasks read
    the store directly.

    Attributes
    ----------
    X : dask.array.Array of shape (n_samples, n_features)
        Its chunks are NumPy arrays, or SciPy's `csr_array` if the input is sparse.
    feature_names : ndarray of str of shape (n_features,)
        "x0", "x1", … where the input names no columns. A second "a" is "a.1".
    set_aside : dict
        The columns of a table that were not taken as features, each with the reason. Those that
        ``labels=`` named are not listed. `labels` reads any of them.
    """

    X: da.Array
    feature_names: Array
    _blocks: RowBlocks
    _named: bool
    _origin: Origin | None = None
    _nnz: int | None = None
    set_aside: Mapping[str, str] = field(default_factory=dict)
    _labels: Labels = NO_LABELS
    _annotations: Callable[[], dict[str, Any]] | None = None
    """Reads `obs`, `var` and the like, where the input is AnnData."""
    _undivided: int = 0
    """The bytes of the largest piece that each of its blocks must decode from the start."""
    _chunks: tuple[int, ...] | None = None
    """The shape of the stored chunks of a dense array."""
    _notes: tuple[str, ...] = ()
    """What was assumed in reading, which the user should hear of."""
    _problems: tuple[str, ...] = ()
    """What is wrong with the way the input is stored, each with its remedy."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape

    @property
    def label_names(self) -> tuple[str, ...]:
        """The columns that `labels` can read."""
        return self._labels.names

    def labels(self, name: str) -> da.Array:
        """A column that is not a feature, as a lazy array of shape (n_samples,).

        It holds numbers, with NaN for a missing one; or `str`, with "" for a missing one.
        """
        self._check_label(name)
        blocks, (dtype,) = self._labels.read([name])
        return blocks.map(getitem, 0).to_dask((), dtype)

    def _check_label(self, name: str) -> None:
        if name not in self.label_names:
            known = listed(self.label_names, most=30) or "none"
            hint = f" {name!r} is a feature: set it aside with labels= (--labels)."
            raise InputError(
                f"The input has no label column {name!r}. It has: {known}."
                + (hint if name in self.feature_names else "")
            )

    def __repr__(self) -> str:
        kind = "sparse" if sparse.issparse(self.X._meta) else "dense"
        labels = f"; labels: {listed(self.label_names)}" if self.label_names else ""
        return f"<dfs.Dataset: {self.shape[0]:,} × {self.shape[1]:,} {kind} {self.X.dtype}{labels}>"

    def _repr_html_(self) -> str:
        return as_html(self)


def dataset_of(blocks: RowBlocks, width: int, dtype: Any, is_csr: bool = False) -> Dataset:
    """The dataset of these blocks, with nothing else known of it."""
    dtype = np.dtype(dtype)
    check_matrix((blocks.n_rows, width), dtype)
    array = blocks.to_dask((width,), dtype)
    if is_csr:
        meta = sparse.csr_array((0, 0), dtype=dtype)
        array = da.Array(array.dask, array.name, array.chunks, meta=meta)
    return Dataset(array, default_names(width), blocks, False)


def named(dataset: Dataset, names: Iterable[Any] | None) -> Dataset:
    if names is None:
        return dataset
    texts = distinct_names(names)
    if len(texts) != dataset.shape[1]:
        raise InputError(
            f"The input has {len(texts)} feature_names, and must list one name for each of its "
            f"{dataset.shape[1]} columns."
        )
    return replace(dataset, feature_names=texts, _named=True)
