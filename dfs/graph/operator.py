"""Matrices that are a graph's weights, rescaled by row and by column."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dfs.blocks.layout import Layout
from dfs.blocks.rows import RowBlocks
from dfs.blocks.sparse import LocalRows, SparseRows
from dfs.errors import InputError
from dfs.graph.capacity import check_dense_fits
from dfs.kernels.block import as_dense, entry_rows, with_values
from dfs.kernels.product import scaled_product
from dfs.records import Array, Block


@dataclass(frozen=True, eq=False, repr=False)
class GraphOperator:
    """shift · I + diag(left) · A · diag(right), for a graph's weights A, which are not copied.

    Multiply it with ``@``, from either side, or bring it into this process with `to_scipy`.
    ``np.asarray`` makes it dense, if that fits.
    """

    _weights: SparseRows
    _layout: Layout
    _left: RowBlocks
    _right: RowBlocks
    """Each block is followed by the entries of its halo."""
    _shift: float = 0.0
    _at_once: int = 0
    """The most blocks whose halos fit in memory together."""

    __array_ufunc__ = None  # so that NumPy leaves `vector @ self` to `__rmatmul__`

    @property
    def shape(self) -> tuple[int, int]:
        return self._left.n_rows, self._left.n_rows

    def apply(self, vectors: RowBlocks) -> RowBlocks:
        """The product with held vectors that are in the graph's own order and blocks."""
        extended = self._weights.with_halo(vectors)
        product = self._weights.blocks.map(_product, extended, self._left, self._right, self._shift)
        return product.hold(self._at_once) if 0 < self._at_once < len(product.parts) else product

    def __matmul__(self, vectors: Any) -> Array:
        """The product with a vector or a matrix, as a NumPy array."""
        values = np.asarray(as_dense(vectors), np.float64)
        if values.ndim not in (1, 2) or len(values) != self.shape[1]:
            raise InputError(f"Cannot multiply shape {self.shape} by shape {values.shape}.")
        product = self.apply(self._layout.arrange(RowBlocks.of(values)))
        return self._layout.restore(product).gather()

    def __rmatmul__(self, vectors: Any) -> Array:
        values = np.asarray(as_dense(vectors), np.float64)
        if values.ndim not in (1, 2) or values.shape[-1] != self.shape[0]:
            raise InputError(f"Cannot multiply shape {values.shape} by shape {self.shape}.")
        arranged = self._layout.arrange(RowBlocks.of(np.ascontiguousarray(values.T)))
        product = self._scaled_blocks().reduce(_transposed_product, arranged)
        return product[np.argsort(self._layout.rows.gather())].T + self._shift * values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        check_dense_fits(self.shape[0], "matrix", "Multiply it with @, or use to_scipy().")
        return np.asarray(self.to_scipy().toarray(), dtype)

    def __repr__(self) -> str:
        return f"<operator of a dfs.Graph: {self.shape[0]:,} × {self.shape[1]:,}>"

    def to_scipy(self) -> sparse.csr_array:
        """The whole matrix, in this process."""
        n = self.shape[0]
        matrix = self._layout.restore_square(self._scaled_blocks().gather())
        return matrix + self._shift * sparse.eye_array(n, format="csr") if self._shift else matrix

    def _scaled_blocks(self) -> RowBlocks:
        return self._weights.blocks.map(_rescaled, self._left, self._right, self.shape[0])


def _product(rows: LocalRows, extended: Array, left: Array, right: Array, shift: float) -> Array:
    product = scaled_product(rows.matrix, extended, left, right)
    return product + shift * extended[: len(product)] if shift else product


def _transposed_product(block: Block, vectors: Array) -> Array:
    return block.T @ vectors


def _rescaled(rows: LocalRows, left: Array, right: Array, n: int) -> Block:
    weights = rows.matrix
    matrix = with_values(weights, left[entry_rows(weights)] * weights.data * right[weights.indices])
    return LocalRows(matrix, rows.start, rows.halo).in_full(n)
