"""A square sparse matrix in row blocks, and the halo exchange that feeds its products."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dfs.blocks.exchange import exchange
from dfs.blocks.rows import RowBlocks
from dfs.blocks.running import hold
from dfs.blocks.tasks import Part, call, task
from dfs.kernels.block import stack_columns, stack_rows, take_rows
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
    """Held `LocalRows`, with the rows that each block asks of each other one."""

    blocks: RowBlocks
    requests: list[dict[int, Part]]
    nnz: int
    dtype: np.dtype

    @classmethod
    def of(cls, rows: RowBlocks) -> SparseRows:
        """From CSR blocks that span all n columns."""
        starts = [start for start, _ in rows.spans]
        parts = [call(LocalRows.of, *block) for block in zip(rows.parts, starts, strict=True)]
        blocks = rows.with_parts(parts).hold()
        traffic, counts, dtypes = zip(*blocks.map(_describe, rows.bounds).collect(), strict=True)
        pairs = np.argwhere(traffic).tolist()
        spans = rows.spans
        wanted = hold([call(_request, blocks.parts[i], spans[j]) for i, j in pairs])
        requests: list[dict[int, Part]] = [{} for _ in parts]
        for (i, j), request in zip(pairs, wanted, strict=True):
            requests[i][j] = request
        return cls(blocks, requests, sum(counts), dtypes[0])

    @property
    def nbytes(self) -> int:
        return self.nnz * (self.dtype.itemsize + 4) + 4 * self.blocks.n_rows

    def in_full(self) -> RowBlocks:
        """CSR blocks that span all n columns."""
        return self.blocks.map(LocalRows.in_full, self.blocks.n_rows)

    def with_halo(self, values: RowBlocks) -> RowBlocks:
        """Each block of the held `values`, followed by the rows of its halo."""
        sources = values.parts
        return values.with_parts(
            [
                call(stack_rows, [own, *(task(take_rows, sources[j], asked[j]) for j in asked)])
                for own, asked in zip(sources, self.requests, strict=True)
            ]
        )


def transposed(rows: RowBlocks) -> RowBlocks:
    """The transpose of a square matrix in CSR blocks, blocked alike."""
    inboxes = exchange(rows, _transposed_piece, rows.spans)
    return rows.with_parts([call(stack_columns, pieces) for pieces in inboxes])


def _transposed_piece(rows: Block, span: tuple[int, int]) -> Block:
    return rows[:, span[0] : span[1]].T.tocsr()


def _describe(rows: LocalRows, bounds: Array) -> tuple[Array, int, np.dtype]:
    return np.diff(np.searchsorted(rows.halo, bounds)), rows.matrix.nnz, rows.matrix.dtype


def _request(rows: LocalRows, span: tuple[int, int]) -> Array:
    low, high = np.searchsorted(rows.halo, span)
    return rows.halo[low:high] - span[0]
