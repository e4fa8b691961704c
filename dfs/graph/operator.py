"""The base class that lets a user treat a product with a graph as a matrix."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import sparse

from dfs.blocks.exchange import Layout
from dfs.blocks.resources import check_dense_fits
from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError
from dfs.kernels.block import as_dense
from dfs.types import Array


class SquareOperator(ABC):
    """A matrix between a graph's nodes, which is not formed.

    Multiply it with ``@``, from either side, or bring it into this process with `to_scipy`.
    ``np.asarray`` makes it dense, if that fits.
    """

    _layout: Layout

    __array_ufunc__ = None  # so that NumPy leaves `vector @ self` to `__rmatmul__`

    @property
    def shape(self) -> tuple[int, int]:
        return self._layout.rows.n_rows, self._layout.rows.n_rows

    @abstractmethod
    def apply(self, vectors: RowBlocks) -> RowBlocks:
        """Multiply by persisted vectors that are in the graph's own order and chunks."""

    @abstractmethod
    def to_scipy(self) -> sparse.csr_array:
        """Return the whole matrix, in this process."""

    def __matmul__(self, vectors: Any) -> Array:
        """Return the product with a vector or a matrix, as a NumPy array."""
        values = np.asarray(as_dense(vectors), np.float64)
        if values.ndim not in (1, 2) or len(values) != self.shape[1]:
            raise InputError(f"Cannot multiply shape {self.shape} by shape {values.shape}.")
        product = self.apply(self._layout.arrange(RowBlocks.of(values)))
        return self._layout.restore(product).gather()

    def __rmatmul__(self, vectors: Any) -> Array:
        values = np.asarray(as_dense(vectors), np.float64)
        if values.ndim not in (1, 2) or values.shape[-1] != self.shape[0]:
            raise InputError(f"Cannot multiply shape {values.shape} by shape {self.shape}.")
        return self._transposed_times(np.ascontiguousarray(values.T)).T

    @abstractmethod
    def _transposed_times(self, values: Array) -> Array: ...

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        check_dense_fits(self.shape[0], "matrix", "Multiply it with @, or use to_scipy().")
        return np.asarray(self.to_scipy().toarray(), dtype)

    def __repr__(self) -> str:
        return f"<operator of a dfs.Graph: {self.shape[0]:,} × {self.shape[1]:,}>"
