"""A square sparse matrix in row blocks, and the halo exchange that feeds its products."""

from __future__ import annotations

from dataclasses import dataclass
from operator import attrgetter

import numpy as np
from scipy import sparse

from dfs.blocks.exchange import exchange
from dfs.blocks.routes import Routes
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import call
from dfs.kernels.block import stack_rows
from dfs.kernels.edges import index_dtype
from dfs.records import Array, Block, Payload


@dataclass(frozen=True)
class LocalRows(Payload):
    """Rows whose columns are renumbered: the block's own first, and then its `halo`."""

    matrix: Block
    start: int
    halo: Array
    """The other blocks' rows that these rows touch, ascending."""

    @classmethod
    def of(cls, rows: Block, start: int) -> LocalRows:
        count, dtype = rows.shape[0], index_dtype(max(rows.shape[1], rows.nnz))
        columns = (rows.indices - start).astype(dtype)
        outside = (columns < 0) | (columns >= count)
        halo, places = np.unique(rows.indices[outside], return_inverse=True)
        columns[outside] = count + places
        entries = rows.data, columns, rows.indptr.astype(dtype)
        return cls(sparse.csr_array(entries, shape=(count, count + len(halo))), start, halo)

    def in_full(self, n: int) -> Block:
        """The rows with their true column numbers."""
        count = self.matrix.shape[0]
        numbers = np.concatenate([self.start + np.arange(count), self.halo]).astype(index_dtype(n))
        entries = self.matrix.data, numbers[self.matrix.indices], self.matrix.indptr
        return sparse.csr_array(entries, shape=(count, n)).sorted_indices()


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Held `LocalRows`, with the routes of their halos."""

    blocks: RowBlocks
    halos: Routes
    nnz: int
    dtype: np.dtype

    @classmethod
    def of(cls, rows: RowBlocks) -> SparseRows:
        """From CSR blocks that span all n columns."""
        starts = [start for start, _ in rows.spans]
        parts = [call(LocalRows.of, *block) for block in zip(rows.parts, starts, strict=True)]
        blocks = rows.with_parts(parts).hold()
        counts, dtypes = zip(*blocks.map(_describe).collect(), strict=True)
        halos = Routes.of(blocks.map(attrgetter("halo")), rows.bounds)
        return cls(blocks, halos, sum(counts), dtypes[0])

    @property
    def nbytes(self) -> int:
        return self.nnz * (self.dtype.itemsize + 4) + 4 * self.blocks.n_rows

    def in_full(self) -> RowBlocks:
        """CSR blocks that span all n columns."""
        return self.blocks.map(LocalRows.in_full, self.blocks.n_rows)

    def with_halo(self, values: RowBlocks) -> RowBlocks:
        """Each block of the held `values`, followed by the rows of its halo."""
        pieces = zip(values.parts, self.halos.pieces(values), strict=True)
        return values.with_parts([call(stack_rows, [own, *halo]) for own, halo in pieces])


def transposed(rows: RowBlocks) -> RowBlocks:
    """The transpose of a square matrix in held CSR blocks, blocked alike."""
    traffic = np.array(rows.map(_entries_by_block, rows.bounds).collect()) > 0
    traffic |= np.eye(len(traffic), dtype=bool)
    n = rows.n_rows
    inboxes = exchange(rows.map(_numbered, rows.row_numbers()), _mirrored, rows.spans, traffic)
    return rows.with_parts(
        [
            call(_assembled, pieces, (stop - start, n))
            for pieces, (start, stop) in zip(inboxes, rows.spans, strict=True)
        ]
    )


def _entries_by_block(rows: Block, bounds: Array) -> Array:
    return np.histogram(rows.indices, bounds)[0]


def _numbered(rows: Block, numbers: Array) -> tuple[Block, int]:
    return rows, int(numbers[0])


def _mirrored(numbered: tuple[Block, int], span: tuple[int, int]) -> tuple[Array, Array, Array]:
    """The entries in a span of columns, as values, rows within the span, and columns."""
    rows, start = numbered
    piece = rows[:, span[0] : span[1]].tocoo()
    return piece.data, piece.col, piece.row.astype(index_dtype(rows.shape[1])) + start


def _assembled(pieces: list[tuple[Array, Array, Array]], shape: tuple[int, int]) -> Block:
    values, rows, columns = map(np.concatenate, zip(*pieces, strict=True))
    return sparse.csr_array((values, (rows, columns)), shape=shape)


def _describe(rows: LocalRows) -> tuple[int, np.dtype]:
    return rows.matrix.nnz, rows.matrix.dtype
